"""A release's bins as a stream of fixed-length windows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from molecule_assets.mixing.spans import Records, Rows, Spans, as_keys, as_windows, record_hashes
from molecule_assets.mixing.stream import Stream, whole_number
from molecule_assets.mixing.weights import Weights, recipe_weights
from molecule_assets.release.manifest import Split
from molecule_assets.release.reader import Release


@dataclass(frozen=True)
class WindowPool:
    """One domain's windows."""

    release: Release
    domain: str
    seq_len: int
    split: Split
    shift_labels: bool

    @property
    def size(self) -> int:
        return count_windows(
            self.release.documents(self.domain, self.split).token_count, self.seq_len, self.shift_labels
        )

    @property
    def digests(self) -> list[str]:
        return self.release.digest_of(self.release.documents(self.domain, self.split))

    def records(self) -> Records:
        shard = self.release.documents(self.domain, self.split)
        ends = shard.ends()
        ends[-1] -= self.shift_labels  # the last token can only be a label
        return Records(as_keys(record_hashes(shard)), ends)

    def spans_of(self, items: np.ndarray) -> Spans:
        return Spans(items * self.seq_len, (items + 1) * self.seq_len)

    def rows_from(self, unseen: Spans) -> Rows:
        return as_windows(unseen, self.seq_len)


def count_windows(tokens: int, length: int, shift_labels: bool) -> int:
    """How many whole windows of `length` fit in `tokens`. Shifted labels need one token beyond the window."""
    return max(0, tokens - shift_labels) // length


def weights_of_text(release: Release, split: Split = "train") -> tuple[Weights, str | None]:
    """As `recipe_weights`, for the bins."""
    tokens = {domain: release.domain(domain).counts(split)[0] for domain in release.domains}
    return recipe_weights(release.weights, tokens, "text" if split == "train" else "validation text")


def window_stream(
    release: Release,
    seq_len: int,
    weights: Weights,
    seed: int,
    phases: Mapping[int, Weights] | None = None,
    split: Split = "train",
    shift_labels: bool = False,
) -> Stream:
    """A mixed stream whose items are each domain's windows of `seq_len` tokens."""
    whole_number("seq_len", seq_len)
    sizes = {domain: WindowPool(release, domain, seq_len, split, shift_labels).size for domain in release.domains}
    return Stream(sizes, weights, seed, phases, f"window of {seq_len:,} tokens")


def pieces_of(stream: Stream, domain: int, item: int, seq_len: int, shift_labels: bool) -> list[tuple[int, int]]:
    """Where a window lies in its bin. It is one span, unless it was joined from what a run had left unseen."""
    *pieces, (start, stop) = stream.carried_row(domain, item) or [(item * seq_len, (item + 1) * seq_len)]
    return [*pieces, (start, stop + shift_labels)]
