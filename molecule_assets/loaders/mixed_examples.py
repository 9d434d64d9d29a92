"""Examples of one or several kinds, mixed by weight."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import combinations, product
from typing import Any, Literal

from molecule_assets.core.errors import MoleculeError, did_you_mean
from molecule_assets.loaders.collate import Collator
from molecule_assets.loaders.example_pools import ExamplePool, Part, dataset_name, parts_by_name
from molecule_assets.loaders.examples import ExampleDataset, packed_row
from molecule_assets.loaders.stream_loader import StreamDataset, StreamLoader
from molecule_assets.loaders.tensors import Tensors
from molecule_assets.mixing.stream import Stream, whole_number
from molecule_assets.mixing.weights import Weights, block_of, nearest_block, recipe_weights
from molecule_assets.release.manifest import PREFERENCE
from molecule_assets.release.reader import Release

ExampleWeights = Weights | Sequence[float]


class MixedDataset(StreamDataset):
    """Examples drawn by weight, as MixedTokenDataset draws windows.

    examples: one dataset, or a list such as `[SFTDataset(release), SpeechDataset(release)]`.
    weights: a list with one for each dataset, or a mapping from domains, kinds such as "sft", speech tasks such as
        "stt", or both, as in "general/stt". None takes the recipe's, by domain.
    by: whether the weights count examples or tokens.
    pack: make each item a row of whole examples with at most this many tokens, as PackedDataset does.
    """

    def __init__(
        self,
        examples: ExampleDataset | Sequence[ExampleDataset],
        weights: ExampleWeights | None = None,
        seed: int = 42,
        *,
        phases: Mapping[int, ExampleWeights] | None = None,
        num_samples: int | None = None,
        logprobs: bool = False,
        by: Literal["examples", "tokens"] = "examples",
        pack: int | None = None,
    ) -> None:
        if by not in ("examples", "tokens"):
            raise MoleculeError(f'by is {by!r}. Give "examples" or "tokens".')
        self._datasets = [dataset._with_logprobs(logprobs) for dataset in _mixable(examples, pack)]
        self._pack = None if pack is None else whole_number("pack", pack)
        release = self._datasets[0]._release
        first = self._recipe_weights(release) if weights is None else self._by_name(weights)
        later = {start: self._by_name(its_weights) for start, its_weights in dict(phases or {}).items()}
        pools = self._pools_for([first, *later.values()])
        if by == "tokens" or pack:
            first = _in_items(first, pools, by)
            later = {start: _in_items(its_weights, pools, by) for start, its_weights in later.items()}
        sizes = {name: pools[name].size if name in pools else 0 for name in parts_by_name(self._datasets)}
        stream = Stream(sizes, first, seed, later, "example")
        self._pools = [pools[name] for name in stream.domains]
        described = [[dataset._kind, dataset._split, dataset._tasks] for dataset in self._datasets]
        is_plain = len(described) == 1 and not pack and self._datasets[0]._tasks is None  # as in released fingerprints
        settings = {"datasets": described, "pack": self._pack}
        has_speech = any(dataset._kind == "speech" for dataset in self._datasets)
        super().__init__(
            release, stream, self._pools, num_samples, settings, [] if is_plain else [settings], has_speech
        )

    def __getitem__(self, position: int) -> Tensors:
        (number,), (item,) = self._stream.take(self._checked(position), 1)
        return self._item(number, item)

    def domain_of(self, position: int) -> str:
        """For a packed row, that of its first example."""
        (number,), (item,) = self._stream.take(self._checked(position), 1)
        return self._pools[number].domain_of(self._examples_of(number, item)[0])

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
        make_batch = partial(self._batch, collate_fn or Collator(self._release))
        return StreamLoader(self, make_batch, batch_size, rank, world_size, num_workers=num_workers, **options)

    def _batch(self, collate: Callable[[list[Tensors]], Tensors], start: int, count: int) -> Tensors:
        return collate(list(map(self._item, *self._stream.take(start, count))))

    def _item(self, number: int, item: int) -> Tensors:
        pool, examples = self._pools[number], self._examples_of(number, item)
        return packed_row(list(map(pool.example, examples))) if self._pack else pool.example(examples[0])

    def _examples_of(self, number: int, item: int) -> list[int]:
        pool = self._pools[number]
        if item < pool.size:
            return pool.examples_of(item)
        return [start for start, _ in self._stream.carried_row(number, item)]

    def _pool_in(self, release: Release, name: str) -> ExamplePool:
        if release is self._release and name in self._stream.domains:
            return self._pools[self._stream.domains.index(name)]
        datasets = [dataset._in(release) for dataset in self._datasets]
        return ExamplePool(datasets, parts_by_name(datasets).get(name, []), self._pack)

    def _recipe_weights(self, release: Release) -> Weights:
        counts: dict[str, int] = {}
        for dataset in self._datasets:
            for domain, chosen in zip(dataset._domains, dataset._chosen, strict=True):
                is_named = dataset._named_domains is not None  # so it stays in, and is an error if it has nothing
                counts[domain] = counts.get(domain, 0) + len(chosen) + is_named
        kinds = " or ".join(dict.fromkeys(dataset._kind for dataset in self._datasets))
        weights, note = recipe_weights(release.weights, counts, f"such {kinds} examples")
        if note:
            warnings.warn(note, stacklevel=3)
        return weights

    def _by_name(self, weights: ExampleWeights) -> Weights:
        if not isinstance(weights, list | tuple):
            return weights  # type: ignore[return-value]  # block_of checks it
        if len(weights) != len(self._datasets):
            raise MoleculeError(f"There are {len(weights)} weights for {len(self._datasets)} datasets. Give one each.")
        return {dataset_name(number): weight for number, weight in enumerate(weights)}

    def _pools_for(self, all_weights: list[Weights]) -> dict[str, ExamplePool]:
        parts = parts_by_name(self._datasets)
        names: dict[str, None] = {}
        for weights in all_weights:
            for name in weights if isinstance(weights, Mapping) else ():
                if name not in parts:
                    raise MoleculeError(
                        f'A weight is given for "{name}", which is not a domain, kind or task of these examples. '
                        f"{did_you_mean(str(name), [known for known in parts if ' ' not in known])}"
                    )
            names |= dict.fromkeys(block_of(weights, parts))
        for first, second in combinations(names, 2):
            if any(_overlap(*pair) for pair in product(parts[first], parts[second])):
                raise MoleculeError(
                    f'The weights "{first}" and "{second}" name some of the same examples. Name each example once, '
                    'in the same way in every phase, as in "general/sft" and "general/stt".'
                )
        return {name: ExamplePool(self._datasets, parts[name], self._pack) for name in names}


def _mixable(examples: ExampleDataset | Sequence[ExampleDataset], pack: int | None) -> list[ExampleDataset]:
    datasets = list(examples) if isinstance(examples, Sequence) else [examples]
    if not datasets or not all(isinstance(dataset, ExampleDataset) for dataset in datasets):
        raise MoleculeError("MixedDataset takes an SFTDataset or a SpeechDataset, or a list. To pack, give it pack=.")
    if len({dataset._release.id for dataset in datasets}) > 1:
        raise MoleculeError("These datasets are of different releases. Open one with open_release, and give it to all.")
    kinds = {dataset._kind for dataset in datasets}
    if PREFERENCE in kinds and (len(kinds) > 1 or pack):
        raise MoleculeError(
            "Preference pairs have other keys than examples do, so cannot be packed or mixed with them."
        )
    return datasets


def _overlap(first: Part, second: Part) -> bool:
    return first[:2] == second[:2] and (first.task == second.task or None in (first.task, second.task))


def _in_items(weights: Weights, pools: Mapping[str, ExamplePool], by: str) -> Weights:
    """Weights that count examples or tokens, as weights that count the pools' items."""
    items = {}
    for name, weight in weights.items():
        if weight:
            pool = pools[name]
            counted = int(pool.lengths.sum()) if by == "tokens" else pool.example_count
            items[name] = weight * pool.size / counted if counted else weight
    return nearest_block(items)
