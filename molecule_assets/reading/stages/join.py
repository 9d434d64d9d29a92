"""Join batch results to their requests on `custom_id`.

Different jobs reuse ids such as `request-1`, and a result does not say which job it came from. So files are
paired only where one pairing is possible, judging by every batch file in their folder, or where the recipe
names the pair.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from os.path import dirname

from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.records import BatchId, BatchRequest, BatchResult, Conversation, Drop, Record, batch_id
from molecule_assets.engine.inputs import Hint
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.tasks import Task
from molecule_assets.reading import chunks
from molecule_assets.reading.chunks import Entry, RecordType, load_entries
from molecule_assets.reading.discovery.build_sources import sources_of
from molecule_assets.reading.discovery.discover import Source
from molecule_assets.reading.discovery.neighbours import batch_files_in
from molecule_assets.reading.drop_ids import with_drop_id
from molecule_assets.reading.shapes import as_stored
from molecule_assets.reading.shapes.batch import joined_record
from molecule_assets.reading.stages.jobs import jobs_among
from molecule_assets.reading.stages.parse import parse_files
from molecule_assets.reading.stages.parsed_file import ParsedFile, write_joined
from molecule_assets.reading.stages.unreadable import require_readable
from molecule_assets.recipe.sources import SourceSettings
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store

NEVER_RAN = {"failed", "http_error", "expired", "canceled"}  # a retry of these is no sign of a second job

Named = dict[str, str]  # the recipe's pairs: a result file's name, and its request file's


@dataclass(frozen=True)
class Completed:
    files: list[ParsedFile]
    inputs: dict[str, str]  # the digest of every file that they depend on, by name
    made_from: list[ParsedFile]
    audited: dict[Source, ParsedFile]  # the files whose unread keys the user should hear of


def join_batches(build: Build, files: dict[Source, ParsedFile]) -> Completed:
    """Make each request and its result one record, at the result's line. A request left over is a drop."""
    inputs = {member.name: member.digest for file in files.values() for member in file.members()}
    unjoined = {
        source: file for source, file in files.items() if any(chunk.count(RecordType.UNJOINED) for chunk in file.chunks)
    }
    if not unjoined:
        return Completed(list(files.values()), inputs, [], files)
    project = build.project
    named = {
        source.name: project.name_of(project.locate(source.settings.requests))
        for source in sources_of(build).every()
        if source.settings.requests
    }
    names = {named[source.name] for source in unjoined if source.name in named}
    for folder in {source.path.parent for source in unjoined if source.name not in named}:
        names.update(map(project.name_of, batch_files_in(folder)))
    known = {source.name: source for source in sources_of(build).every()}
    listing = next(iter(unjoined)).listing
    others = [
        known.get(name) or Source(name, project.locate(name), SourceSettings(name), listing=listing)
        for name in sorted(names)
    ]
    parsed = {source: result.summary for source, result in parse_files(build, others).items()} | unjoined
    consulted = dict(sorted({file.name: file for file in parsed.values()}.items()))

    listed = {file.name for file in unjoined.values()}
    selects = next(iter(unjoined)).selects
    tasks = [
        JoinBatches(
            {name: consulted[name] for name in job},
            [name for name in job if name in listed],
            {name: named[name] for name in job if name in named},
            chunks.CHUNK_BYTES,
            selects,
            Hint(listing.key.rpartition(".")[2]),
        )
        for job in jobs_among(build, consulted, named)
        if not listed.isdisjoint(job)
    ]
    joined = {file.name: file for result in build.runner.make(tasks) for file in result.summary}
    # All that is left of a request file is its drops, so only the files that kept their rows are judged again.
    results = {
        source: joined[source.name] for source, file in unjoined.items() if joined[source.name].rows >= file.rows
    }
    require_readable(results, build.recipe.read)
    by_name = {file.name: file for source, file in files.items() if not source.is_prompts} | joined
    return Completed(
        [by_name[name] for name in sorted(by_name)] + [file for source, file in files.items() if source.is_prompts],
        inputs | {name: file.digest for name, file in consulted.items()},
        list(consulted.values()),
        files | {source: file for source, file in parsed.items() if source.name in joined},
    )


class JoinBatches(Task[list[ParsedFile]], frozen=True):
    step, version, activity = "join", 11, "Joining batch results"
    files: dict[str, ParsedFile]
    own: list[str]  # those of them that the domain lists
    named: Named
    chunk_bytes: int
    selects: bool
    recipe_key: Hint[str]  # for an error's advice

    def run(self, store: Store, draft: Draft) -> list[ParsedFile]:
        pairing = _Pairing(store, self.files, self.named, self.recipe_key.value)
        prompts = {name: pairing.prompts_for(name) for name in self.own if name in pairing.results}
        # A request file that serves this domain's results is in its ledger, whether the recipe lists it or not.
        served = sorted({*self.own, *(request for name in prompts for request in pairing.requests_of(name))})
        joined = []
        for name in served:
            file = self.files[name]
            pairs = _joined_entries(store, file, prompts.get(name, {}), pairing.answered_in(name), name in self.own)
            entries = (
                with_drop_id(entry._replace(record=as_stored(record, self.selects)), entry.record)
                for entry, record in pairs
            )
            joined.append(write_joined(store, file, entries, self.key, self.chunk_bytes))
        return joined


