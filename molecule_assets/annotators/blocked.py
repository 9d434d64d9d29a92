"""The filter `blocked`: records to leave out, by the ids that `trace` prints, or by their prompts' ids."""

from collections.abc import Iterator

import numpy as np

from molecule_assets.columns import Columns
from molecule_assets.errors import counted
from molecule_assets.records import Drop
from molecule_assets.stages.annotate import Annotation, Rule
from molecule_assets.stages.build import Build
from molecule_assets.stages.chunks import load_table
from molecule_assets.stages.filter import PROMPT_ID, RECORD_ID
from molecule_assets.stages.read.corpus import text_corpora


class Blocked(Rule, frozen=True):
    step, version, covers_faults = "blocked", 2, True
    ids: list[int]

    def drops(self, columns: Columns) -> Iterator[tuple[int, Drop]]:
        for name in (RECORD_ID, PROMPT_ID):
            ids = np.asarray(columns[name])
            for row in np.flatnonzero(np.isin(ids, np.array(self.ids, np.uint64))).tolist():
                yield row, Drop("blocked", f"filter.blocked lists {ids[row]:016x}")


def plan(build: Build, domain: str) -> list[Annotation]:
    if not (ids := sorted({int(text, 16) for text in build.recipe.filter_of(domain).blocked})):
        return []
    build.once(_name_unused_ids)
    return [Annotation(None, Blocked(ids))]


def _name_unused_ids(build: Build) -> None:
    """A mistyped id, or that of a record since edited, would leave in the data what the user wants out."""
    listed = {domain: ids for domain in build.recipe.domains if (ids := build.recipe.filter_of(domain).blocked)}
    corpora = [text_corpora(build, domain, if_built=True) for domain in listed]
    unused = np.array(sorted({int(text, 16) for ids in listed.values() for text in ids}), np.uint64)
    for file in (file for own in corpora for corpus in own for file in corpus.files):
        for table in (load_table(build.store, chunk) for chunk in file.chunks):
            unused = unused[~np.isin(unused, table["hash"][:, 0]) & ~np.isin(unused, table["prompt"])]
    if all(corpora) and len(unused):
        shown = ", ".join(f"{one:016x}" for one in unused[:5].tolist())
        build.notice(f"filter.blocked lists {counted(len(unused), 'id')} that no record has: {shown}.")
