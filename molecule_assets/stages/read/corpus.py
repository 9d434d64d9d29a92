"""`raw_corpus` and `teacher_corpus`: a domain's files as chunks of records."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from molecule_assets.engine.inputs import identity_of
from molecule_assets.engine.tasks import Result, Task
from molecule_assets.errors import raise_together
from molecule_assets.records import UNREADABLE, text_of
from molecule_assets.settings import ReadSettings
from molecule_assets.sources.discover import Source, SourceKind, require_data
from molecule_assets.stages.build import Build
from molecule_assets.stages.chunks import load_records
from molecule_assets.stages.contents import Contents
from molecule_assets.stages.read.join import join_batches
from molecule_assets.stages.read.parse import ParsedFile, parse_files
from molecule_assets.stages.stage import PREVIEW_CHARACTERS, Metadata, Stage, counts_in_words, drop_metadata
from molecule_assets.store.atomic import Draft
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store

SETTINGS_ADVICE = {"unknown_shape", "bad_encoding"}
FILES_SHOWN = 20


class Corpus(msgspec.Struct, frozen=True):
    kind: SourceKind
    settings: str  # a digest of the recipe's keys that it was read under
    files: list[ParsedFile]
    inputs: dict[str, str]  # the digest of every file that it depends on, by name


class ListCorpus(Task[Corpus], frozen=True):
    step, version, activity, is_quick = "corpus", 2, "Reading", True
    corpus: Corpus
    made_from: list[ParsedFile]  # as first parsed, so that gc keeps those too

    def run(self, store: Store, draft: Draft) -> Corpus:
        return self.corpus


@dataclass(frozen=True, kw_only=True)
class ReadStage(Stage[Corpus]):
    """It reads the files as they are at that moment, so its task cannot be planned ahead."""

    kind: SourceKind

    def make(self, build: Build, domains: Sequence[str]) -> list[Result[Corpus]]:
        require_data(build.project, build.sources)
        sources = {domain: build.sources.of(domain, self.kind) for domain in domains}
        parsed = parse_files(build, [source for own in sources.values() for source in own])
        results = []
        for domain, own in sources.items():
            files = {source: parsed[source].summary for source in own}
            result = build.runner.make_one(self.finish(build, domain, files))
            results.append(replace(result, parts_made=sum(parsed[source].parts_made for source in own)))
        return results

    def finish(self, build: Build, domain: str, parsed: dict[Source, ParsedFile]) -> ListCorpus:
        joined = join_batches(build, parsed)
        require_readable(joined.files, build.recipe.read)
        inputs = {file.name: file.digest for file in [*joined.consulted, *joined.files]}
        corpus = Corpus(self.kind, self.settings(build, domain), joined.files, dict(sorted(inputs.items())))
        return ListCorpus(corpus, joined.consulted)

    def settings(self, build: Build, domain: str) -> str:
        return key_of(identity_of([getattr(build.recipe.domains[domain], self.kind), build.recipe.read]))

    def is_current(self, build: Build, domain: str, result: Result[Corpus]) -> bool:
        """A file that has changed since does not count: one may grow all day, and a run may cover one domain."""
        return result.summary.settings == self.settings(build, domain)

    def describe(self, build: Build, domain: str, result: Result[Corpus]) -> Metadata:
        files = result.summary.files
        first_chunk = next((chunk for file in files[:FILES_SHOWN] for chunk in file.chunks), None)
        texts = map(text_of, load_records(build.store, first_chunk.records) if first_chunk else [])
        table = [
            {
                "file": file.name,
                "format": file.layout.describe(),
                "shapes": counts_in_words(file.shapes),
                "records": file.rows,
            }
            for file in files[:FILES_SHOWN]
        ]
        return {
            "records": sum(file.rows for file in files),
            **drop_metadata(sum((file.dropped for file in files), Counter())),
            "file_count": len(files),
            "files": table,
            "chunks_parsed": result.parts_made,
            "preview": next(filter(None, texts), "")[:PREVIEW_CHARACTERS],
        }

    def contribute(self, build: Build, domain: str, result: Result[Corpus], contents: Contents) -> None:
        contents.inputs |= result.summary.inputs


def require_readable(files: Sequence[ParsedFile], limits: ReadSettings) -> None:
    """A few bad records are dropped. Many mean that we misunderstand the file, and must not train on the rest."""
    raise_together([problem for file in files if (problem := _problem_with(file, limits))])


def _problem_with(file: ParsedFile, limits: ReadSettings) -> str | None:
    problems = [
        (chunk.first_line + chunk.first_problem[0], chunk.first_problem[1])
        for chunk in file.chunks
        if chunk.first_problem
    ]
    if not problems:
        return None
    dropped = file.dropped
    unreadable = sum(dropped[reason] for reason in UNREADABLE)
    hollow = unreadable + dropped["empty"] + dropped["no_prompt"] + dropped["missing_field"]
    if hollow and hollow + dropped["incomplete"] == file.rows:
        headline, advice = "has no readable record", "Correct the file or its settings, or remove it."
    elif unreadable > limits.max_unreadable and unreadable > limits.max_unreadable_fraction * file.rows:
        headline = f"{unreadable:,} of its {file.rows:,} records are unreadable"
        advice = "Correct them, or raise max_unreadable under [read] in molecule.toml to build without them."
    else:
        return None
    line, drop = min(problems, key=lambda problem: problem[1].reason not in UNREADABLE)
    if drop.reason in SETTINGS_ADVICE:
        advice = f'Settings go beside the path in molecule.toml, as in: teacher = [{{ path = "{file.name}", ... }}]'
    return f"{file.name}: {headline}.\n  Line {line}: {drop.detail}.\n  {advice}"
