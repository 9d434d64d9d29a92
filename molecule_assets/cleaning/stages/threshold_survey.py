"""Survey what each threshold costs, for the report, since a release has no columns for what was dropped."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
import numpy as np
from msgspec.structs import replace

from molecule_assets.cleaning.annotate import Limit
from molecule_assets.cleaning.apply_rules import AnnotatedChunk, Filtered, filter_chunk
from molecule_assets.cleaning.stages.columns import annotated_chunks
from molecule_assets.cleaning.text.quality_signals import COUNT_SIGNALS
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.contents import Contents
from molecule_assets.engine.stages.stage import Stage
from molecule_assets.engine.tasks import Result, Task
from molecule_assets.reading.chunks import DOCUMENT_ID, Flag, RecordType
from molecule_assets.release.thresholds import NearThreshold, ThresholdCost, ThresholdSurvey, survey_name
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store
from molecule_assets.store.public_names import PublicNames

SURVEY_FILE = "quality.json"
EXAMPLES = 2  # of each sort: that just pass, that just fail, and that fail by most
SHARE_EDGES = np.round(np.linspace(0, 1, 51), 3)
COUNT_EDGES = np.array([0, *sorted({round(10 ** (power / 7)) for power in range(43)})], float)
LENGTH_EDGES = np.linspace(0, 20, 41)


class Candidate(msgspec.Struct, frozen=True):
    sort: str
    rank: tuple[bool, float, int]  # lowest first: whether it fails other filters too, its distance, and its id
    example: NearThreshold


class ChunkCost(msgspec.Struct, frozen=True):
    cost: ThresholdCost  # with no examples
    candidates: list[Candidate]


class SurveyChunk(Task[list[ChunkCost]], frozen=True):
    step, version, activity, is_a_part = "survey chunk", 1, "Surveying thresholds", False
    annotated: AnnotatedChunk
    hides_answers: bool  # whether an answer that `ask` got may be to a prompt that must not be quoted

    def run(self, store: Store, draft: Draft) -> list[ChunkCost]:
        table = self.annotated.table(store)
        found = filter_chunk(store, self.annotated, table)
        limits, is_out = _limits(found, len(table))
        is_out |= (table["type"] == RecordType.DROP) | (table["flags"] & Flag.TEST_SPLIT != 0)
        failures = np.sum([limit.fails & ~np.asarray(limit.is_unknown) for limit in limits], axis=0)
        is_hidden = np.any([is_out, *(limit.fails for limit in limits if not limit.may_quote)], axis=0)
        if self.hides_answers and DOCUMENT_ID in found.columns:
            is_hidden |= np.array([value is not None for value in found.columns[DOCUMENT_ID]], bool)
        costs = []
        for limit in limits:
            is_unknown = np.asarray(limit.is_unknown)
            fails_others = is_out | (failures > (limit.fails & ~is_unknown))
            also = limit.fails & fails_others & ~is_unknown & (table["type"] != RecordType.DROP)
            cost = _cost(limit, limit.is_judged & ~fails_others, int(also.sum()))
            may_be_shown = limit.is_judged & ~is_hidden & (limit.fails | ~fails_others) & limit.may_quote
            costs.append(ChunkCost(cost, list(self._candidates(limit, table, may_be_shown, fails_others))))
        return costs

    def _candidates(
        self, limit: Limit, table: np.ndarray, may_be_shown: np.ndarray, fails_others: np.ndarray
    ) -> Iterator[Candidate]:
        ids = table["hash"][:, 0]
        bounds = [bound for bound in (limit.threshold.min, limit.threshold.max) if bound is not None]
        values = np.zeros(len(table)) if limit.values is None else limit.values.astype(float)
        distances = np.min([abs(values - bound) for bound in bounds], axis=0) if bounds else values
        sorts = {"fails by most": (limit.fails, -distances)}
        if bounds:
            sorts |= {"just fails": (limit.fails, distances), "just passes": (~limit.fails, distances)}
        for sort, (is_of_sort, order) in sorts.items():
            rows = np.flatnonzero(is_of_sort & may_be_shown)
            rows = rows[np.unique(ids[rows], return_index=True)[1]]  # of copies, only the first
            for row in rows[np.lexsort((order[rows], fails_others[rows]))[:EXAMPLES]].tolist():
                place = self.annotated.chunk.file_of(row), int(table["line"][row]), int(table["sample"][row])
                value = None if limit.values is None else values[row].item()
                example = NearThreshold(*place, value, not limit.fails[row])
                yield Candidate(sort, (bool(fails_others[row]), float(order[row]), int(ids[row])), example)


def _limits(found: Filtered, rows: int) -> tuple[list[Limit], np.ndarray]:
    """The rules' thresholds, and the rows that something else drops, perhaps for being a secret."""
    limits = []
    is_out = np.zeros(rows, bool)
    is_out[list(found.unjudged)] = True
    for rule, failing in found.by_rule:
        fails = np.zeros(rows, bool)
        fails[failing] = True
        its_limits = rule.limits(found.columns, fails)
        limits += its_limits
        if not its_limits:
            is_out |= fails
    return limits, is_out


