"""`raw_corpus` and `teacher_corpus`: a domain's files as chunks of records."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import msgspec

from molecule_assets.core.records import text_of
from molecule_assets.engine.inputs import identity_of
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.contents import Contents
from molecule_assets.engine.stages.drops import drop_metadata
from molecule_assets.engine.stages.stage import CheckSpec, Findings, Metadata, Stage, counts_in_words
from molecule_assets.engine.tasks import Result, Task
from molecule_assets.reading.chunks import Chunk, load_some_records
from molecule_assets.reading.discovery.build_sources import fetch_sources, sources_of
from molecule_assets.reading.discovery.discover import Source, SourceKind, SourceList, selection_needs
from molecule_assets.reading.discovery.strays import require_data
from molecule_assets.reading.stages.asked_batches import join_asked_batches
from molecule_assets.reading.stages.doubts import require_no_doubts
from molecule_assets.reading.stages.join import Completed, join_batches
from molecule_assets.reading.stages.packs import parse_in_packs
from molecule_assets.reading.stages.parse import prepare_plugin
from molecule_assets.reading.stages.parsed_file import ParsedFile
from molecule_assets.reading.stages.unreadable import require_readable, unreadable_prompts
from molecule_assets.reading.stages.warnings import read_notes, read_warnings, require_no_warnings
from molecule_assets.release.manifest import ReadWarning
from molecule_assets.store.atomic import Draft
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store

FULLY_READ = CheckSpec(
    "fully_read", "No key that holds text or a verdict, and no file, was passed over.", blocking=False
)
MOST_WARNINGS_SHOWN = 20
FILES_SHOWN = 20


class Corpus(msgspec.Struct, frozen=True):
    kind: SourceKind
    settings: str  # a digest of the recipe's keys that it was read under
    files: list[ParsedFile]
    inputs: dict[str, str]  # the digest of every file that it depends on, by name
    warnings: list[ReadWarning]
    versions: dict[str, str | None]  # of those of its inputs that are remote


class ListCorpus(Task[Corpus], frozen=True):
    step, version, activity, is_quick = "corpus", 9, "Reading", True
    corpus: Corpus
    made_from: list[ParsedFile]  # as first parsed, so that gc keeps those too

    def run(self, store: Store, draft: Draft) -> Corpus:
        return self.corpus


@dataclass(frozen=True, kw_only=True)
class ReadStage(Stage[Corpus]):
    """Reads one kind of source as the files are at that moment, so its task cannot be planned ahead."""

    kind: ClassVar[SourceKind]
    headline = ("file_count", "records", "dropped", "dropped_by_reason")

    def before_run(self, build: Build) -> None:
        fetch_sources(build)

    def make(self, build: Build, domains: Sequence[str]) -> list[Result[Corpus]]:
        require_data(build.project, sources_of(build))
        lists = [sources_of(build).of(domain, self.kind) for domain in domains]
        results = []
        for domain, parsed in zip(domains, parse_in_packs(build, lists), strict=True):
            files = {source: result.summary for source, result in parsed.items()}
            result = build.runner.make_one(self.finish(build, domain, files))
            results.append(replace(result, parts_made=sum(file.parts_made for file in parsed.values())))
        return results

    def finish(self, build: Build, domain: str, parsed: dict[Source, ParsedFile]) -> ListCorpus:
        """The domain's corpus from its parsed files. Raises if one is misread, or under `strict` may be."""
        require_no_doubts(parsed)
        require_readable(parsed, build.recipe.read)
        completed = self.complete(build, domain, parsed)
        require_no_doubts({source: file for source, file in completed.audited.items() if source not in parsed})
        warnings = without_quotes(build, read_warnings(completed.audited, self._listing(build, domain)))
        require_no_warnings(warnings, build.recipe.read)
        inputs = dict(sorted((completed.inputs | plugin_inputs(build, parsed)).items()))
        corpus = Corpus(
            self.kind, self.settings(build, domain), completed.files, inputs, warnings, build.mirror.versions(inputs)
        )
        return ListCorpus(corpus, completed.made_from)

    def complete(self, build: Build, domain: str, parsed: dict[Source, ParsedFile]) -> Completed:
        """Give the records what they take from other files."""
        asked = join_asked_batches(build, domain, parsed)
        require_readable(asked, build.recipe.read)
        completed = join_batches(build, parsed | asked)
        return replace(completed, made_from=[*completed.made_from, *(parsed[source] for source in asked)])

    def announce(self, build: Build, domain: str, summary: Corpus) -> None:
        announce_reading(build, summary.files, summary.warnings, self._listing(build, domain))
        for warning in unreadable_prompts(summary.files):
            build.notice(warning, is_warning=True)

    @property
    def checks(self) -> Sequence[CheckSpec]:
        return [FULLY_READ]

    def check(self, build: Build, domains: Sequence[str]) -> dict[str, Findings]:
        findings = {}
        for domain in domains:
            warnings = build.result(self, domain).summary.warnings
            findings[domain] = {FULLY_READ.name: [warning.in_words() for warning in warnings]}
        return findings

    def _listing(self, build: Build, domain: str) -> SourceList:
        return sources_of(build).listings[f"domains.{domain}.{self.kind}"]

    def settings(self, build: Build, domain: str) -> str:
        recipe = build.recipe
        for_selection = selection_needs(recipe, domain)
        paths = getattr(recipe.domains[domain], self.kind)
        if self.kind == "teacher" and recipe.domains[domain].prompts is not None:
            paths = paths, recipe.domains[domain].prompts
        return key_of(identity_of([paths, recipe.read, for_selection, *sorted(build.pii_kinds)]))

    def is_current(self, build: Build, domain: str, result: Result[Corpus]) -> bool:
        """Whether the settings are unchanged. Files do not count: one may grow all day, and a run cover one domain."""
        return result.summary.settings == self.settings(build, domain)

    def describe(self, build: Build, domain: str, result: Result[Corpus]) -> Metadata:
        files = result.summary.files
        members = [member for file in files for member in file.members()]
        first_chunk = next((chunk for file in files[:FILES_SHOWN] for chunk in file.chunks), None)
        records = load_some_records(build.store, first_chunk.records, range(first_chunk.rows)) if first_chunk else ()
        table = [
            {
                "file": build.masked(file.name),
                "format": file.how.layout.describe(),
                "shapes": counts_in_words(file.how.shapes),
                "records": file.rows,
            }
            for file in members[:FILES_SHOWN]
        ]
        if members[FILES_SHOWN:]:
            rest = sum(file.rows for file in members[FILES_SHOWN:])
            table.append(
                {"file": f"and {len(members) - FILES_SHOWN:,} more", "format": "", "shapes": "", "records": rest}
            )
        return {
            "records": sum(file.rows for file in files),
            **drop_metadata(sum((file.dropped for file in files), Counter())),
            "file_count": len(members),
            "files": table,
            "chunks_parsed": result.parts_made,
            "preview": build.preview(next(filter(None, map(text_of, records)), "")),
        }

    def contribute(self, build: Build, domain: str, result: Result[Corpus], contents: Contents) -> None:
        contents.inputs |= result.summary.inputs
        contents.versions |= result.summary.versions
        contents.warnings += result.summary.warnings


