"""The filter `blocked`: records to leave out, by the ids that `trace` prints, or by their prompts' ids."""

from collections.abc import Iterator

import numpy as np

from molecule_assets.cleaning.annotate import Annotation, Rule
from molecule_assets.cleaning.apply_rules import PROMPT_ID, RECORD_ID
from molecule_assets.cleaning.coverage import Coverage
from molecule_assets.core.columns import Columns
from molecule_assets.core.records import Drop
from molecule_assets.engine.stages.build import Build
from molecule_assets.reading.chunks import ID_AS_READ, ID_OF_PROMPT_ROW

OTHER_IDS = (ID_AS_READ, ID_OF_PROMPT_ROW)  # the lookups with an id by which a record may have been blocked


class Blocked(Rule, frozen=True):
    step, version, covers = "blocked", 4, Coverage.EVERY_ROW
    ids: list[int]

    def drops(self, columns: Columns) -> Iterator[tuple[int, Drop]]:
        others = [np.array([value or 0 for value in columns.get(name, ())], np.uint64) for name in OTHER_IDS]
        for ids in (np.asarray(columns[RECORD_ID]), np.asarray(columns[PROMPT_ID]), *others):
            for row in np.flatnonzero(np.isin(ids, np.array(self.ids, np.uint64))).tolist():
                yield row, Drop("blocked", f"filter.blocked lists {ids[row]:016x}")


def blocked_ids(build: Build, domain: str) -> list[str]:
    return sorted({text.lower() for text in build.recipe.filter_of(domain).blocked})


def plan(build: Build, domain: str) -> list[Annotation]:
    ids = [int(text, 16) for text in blocked_ids(build, domain)]
    return [Annotation(None, Blocked(ids))] if ids else []
