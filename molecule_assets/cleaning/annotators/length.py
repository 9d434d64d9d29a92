"""The column `chars`, and the filters `min_chars` and `max_chars`."""

from collections.abc import Iterator, Sequence

import numpy as np

from molecule_assets.cleaning.annotate import Annotation, Annotations, Annotator, Limit, Rule, TextRecord
from molecule_assets.cleaning.coverage import Coverage
from molecule_assets.core.columns import Columns
from molecule_assets.core.records import Drop, text_of
from molecule_assets.engine.stages.build import Build
from molecule_assets.recipe.cleaning import Threshold
from molecule_assets.store.objects import Store


class Length(Annotator, frozen=True):
    step, version, covers = "length", 2, Coverage.PROMPTS

    def __call__(self, records: Sequence[TextRecord], store: Store) -> Annotations:
        return Annotations({"chars": np.array([len(text_of(record)) for record in records], "<u4")})


class LeastLength(Rule, frozen=True):
    step, version = "least length", 1
    least: int

    def drops(self, columns: Columns) -> Iterator[tuple[int, Drop]]:
        chars = np.asarray(columns["chars"], np.int64)
        for row in np.flatnonzero(chars < self.least).tolist():
            yield row, Drop("too_short", f"{chars[row]:,} characters, under filter.min_chars of {self.least:,}")

    def limits(self, columns: Columns, fails: np.ndarray) -> list[Limit]:
        return [Limit("min_chars", fails, Threshold(min=self.least), np.asarray(columns["chars"]))]


class MostLength(Rule, frozen=True):
    """It judges a prompt alone too, since no answer could make that shorter."""

    step, version, covers = "most length", 1, Coverage.PROMPTS
    most: int

    def drops(self, columns: Columns) -> Iterator[tuple[int, Drop]]:
        chars = np.asarray(columns["chars"], np.int64)
        for row in np.flatnonzero(chars > self.most).tolist():
            yield row, Drop("too_long", f"{chars[row]:,} characters, over filter.max_chars of {self.most:,}")

    def limits(self, columns: Columns, fails: np.ndarray) -> list[Limit]:
        return [Limit("max_chars", fails, Threshold(max=self.most), np.asarray(columns["chars"]))]


def plan(build: Build, domain: str) -> list[Annotation]:
    settings = build.recipe.filter_of(domain)
    rules: list[Rule] = []
    if settings.min_chars:
        rules.append(LeastLength(settings.min_chars))
    if settings.max_chars:
        rules.append(MostLength(settings.max_chars))
    is_wanted = rules or build.recipe.select_of(domain) or "chars" in build.recipe.columns_of(domain)
    return [Annotation(Length()), *(Annotation(None, rule) for rule in rules)] if is_wanted else []
