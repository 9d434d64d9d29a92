"""Examples with a loss mask: as they are, packed into rows, or mixed by domain weight."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from molecule_assets.core.errors import MoleculeError
from molecule_assets.loaders.collate import Collator
from molecule_assets.loaders.stream_loader import StreamDataset, StreamLoader
from molecule_assets.loaders.teacher import teacher_tensors
from molecule_assets.loaders.tensors import Tensors, masked_row
from molecule_assets.mixing.packing import best_fit
from molecule_assets.mixing.permute import seed_for, shuffled
from molecule_assets.mixing.stream import Stream, whole_number
from molecule_assets.mixing.weights import Weights
from molecule_assets.release.logprobs import ShardLogprobs
from molecule_assets.release.manifest import Split
from molecule_assets.release.reader import ReleaseLike, open_release
from molecule_assets.release.shard import IGNORE, Shard


class ExampleDataset(Dataset[Tensors]):
    """Unpadded `input_ids` and `labels`, domain after domain; with a `seed`, in that seed's shuffled order."""

    _kind: str
    _tasks: list[str] | None = None  # of speech, where only some are wanted

    def __init__(
        self,
        release: ReleaseLike,
        split: Split = "train",
        *,
        domains: str | Sequence[str] | None = None,
        seed: int | None = None,
    ) -> None:
        self._release = open_release(release)
        self._split = split
        self._logprobs: list[ShardLogprobs] | None = None
        self._domains = [domains] if isinstance(domains, str) else list(domains or self._release.domains)
        self._shards = [self._release.shard(self._kind, domain, split).checked() for domain in self._domains]
        self._chosen = list(map(self._chosen_in, self._shards))
        self._starts = [0, *accumulate(map(len, self._chosen))]
        self._order = np.arange(len(self))
        if seed is not None and len(self):
            self._order = shuffled(self._order, len(self), seed_for("examples", whole_number("seed", seed, 0)))

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, number: int) -> Tensors:
        return self._row(*self._place(number))

    def domain_of(self, number: int) -> str:
        return self._domains[self._place(number)[0]]

    def _chosen_in(self, shard: Shard) -> Sequence[int]:
        return range(len(shard))

    def _lengths(self) -> np.ndarray:
        """Each item's, in this dataset's order."""
        pairs = zip(self._shards, self._chosen, strict=True)
        lengths = [shard.lengths() if len(rows) == len(shard) else shard.lengths()[list(rows)] for shard, rows in pairs]
        return np.asarray(np.concatenate(lengths)[self._order])

    def _place(self, number: int) -> tuple[int, int]:
        """The number of the shard that holds an item, and the item's place among those chosen of that shard."""
        stored = int(self._order[number])
        shard = bisect_right(self._starts, stored) - 1
        return shard, stored - self._starts[shard]

    def _row(self, shard: int, place: int) -> Tensors:
        example = self._chosen[shard][place]
        span = self._shards[shard].span(example)
        mask = self._shards[shard].mask[span]
        row = masked_row(self._shards[shard].tokens[span], mask)
        if self._logprobs is None:
            return row
        logprobs = self._logprobs[shard]
        return row | teacher_tensors(logprobs.between(*logprobs.rows_of(example)).spread(mask))

    def _open_logprobs(self) -> list[ShardLogprobs]:
        return [self._release.logprobs(self._kind, domain, self._split).checked() for domain in self._domains]

    def _with_logprobs(self, is_wanted: bool) -> "ExampleDataset":
        """These examples or, if they lack the teacher's distributions that are wanted, a copy that has them."""
        if not is_wanted or self._logprobs is not None:
            return self
        examples = copy(self)
        examples._logprobs = self._open_logprobs()
        return examples


class SFTDataset(ExampleDataset):
    """Conversations, with labels on the assistant's content and its closing token."""

    _kind = "sft"

    def __init__(
        self,
        release: ReleaseLike,
        split: Split = "train",
        *,
        domains: str | Sequence[str] | None = None,
        seed: int | None = None,
        logprobs: bool = False,
    ) -> None:
        """With `logprobs`, a row has the teacher's distributions too, for `distillation_loss`."""
        super().__init__(release, split, domains=domains, seed=seed)
        if logprobs:
            self._logprobs = self._open_logprobs()


class PackedDataset(Dataset[Tensors]):
    """Whole examples, best-fit packed into rows of at most `max_length`, with `position_ids` that restart at each."""

    def __init__(self, examples: ExampleDataset, max_length: int, *, logprobs: bool = False) -> None:
        self._examples = examples._with_logprobs(logprobs)
        lengths = examples._lengths().tolist()
        if max(lengths, default=0) > whole_number("max_length", max_length):
            raise MoleculeError(
                f"The longest example has {max(lengths):,} tokens, more than a row of {max_length:,}. "
                "Raise max_length here, or lower it in the recipe and build again."
            )
        self._rows = sorted(best_fit(lengths, max_length), key=min)  # in the examples' order, not by length

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, number: int) -> Tensors:
        parts = [self._examples[example] for example in self._rows[number]]
        row = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        row["position_ids"] = torch.cat([torch.arange(len(part["input_ids"])) for part in parts])
        row["labels"][row["position_ids"] == 0] = IGNORE  # one example must not learn to predict the next
        return row


class MixedDataset(StreamDataset):
    """Examples drawn by domain weight, as MixedTokenDataset draws windows. Weights count examples, not tokens."""

    def __init__(
        self,
        examples: ExampleDataset,
        weights: Weights | None = None,
        seed: int = 42,
        *,
        phases: Mapping[int, Weights] | None = None,
        num_samples: int | None = None,
        logprobs: bool = False,
    ) -> None:
        self._examples = examples._with_logprobs(logprobs)
        release = examples._release
        sizes = dict(zip(examples._domains, map(len, examples._chosen), strict=True))
        if weights is None:
            weights = {domain: release.weights[domain] for domain in sizes}
        stream = Stream(sizes, weights, seed, phases, "example")
        self._shard_numbers = [examples._domains.index(domain) for domain in stream.domains]
        digests = [release.digest_of(examples._shards[number]) for number in self._shard_numbers]
        super().__init__(stream, num_samples, digests, examples._tasks or ())

    def __getitem__(self, position: int) -> Tensors:
        (domain,), (example,) = self._stream.take(self._checked(position), 1)
        return self._examples._row(self._shard_numbers[domain], example)

    def loader(
        self,
        batch_size: int,
        rank: int | None = None,
        world_size: int | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[list[Tensors]], Tensors] | None = None,
        **options: Any,
    ) -> StreamLoader:
        """As `MixedTokenDataset.loader`. Batches are made by `collate_fn`, by default the release's `Collator`."""
        make_batch = partial(self._batch, collate_fn or Collator(self._examples._release))
        return StreamLoader(self, make_batch, batch_size, rank, world_size, num_workers=num_workers, **options)

    def _batch(self, collate: Callable[[list[Tensors]], Tensors], start: int, count: int) -> Tensors:
        return collate([self[position] for position in range(start, start + count)])
