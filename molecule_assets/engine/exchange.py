"""A shuffle between two waves of calls: each call deals its rows into hash partitions, and another collects one."""

import pickle
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
Shared = Callable[[], T]  # gives a value that many calls need, and is itself small
Sheet = dict[str, np.ndarray]  # columns of one length
Dealt = list[Sheet] | Path  # the parts, or the file that has their offsets and then each of them


@dataclass(frozen=True)
class Exchange:
    folder: Path | None  # a draft's, which goes when the task ends. None where one process makes every call

    def deal(self, rows: Sheet, parts: np.ndarray, count: int) -> Dealt:
        """`parts` gives each row's, below `count`. The rows of a part stay in their order."""
        if count == 1:
            return self.keep(rows)
        order = np.argsort(parts.astype(np.min_scalar_type(count)), kind="stable")
        bounds = np.searchsorted(parts[order], np.arange(count + 1)).tolist()
        return self._put([take(rows, order[start:end]) for start, end in pairwise(bounds)])

    def keep(self, rows: Sheet) -> Dealt:
        """All in one part, for a later call to collect."""
        return self._put([rows])

    def share(self, value: T) -> Shared[T]:
        return partial(_shared, self.keep({"value": np.array([value], object)}))

    def _put(self, parts: list[Sheet]) -> Dealt:
        if self.folder is None:
            return parts
        offsets = np.empty(len(parts), "<u8")
        with (path := self.folder / uuid.uuid4().hex).open("wb") as file:
            file.seek(offsets.nbytes)
            for number, part in enumerate(parts):
                offsets[number] = file.tell()
                pickle.dump(part, file, pickle.HIGHEST_PROTOCOL)
            file.seek(0)
            file.write(offsets.tobytes())
        return path


def collect(dealt: Sequence[Dealt], part: int = 0) -> Sheet:
    """One part from each, in order."""
    return joined([_read(one, part) if isinstance(one, Path) else one[part] for one in dealt])


def discard(dealt: Sequence[Dealt]) -> None:
    for one in dealt:
        if isinstance(one, Path):
            one.unlink()


def parts_by_hash(hashes: np.ndarray, count: int) -> np.ndarray:
    """Equal shares of the 64-bit range, so a lower part has lower hashes."""
    return ((hashes >> np.uint64(32)) * np.uint64(count) >> np.uint64(32)).astype(np.int64)


def take(sheet: Sheet, rows: np.ndarray, names: Sequence[str] = ()) -> Sheet:
    return {name: sheet[name][rows] for name in names or sheet}


def joined(sheets: Sequence[Sheet]) -> Sheet:
    return {name: np.concatenate([sheet[name] for sheet in sheets]) for name in sheets[0]}


def _shared(kept: Dealt) -> Any:
    return collect([kept])["value"][0]


def _read(path: Path, part: int) -> Sheet:
    with path.open("rb") as file:
        file.seek(8 * part)
        file.seek(int.from_bytes(file.read(8), "little"))
        return dict(pickle.load(file))
