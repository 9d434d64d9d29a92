"""Find the ids in `filter.blocked` that no record, prompt or pair has."""

from collections.abc import Iterable, Iterator

import numpy as np

from molecule_assets.cleaning.annotators.blocked import OTHER_IDS, blocked_ids
from molecule_assets.core.errors import counted
from molecule_assets.distilling.merge.final import MergeStage
from molecule_assets.distilling.pairs import PairsStage, has_pairs
from molecule_assets.engine.stages.build import Build
from molecule_assets.reading.chunks import load_lookups, load_table

IDS_SHOWN = 5


def name_unused_ids(build: Build) -> None:
    """Tell the user of them: a mistyped id, or that of a record since edited, leaves in what the user wants out.

    An id may be a pair's in any domain, so call this once every domain has its pairs.
    """
    domains = [domain for domain in build.project.domains if blocked_ids(build, domain)]
    unused = np.unique(_as_numbers(text for domain in domains for text in blocked_ids(build, domain)))
    for domain in domains:
        for known in _ids_in(build, domain):
            unused = unused[~np.isin(unused, known)]
    if len(unused):
        shown = ", ".join(f"{number:016x}" for number in unused[:IDS_SHOWN].tolist())
        build.notice(f"filter.blocked lists {counted(len(unused), 'id')} that no record has: {shown}.")


def _ids_in(build: Build, domain: str) -> Iterator[np.ndarray]:
    for stage in build.stages_of(MergeStage):
        if stage.applies(build, domain):
            for chunk in build.result(stage, domain).summary.chunks:
                table = load_table(build.store, chunk)
                lookups = load_lookups(build.store, chunk).values
                others = [value for name in OTHER_IDS for value in lookups.get(name, ()) if value]
                yield from (table["hash"][:, 0], table["prompt"], np.array(others, np.uint64))
    if has_pairs(build, domain):
        yield _as_numbers(build.result(PairsStage, domain).summary.blocked_pairs)


def _as_numbers(ids: Iterable[str]) -> np.ndarray:
    return np.array([int(text, 16) for text in ids], np.uint64)
