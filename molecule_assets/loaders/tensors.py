"""Token arrays as the tensors that a model takes."""

import numpy as np
import torch

from molecule_assets.release.shard import IGNORE

Tensors = dict[str, torch.Tensor]


def as_tensor(ids: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(ids.astype(np.int64))


def window_row(ids: torch.Tensor, shift_labels: bool) -> Tensors:
    """A window's `input_ids` and `labels`. Unless shifted they are equal, since transformers shifts labels itself."""
    if shift_labels:
        return {"input_ids": ids[..., :-1].clone(), "labels": ids[..., 1:].clone()}
    return {"input_ids": ids, "labels": torch.from_numpy(ids.numpy().copy())}


def masked_row(ids: np.ndarray, mask: np.ndarray) -> Tensors:
    return {"input_ids": as_tensor(ids), "labels": torch.from_numpy(np.where(mask, ids.astype(np.int64), IGNORE))}


def positions_in_documents(ids: torch.Tensor, eos_id: int, joins: torch.Tensor | None = None) -> torch.Tensor:
    """Position ids that restart after each EOS, which only ever ends a document, and where `joins` is true."""
    positions = torch.arange(ids.shape[-1]).expand_as(ids)
    follows_eos = (ids == eos_id).roll(1, -1)
    if joins is not None:
        follows_eos |= joins
    document_starts = torch.where(follows_eos, positions, 0).cummax(-1).values
    return positions - document_starts