def _joined_entries(
    store: Store, file: ParsedFile, requests: dict[BatchId, BatchRequest], answered: set[BatchId], is_own: bool
) -> Iterator[tuple[Entry, Record]]:
    """Each entry that stays, as it was read, with the record that it becomes."""
    for entry in load_entries(store, file.chunks):
        record = entry.record
        if isinstance(record, BatchRequest):
            if batch_id(record) not in answered:
                unanswered = Drop("unanswered", f"no result has the custom_id {record.custom_id}")
                has_prompt = isinstance(record.prompt, Conversation)
                yield entry, joined_record(record, unanswered) if has_prompt else unanswered
        elif isinstance(record, BatchResult):
            yield entry, _joined_result(record, requests)
        elif is_own or isinstance(record, Drop):
            yield entry, record


def _joined_result(result: BatchResult, requests: dict[BatchId, BatchRequest]) -> Record:
    request = requests.get(batch_id(result))
    if request:
        return joined_record(request, result.answer)
    if isinstance(result.answer, Drop):
        return result.answer
    return Drop("no_request", f"no readable request has the custom_id {result.custom_id}")


class _Pairing:
    """The ids in each batch file. It holds all the requests' prompts in memory."""

    def __init__(self, store: Store, files: dict[str, ParsedFile], named: Named, recipe_key: str) -> None:
        self._named = named
        self._recipe_key = recipe_key
        self._requests: dict[str, dict[BatchId, BatchRequest]] = defaultdict(dict)
        self._answers: dict[str, dict[BatchId, int]] = defaultdict(dict)  # a hash of each answer
        self._repeated: dict[str, str] = {}
        self._damaged = {name for name, file in files.items() if any(chunk.dropped for chunk in file.chunks)}
        self.results: dict[str, set[BatchId]] = defaultdict(set)
        for name, file in files.items():
            for _, _, record, sample, *_ in load_entries(store, file.chunks):
                if isinstance(record, BatchRequest):
                    if self._requests[name].setdefault(batch_id(record), record) != record:
                        self._repeated[name] = record.custom_id
                elif isinstance(record, BatchResult):
                    id_ = batch_id(record)
                    self.results[name].add(id_)
                    if not sample and (not isinstance(record.answer, Drop) or record.answer.reason not in NEVER_RAN):
                        if self._answers[name].setdefault(id_, hash(record.answer)) != hash(record.answer):
                            self._repeated[name] = record.custom_id
        self._candidates = {name: self._could_have_asked(name) for name in self.results}

    def requests_of(self, results: str) -> list[str]:
        """The request files that these results could belong to."""
        return self._candidates[results]

    def answered_in(self, requests: str) -> set[BatchId]:
        return set().union(*(ids for name, ids in self.results.items() if requests in self.requests_of(name)))

    def _could_have_asked(self, results: str) -> list[str]:
        if results in self._named:
            return [self._named[results]]
        beside = (name for name in self._requests if dirname(name) == dirname(results))
        return [name for name in beside if not self._requests[name].keys().isdisjoint(self.results[results])]

    def prompts_for(self, results: str) -> dict[BatchId, BatchRequest]:
        """The request for each of these results' ids. Raises if they could belong to another job."""
        candidates = self.requests_of(results)
        prompts: dict[BatchId, BatchRequest] = {}
        for name in candidates:
            if name in self._repeated:
                raise MoleculeError(
                    f"{name}: two different requests have the custom_id {self._repeated[name]}. "
                    "Keep each job's requests and results in files of their own."
                )
            for id_ in self.results[results].intersection(self._requests.get(name, {})):
                if prompts.setdefault(id_, self._requests[name][id_]) != self._requests[name][id_]:
                    raise self._ambiguous(
                        results, f"its custom_id {id_[1]} is in several request files: {', '.join(candidates)}"
                    )
        if results not in self._named:
            self._require_certain(results, candidates, prompts)
        return prompts

    def _require_certain(self, results: str, candidates: list[str], prompts: dict[BatchId, BatchRequest]) -> None:
        if not candidates:
            raise self._ambiguous(
                results, "it holds batch results, which have no prompts, and no request file beside it has their ids"
            )
        strangers = self.results[results] - prompts.keys()
        if strangers and self._damaged.isdisjoint(candidates):
            raise self._ambiguous(
                results, f"its custom_id {min(strangers)[1]} is not in {candidates[0]}, which may be another job's"
            )
        if results in self._repeated:
            raise self._ambiguous(
                results, f"it has two answers for the custom_id {self._repeated[results]}, so may hold two jobs"
            )
        answers = self._answers.get(results, {})
        for other, rivals in self._answers.items():
            if other == results or set(candidates).isdisjoint(self.requests_of(other)):
                continue
            clashes = [id_ for id_ in answers.keys() & rivals.keys() if answers[id_] != rivals[id_]]
            if clashes:
                raise self._ambiguous(
                    results, f"{other} also answers the custom_id {min(clashes)[1]}, so one may be another job's"
                )

    def _ambiguous(self, results: str, cause: str) -> MoleculeError:
        entry = f'{{ path = "{results}", requests = "..." }}'
        return MoleculeError(
            f"{results}: {cause}.\n  Name its request file in molecule.toml: {self._recipe_key} = [{entry}]"
        )