class RawCorpusStage(ReadStage):
    kind = "raw"


class TeacherCorpusStage(ReadStage):
    kind = "teacher"


def chunks_in(corpora: Iterable[Corpus]) -> list[Chunk]:
    return [chunk for corpus in corpora for file in corpus.files for chunk in file.chunks]


def without_quotes(build: Build, warnings: list[ReadWarning]) -> list[ReadWarning]:
    """The warnings with their quotes of text and keys masked. Under `pii` they have no example at all."""
    return [
        msgspec.structs.replace(
            warning,
            key=build.masked(warning.key),
            problem=build.masked(warning.problem),
            advice=build.masked(warning.advice),
            example=None if build.pii_kinds else warning.example,
        )
        for warning in warnings
    ]


def announce_reading(
    build: Build, files: Sequence[ParsedFile], warnings: Sequence[ReadWarning], listing: SourceList
) -> None:
    for note in read_notes(files, listing):
        build.notice(note)
    for warning in warnings[:MOST_WARNINGS_SHOWN]:
        build.notice(warning.in_words(), is_warning=True)
    hidden = len(warnings[MOST_WARNINGS_SHOWN:])
    if hidden:
        build.notice(
            f"{listing.key} has {hidden:,} more warnings. See them with: molecule-assets show", is_warning=True
        )


def plugin_inputs(build: Build, sources: Iterable[Source]) -> dict[str, str]:
    """The digests of the files that the sources' `prepare` functions depend on, by name."""
    prepared = (prepare_plugin(build, source) for source in sources)
    plugins = {plugin.reference: plugin for plugin in prepared if plugin}
    return {name: digest for plugin in plugins.values() for name, digest in plugin.digests.items()}
