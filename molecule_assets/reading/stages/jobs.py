"""Sort batch files into jobs, so that each is joined alone, and a change to one joins no other again."""

from collections.abc import Mapping
from os.path import dirname

import numpy as np
from xxhash import xxh3_64_intdigest

from molecule_assets.core.ordering import all_matches
from molecule_assets.core.records import BatchRequest, BatchResult, batch_id, pack_records
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.tasks import Task
from molecule_assets.reading.chunks import load_entries
from molecule_assets.reading.stages.parsed_file import ParsedFile
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store

SIDES = {"requests": BatchRequest, "results": BatchResult}


class HashIds(Task[int], frozen=True):
    """Hash the ids of a file's requests, and those of its results. The summary is how many records it has."""

    step, version, activity = "batch ids", 1, "Joining batch results"
    file: ParsedFile

    def run(self, store: Store, draft: Draft) -> int:
        records = [entry.record for entry in load_entries(store, self.file.chunks)]
        batch_records = [record for record in records if isinstance(record, BatchRequest | BatchResult)]
        for side, kind in SIDES.items():
            ids = (batch_id(record) for record in batch_records if type(record) is kind)
            hashes = map(xxh3_64_intdigest, map(pack_records, ids))
            draft.write(side, np.fromiter(hashes, "<u8"))
        return len(records)


def jobs_among(build: Build, files: Mapping[str, ParsedFile], named: Mapping[str, str]) -> list[list[str]]:
    """The files' names, in a list for each job.

    Results go with the request file that the recipe names, or else with all beside them that share an id.
    """
    keys = dict(zip(files, build.runner.make([HashIds(file) for file in files.values()]), strict=True))
    job_of = {name: [name] for name in files}

    def unite(first: str, second: str) -> None:
        if job_of[first] is not job_of[second]:
            small, large = sorted((job_of[second], job_of[first]), key=len)
            large += small
            job_of.update(dict.fromkeys(small, large))

    by_folder: dict[str, list[str]] = {}
    for name in files:
        by_folder.setdefault(dirname(name), []).append(name)
        if named.get(name) in files:
            unite(name, named[name])
    for names in by_folder.values():
        asked = [np.frombuffer(build.store.read(keys[name].key, "requests"), "<u8") for name in names]
        ids = np.concatenate(asked)
        askers = np.repeat(np.arange(len(names)), list(map(len, asked)))  # each id's file, by its place in `names`
        order = np.argsort(ids)
        ids, askers = ids[order], askers[order]
        for name in names:
            if name in named:
                continue
            answered = np.unique(np.frombuffer(build.store.read(keys[name].key, "results"), "<u8"))
            for asker in np.unique(askers[all_matches(answered, ids)[1]]).tolist():
                unite(name, names[asker])
    jobs = {id(job): job for job in job_of.values()}
    return sorted(map(sorted, jobs.values()))
