"""Codes are stored in packs, each of which holds many clips' streams.

A pack's key starts with its family's, and ends with a digest of its content. So listing the store finds every pack of
a family, those that a killed build left too, and there is no index to keep in step.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping

import msgspec
import numpy as np

from molecule_assets.core.records import Clip, Drop
from molecule_assets.engine.inputs import Stored, Versioned
from molecule_assets.store.digests import digest_bytes, key_of
from molecule_assets.store.objects import Store

FAMILY_DIGITS = 12
ENTRIES_FILE, CODES_FILE = "entries", "codes"
ENTRY = np.dtype([("name", "S32"), ("count", "<u4")])

StoredCodes = np.ndarray | Drop  # a drop's detail lacks the file's name, since copies of a file share one entry


class CodecCacheKey(Versioned, frozen=True):
    """All that a clip's codes depend on, apart from the clip."""

    step, version = "clip codes", 2
    codec: Stored  # whose key covers the precision
    resampler: str
    decoder: str


class Pack(msgspec.Struct, frozen=True):
    dtype: str
    drops: dict[str, Drop]


def entry_name(clip: Clip, stream: str) -> str:
    return key_of(clip.identity, stream)


def write_pack(store: Store, family: CodecCacheKey, entries: Mapping[str, StoredCodes]) -> None:
    arrays = {name: own for name, own in entries.items() if not isinstance(own, Drop)}
    table = np.array([(name, len(arrays.get(name, ()))) for name in entries], ENTRY)
    codes = np.concatenate([np.empty(0, np.int64), *arrays.values()], dtype=np.int64)
    pack = Pack(
        "<u2" if codes.max(initial=0) < 1 << 16 else "<u4",
        {name: own for name, own in entries.items() if isinstance(own, Drop)},
    )
    content = key_of(family.key, digest_bytes(table.tobytes()), digest_bytes(codes.tobytes()), pack)
    with store.draft() as draft:
        draft.write(ENTRIES_FILE, table)
        draft.write(CODES_FILE, codes.astype(pack.dtype))
        key = family.key[:FAMILY_DIGITS] + content[FAMILY_DIGITS:]
        store.commit(draft, key, pack, step=f"{family.step} {family.version}")


def find_packs(store: Store, family: CodecCacheKey, names: Collection[str]) -> dict[str, str]:
    """The key of a pack for each of these entries that has one."""
    prefix = family.key[:FAMILY_DIGITS]
    packs = [key for key in sorted(store.all_keys()) if key.startswith(prefix) and store.is_untouched(key)]
    return {name.decode(): key for key, table, rows in _search(store, packs, names) for name in table["name"][rows]}


def read_codes(store: Store, packs: Iterable[str], names: Collection[str]) -> dict[str, StoredCodes]:
    found: dict[str, StoredCodes] = {}
    for key, table, rows in _search(store, packs, names):
        pack = store.summary(key, Pack)
        codes, ends = np.frombuffer(store.read(key, CODES_FILE), pack.dtype), np.cumsum(table["count"]).tolist()
        for row, (name, count) in zip(rows.tolist(), table[rows].tolist(), strict=True):
            # A copy, so that one clip does not keep its whole pack in memory.
            found[name.decode()] = pack.drops.get(name.decode()) or codes[ends[row] - count : ends[row]].copy()
    return found


def _search(store: Store, packs: Iterable[str], names: Collection[str]) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each pack that has any of the names, with its entries and the rows of those."""
    wanted = np.sort(np.array(list(names), ENTRY["name"]))
    for key in packs if len(wanted) else ():
        table = np.frombuffer(store.read(key, ENTRIES_FILE), ENTRY)
        nearest = wanted[np.searchsorted(wanted, table["name"]).clip(max=len(wanted) - 1)]
        if len(rows := np.flatnonzero(nearest == table["name"])):
            yield key, table, rows
