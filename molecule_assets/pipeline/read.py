"""`raw_corpus` and `teacher_corpus`: a domain's files as chunks of records."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from molecule_assets.errors import raise_together
from molecule_assets.pipeline.build import Build, Built
from molecule_assets.pipeline.join import join_batches
from molecule_assets.pipeline.parse import ParsedFile, parse_files
from molecule_assets.recipe import Project
from molecule_assets.records import UNREADABLE
from molecule_assets.settings import ReadSettings
from molecule_assets.sources.discover import Kind, require_data
from molecule_assets.store.digests import key_of

SETTINGS_ADVICE = {"unknown_shape", "bad_encoding"}


class Corpus(msgspec.Struct, frozen=True):
    settings: str
    files: list[ParsedFile]
    inputs: dict[str, str]  # the digest of every file that had a say, by name

    @property
    def dropped(self) -> dict[str, int]:
        return dict(sum((Counter(chunk.dropped) for file in self.files for chunk in file.chunks), Counter()))


def corpus_settings(project: Project, domain: str, kind: Kind) -> str:
    speech = (project.recipe.speech.audio_field, project.recipe.speech.max_seconds) if kind == "speech" else None
    return key_of(getattr(project.recipe.domains[domain], kind), project.recipe.read, speech)


def read_corpus(build: Build, kind: Kind, domains: Sequence[str]) -> dict[str, Built[Corpus]]:
    require_data(build.project, build.sources)
    sources = {domain: build.sources.of(domain, kind) for domain in domains}
    parsed = parse_files(build, [source for own in sources.values() for source in own])
    results = {}
    for domain, own in sources.items():
        joined = join_batches(build, {source: parsed.files[source] for source in own})
        require_readable(joined.files, build.project.recipe.read)
        inputs = {file.name: file.digest for file in [*joined.consulted, *joined.files]}
        built = store_corpus(build, domain, kind, joined.files, inputs, joined.consulted)
        results[domain] = replace(built, chunks_made=sum(parsed.chunks_made[source] for source in own))
    return results


def store_corpus(
    build: Build, domain: str, kind: Kind, files: list[ParsedFile], inputs: dict[str, str], made_from: list[ParsedFile]
) -> Built[Corpus]:
    corpus = Corpus(corpus_settings(build.project, domain, kind), files, dict(sorted(inputs.items())))
    key = key_of("corpus 1", corpus)
    if not (reused := build.store.find(key, Corpus) is not None):
        build.store.put(key, corpus, needs=[needed for file in [*made_from, *files] for needed in file.keys])
    build.store.set_ref(f"{kind}_corpus/{domain}", key)
    return Built(key, corpus, reused)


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
    dropped = sum((Counter(chunk.dropped) for chunk in file.chunks), Counter())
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
