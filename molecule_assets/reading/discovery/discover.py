"""Which files belong to which domain."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import astuple, replace

from molecule_assets.core.errors import MoleculeError, without_surrogates
from molecule_assets.core.urls import is_url
from molecule_assets.reading.discovery.answers import ANSWERS_FOLDER
from molecule_assets.reading.discovery.entries import entries_of, is_excluded, mirror_of, source_tables
from molecule_assets.reading.discovery.passed_over import Reason, files_beside_pages, files_to_pass_over
from molecule_assets.reading.discovery.splits import uses_by_name
from molecule_assets.reading.discovery.walk import files_in, matches
from molecule_assets.reading.files.split_names import Use
from molecule_assets.reading.speech_corpora import CORPORA, find_by_pattern, find_manifests
from molecule_assets.reading.speech_corpora.file_names import FILE_NAMES, with_placeholders_blanked
from molecule_assets.reading.speech_corpora.manifests import CorpusManifest
from molecule_assets.recipe.project import RECIPE_FILE, Project
from molecule_assets.recipe.settings import Recipe
from molecule_assets.recipe.sources import Paths, SourceSettings
from molecule_assets.store.objects import STORE_FOLDER

SourceKind = Literal["teacher", "raw", "speech"]
TEXT_KINDS: tuple[SourceKind, ...] = ("teacher", "raw")
KINDS: tuple[SourceKind, ...] = (*TEXT_KINDS, "speech")
DEFAULT_PATHS = {
    "teacher": ("data/teacher_{}.*", "data/teacher_{}"),
    "raw": ("data/raw/{}",),
    "speech": ("data/speech_{}.jsonl", "data/speech_{}.jsonl.*"),
}
PROMPTS_PATHS = ("data/prompts_{}.*", "data/prompts_{}")
SPEECH_FOLDER = "data/speech_{}"  # a default too, where there is no such file, whose audio the folder may hold
BENCHMARKS = "benchmarks"


@dataclass(frozen=True)
class SourceList:
    """One key of the recipe that lists paths, such as `domains.math.teacher`."""

    key: str = "teacher"
    entries: list[SourceSettings] = field(default_factory=list)  # those that match something
    has_default_domains: bool = False
    passed_over: dict[str, Reason] = field(default_factory=dict)  # by name

    @property
    def kind(self) -> str:
        """A SourceKind, or `benchmarks`."""
        return self.key.rpartition(".")[2]


class Source(msgspec.Struct, frozen=True):
    """One file to read, with all that the recipe says about how to read it."""

    name: str
    path: Path
    settings: SourceSettings
    audio_field: str | None = None  # set for a speech manifest alone
    corpus: CorpusManifest | None = None  # set for a speech manifest that is not only rows
    use: Use | None = None  # its split, where that is not left to val_fraction
    may_be_test_split: bool = False  # it is named as one, but no file is named as its train split
    is_benchmark: bool = False
    is_prompts: bool = False  # whether only its rows' prompts are taken, for a teacher to answer
    selects: bool = False  # whether its domain chooses among answers
    wanted: tuple[str, ...] = ()  # the keys that its domain filters or sorts by
    filtered_by: tuple[str, ...] = ()  # those of them that `where` names
    verifies: bool = False  # whether its domain checks answers itself
    listing: SourceList = msgspec.field(default_factory=SourceList)

    def __eq__(self, other: object) -> bool:
        """Equal in all but `listing`, so it does not matter which key of the recipe lists the file."""
        return isinstance(other, Source) and astuple(self)[:-1] == astuple(other)[:-1]

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def names_digest(self) -> str | None:
        """For a folder that is a manifest by its files' names, what stands for its content."""
        return self.corpus.found.facts[0] if self.corpus and self.corpus.layout == FILE_NAMES else None

    @property
    def folder(self) -> Path:
        """Where the paths in its rows start."""
        return self.path if self.names_digest else self.path.parent

    @property
    def companions(self) -> tuple[Path, ...]:
        """The other files that a speech corpus's rows are made from."""
        return self.corpus.found.companions if self.corpus else ()


