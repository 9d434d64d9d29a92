"""Where the sequences of a packed batch start, in the form that flash attention takes."""

from collections.abc import Sequence

import torch

from molecule_assets.loaders.tensors import Tensors


def sequence_boundaries(position_ids: torch.Tensor, row_lengths: Sequence[int] | None = None) -> Tensors:
    """transformers' `cu_seq_lens_q`, `cu_seq_lens_k`, `max_length_q` and `max_length_k`, for the rows laid end to end.

    Without these, flash attention finds the sequences from `position_ids` only in a batch of one row.
    A sequence starts with each row and at each position 0. A row's padding, from its length on, is one sequence.
    """
    is_start = position_ids == 0
    is_start[:, 0] = True
    for row, length in enumerate(row_lengths or ()):
        is_start[row, length + 1 :] = False
    starts = is_start.flatten().nonzero().flatten()
    boundaries = torch.cat([starts, torch.tensor([position_ids.numel()])]).to(torch.int32)
    longest = boundaries.diff().max()
    return {"cu_seq_lens_q": boundaries, "cu_seq_lens_k": boundaries, "max_length_q": longest, "max_length_k": longest}
