"""Run a network over clips in batches whose shape depends on a clip's own length, and never on its neighbours.

Masks keep padding out of a clip's codes. But a matrix product may also round differently at another shape, so clips
are put in length classes, every batch of a class has the same number of rows, and a short batch is filled with copies.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from molecule_assets.core.errors import MoleculeError
from molecule_assets.speech.audio import SAMPLE_RATE
from molecule_assets.speech.levels import Sound
from molecule_assets.speech.neural.checkpoint import Checkpoint


@dataclass(frozen=True)
class Shapes:
    class_samples: int  # lengths are rounded up to a multiple of this
    batch_samples: int  # a batch has as many rows as fit in this, and at least one


GPU_SHAPES = Shapes(10_240, 128 * SAMPLE_RATE)
CPU_SHAPES = Shapes(1, 1)  # one clip fills a core, so padding and copies would only cost


class Network(Protocol):
    """One stream's encoder."""

    @property
    def tensors(self) -> Checkpoint: ...

    def width(self, samples: int, class_samples: int) -> int:
        """The length of the row that holds a clip."""

    def fill(self, row: np.ndarray, sound: Sound) -> None:
        """Write a clip into a row of zeros."""

    def __call__(self, rows: Tensor, lengths: Tensor) -> Tensor:
        """Each row's codes, given each clip's length in samples."""

    def count(self, samples: int) -> int:
        """How many of a row's codes are the clip's."""


class Batcher:
    def __init__(self, network: Network, shapes: Shapes, sample_rate: int = SAMPLE_RATE) -> None:
        self._sample_rate = sample_rate
        self._network = network
        self._shapes = shapes
        self._fewer_rows: dict[int, int] = {}  # for each width whose full batch did not fit in memory

    @property
    def ran_short_of_memory(self) -> bool:
        return bool(self._fewer_rows)

    def encode(self, sounds: Sequence[Sound]) -> Iterator[tuple[int, np.ndarray]]:
        """Each sound's number and codes. A batch is filled, and the last one handed on, while the GPU is busy."""
        classes = defaultdict(list)
        for number, sound in enumerate(sounds):
            classes[self._network.width(len(sound.samples), self._shapes.class_samples)].append(number)
        running: tuple[list[int], Tensor] | None = None
        for width, waiting in sorted(classes.items()):
            while waiting:
                rows = self._fewer_rows.get(width) or max(1, self._shapes.batch_samples // width)
                numbers = waiting[:rows]
                batch = self._fill([sounds[number] for number in numbers], rows, width)
                finished = self._collect(sounds, running)
                running = None
                codes = self._start(*batch)
                if codes is not None:
                    running = numbers, codes
                    waiting = waiting[rows:]
                yield from finished
                if codes is None:
                    self._halve(rows, width)
        yield from self._collect(sounds, running)

    def _fill(self, sounds: list[Sound], rows: int, width: int) -> tuple[np.ndarray, list[int]]:
        batch = np.zeros((rows, width), np.float32)
        for row, sound in zip(batch, sounds, strict=False):
            self._network.fill(row, sound)
        batch[len(sounds) :] = batch[0]
        copies = sounds[:1] * (rows - len(sounds))
        return batch, [len(sound.samples) for sound in sounds + copies]

    def _start(self, batch: np.ndarray, lengths: list[int]) -> Tensor | None:
        """Start the network on a batch, and return its codes on the device, or None if it does not fit in memory."""
        tensors = self._network.tensors
        with tensors.running(), suppress(torch.OutOfMemoryError), tensors.naming_misfits():
            rows = torch.from_numpy(batch).to(tensors.device)
            return self._network(rows, torch.tensor(lengths, device=tensors.device))
        return None

    def _halve(self, rows: int, width: int) -> None:
        torch.cuda.empty_cache()
        if rows == 1:
            raise MoleculeError(
                f"The GPU ran out of memory on a single clip of {width / self._sample_rate:.0f} s. Finished clips are "
                "kept. Free the GPU, or lower speech.workers or speech.max_seconds, and build again."
            )
        self._fewer_rows[width] = rows // 2

    def _collect(
        self, sounds: Sequence[Sound], running: tuple[list[int], Tensor] | None
    ) -> list[tuple[int, np.ndarray]]:
        if running is None:
            return []
        numbers, codes = running
        return [
            (number, row[: self._network.count(len(sounds[number].samples))])
            for number, row in zip(numbers, codes.cpu().numpy(), strict=False)
        ]


def rounded_up(number: int, step: int) -> int:
    return -(-number // step) * step