@dataclass(frozen=True)
class Sources:
    """A project's source files: by domain and kind, and its benchmarks. `listings` is by the recipe's key."""

    by_place: dict[tuple[str, SourceKind], list[Source]]
    benchmarks: list[Source]
    listings: dict[str, SourceList]

    def of(self, domain: str, kind: SourceKind) -> list[Source]:
        return self.by_place[domain, kind]

    @property
    def speech_domains(self) -> list[str]:
        return [domain for (domain, kind), sources in self.by_place.items() if kind == "speech" and sources]

    def passed_over(self) -> dict[str, Reason]:
        return {name: why for listing in self.listings.values() for name, why in listing.passed_over.items()}

    def every(self) -> list[Source]:
        """The sources of all the domains, without the benchmarks."""
        return [source for sources in self.by_place.values() for source in sources]


class SelectionNeeds(NamedTuple):
    """The fields of a Source that come from `[select]` and `where`.

    Reading knows nothing else of those, so a change to `keep` or to a threshold reads nothing again.
    """

    selects: bool
    wanted: tuple[str, ...]
    filtered_by: tuple[str, ...]
    verifies: bool


def selection_needs(recipe: Recipe, domain: str) -> SelectionNeeds:
    select = recipe.select_of(domain)
    wanted = recipe.row_columns_of(domain)
    filtered_by = tuple(name for name in wanted if name in (recipe.filter_of(domain).where or ()))
    return SelectionNeeds(select is not None, wanted, filtered_by, bool(select and select.verify))


def discover(project: Project, kinds: Sequence[SourceKind] = KINDS) -> Sources:
    """Find each domain's files of these kinds, and the benchmarks.

    A file that is both teacher and raw data of one domain is read once, as teacher data.
    """
    project = dataclasses.replace(project, list_folder=cache(os.listdir))  # or each domain would list data/ thrice
    found = {}
    listings = []
    for domain, settings in project.recipe.domains.items():
        taken: set[str] = set()
        for kind in kinds:
            defaults = [pattern.format(domain) for pattern in DEFAULT_PATHS[kind]]
            key = f"domains.{domain}.{kind}"
            needs = selection_needs(project.recipe, domain)
            if kind == "speech":
                if not any(matches(project, pattern) for pattern in defaults):
                    defaults = [SPEECH_FOLDER.format(domain)]
                sources, listing = _speech_sources(project, settings.speech, defaults, key)
                sources = [replace(source, wanted=needs.wanted) for source in sources]
                taken = set()  # a file that is text data may be a speech manifest as well
            else:
                sources, listing = _data_sources(project, getattr(settings, kind), defaults, key)
                if any(needs):
                    sources = [replace(source, **needs._asdict()) for source in sources]
            new_sources = [source for source in sources if source.name not in taken]
            found[domain, kind] = _with_their_splits(new_sources)
            taken.update(source.name for source in sources)
            listings.append(listing)
    benchmarks, listing = _data_sources(project, project.recipe.benchmarks, ["data/eval"], BENCHMARKS)
    listings.append(listing)
    if "teacher" in kinds:
        listings += _add_sources_for_asking(project, found, benchmarks)
    return Sources(found, list(map(_as_benchmark, benchmarks)), {listing.key: listing for listing in listings})


