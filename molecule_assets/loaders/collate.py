"""Rows of any length into one batch, for a DataLoader or the transformers Trainer."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch

from molecule_assets.core.errors import MoleculeError
from molecule_assets.loaders.boundaries import sequence_boundaries
from molecule_assets.loaders.teacher import TEACHER_DTYPES
from molecule_assets.loaders.tensors import Tensors
from molecule_assets.mixing.packing import labelled_window
from molecule_assets.mixing.stream import whole_number
from molecule_assets.release.distributions import IDS
from molecule_assets.release.reader import ReleaseLike, open_release
from molecule_assets.release.shard import IGNORE


class Collator:
    """Pads on the right, to the batch's longest row or to `pad_to`.

    Masks come from lengths, never from the pad id, which may also be the EOS that a model must learn.
    A row over `max_length` (by default, `pad_to`) is an error, unless `truncate` says which side to cut; it then
    keeps a label. Rows with `position_ids` get what transformers needs to keep packed examples apart: no
    attention mask, `use_cache=False`, and the boundaries for flash attention. `check_packing` tries that on a model.
    """

    def __init__(
        self,
        release: ReleaseLike | None = None,
        *,
        pad_id: int | None = None,
        pad_to: int | None = None,
        max_length: int | None = None,
        truncate: Literal["left", "right"] | None = None,
    ) -> None:
        if pad_id is None and release is not None:
            pad_id = open_release(release).filler_id
        limits = []
        if pad_to is not None:
            limits.append(whole_number("pad_to", pad_to, 2))
        if max_length is not None:
            limits.append(whole_number("max_length", max_length, 2))
        if truncate not in (None, "left", "right") or (truncate and not limits):
            raise MoleculeError('truncate must be "left" or "right", and needs max_length or pad_to.')
        self._pad_id = pad_id or 0
        self._pad_to = pad_to
        self._limit = min(limits, default=None)
        self._truncate = truncate

    def __call__(self, examples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        rows = [self._fitted(example) for example in examples]
        if len({IDS in row for row in rows}) > 1:
            raise MoleculeError("Only some rows of this batch are from a dataset with logprobs=True. Give it to all.")
        width = self._pad_to or max(len(row["input_ids"]) for row in rows)
        fillers = {"input_ids": self._pad_id, "labels": IGNORE}
        batch: dict[str, Any] = {}
        for name, first in rows[0].items():
            extra = len(first) - len(rows[0]["input_ids"])  # the teacher's last row, under shift_labels
            batch[name] = first.new_full((len(rows), width + extra, *first.shape[1:]), fillers.get(name, 0))
            for number, row in enumerate(rows):
                batch[name][number, : len(row[name])] = row[name]
        if "position_ids" in batch:
            batch |= sequence_boundaries(batch["position_ids"], [len(row["input_ids"]) for row in rows])
            longest = int(batch["max_length_q"])  # as a tensor on a GPU, every layer would wait to read it
            batch |= {"max_length_q": longest, "max_length_k": longest, "use_cache": False}
        return batch

    def _fitted(self, example: Mapping[str, Any]) -> Tensors:
        """An example as tensors within the limit, with `labels` and either `position_ids` or `attention_mask`."""
        mask_or_positions = "position_ids" if "position_ids" in example else "attention_mask"
        names = ("input_ids", "labels", mask_or_positions)
        row = {name: torch.as_tensor(example[name], dtype=torch.long) for name in names if name in example}
        length = len(row["input_ids"])
        row.setdefault(mask_or_positions, torch.ones(length, dtype=torch.long))
        is_padding = row.get("attention_mask", torch.tensor(1)) == 0
        row.setdefault("labels", row["input_ids"].masked_fill(is_padding, IGNORE))
        row |= {
            name: torch.as_tensor(example[name], dtype=kind) for name, kind in TEACHER_DTYPES.items() if name in example
        }
        if self._limit is None or length <= self._limit:
            return row
        if self._truncate is None:
            raise MoleculeError(
                f'A row has {length:,} tokens, over the limit of {self._limit:,}. Raise it, or pass truncate="right".'
            )
        window = labelled_window((row["labels"] != IGNORE).numpy(), self._limit, self._truncate)
        return {name: values[window.start : window.stop + len(values) - length] for name, values in row.items()}
