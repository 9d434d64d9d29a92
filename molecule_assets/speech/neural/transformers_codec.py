"""A codec with several codebooks, through transformers. A clip is padded with zeros to a whole number of frames."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModel

from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.speech_tasks import FRAMES, codebook_names
from molecule_assets.engine.models.pretrained import load_pretrained
from molecule_assets.speech.codebook_model import CodebookModel
from molecule_assets.speech.codec import Codec
from molecule_assets.speech.levels import Sound
from molecule_assets.speech.neural.batching import CPU_SHAPES, Batcher, Shapes, rounded_up
from molecule_assets.speech.neural.checkpoint import FIX, Checkpoint, CheckpointConfig

GPU_SHAPES = Shapes(15_360, 1 << 21)


class TransformersCodec(Codec):
    decodes = True

    def __init__(
        self,
        kind: CodebookModel,
        files: Mapping[str, Path],
        codebooks: int,
        precision: str = "float32",
        shapes: Shapes | None = None,
    ) -> None:
        CheckpointConfig(files["config"]).require({"model_type": kind.model_type, "sampling_rate": kind.sample_rate})
        self.tensors = Checkpoint(files["model"], precision)
        self._kind, self._codebooks = kind, codebooks
        folder = files["model"].parent
        self._model = load_pretrained(AutoModel, folder, torch.float32, self.tensors.device, what="a codec", fix=FIX)
        self.sizes = dict.fromkeys(codebook_names(codebooks), self._model.config.codebook_size)
        self.sample_rate, self.frame_rate = kind.sample_rate, kind.frame_rate
        takes_batches = kind.is_causal and self.tensors.device.type != "cpu"
        self._batcher = Batcher(self, shapes or (GPU_SHAPES if takes_batches else CPU_SHAPES), kind.sample_rate)

    @property
    def ran_short_of_memory(self) -> bool:
        return self._batcher.ran_short_of_memory

    def encode(self, samples: np.ndarray, streams: list[str]) -> dict[str, np.ndarray]:
        return {stream: codes for _, stream, codes in self.encode_many([Sound(samples, streams)])}

    def encode_many(self, sounds: Sequence[Sound]) -> Iterator[tuple[int, str, np.ndarray]]:
        return ((number, FRAMES, codes) for number, codes in self._batcher.encode(sounds))

    def decode(self, codes: Mapping[str, np.ndarray]) -> np.ndarray:
        stacked = torch.from_numpy(np.stack([codes[name] for name in self.sizes]))
        with self.tensors.running():
            samples = self._kind.decode(self._model, stacked[None].to(self.tensors.device))
        return samples.flatten().cpu().numpy()

    # What follows makes it a Network, for its Batcher.

    def width(self, samples: int, class_samples: int) -> int:
        return rounded_up(rounded_up(samples, class_samples), self._kind.frame_samples)

    def fill(self, row: np.ndarray, sound: Sound) -> None:
        row[: len(sound.samples)] = sound.samples

    def __call__(self, rows: Tensor, lengths: Tensor) -> Tensor:
        codes = self._kind.encode(self._model, rows[:, None], self._codebooks)
        if codes.shape[1:] != (self._codebooks, rows.shape[1] // self._kind.frame_samples):
            raise MoleculeError(
                f"{self.tensors.path}: does not give {self._codebooks} codebooks at {self.frame_rate:g} frames a "
                f"second. {FIX}"
            )
        return codes.mT.flatten(1)

    def count(self, samples: int) -> int:
        return self._codebooks * -(-samples // self._kind.frame_samples)
