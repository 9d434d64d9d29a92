"""A judge's column: each record's score, found in the journal by the request that would ask for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np

from molecule_assets.cleaning.annotate import (
    AnnotateChunk,
    Annotated,
    Annotation,
    Annotations,
    Annotator,
    TextRecord,
    write_annotations,
)
from molecule_assets.cleaning.annotators.where import plan_annotated
from molecule_assets.cleaning.coverage import Coverage
from molecule_assets.cleaning.stages.columns import ColumnStage
from molecule_assets.cleaning.stages.rewrite import rewritten_corpora
from molecule_assets.core.columns import Value
from molecule_assets.core.ordering import is_among
from molecule_assets.distilling.asking.history import RequestHistory
from molecule_assets.distilling.asking.requests import TeacherModel, content_for_judge
from molecule_assets.distilling.merge.judge import WHY_UNJUDGED
from molecule_assets.engine.inputs import StoredSlice
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.stage import Stage
from molecule_assets.engine.tasks import Task
from molecule_assets.reading.chunks import Chunk
from molecule_assets.reading.stages.corpus import chunks_in
from molecule_assets.recipe.settings import Recipe
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store

SCORES_FILE = "scores.bin"
SCORE = np.dtype([("score", "<f8"), ("out_of", "<f8"), ("is_wanted", "?"), ("is_settled", "?")])
REQUEST_HASH = "judge.request"
WAITS = "it waits for the judge"
FOR_A_SCORE: Final = "score"
# For each judge, a SCORE for each row, by the digest of a chunk's records.
JudgeScores = dict[str, dict[str, StoredSlice]]


class Judge(Annotator, frozen=True):
    """As an annotator it gives each record's request's hash, or 0 for a record that it does not judge."""

    step, version, covers, is_for_filters = "judge", 1, Coverage.USABLE, False
    teacher: TeacherModel
    template: str
    judges_documents: bool

    def __call__(self, records: Sequence[TextRecord], store: Store) -> Annotations:
        return Annotations({REQUEST_HASH: np.array(list(map(self.request_hash, records)), np.uint64)})

    def request_hash(self, record: TextRecord) -> int:
        if isinstance(record, str) and not self.judges_documents:
            return 0
        return self.teacher.request_hash(content_for_judge(record, self.template), FOR_A_SCORE)


def judges_of(recipe: Recipe, domain: str) -> dict[str, Judge]:
    return {
        name: Judge(TeacherModel.of(recipe, settings.teacher or ""), settings.template or "", settings.judges_documents)
        for name, settings in recipe.judges_of(domain).items()
    }


class FindScores(Task[JudgeScores], frozen=True):
    step, version, activity = "find scores", 1, "Finding judges' scores"
    chunks: list[Chunk]
    requests: dict[str, list[AnnotateChunk]]  # for each judge, a task for each chunk

    def run(self, store: Store, draft: Draft) -> JudgeScores:
        judgements = RequestHistory(store, self.chunks).judgements()
        settled = judgements["request"].copy()
        found: JudgeScores = {name: {} for name in self.requests}
        start = 0
        with draft.open(SCORES_FILE) as file:
            for name, tasks in self.requests.items():
                for chunk, task in zip(self.chunks, tasks, strict=True):
                    columns = task.summary(store).load(store).columns
                    requests = np.asarray(columns.get(REQUEST_HASH, np.zeros(chunk.rows)), np.uint64)
                    rows = np.zeros(chunk.rows, SCORE)
                    rows["is_wanted"], rows["is_settled"] = requests != 0, is_among(requests, settled)
                    own = judgements[settled.searchsorted(requests[rows["is_settled"]])]
                    for figure in ("score", "out_of"):
                        rows[figure][rows["is_settled"]] = own[figure]
                    file.write(rows)
                    found[name][chunk.digest] = StoredSlice.of(self.key, SCORES_FILE, start, rows.tobytes())
                    start += rows.nbytes
        return found


@dataclass(frozen=True, kw_only=True)
class ScoreStage(Stage[JudgeScores]):
    def applies(self, build: Build, domain: str) -> bool:
        return bool(build.recipe.judges_of(domain))

    def plan(self, build: Build, domain: str) -> FindScores:
        chunks = [chunk.without_place() for chunk in chunks_in(rewritten_corpora(build, self, domain))]
        judges = judges_of(build.recipe, domain)
        return FindScores(
            chunks, {name: [AnnotateChunk(judge, chunk.records) for chunk in chunks] for name, judge in judges.items()}
        )


class ScoreColumn(Task[Annotated], frozen=True):
    """A chunk's scores and, for each record that should have one and has none, why."""

    step, version, activity, is_quick = "score column", 1, "Finding judges' scores", True
    name: str
    scale: tuple[float, float]
    scores: StoredSlice

    def run(self, store: Store, draft: Draft) -> Annotated:
        lowest, highest = self.scale
        values: list[Value] = []
        reasons: list[Value] = []
        for score, out_of, is_wanted, is_settled in np.frombuffer(self.scores.read(store), SCORE).tolist():
            has_score = is_settled and lowest <= score <= highest and (math.isnan(out_of) or out_of == highest)
            values.append(score if has_score else None)
            reasons.append(self._why_unjudged(score, is_settled) if is_wanted and not has_score else None)
        return write_annotations(draft, self.key, Annotations({self.name: values, WHY_UNJUDGED + self.name: reasons}))

    def _why_unjudged(self, score: float, is_settled: bool) -> str:
        if not is_settled:
            return f"{WAITS} {self.name}. Run: molecule-assets ask"
        if math.isnan(score):
            return f"the judge {self.name} was asked, and gave no score"
        return f"the judge {self.name} gave {score:g}, which is not on its scale"


@dataclass(frozen=True, kw_only=True)
class JudgeAnnotation(Annotation):
    name: str
    scale: tuple[float, float]
    scores: dict[str, StoredSlice]
    is_released: bool = True

    @property
    def adds_columns(self) -> bool:
        return True

    def task_for(self, chunk: Chunk) -> ScoreColumn:
        return ScoreColumn(self.name, self.scale, self.scores[chunk.digest])


class JudgeColumnStage(ColumnStage):
    def applies(self, build: Build, domain: str) -> bool:
        return bool(build.recipe.judges_of(domain))


def plan(build: Build, domain: str) -> list[Annotation]:
    judges = build.recipe.judges_of(domain)
    annotations: list[Annotation] = []
    for name, settings in judges.items():
        assert settings.scale
        scores = build.result(ScoreStage, domain).summary[name]
        annotations.append(JudgeAnnotation(name=name, scale=settings.scale, scores=scores))
    return annotations + plan_annotated(build, domain, judges)
