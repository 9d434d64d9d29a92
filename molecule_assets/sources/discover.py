"""Which files belong to which domain."""

import glob
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Literal

import msgspec

from molecule_assets.errors import MoleculeError, did_you_mean
from molecule_assets.recipe import RECIPE_FILE, Project
from molecule_assets.settings import Paths, SourceSettings
from molecule_assets.store.objects import STORE_FOLDER

SourceKind = Literal["teacher", "raw", "speech"]
TEXT_KINDS: tuple[SourceKind, ...] = ("teacher", "raw")
KINDS: tuple[SourceKind, ...] = (*TEXT_KINDS, "speech")
DEFAULT_PATHS = {
    "teacher": ("data/teacher_{}.*", "data/teacher_{}"),
    "raw": ("data/raw/{}",),
    "speech": ("data/speech_{}.jsonl", "data/speech_{}.jsonl.*"),
}
IGNORED_NAMES = {"__pycache__", "__macosx", "thumbs.db", "desktop.ini"}
IGNORED_STARTS = (".", "~$")
IGNORED_ENDINGS = (
    "~",
    "#",
    ".bak",
    ".orig",
    ".swp",
    ".swo",
    ".tmp",
    ".part",
    ".crdownload",
    ".pyc",
    ":zone.identifier",
)


@dataclass(frozen=True)
class Source:
    name: str
    path: Path
    settings: SourceSettings
    audio_field: str | None = None  # set for a speech manifest alone


@dataclass(frozen=True)
class Sources:
    by_place: dict[tuple[str, SourceKind], list[Source]]
    benchmarks: list[Source]

    def of(self, domain: str, kind: SourceKind) -> list[Source]:
        return self.by_place[domain, kind]

    @property
    def speech_domains(self) -> list[str]:
        return [domain for (domain, kind), sources in self.by_place.items() if kind == "speech" and sources]

    def every(self) -> list[Source]:
        """Those of the domains, which benchmarks are not."""
        return [source for sources in self.by_place.values() for source in sources]


def discover(project: Project, kinds: Sequence[SourceKind] = KINDS) -> Sources:
    """A file that is both teacher and raw data of one domain is read once, as teacher data."""
    found = {}
    for domain, settings in project.recipe.domains.items():
        taken: set[str] = set()
        for kind in kinds:
            defaults = [pattern.format(domain) for pattern in DEFAULT_PATHS[kind]]
            sources = find_sources(project, getattr(settings, kind), defaults, f"domains.{domain}.{kind}")
            if kind == "speech":
                sources, taken = (
                    [replace(source, audio_field=project.recipe.speech.audio_field) for source in sources],
                    set(),
                )
            found[domain, kind] = [source for source in sources if source.name not in taken]
            taken.update(source.name for source in sources)
    benchmarks = find_sources(project, project.recipe.benchmarks, ["data/eval"], "benchmarks")
    return Sources(found, [_by_line(source) if source.settings.split == "group" else source for source in benchmarks])


def watched_files(project: Project, section: Literal["filter", "speech"]) -> list[Source]:
    """What `files` names in that section of the recipe: the files that the user's code reads."""
    return find_sources(project, getattr(project.recipe, section).files, [], f"{section}.files")


def _by_line(benchmark: Source) -> Source:
    """Grouped into long documents, a text file's questions would each be too small a part of one to be found."""
    is_text = ".txt" in map(str.lower, benchmark.path.suffixes)
    return (
        replace(benchmark, settings=msgspec.structs.replace(benchmark.settings, split="line")) if is_text else benchmark
    )


def require_data(project: Project, sources: Sources) -> None:
    if not sources.every():
        raise MoleculeError(
            "\n".join(
                [
                    f"{project.root}: has no data. "
                    "Put files under data/raw/<domain>/ or in data/teacher_<domain>.jsonl, "
                    f"where <domain> is one of: {', '.join(project.domains)}.",
                    *(stray_warning(project, name) for name in stray_files(project, set())[:5]),
                    "To try it on the starter corpus, run: molecule-assets init --sample",
                ]
            )
        )


