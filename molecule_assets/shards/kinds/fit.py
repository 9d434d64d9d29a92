"""The stage that finds the answers that are over `sft.max_length`, so that the next best can stand in for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from msgspec.structs import replace

from molecule_assets.cleaning.deciding.verdicts import (
    KEPT,
    PAIRS_FILE,
    VERDICTS_FILE,
    Merge,
    Verdict,
    load_pairs,
    load_standings,
    load_verdicts,
)
from molecule_assets.distilling.fitting import FittedMergeStage, fit
from molecule_assets.distilling.merge.final import TextMergeStage
from molecule_assets.engine.inputs import Stored
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.tasks import Result, Task
from molecule_assets.shards.encode_chunk import EncodeChunk
from molecule_assets.shards.fallback import make_falling_back, plan_as_built
from molecule_assets.shards.kind import ShardKind
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store


class FitAnswers(Task[Merge], frozen=True):
    step, version, activity = "fit answers", 1, "Choosing answers that fit"
    merge: Stored
    encoded: list[EncodeChunk | None]  # for each of the merge's chunks, as the SFT shards have it

    def run(self, store: Store, draft: Draft) -> Merge:
        merge = store.summary(self.merge.key, Merge)
        starts = accumulate((chunk.rows for chunk in merge.chunks), initial=0)
        too_long = [
            start + row
            for encoded, start in zip(self.encoded, starts, strict=False)
            for row, drop in (encoded.summary(store).drops.items() if encoded else ())
            if drop.reason == "too_long"
        ]
        verdicts = load_verdicts(store, self.merge).copy()
        pairs = load_pairs(store, self.merge, merge)
        pairs = fit(verdicts, pairs, load_standings(store, self.merge, merge), np.array(too_long, np.int64))
        draft.write(VERDICTS_FILE, verdicts)
        draft.write(PAIRS_FILE, pairs)
        kept, val_records = int(np.isin(verdicts, KEPT).sum()), int((verdicts == Verdict.VAL).sum())
        return replace(merge, kept=kept, val_records=val_records, pairs=len(pairs))


@dataclass(frozen=True, kw_only=True)
class FitStage(FittedMergeStage):
    """Its result is the merge's own in a domain where no answer could stand in for another."""

    def plan(self, build: Build, domain: str) -> FitAnswers:
        return plan_as_built(build, domain, self._plan)

    def make(self, build: Build, domains: Sequence[str]) -> list[Result[Merge]]:
        merges = {domain: build.result(TextMergeStage, domain) for domain in domains}
        ranked = [domain for domain in domains if merges[domain].summary.standings]
        merges |= dict(zip(ranked, make_falling_back(build, ranked, self._plan), strict=True))
        return list(merges.values())

    def is_current(self, build: Build, domain: str, result: Result[Merge]) -> bool:
        merge = build.result(TextMergeStage, domain)
        return result.key == (self.plan(build, domain).key if merge.summary.standings else merge.key)

    def _plan(self, build: Build, domain: str, fast: bool) -> FitAnswers:
        merge = build.result(TextMergeStage, domain)
        sft = build.asset_of(self)
        assert isinstance(sft, ShardKind)
        chunks = sft.plan_chunks(build, domain, merge, fast)
        return FitAnswers(Stored(merge.key), [chunk.source.encoded if chunk else None for chunk in chunks])