def _add_sources_for_asking(
    project: Project, found: dict[tuple[str, SourceKind], list[Source]], benchmarks: list[Source]
) -> list[SourceList]:
    """Add each domain's journal and prompts to its teacher data, and return the listings of the prompts.

    A default takes no file that the recipe lists or excludes, unless the domain asks and so needs it.
    """
    recipe = project.recipe
    listed = {source.name for sources in (*found.values(), benchmarks) for source in sources}
    tables = source_tables(recipe)
    listings = []
    for domain, settings in recipe.domains.items():
        defaults = [pattern.format(domain) for pattern in PROMPTS_PATHS]
        prompts, listing = _data_sources(project, settings.prompts, defaults, f"domains.{domain}.prompts")
        journal = find_sources(project, None, [f"{ANSWERS_FOLDER}/{domain}"], "")
        teacher_names = {source.name for source in found[domain, "teacher"]}
        if settings.ask or recipe.judges_of(domain):
            _require_a_whole_journal(domain, journal, entries_of(settings.teacher, []))
        else:
            unclaimed = [source for source in journal + prompts if source.name not in listed]
            free = {source.name for source in unclaimed if not any(is_excluded(source.name, table) for table in tables)}
            journal = [source for source in journal if source.name in free]
            prompts = [source for source in prompts if source.name in free or settings.prompts is not None]
        teacher_listing = SourceList(f"domains.{domain}.teacher")
        added = [replace(source, listing=teacher_listing) for source in journal if source.name not in teacher_names]
        added += _with_their_splits([replace(_by_line(source), is_prompts=True) for source in prompts])
        found[domain, "teacher"] += [replace(source, **selection_needs(recipe, domain)._asdict()) for source in added]
        names = {source.name for source in added}
        if (domain, "raw") in found:
            found[domain, "raw"] = [source for source in found[domain, "raw"] if source.name not in names]
        listings.append(listing)
    return listings


def _require_a_whole_journal(domain: str, journal: list[Source], entries: list[SourceSettings]) -> None:
    for source in journal:
        if any(is_excluded(source.name, entry) for entry in entries):
            raise MoleculeError(
                f"{source.name}: domains.{domain}.teacher excludes it, but a domain that asks reads its whole journal, "
                "or it would pay again. To leave these answers out, move the file out of data/."
            )


def _data_sources(project: Project, declared: Paths, defaults: list[str], key: str) -> tuple[list[Source], SourceList]:
    """The data files under one key of the recipe, and the listing that says which others were passed over.

    A file that the recipe names itself, or gives a format other than html, is never passed over.
    """
    sources = find_sources(project, declared, defaults, key)
    passed_over: dict[Path, Reason] = {}
    for settings, paths in _by_entry(sources).items():
        if _names_one_file(project, settings, paths):
            continue
        if settings.format is None:
            passed_over |= files_to_pass_over(paths)
        elif settings.format == "html":
            passed_over |= files_beside_pages(paths)
    listing = _listing(project, key, entries_of(declared, defaults), sources, passed_over)
    kept = [source for source in sources if source.path not in passed_over] if passed_over else sources
    return [replace(source, listing=listing) for source in kept], listing


def _speech_sources(
    project: Project, declared: Paths, defaults: list[str], key: str
) -> tuple[list[Source], SourceList]:
    """The manifests among the files, which in a corpus's folder are mostly audio."""
    files = find_sources(project, declared, defaults, key)
    sources = []
    passed_over: dict[Path, Reason] = {}
    for settings, paths in _by_entry(files).items():
        is_named = _names_one_file(project, settings, paths)
        if settings.pattern:
            manifests = find_by_pattern(paths, settings.pattern)
        else:
            manifests = find_manifests(paths, is_named=is_named, has_format=bool(settings.format))
        if declared is not None and not manifests.found:
            raise MoleculeError(
                f'{RECIPE_FILE}: {key}: "{settings.path}" holds no transcripts. Give a file of rows with '
                f"audio and text, or a corpus in one of these layouts: {', '.join(CORPORA)}. For the last, give a "
                'pattern that the audio files have, as in pattern = "{text}_{speaker}_{take}.wav".'
            )
        passed_over |= manifests.passed_over
        for layout, found in manifests.found:
            corpus = CorpusManifest(layout, found) if layout else None
            name = project.name_of(found.path)
            sources.append(Source(name, found.path, settings, project.recipe.speech.audio_field, corpus, found.use))
    listing = _listing(project, key, entries_of(declared, defaults), files, passed_over)
    in_order = sorted(dict.fromkeys(sources), key=lambda source: source.name)
    return [replace(source, listing=listing) for source in in_order], listing


