"""A teacher's distributions as tensors. Row t is its distribution of token t, as `labels` has token t."""

import torch

from molecule_assets.loaders.tensors import Tensors
from molecule_assets.release.distributions import IDS, PROBS, REST, Distributions

TEACHER_DTYPES = {IDS: torch.int32, PROBS: torch.float32, REST: torch.float32}


def teacher_tensors(rows: Distributions, *shape: int) -> Tensors:
    """With `shape`, the tokens are laid out so."""
    arrays = rows.by_name()
    return {name: torch.from_numpy(array.reshape(*(shape or [-1]), *array.shape[1:])) for name, array in arrays.items()}
