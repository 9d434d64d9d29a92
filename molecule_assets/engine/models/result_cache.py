"""A model's results, cached by item. They are stored in packs, each of which holds many.

A pack's key starts with its model's, and ends with a digest of its content. So listing the store finds every pack of
a model, those that a killed build left too, and there is no index to keep in step.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from molecule_assets.engine.inputs import Stored, Versioned
from molecule_assets.store.digests import digest_bytes, key_of
from molecule_assets.store.objects import Store

MODEL_DIGITS = 12  # of a pack's key
ENTRIES_FILE = "entries"
VALUES_FILE = "values"
ITEM_NAME = np.dtype("S16")  # a hash of all that the model is given of an item
ENTRY = np.dtype([("name", ITEM_NAME), ("bytes", "<u4")])
NO_PACK = -1


class FoundItems(NamedTuple):
    packs: list[str]
    holders: np.ndarray  # for each item, the position in `packs` of one that holds it, or NO_PACK

    def packs_for(self, items: slice = slice(None)) -> list[Stored]:
        return [Stored(self.packs[holder]) for holder in np.unique(self.holders[items]) if holder != NO_PACK]


def write_pack(store: Store, model: Versioned, results: Mapping[bytes, bytes]) -> None:
    """Store results by their items' names. The fields of `model` are all that they depend on, beside the item."""
    entries = np.array([(name, len(value)) for name, value in results.items()], ENTRY).tobytes()
    values = b"".join(results.values())
    content = key_of(model.key, digest_bytes(entries), digest_bytes(values))
    with store.draft() as draft:
        draft.write(ENTRIES_FILE, entries)
        draft.write(VALUES_FILE, values)
        key = model.key[:MODEL_DIGITS] + content[MODEL_DIGITS:]
        store.commit(draft, key, len(results), step=f"{model.step} {model.version}")


def find_items(store: Store, model: Versioned, names: np.ndarray) -> FoundItems:
    """Where the store has each of these items' results."""
    prefix = model.key[:MODEL_DIGITS]
    packs = [key for key in sorted(store.all_keys()) if key.startswith(prefix) and store.is_untouched(key)]
    distinct, positions = np.unique(names, return_inverse=True)
    holders = np.full(len(distinct), NO_PACK)
    for number, match in enumerate(_search(store, packs, distinct)):
        holders[match.items] = number
    return FoundItems(packs, holders[positions])


def read_items(store: Store, packs: Iterable[Stored], names: np.ndarray) -> list[bytes | None]:
    """Each item's result, or None if these packs lack it."""
    distinct, positions = np.unique(names, return_inverse=True)
    results: list[bytes | None] = [None] * len(distinct)
    for match in _search(store, [pack.key for pack in packs], distinct):
        if len(match.items):
            values = store.read(match.pack, VALUES_FILE)
            for item, start, end in zip(match.items.tolist(), match.starts.tolist(), match.ends.tolist(), strict=True):
                results[item] = values[start:end]
    return [results[position] for position in positions.tolist()]


def is_to_compute(store: Store, model: Versioned, names: np.ndarray) -> np.ndarray:
    """For each item, whether it is the first copy of one that no pack has."""
    missing = np.flatnonzero(find_items(store, model, names).holders == NO_PACK)
    is_first_copy = np.zeros(len(names), bool)
    is_first_copy[missing[np.unique(names[missing], return_index=True)[1]]] = True
    return is_first_copy


class _Match(NamedTuple):
    """The wanted items that a pack holds, and where their results lie in its values."""

    pack: str
    items: np.ndarray
    starts: np.ndarray
    ends: np.ndarray


def _search(store: Store, packs: list[str], sorted_names: np.ndarray) -> Iterator[_Match]:
    if not len(sorted_names):
        return
    for pack in packs:
        entries = np.frombuffer(store.read(pack, ENTRIES_FILE), ENTRY)
        nearest = np.searchsorted(sorted_names, entries["name"]).clip(max=len(sorted_names) - 1)
        is_wanted = sorted_names[nearest] == entries["name"]
        ends = np.cumsum(entries["bytes"], dtype=np.int64)
        yield _Match(pack, nearest[is_wanted], (ends - entries["bytes"])[is_wanted], ends[is_wanted])
