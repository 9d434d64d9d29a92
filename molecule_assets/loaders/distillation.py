"""The loss of a student's logits against a teacher's stored distributions."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from molecule_assets.core.errors import MoleculeError
from molecule_assets.release.distributions import IDS, PROBS, REST
from molecule_assets.release.shard import IGNORE

LOGITS_AT_ONCE = 1 << 23


class Targets(NamedTuple):
    """An item for each position that counts."""

    rows: Tensor  # these two say where its logits are
    columns: Tensor
    labels: Tensor
    ids: Tensor
    probs: Tensor
    rest: Tensor | None

    def blocks(self, size: int) -> Iterator["Targets"]:
        for start in range(0, len(self.rows), size):
            rest = None if self.rest is None else self.rest[start : start + size]
            yield Targets._make([*(values[start : start + size] for values in self[:-1]), rest])


def distillation_loss(logits: Tensor, batch: Mapping[str, Any], *, cross_entropy: float = 0.0) -> Tensor:
    """The mean over a batch's labelled tokens of the divergence of `logits` from the teacher.

    `logits` are the student's as it gives them, `[rows, tokens, vocabulary]`, in any float dtype. They are not shifted
    by the caller. `cross_entropy` is the share of the loss that is taken on the real tokens instead.

    For the top k this is the KL divergence over those ids and one more for all the rest. For draws it is the
    cross-entropy on the drawn ids, whose gradient is unbiased.
    """
    if not 0 <= cross_entropy <= 1:
        raise MoleculeError(f"cross_entropy is {cross_entropy}. Give its share of the loss, from 0 to 1.")
    loss: Tensor = _InBlocks.apply(logits, _targets(logits, batch), cross_entropy)  # type: ignore[no-untyped-call]
    return loss


def _targets(logits: Tensor, batch: Mapping[str, Any]) -> Targets:
    """The logits at t predict the teacher's row t + 1. Under `shift_labels` the teacher has that one row more."""
    if IDS not in batch or "labels" not in batch:
        raise MoleculeError(
            f"This batch lacks {IDS} or labels. Give the dataset logprobs=True and, with the transformers Trainer, "
            "set remove_unused_columns=False."
        )
    labels, ids, probs = (batch[name].to(logits.device) for name in ("labels", IDS, PROBS))
    if logits.shape[:-1] != labels.shape or logits.dim() != 3 or ids.shape[1] - labels.shape[1] not in (0, 1):
        raise MoleculeError(
            f"The logits are {tuple(logits.shape)}, and the batch's labels {tuple(labels.shape)}. "
            "Pass the logits of every position, unshifted."
        )
    if ids.shape[1] == labels.shape[1]:
        labels = labels[:, 1:]
    rows, columns = ((labels != IGNORE) & probs[:, 1:].any(-1)).nonzero(as_tuple=True)
    ids, probs = ids[rows, columns + 1].long(), probs[rows, columns + 1]
    if len(ids) and ids.max() >= logits.shape[-1]:
        raise MoleculeError(
            f"The teacher has the id {int(ids.max()):,}, and the student only {logits.shape[-1]:,} logits. "
            "Give it the release's vocab_size."
        )
    if REST not in batch:
        return Targets(rows, columns, labels[rows, columns], ids, probs, None)
    rest = batch[REST].to(logits.device)[rows, columns + 1]
    total = probs.sum(-1) + rest  # near 1, since each was rounded
    return Targets(rows, columns, labels[rows, columns], ids, probs / total[:, None], rest / total)


def _summed_loss(logits: Tensor, targets: Targets, cross_entropy: float) -> Tensor:
    logprobs = logits.log_softmax(-1)
    stored = logprobs.gather(1, targets.ids)
    loss = -(targets.probs * stored.masked_fill(targets.probs == 0, 0)).sum()
    if targets.rest is not None:
        # 1 - Σq would be rounded to 0 for a confident student, so the rest is summed itself.
        others = logprobs.scatter(1, targets.ids, torch.finfo(logprobs.dtype).min).logsumexp(-1)
        loss = loss - (targets.rest * others).sum()
        loss = loss + torch.xlogy(targets.probs, targets.probs).sum() + torch.xlogy(targets.rest, targets.rest).sum()
    if not cross_entropy:
        return loss
    return (1 - cross_entropy) * loss - cross_entropy * logprobs.gather(1, targets.labels[:, None]).sum()


class _InBlocks(torch.autograd.Function):
    """Only a block of the logits is in float32 at a time. The backward pass works each block out again."""

    @staticmethod
    def forward(context: Any, logits: Tensor, targets: Targets, cross_entropy: float) -> Tensor:
        context.save_for_backward(logits)
        context.arguments = targets, cross_entropy
        total = logits.new_zeros((), dtype=torch.promote_types(logits.dtype, torch.float32))
        for block, its_logits in _blocks(logits, targets):
            total += _summed_loss(its_logits, block, cross_entropy)
        return total / max(1, len(targets.rows))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        (logits,), (targets, cross_entropy) = context.saved_tensors, context.arguments
        gradient = torch.zeros_like(logits)
        scale = upstream / max(1, len(targets.rows))
        for block, its_logits in _blocks(logits.detach(), targets):
            with torch.enable_grad():
                loss = _summed_loss(its_logits.requires_grad_(), block, cross_entropy)
            gradient[block.rows, block.columns] = torch.autograd.grad(loss, its_logits, scale)[0].to(logits.dtype)
        return gradient, None, None


def _blocks(logits: Tensor, targets: Targets) -> Iterator[tuple[Targets, Tensor]]:
    for block in targets.blocks(max(1, LOGITS_AT_ONCE // logits.shape[-1])):
        yield block, logits[block.rows, block.columns].to(torch.promote_types(logits.dtype, torch.float32))
