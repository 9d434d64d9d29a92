"""A column for each quality signal, and the filter `quality`."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from molecule_assets.cleaning.annotate import Annotation, Annotations, Annotator, Rule, TextRecord, text_batches
from molecule_assets.cleaning.annotators.quality_survey import add_survey, failures_of, judged_by
from molecule_assets.cleaning.text.quality import signals_of
from molecule_assets.core.columns import Columns
from molecule_assets.core.records import Drop, text_of
from molecule_assets.engine.stages.build import Build
from molecule_assets.recipe.cleaning import Threshold, thresholds_of
from molecule_assets.store.objects import Store


class QualitySignals(Annotator, frozen=True):
    step, version = "quality signals", 1

    def __call__(self, records: Sequence[TextRecord], store: Store) -> Annotations:
        batches = [signals_of(texts) for texts in text_batches([text_of(record) for record in records])]
        names = batches[0] if batches else ()
        return Annotations({name: np.concatenate([batch[name] for batch in batches]) for name in names})


class QualityLimits(Rule, frozen=True):
    step, version = "quality limits", 1
    thresholds: dict[str, Threshold]

    def drops(self, columns: Columns) -> Iterator[tuple[int, Drop]]:
        is_dropped = np.zeros(len(columns["words"]), bool)
        for signal, threshold in self.thresholds.items():
            values, is_judged = np.asarray(columns[signal]), judged_by(threshold, columns)
            for side, limit, fails in failures_of(threshold, values):
                rows = np.flatnonzero(fails & is_judged & ~is_dropped)
                is_dropped[rows] = True
                for row in rows.tolist():
                    yield row, Drop("quality", f"{signal} is {values[row]:g}, {side} {limit:g}")


def plan(build: Build, domain: str) -> list[Annotation]:
    if (quality := build.recipe.filter_of(domain).quality) is False:
        return []
    thresholds = thresholds_of(quality)
    survey = partial(add_survey, build, domain, thresholds)
    return [Annotation(QualitySignals(), QualityLimits(thresholds), is_released=True, on_release=survey)]