def find_sources(project: Project, declared: Paths, defaults: list[str], key: str) -> list[Source]:
    """Files in sorted order. One that several entries match takes the first entry's settings."""
    entries = defaults if declared is None else [declared] if isinstance(declared, str) else declared
    found: dict[str, Source] = {}
    for entry in entries:
        settings = SourceSettings(entry) if isinstance(entry, str) else entry
        matches = _matches(project, settings.path)
        if declared is not None and not matches:
            raise MoleculeError(
                f'{RECIPE_FILE}: {key}: "{settings.path}" matches no file. '
                f"Correct it or remove it; paths start from {project.root}."
            )
        for match in matches:
            for path in _files(match, project.root / STORE_FOLDER):
                name = _checked_name(project, path)
                if not _is_excluded(name, settings):
                    found.setdefault(name, Source(name, path, settings))
    return [found[name] for name in sorted(found)]


def stray_files(project: Project, used: set[str]) -> list[str]:
    """Files under `data/` that no domain reads or excludes. `data/README.md` is for people."""
    declared = [getattr(domain, kind) for domain in project.recipe.domains.values() for kind in KINDS]
    declared.append(project.recipe.benchmarks)
    tables = [entry for paths in declared if paths for entry in paths if isinstance(entry, SourceSettings)]
    names = map(project.name_of, _files(project.root / "data")) if (project.root / "data").is_dir() else ()
    return [
        name.encode(errors="replace").decode()
        for name in names
        if name not in used and name != "data/README.md" and not any(_is_excluded(name, table) for table in tables)
    ]


def stray_warning(project: Project, name: str) -> str:
    places = [
        f"data/{place}" for d in project.domains for place in (f"teacher_{d}.jsonl", f"raw/{d}/", f"speech_{d}.jsonl")
    ]
    if name.startswith(tuple(places)):
        return f"{name} was not read, because {RECIPE_FILE} gives that domain other paths. List it there too."
    guess = did_you_mean("/".join(name.split("/")[:3]), places)
    advice = guess if guess.endswith("?") else "Move it under data/raw/<domain>/."
    return f"{name} belongs to no domain and was not read. {advice} Or list it in {RECIPE_FILE}."


def is_ignored(name: str) -> bool:
    name = name.lower()
    return name in IGNORED_NAMES or name.startswith(IGNORED_STARTS) or name.endswith(IGNORED_ENDINGS)


def _is_excluded(name: str, settings: SourceSettings) -> bool:
    return any(
        fnmatch(f"/{name}", f"*/{pattern.strip('/')}{below}") for pattern in settings.exclude for below in ("", "/*")
    )


def _checked_name(project: Project, path: Path) -> str:
    name = project.name_of(path)
    if (shown := name.encode(errors="replace").decode()) != name:
        raise MoleculeError(f"{shown}: this file's name is not UTF-8, so a ledger cannot hold it. Rename it.")
    return name


def _matches(project: Project, pattern: str) -> list[Path]:
    if os.path.lexists(literal := project.locate(pattern)):
        return [literal]
    names = glob.glob(os.path.expanduser(pattern), root_dir=project.root, recursive=True)
    paths = [
        project.root / name for name in names if not any(map(is_ignored, set(Path(name).parts) - set(literal.parts)))
    ]
    store = project.root / STORE_FOLDER
    return [path for path in paths if not path.is_relative_to(store) and _is_data_of_dataset(path)]


def _files(path: Path, *above: Path) -> Iterator[Path]:
    """The files at or below `path`, following links but never round in a circle."""
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in above:
        rows = _dataset_files(path)
        for name in sorted(os.listdir(path)) if rows is None else rows:
            if not is_ignored(name) and name != "dataset_dict.json":
                yield from _files(path / name, real, *above)


def _is_data_of_dataset(path: Path) -> bool:
    if path.suffix not in (".json", ".arrow"):
        return True
    rows = _dataset_files(path.parent)
    return path.name != "dataset_dict.json" and (rows is None or path.name in rows)


def _dataset_files(folder: Path) -> list[str] | None:
    """The files that hold the rows, if `datasets.save_to_disk` wrote this folder."""
    try:
        return [entry["filename"] for entry in json.loads((folder / "state.json").read_bytes())["_data_files"]]
    except (OSError, ValueError, KeyError, TypeError):
        return None