def _cost(limit: Limit, is_counted: np.ndarray, with_others: int) -> ThresholdCost:
    edges = np.empty(0) if limit.values is None else _edges(limit.name)
    counts = np.zeros((2, max(0, len(edges) - 1)), int)  # of those that pass, and those that fail
    if limit.values is not None:
        bars = np.clip(np.searchsorted(edges, limit.values, "right") - 1, 0, len(edges) - 2)
        np.add.at(counts, (limit.fails[is_counted].astype(int), bars[is_counted]), 1)
    passing, failing = counts.tolist()
    judged, alone = int(is_counted.sum()), int((is_counted & limit.fails).sum())
    return ThresholdCost(limit.name, *limit.threshold, judged, alone, with_others, edges.tolist(), passing, failing, [])


def _edges(name: str) -> np.ndarray:
    signal = name.removeprefix("quality.")
    if signal == "word_length":
        return LENGTH_EDGES
    return COUNT_EDGES if signal in (*COUNT_SIGNALS, "min_chars", "max_chars") else SHARE_EDGES


class SurveyThresholds(Task[int], frozen=True):
    """The summary is how many thresholds there are."""

    step, version, activity = "threshold survey", 1, "Surveying thresholds"
    chunks: list[SurveyChunk]
    names: PublicNames

    def run(self, store: Store, draft: Draft) -> int:
        by_name = defaultdict(list)
        for chunk in self.chunks:
            for part in chunk.summary(store):
                by_name[part.cost.name].append(part)
        draft.write(SURVEY_FILE, msgspec.json.encode(ThresholdSurvey(list(map(self._sum, by_name.values())))))
        return len(by_name)

    def _sum(self, parts: list[ChunkCost]) -> ThresholdCost:
        best: dict[str, dict[int, NearThreshold]] = defaultdict(dict)  # by sort, and by id
        candidates = [candidate for part in parts for candidate in part.candidates]
        for candidate in sorted(candidates, key=lambda candidate: candidate.rank):
            if len(best[candidate.sort]) < EXAMPLES:
                best[candidate.sort].setdefault(candidate.rank[2], candidate.example)
        examples = {record_id: example for by_id in best.values() for record_id, example in by_id.items()}
        in_order = sorted(examples.values(), key=lambda example: (example.value or 0, example.file, example.line))
        sums = {
            name: np.sum([getattr(part.cost, name) for part in parts], axis=0, dtype=int).tolist()
            for name in ("judged", "alone", "with_others", "passing", "failing")
        }
        named = [replace(example, file=self.names.name(example.file)) for example in in_order]
        return replace(parts[0].cost, **sums, examples=named)


@dataclass(frozen=True, kw_only=True)
class ThresholdSurveyStage(Stage[int]):
    def applies(self, build: Build, domain: str) -> bool:
        settings = build.recipe.filter_of(domain)
        has_limits = settings.min_chars or settings.max_chars or settings.max_repetition is not None
        return bool(has_limits or settings.quality is not False or settings.languages or settings.where)

    def plan(self, build: Build, domain: str) -> SurveyThresholds:
        settings = build.recipe.filter_of(domain)
        hides_answers = bool(settings.where or settings.blocked or settings.function)
        chunks = [SurveyChunk(annotated, hides_answers) for annotated in annotated_chunks(build, self, domain)]
        return SurveyThresholds(chunks, PublicNames.of(build.project))

    def contribute(self, build: Build, domain: str, result: Result[int], contents: Contents) -> None:
        if result.summary:
            contents.link(survey_name(domain), result.key, SURVEY_FILE)
