"""Examples with a loss mask: as they are, packed into rows, or mixed by domain weight."""

from bisect import bisect_right
from collections.abc import Sequence
from copy import copy
from itertools import accumulate

import numpy as np
import torch
from torch.utils.data import Dataset

from molecule_assets.loaders.teacher import teacher_tensors
from molecule_assets.loaders.tensors import Tensors, masked_row
from molecule_assets.mixing.packing import best_fit, require_room
from molecule_assets.mixing.permute import seed_for, shuffled
from molecule_assets.mixing.stream import whole_number
from molecule_assets.release.logprobs import ShardLogprobs
from molecule_assets.release.manifest import Split
from molecule_assets.release.reader import Release, ReleaseLike, open_release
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
        self._split = split
        self._named_domains = [domains] if isinstance(domains, str) else list(domains) if domains else None
        self._open(open_release(release), self._named_domains)
        self._order = np.arange(len(self))
        if seed is not None and len(self):
            self._order = shuffled(self._order, len(self), seed_for("examples", whole_number("seed", seed, 0)))

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, number: int) -> Tensors:
        return self._row(*self._place(number))

    def domain_of(self, number: int) -> str:
        return self._domains[self._place(number)[0]]

    def _open(self, release: Release, domains: list[str] | None) -> None:
        self._release = release
        self._logprobs: list[ShardLogprobs] | None = None
        self._domains = release.domains if domains is None else domains
        self._shards = [release.shard(self._kind, domain, self._split).checked() for domain in self._domains]
        self._chosen = list(map(self._chosen_in, self._shards))
        self._starts = [0, *accumulate(map(len, self._chosen))]

    def _in(self, release: Release) -> "ExampleDataset":
        """The same shards of another release, for their indexes."""
        other = copy(self)
        named = self._named_domains
        other._open(release, named and [domain for domain in named if domain in release.domains])
        return other

    def _chosen_in(self, shard: Shard) -> Sequence[int]:
        return range(len(shard))

    def _places_in(self, shard: int, task: str | None) -> Sequence[int]:
        """Among the examples chosen of a shard, those of one speech task, or else all."""
        return range(len(self._chosen[shard]))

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
        require_room(lengths, whole_number("max_length", max_length), "max_length")
        self._rows = sorted(best_fit(lengths, max_length), key=min)  # in the examples' order, not by length

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, number: int) -> Tensors:
        return packed_row([self._examples[example] for example in self._rows[number]])


def packed_row(examples: Sequence[Tensors]) -> Tensors:
    row = {name: torch.cat([example[name] for example in examples]) for name in examples[0]}
    row["position_ids"] = torch.cat([torch.arange(len(example["input_ids"])) for example in examples])
    row["labels"][row["position_ids"] == 0] = IGNORE  # one example must not learn to predict the next
    return row
