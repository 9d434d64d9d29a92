"""The results of batches that `ask --write-batch` wrote. Each is joined to its request, and read as the journal is."""

import json
from collections.abc import Iterator

import msgspec

from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.records import Drop
from molecule_assets.engine.inputs import UserFile
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.tasks import Task
from molecule_assets.reading import chunks
from molecule_assets.reading.asked import journal_entries
from molecule_assets.reading.asked_batch_rows import BATCH_RESULT, RESULT_LOOKUP, KeptRequest, as_journal_row
from molecule_assets.reading.chunks import Entry, load_entries
from molecule_assets.reading.discovery.answers import kept_requests_path
from molecule_assets.reading.discovery.discover import Source
from molecule_assets.reading.drop_ids import with_drop_id
from molecule_assets.reading.stages.parsed_file import ParsedFile, write_joined
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store


class JoinAskedBatch(Task[ParsedFile], frozen=True):
    """It holds the domain's kept requests in memory, as text."""

    step, version, activity = "join asked batch", 1, "Joining batch results"
    file: ParsedFile
    requests: UserFile
    selects: bool
    chunk_bytes: int

    def run(self, store: Store, draft: Draft) -> ParsedFile:
        return write_joined(store, self.file, self._entries(store), self.key, self.chunk_bytes)

    def _entries(self, store: Store) -> Iterator[Entry]:
        with self.requests.path.open("rb") as file:
            lines = {
                msgspec.json.decode(line, type=KeptRequest).custom_id: line for line in file if line.endswith(b"\n")
            }
        for entry in load_entries(store, self.file.chunks):
            packed = (entry.lookups or {}).get(RESULT_LOOKUP)
            if not isinstance(packed, str):
                yield entry
                continue
            result = json.loads(packed)
            line = lines.get(result["custom_id"])
            if line is None:
                drop = Drop("no_request", f"{self.requests.name} has no request with its custom_id")
                yield with_drop_id(Entry(entry.line, None, drop), result["custom_id"])
                continue
            row = as_journal_row(msgspec.json.decode(line, type=KeptRequest), result)
            for sample, joined in enumerate(journal_entries(entry.line, row, selects=self.selects)):
                yield with_drop_id(joined._replace(sample=sample, shape=None), result["custom_id"])


def join_asked_batches(build: Build, domain: str, files: dict[Source, ParsedFile]) -> dict[Source, ParsedFile]:
    """The files that hold such results, joined."""
    results = {source: file for source, file in files.items() if BATCH_RESULT in file.shapes}
    if not results:
        return {}
    path = kept_requests_path(build.project, domain)
    if not path.exists():
        raise MoleculeError(
            f"{next(iter(results)).name}: it answers a batch that ask wrote, but {build.project.name_of(path)} is "
            "missing. Put the results in the domain that they were written for. If that file is lost, move them out "
            "of data/, run ask --write-batch with the same recipe, and put them back."
        )
    requests = build.user_file(path)
    tasks = [JoinAskedBatch(file, requests, source.selects, chunks.CHUNK_BYTES) for source, file in results.items()]
    return {source: result.summary for source, result in zip(results, build.runner.make(tasks), strict=True)}
