"""Fixed-length windows over a release's bins, mixed by domain weight."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from molecule_assets.loaders.boundaries import sequence_boundaries
from molecule_assets.loaders.gather import WindowGatherer
from molecule_assets.loaders.ranks import resolve_rank
from molecule_assets.loaders.stream_loader import StreamDataset, StreamLoader
from molecule_assets.loaders.teacher import teacher_tensors
from molecule_assets.loaders.tensors import Tensors, positions_in_documents, window_row
from molecule_assets.mixing.stream import Stream
from molecule_assets.mixing.weights import Weights
from molecule_assets.mixing.windows import WindowPool, pieces_of, weights_of_text, window_stream
from molecule_assets.release.logprobs import unpacked
from molecule_assets.release.manifest import BIN, Split
from molecule_assets.release.reader import Release, ReleaseLike, open_release
from molecule_assets.release.shard import IGNORE


class MixedTokenDataset(StreamDataset):
    """Windows of `seq_len` tokens, drawn from a release's domains by weight.

    `mix[i]` has `input_ids` and `labels`, and depends on nothing but the data, these settings and `i`.

    weights: by domain; None takes the recipe's, of the domains that have text. A domain left out has weight 0.
    phases: new weights from given positions on, as in `{100_000: {"math": 1}}`.
    position_ids: add positions that restart at each document. The loader's batches then also have the documents'
        boundaries, for flash attention, and a false `use_cache`.
    shift_labels: give next-token targets, for a model that does not shift its labels.
    num_samples: where the stream ends. Without it the stream is endless, and `len` is the number of windows.
    logprobs: add the teacher's distributions, for `distillation_loss`.
    """

    def __init__(
        self,
        release: ReleaseLike,
        seq_len: int = 1024,
        weights: Weights | None = None,
        seed: int = 42,
        *,
        split: Split = "train",
        phases: Mapping[int, Weights] | None = None,
        position_ids: bool = False,
        shift_labels: bool = False,
        num_samples: int | None = None,
        logprobs: bool = False,
    ) -> None:
        opened = open_release(release)
        if weights is None:
            weights, note = weights_of_text(opened, split)
            if note:
                warnings.warn(note, stacklevel=2)
        stream = window_stream(opened, seq_len, weights, seed, phases, split, shift_labels)
        self._shards = [opened.documents(domain, split).checked() for domain in stream.domains]
        self._seq_len = int(seq_len)
        self._split = split
        self._position_ids = position_ids
        self._shift_labels = bool(shift_labels)
        self._logprobs = [opened.logprobs(BIN, domain, split).checked() for domain in stream.domains if logprobs]
        pools = [self._pool_in(opened, domain) for domain in stream.domains]
        settings = {"seq_len": self._seq_len, "split": split, "shift_labels": self._shift_labels}
        super().__init__(opened, stream, pools, num_samples, settings, (self._seq_len, self._shift_labels))
        self._use(stream)

    def __getitem__(self, position: int) -> Tensors:
        return {name: values[0] for name, values in self._rows(self._checked(position), 1).items()}

    def batch(self, step: int, batch_size: int, rank: int | None = None, world_size: int | None = None) -> torch.Tensor:
        """One step's ids, `[batch_size, seq_len]`, as `loader` gives them; one column more with `shift_labels`."""
        if rank is None or world_size is None:
            rank, world_size = resolve_rank(rank, world_size)
        if step < 0 or batch_size < 1 or not 0 <= rank < world_size:
            raise IndexError(f"there is no step {step} of batch_size {batch_size} for rank {rank} of {world_size}")
        start = (step * world_size + rank) * batch_size
        if start + batch_size > self._limit:
            raise IndexError(f"step {step} lies beyond num_samples")
        return self._windows(start, batch_size)

    def loader(
        self,
        batch_size: int,
        rank: int | None = None,
        world_size: int | None = None,
        num_workers: int = 0,
        **options: Any,
    ) -> StreamLoader:
        """A resumable loader of this rank's batches.

        `batch_size` is per rank. `rank` and `world_size` default to the process group's. Other options, such as
        `pin_memory`, go to torch's DataLoader.
        """
        return StreamLoader(self, self._model_inputs, batch_size, rank, world_size, num_workers=num_workers, **options)

    def _pool_in(self, release: Release, name: str) -> WindowPool:
        return WindowPool(release, name, self._seq_len, self._split, self._shift_labels)

    def _use(self, stream: Stream) -> None:
        self._stream = stream
        self._carries_rows = stream.carries_rows
        self._gather = WindowGatherer(stream, self._shards, self._seq_len, self._seq_len + self._shift_labels)

    def _pieces(self, start: int, count: int) -> list[tuple[int, list[tuple[int, int]]]]:
        """Each window's domain, and its spans in that bin."""
        return [
            (domain, pieces_of(self._stream, domain, item, self._seq_len, self._shift_labels))
            for domain, item in zip(*self._stream.take(start, count), strict=True)
        ]

    def _windows(self, start: int, count: int) -> torch.Tensor:
        if not self._carries_rows:
            return torch.from_numpy(self._gather(start, count).astype(np.int64))
        windows = self._pieces(start, count)
        ids = [self._shards[domain].tokens[first:stop] for domain, pieces in windows for first, stop in pieces]
        return torch.from_numpy(np.concatenate(ids, dtype=np.int64).reshape(count, -1))

    def _joins(self, start: int, count: int) -> torch.Tensor:
        """Which tokens start a window's second or later piece, and so do not follow from the token before."""
        joins = np.zeros((count, self._seq_len), bool)
        for row, (_, pieces) in enumerate(self._pieces(start, count)):
            if len(pieces) > 1:
                joins[row, np.cumsum([stop - first for first, stop in pieces[:-1]])] = True
        return torch.from_numpy(joins)

    def _model_inputs(self, start: int, count: int) -> Tensors:
        rows = self._rows(start, count)
        if not self._position_ids:
            return rows
        # With a cache, transformers ignores the restarts. This is a tensor so that every value has `.to(device)`.
        return rows | sequence_boundaries(rows["position_ids"]) | {"use_cache": torch.tensor(False)}

    def _rows(self, start: int, count: int) -> Tensors:
        rows = window_row(self._windows(start, count), self._shift_labels)
        joins = self._joins(start, count) if self._carries_rows else None
        if joins is not None:
            rows["labels"].masked_fill_(joins.roll(-1, 1) if self._shift_labels else joins, IGNORE)
        if self._position_ids:
            rows["position_ids"] = positions_in_documents(rows["input_ids"], self._release.eos_id, joins)
        return rows | self._teacher_rows(start, count) if self._logprobs else rows

    def _teacher_rows(self, start: int, count: int) -> Tensors:
        stored: list[tuple[np.ndarray, np.ndarray | None]] = []
        for domain, pieces in self._pieces(start, count):
            for piece in pieces:
                stored += self._logprobs[domain].stored(*piece)
        return teacher_tensors(unpacked(self._logprobs[0].form, stored), count, self._seq_len + self._shift_labels)
