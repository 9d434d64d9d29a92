"""A checkpoint's settings and tensors, with errors that name what is absent or does not fit."""

import json
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import yaml
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from molecule_assets.core.errors import MoleculeError
from molecule_assets.engine.models.gpus import best_device
from molecule_assets.speech.neural.precision import computing_in

FIX = "Give the official checkpoint, or download it again."
# CUDA and its libraries allocate for themselves too, and torch reports their failures as plain RuntimeErrors.
NO_MEMORY = ("out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED")


class CheckpointConfig:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            parse = json.loads if path.suffix == ".json" else yaml.safe_load
            self.values = dict(parse(path.read_bytes()))
        except (ValueError, TypeError, yaml.YAMLError) as error:
            raise MoleculeError(f"{path}: cannot be read ({str(error).splitlines()[0]}). {FIX}") from None

    def __getitem__(self, dotted: str) -> Any:
        value = self.values
        for key in dotted.split("."):
            if not isinstance(value, dict) or key not in value:
                raise MoleculeError(f"{self.path}: has no {dotted}. {FIX}")
            value = value[key]
        return value

    def require(self, expected: dict[str, object]) -> None:
        for key, value in expected.items():
            if self[key] != value:
                raise MoleculeError(f"{self.path}: {key} is {self[key]!r}, and only {value!r} is supported. {FIX}")


class Checkpoint:
    """Where and how exactly a checkpoint's network runs."""

    def __init__(self, path: Path, precision: str) -> None:
        self.path = path
        self.device = best_device()
        self._precision = precision
        self._last = "its input"  # the tensor that was last used, where that is known

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with computing_in(self._precision), self.naming_misfits():
                yield
        except torch.OutOfMemoryError:
            raise MoleculeError(
                "The GPU ran out of memory. Lower speech.workers or speech.max_seconds in molecule.toml."
            ) from None

    @contextmanager
    def naming_misfits(self) -> Iterator[None]:
        try:
            yield
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            if any(sign in str(error) for sign in NO_MEMORY):
                raise torch.OutOfMemoryError(str(error)) from None
            layer = self._last.removesuffix(".bias").removesuffix(".weight")
            raise MoleculeError(
                f"{self.path}: the tensors at {layer} do not fit ({str(error).splitlines()[0]}). {FIX}"
            ) from None


class CheckpointTensors(Checkpoint):
    """A checkpoint's tensors by name. Each moves to the device, as float32, when first used. The rest cost nothing."""

    def __init__(self, path: Path, prefix: str = "", precision: str = "float32") -> None:
        super().__init__(path, precision)
        try:
            stored = load_file(path) if path.suffix != ".bin" else torch.load(path, "cpu", weights_only=True)
        except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, OSError) as error:
            raise MoleculeError(f"{path}: is not a checkpoint of plain tensors ({str(error)[:80]}). {FIX}") from None
        self.stored: dict[str, Tensor] = {name.removeprefix(prefix): tensor for name, tensor in stored.items()}

    def __getitem__(self, name: str) -> Tensor:
        if name not in self.stored:
            raise MoleculeError(f"{self.path}: has no tensor {name}. {FIX}")
        self._last = name
        self.stored[name] = self.stored[name].to(self.device, torch.float32)
        return self.stored[name]

    def rows(self, name: str) -> int:
        """How many rows a tensor has. It is not moved to the device."""
        return len(self.stored[name] if name in self.stored else self[name])

    def linear(self, name: str, x: Tensor, *, bias: bool = True) -> Tensor:
        return functional.linear(x, self[f"{name}.weight"], self[f"{name}.bias"] if bias else None)

    def norm(self, name: str, x: Tensor, epsilon: float) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], self[f"{name}.weight"], self[f"{name}.bias"], epsilon)

    def conv(
        self, name: str, x: Tensor, *, stride: int = 1, dilation: int = 1, depthwise: bool = False, causal: bool = False
    ) -> Tensor:
        """A convolution over `[batch, time, channels]`, padded with zeros on both sides, or on the left if `causal`."""
        weight = self[f"{name}.weight"]
        reach = dilation * (weight.shape[-1] - 1)
        padded = functional.pad(x.mT, (reach, 0) if causal else (reach // 2, reach // 2))
        groups = len(weight) if depthwise else 1
        return functional.conv1d(padded, weight, self[f"{name}.bias"], stride, 0, dilation, groups).mT


def attention(queries: Tensor, keys: Tensor, values: Tensor, heads: int, mask: Tensor | None = None) -> Tensor:
    split = [x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (queries, keys, values)]
    return functional.scaled_dot_product_attention(split[0], split[1], split[2], mask).transpose(1, 2).flatten(2)