def _by_entry(sources: list[Source]) -> dict[SourceSettings, list[Path]]:
    by_entry: dict[SourceSettings, list[Path]] = {}
    for source in sources:
        by_entry.setdefault(source.settings, []).append(source.path)
    return by_entry


def _names_one_file(project: Project, entry: SourceSettings, paths: list[Path]) -> bool:
    """Whether the entry that gave these paths is a file's own path, and not a folder or a glob."""
    return paths[0] == project.locate(entry.path)


def _listing(
    project: Project, key: str, entries: list[SourceSettings], files: list[Source], passed_over: dict[Path, Reason]
) -> SourceList:
    matched = {source.settings for source in files}
    names = dict(sorted((project.name_of(path), reason) for path, reason in passed_over.items()))
    return SourceList(key, [entry for entry in entries if entry in matched], not project.declares_domains, names)


def _with_their_splits(sources: list[Source]) -> list[Source]:
    """The sources, each with the split that the recipe, its corpus or else its name gives it, if any does."""
    are_manifests = any(source.audio_field for source in sources)
    paths = [
        with_placeholders_blanked(source.path, source.settings.pattern) if source.settings.pattern else source.path
        for source in sources
    ]
    by_name = uses_by_name(paths, are_manifests=are_manifests)
    with_splits = []
    for source, path in zip(sources, paths, strict=True):
        use = source.settings.use or source.use or (by_name.get(path) if by_name else None)
        if use == "in doubt":
            with_splits.append(replace(source, may_be_test_split=True))
        else:
            with_splits.append(replace(source, use=use) if use else source)
    return with_splits


def watched_files(project: Project, *, with_speech: bool) -> list[Source]:
    """What the recipe names under `files`: those that the user's code reads."""
    recipe = project.recipe
    sections: list[object] = list((recipe.annotate or {}).values())
    if with_speech:
        sections.append(recipe.speech)
    for of_domain in (recipe.filter_of, recipe.select_of, recipe.rewrite_of):
        sections += map(of_domain, recipe.domains)
    patterns = {getattr(section, "files", ()) for section in sections}
    return [source for files in patterns for source in find_sources(project, files, [], "files")]


def _as_benchmark(source: Source) -> Source:
    """A source as a benchmark, in which each line of a text file is a document.

    Grouped into long documents, its questions would each be too small a part of one to be found.
    """
    return replace(_by_line(source), is_benchmark=True)


def _by_line(source: Source) -> Source:
    is_grouped = source.settings.split == "group" and ".txt" in map(str.lower, source.path.suffixes)
    return replace(source, settings=replace(source.settings, split="line")) if is_grouped else source


def find_sources(project: Project, declared: Paths, defaults: list[str], key: str) -> list[Source]:
    """The files that one key of the recipe gives, or else its `defaults`, sorted by name.

    A file that several entries match takes the first entry's settings. A declared path that matches nothing is an
    error. A URL gives the copies from its last fetch, and none before the first.
    """
    found: dict[str, Source] = {}
    entries = entries_of(declared, defaults)
    store = str(project.root / STORE_FOLDER)
    fetched = mirror_of(project).index.listed if any(is_url(entry.path) for entry in entries) else {}
    for settings in entries:
        if is_url(settings.path):
            paths = [str(project.locate(name)) for name in fetched.get(settings.path, ())]
        else:
            paths = matches(project, settings.path)
            if not paths and declared is not None:
                raise MoleculeError(
                    f'{RECIPE_FILE}: {key}: "{settings.path}" matches no file. '
                    f"Correct it or remove it; paths start from {project.root}."
                )
        for match in paths:
            for path in files_in(match, store):
                name = _checked_name(project, path)
                if name not in found and not (settings.exclude and is_excluded(name, settings)):
                    found[name] = Source(name, Path(path), settings)
    return [found[name] for name in sorted(found)]


def _checked_name(project: Project, path: str) -> str:
    name = project.name_of(path)
    shown = without_surrogates(name)
    if shown != name:
        raise MoleculeError(f"{shown}: this file's name is not UTF-8, so a ledger cannot hold it. Rename it.")
    return name
