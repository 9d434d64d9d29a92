"""What a kind of shard gives in order to be encoded, and what that returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from molecule_assets.core.records import Drop, Record
from molecule_assets.engine.inputs import Versioned
from molecule_assets.store.objects import Store


@dataclass(frozen=True)
class Encoded:
    """Records as ids, one after another. A record that gives no example has length 0."""

    ids: np.ndarray
    lengths: np.ndarray
    drops: Mapping[int, Drop] = field(default_factory=dict)  # records that should have given an example, and why not
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)  # with a row for each id, such as the mask
    # Each example's length, where a record may give several. Otherwise each record with ids is one example.
    example_lengths: np.ndarray | None = None
    changes: Mapping[int, tuple[str, ...]] = field(default_factory=dict)  # what was done to a record to make it fit
    cut_from: Mapping[int, int] = field(default_factory=dict)  # the length of a truncated record, rounded up

    def examples(self) -> tuple[np.ndarray, np.ndarray]:
        """Each example's record, and its length."""
        if self.example_lengths is None:
            records = np.flatnonzero(self.lengths)
            return records, self.lengths[records]
        return np.searchsorted(np.cumsum(self.lengths), np.cumsum(self.example_lengths)), self.example_lengths


Encode = Callable[[Sequence[Record]], Encoded]


class ExampleEncoder(Versioned, frozen=True):
    """One way of turning records into examples. Its fields are all that they depend on, the tokenizer included."""

    def load(self, store: Store, fast: bool) -> Encode:
        """A function of the records that its kind accepts. A record's ids must not depend on the other records."""
        raise NotImplementedError
