"""The filter `blocked`: records to leave out, by the ids that `trace` prints, or by their prompts' ids."""

from collections.abc import Iterator

import numpy as np

from molecule_assets.columns import Columns
from molecule_assets.records import Drop
from molecule_assets.stages.annotate import Annotation, Rule
from molecule_assets.stages.blocked_ids import blocked_ids
from molecule_assets.stages.build import Build
from molecule_assets.stages.filter import PROMPT_ID, RECORD_ID


class Blocked(Rule, frozen=True):
    step, version, covers_faults = "blocked", 2, True
    ids: list[int]

    def drops(self, columns: Columns) -> Iterator[tuple[int, Drop]]:
        for name in (RECORD_ID, PROMPT_ID):
            ids = np.asarray(columns[name])
            for row in np.flatnonzero(np.isin(ids, np.array(self.ids, np.uint64))).tolist():
                yield row, Drop("blocked", f"filter.blocked lists {ids[row]:016x}")


def plan(build: Build, domain: str) -> list[Annotation]:
    ids = [int(text, 16) for text in blocked_ids(build, domain)]
    return [Annotation(None, Blocked(ids))] if ids else []
