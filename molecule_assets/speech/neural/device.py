"""Which device this process computes on, and how exactly."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_claimed: list[int] = []


def count_gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def claim_gpu(seat: int) -> None:
    """A process stays on the first GPU that it is given, so that it never holds a model on two."""
    if not _claimed and (gpus := count_gpus()):
        _claimed.append(seat % gpus)


def best_device() -> torch.device:
    return torch.device("cuda", *_claimed) if count_gpus() else torch.device("cpu")


@contextmanager
def computing_in(precision: str) -> Iterator[None]:
    """torch's own default is TF32 for convolutions. The caller may be a training script, so its choice is put back."""
    backends: tuple[Any, ...] = (torch.backends.cuda.matmul, torch.backends.cudnn)
    before = [_allows_tf32(backend) for backend in backends]
    try:
        for backend in backends:
            backend.allow_tf32 = precision == "tf32"
        with torch.inference_mode():
            yield
    finally:
        for backend, allowed in zip(backends, before, strict=True):
            backend.allow_tf32 = allowed


def _allows_tf32(backend: Any) -> bool:
    try:
        return backend.allow_tf32
    except RuntimeError:  # the caller has used the newer setting, and torch then refuses to read the older
        return backend.fp32_precision == "tf32"
