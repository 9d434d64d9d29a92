"""A column for each quality signal, and the filter `quality`."""

from collections.abc import Iterator, Sequence

import numpy as np

from molecule_assets.cleaning.annotate import Annotation, Annotations, Annotator, Limit, Rule, TextRecord, text_batches
from molecule_assets.cleaning.apply_rules import RECORD_TYPE
from molecule_assets.cleaning.text.language import HIGH_CONFIDENCE
from molecule_assets.cleaning.text.quality_signals import MOSTLY_CHINESE, STOP_WORD_LANGUAGES, signals_of
from molecule_assets.core.columns import Columns
from molecule_assets.core.records import Drop, text_of
from molecule_assets.engine.stages.build import Build
from molecule_assets.reading.chunks import RecordType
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
            values = np.asarray(columns[signal])
            is_judged = judged_by(threshold, columns)
            for side, limit, fails in failures_of(threshold, values):
                rows = np.flatnonzero(fails & is_judged & ~is_dropped)
                is_dropped[rows] = True
                for row in rows.tolist():
                    yield row, Drop("quality", f"{signal} is {values[row]:g}, {side} {limit:g}")

    def limits(self, columns: Columns, fails: np.ndarray) -> list[Limit]:
        limits = []
        for signal, threshold in self.thresholds.items():
            values, is_judged = np.asarray(columns[signal]), judged_by(threshold, columns)
            is_outside = np.zeros(len(values), bool)
            for _, _, beyond in failures_of(threshold, values):
                is_outside |= beyond
            limits.append(Limit(f"quality.{signal}", fails & is_judged & is_outside, threshold, values, is_judged))
        return limits


def plan(build: Build, domain: str) -> list[Annotation]:
    quality = build.recipe.filter_of(domain).quality
    if quality is False:
        return []
    return [Annotation(QualitySignals(), QualityLimits(thresholds_of(quality)), is_released=True)]


def judged_by(threshold: Threshold, columns: Columns) -> np.ndarray:
    """Which rows a threshold judges. All are documents: rules for web pages would drop nearly every conversation."""
    is_document = np.asarray(columns[RECORD_TYPE]) == RecordType.DOCUMENT
    if threshold.applies_to == "all":
        return is_document
    if threshold.applies_to == "listed":
        if not isinstance(columns.get("language_confidence"), np.ndarray):  # a list would be the rows' own
            return is_document
        is_unlisted = [code not in STOP_WORD_LANGUAGES for code in columns["language"]]
        return is_document & ~(np.array(is_unlisted) & (np.asarray(columns["language_confidence"]) >= HIGH_CONFIDENCE))
    is_chinese = np.asarray(columns["chinese_share"]) >= MOSTLY_CHINESE
    return is_document & (is_chinese == (threshold.applies_to == "Chinese"))


def failures_of(threshold: Threshold, values: np.ndarray) -> Iterator[tuple[str, float, np.ndarray]]:
    """For each limit that is set: a word for its wrong side, the limit, and which values lie there."""
    if threshold.min is not None:
        yield "under", threshold.min, values < threshold.min
    if threshold.max is not None:
        yield "over", threshold.max, values > threshold.max
