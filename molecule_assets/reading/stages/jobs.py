"""Sort batch files into jobs, so that each is joined alone, and a change to one joins no other again."""

from collections.abc import Mapping
from os.path import dirname

import numpy as np
from xxhash import xxh3_64_intdigest

from molecule_assets.core.ordering import all_matches
from molecule_assets.core.records import BatchRequest, BatchResult, pack_records
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.tasks import Task
from molecule_assets.reading.chunks import load_entries
from molecule_assets.reading.stages.parsed_file import ParsedFile
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store

SIDES = {"requests": BatchRequest, "results": BatchResult}


class HashIds(Task[int], frozen=True):
    """The ids of a file's requests, and those of its results. The summary is how many records it has."""

    step, version, activity = "batch ids", 1, "Joining batch results"
    file: ParsedFile

    def run(self, store: Store, draft: Draft) -> int:
        records = [entry.record for entry in load_entries(store, self.file.chunks)]
        ids = [(type(one), [one.api, one.custom_id]) for one in records if isinstance(one, BatchRequest | BatchResult)]
        for side, kind in SIDES.items():
            hashes = (xxh3_64_intdigest(pack_records(one)) for own, one in ids if own is kind)
            draft.write(side, np.fromiter(hashes, "<u8"))
        return len(records)


def jobs_among(build: Build, files: Mapping[str, ParsedFile], named: Mapping[str, str]) -> list[list[str]]:
    """Results go with the request file that the recipe names, or else with all beside them that share an id."""
    keys = dict(zip(files, build.runner.make([HashIds(file) for file in files.values()]), strict=True))
    job_of = {name: [name] for name in files}

    def unite(one: str, other: str) -> None:
        if (large := job_of[one]) is not (small := job_of[other]):
            small, large = sorted((small, large), key=len)
            large += small
            job_of.update(dict.fromkeys(small, large))

    by_folder: dict[str, list[str]] = {}
    for name in files:
        by_folder.setdefault(dirname(name), []).append(name)
        if named.get(name) in files:
            unite(name, named[name])
    for names in by_folder.values():
        asked = [np.frombuffer(build.store.read(keys[name].key, "requests"), "<u8") for name in names]
        order = np.argsort(ids := np.concatenate(asked))
        ids, askers = ids[order], np.repeat(np.arange(len(names)), list(map(len, asked)))[order]
        for name in (name for name in names if name not in named):
            answered = np.unique(np.frombuffer(build.store.read(keys[name].key, "results"), "<u8"))
            for asker in np.unique(askers[all_matches(answered, ids)[1]]).tolist():
                unite(name, names[asker])
    return sorted(map(sorted, {id(job): job for job in job_of.values()}.values()))
