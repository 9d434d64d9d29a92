"""The column `repetition`, and the filter `max_repetition`."""

from collections.abc import Iterator, Sequence

import numpy as np

from molecule_assets.cleaning.annotate import Annotation, Annotations, Annotator, Limit, Rule, TextRecord
from molecule_assets.cleaning.matching.characters import window_hashes
from molecule_assets.core.columns import Columns
from molecule_assets.core.records import Conversation, Drop
from molecule_assets.engine.stages.build import Build
from molecule_assets.recipe.cleaning import Threshold
from molecule_assets.store.objects import Store

LEAST_WINDOWS = 100
TAIL_WINDOWS = 1500  # a teacher may write well for pages and only then get stuck


class Repetition(Annotator, frozen=True):
    """The repeated share of a document, or of a conversation's most repetitive answer."""

    step, version = "repetition", 1

    def __call__(self, records: Sequence[TextRecord], store: Store) -> Annotations:
        shares = [max(map(repeated_share, _written_texts(record)), default=0.0) for record in records]
        return Annotations({"repetition": np.array(shares, "<f8")})


class RepetitionLimit(Rule, frozen=True):
    step, version = "repetition limit", 1
    most: float

    def drops(self, columns: Columns) -> Iterator[tuple[int, Drop]]:
        shares = np.asarray(columns["repetition"])
        for row in np.flatnonzero(shares > self.most).tolist():
            yield row, Drop("repetitive", f"{shares[row]:.0%} of it, or of its end, repeats what it already said")

    def limits(self, columns: Columns, fails: np.ndarray) -> list[Limit]:
        return [Limit("max_repetition", fails, Threshold(max=self.most), np.asarray(columns["repetition"]))]


def plan(build: Build, domain: str) -> list[Annotation]:
    most = build.recipe.filter_of(domain).max_repetition
    return [] if most is None else [Annotation(Repetition(), RepetitionLimit(most))]


def repeated_share(text: str) -> float:
    """The share of its windows that a text has had before: over all of it or over its end, whichever is more."""
    hashes = window_hashes(text.encode())
    if len(hashes) < LEAST_WINDOWS:
        return 0.0
    ordered = (np.sort(part) for part in (hashes, hashes[-TAIL_WINDOWS:]))
    return max(np.count_nonzero(part[1:] == part[:-1]) / len(part) for part in ordered)


def _written_texts(record: TextRecord) -> list[str]:
    if isinstance(record, Conversation):
        return [turn.text for turn in record.turns if turn.role == "assistant"]
    return [record]
