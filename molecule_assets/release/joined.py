"""Many arrays, read as one without being copied into one."""

import math
import operator
from bisect import bisect_right
from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

MOST_MAPPED = 8192  # Linux allows a process 65,530 mappings, for all its shards


class Mapped(dict[int, Any]):
    """Parts by their numbers, each opened when it is first asked for."""

    def __init__(self, open_part: Callable[[int], Any]) -> None:
        self._open_part = open_part

    def __missing__(self, number: int) -> Any:
        if len(self) >= MOST_MAPPED:
            self.clear()
        part = self[number] = self._open_part(number)
        return part


class JoinedArray(NDArrayOperatorsMixin):
    """A slice, an item or a list of items reads only those. Anything else that an array does reads all of it first."""

    def __init__(self, parts: Mapped, starts: list[int], dtype: np.dtype) -> None:
        """`dtype` is that of one item, which may itself be an array."""
        self.parts, self.starts, self.dtype = parts, starts, dtype.base
        self.shape = (starts[-1], *dtype.shape)
        self.ndim, self.size, self.itemsize = len(self.shape), math.prod(self.shape), self.dtype.itemsize
        self.nbytes = self.size * self.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        if type(key) is slice and key.step in (None, 1):
            start, stop, _ = key.indices(len(self))
            return self._between(start, stop)
        if isinstance(key, Integral):
            return self._between(at := range(len(self))[operator.index(key)], at + 1)[0]
        if isinstance(key, slice):
            return self._take(np.arange(*key.indices(len(self))))
        if isinstance(key, list | np.ndarray) and (places := np.asarray(key)).dtype.kind in "iu":
            return self._take(places.astype(np.int64))
        return np.asarray(self)[key]

    def __iter__(self) -> Iterator[Any]:
        return (value for number in range(len(self.starts) - 1) for value in self.parts[number])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._between(0, len(self)), dtype, copy=copy or None)

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(one, JoinedArray) for one in options.get("out", ())):
            raise ValueError("output array is read-only")
        return getattr(function, method)(
            *(one[:] if isinstance(one, JoinedArray) else one for one in inputs), **options
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self[:], name)

    def __bytes__(self) -> bytes:
        return self._between(0, len(self)).tobytes()

    def __reduce__(self) -> Any:
        return np.asarray, (self[:],)

    def __repr__(self) -> str:
        return f"<{len(self):,} values of {self.dtype}, in {len(self.starts) - 1:,} segments>"

    def _between(self, start: int, stop: int) -> np.ndarray:
        starts, number = self.starts, bisect_right(self.starts, start) - 1
        if start < stop and stop <= starts[number + 1]:
            return self.parts[number][start - starts[number] : stop - starts[number]]
        joined, at = np.empty((max(0, stop - start), *self.shape[1:]), self.dtype), start
        while at < stop:
            part = self.parts[number][at - starts[number] : stop - starts[number]]
            joined[at - start : at - start + len(part)] = part
            at, number = at + len(part), number + 1
        joined.flags.writeable = False
        return joined

    def _take(self, places: np.ndarray) -> np.ndarray:
        if ((places < -len(self)) | (places >= len(self))).any():
            raise IndexError(f"an index is out of bounds for size {len(self)}")
        places, values = (
            np.where(places < 0, places + len(self), places),
            np.empty(places.shape + self.shape[1:], self.dtype),
        )
        numbers = np.searchsorted(self.starts, places, "right") - 1
        for number in np.unique(numbers).tolist():
            values[numbers == number] = self.parts[number][places[numbers == number] - self.starts[number]]
        return values
