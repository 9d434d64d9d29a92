"""How a release names the files that lie outside its project, so that it carries none of its builder's paths.

`/corpora/wiki/2024/a.txt`, from `raw = ["/corpora/wiki"]`, becomes `domains.wiki.raw[0]/2024/a.txt`. A file below no
entry, such as audio that a manifest names, becomes `outside/<a digest of its folder>/<its name>`. Within a build,
files keep their paths: only what goes into the release is renamed.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from molecule_assets.recipe.project import Project
from molecule_assets.recipe.settings import Recipe
from molecule_assets.recipe.sources import SourceSettings
from molecule_assets.store.atomic import replace_file
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store

FOLDERS_FILE = "outside.json"
PATH_START = re.compile(r"(?<!\S)/")


class OutsideEntry(msgspec.Struct, frozen=True):
    label: str  # such as domains.wiki.raw[0]
    pattern: str  # its path or glob, absolute
    folder: str  # the part of that before any file's name or wildcard


class PublicNames(msgspec.Struct, frozen=True):
    entries: list[OutsideEntry]  # the deepest first
    folders: dict[str, str]  # of the outside files that a build read, each with the name that it has if below no entry

    @classmethod
    def of(cls, project: Project, files: Iterable[str] = ()) -> "PublicNames":
        """`files` are names as the build knows them. Only they are recognised within a text."""
        entries = [
            _entry(label, str(project.locate(written)))
            for label, written in paths_in(project.recipe)
            if is_outside(project.name_of(project.locate(written)))
        ]
        folders = sorted({os.path.dirname(name) for name in files if is_outside(name)})
        return cls(
            sorted((entry for entry in entries if entry.folder != "/"), key=lambda entry: -len(entry.folder)),
            {folder: _label_of_folder(folder) for folder in folders},
        )

    def name(self, name: str) -> str:
        """The public name of a file or a folder, which for one in the project or at a URL is its own."""
        if not is_outside(name):
            return name
        folder, file = os.path.split(name)
        return self._below_an_entry(name) or f"{_label_of_folder(folder)}/{file}"

    def in_text(self, text: str) -> str:
        """For a drop's detail or a warning, which may name files."""
        for start in reversed([found.start() for found in PATH_START.finditer(text)]):
            rest = text[start:]
            folder = next((folder for folder in _folders_starting(rest) if folder in self.folders), None)
            if folder is not None:
                text = text[:start] + (self._below_an_entry(rest) or self.folders[folder] + rest[len(folder) :])
        return text

    def _below_an_entry(self, path: str) -> str | None:
        """By an entry that matches it, or else by the nearest whose folder holds it."""
        holding = [entry for entry in self.entries if f"{path}/".startswith(f"{entry.folder}/")]
        matching = [
            entry for entry in holding if path.startswith(entry.pattern) or fnmatchcase(path, f"{entry.pattern}*")
        ]
        return next((entry.label + path[len(entry.folder) :] for entry in matching or holding), None)

    def save(self, store: Store) -> None:
        """The store remembers each `outside/` folder, so that the sensor can find the release's files again."""
        by_label = {label: folder for folder, label in self.folders.items()}
        if by_label and by_label != _saved_folders(store):
            replace_file(store.scratch, store.root / FOLDERS_FILE, msgspec.json.encode(by_label))


def local_names(project: Project, public_names: Iterable[str]) -> dict[str, str]:
    """For each of a release's names, the one that a build of this project knows the file by."""
    folders = _saved_folders(Store.of(project.root))
    folders |= {entry.label: entry.folder for entry in PublicNames.of(project).entries}

    def local(name: str) -> str:
        label = "/".join(name.split("/", 2)[: 2 if name.startswith("outside/") else 1])
        return folders[label] + name[len(label) :] if label in folders else name

    return {name: local(name) if folders else name for name in public_names}


def as_published(project: Project, text: str) -> str:
    """For advice that repeats lines of the recipe, with their paths in quotes."""
    names = PublicNames.of(project)
    for _, written in paths_in(project.recipe):
        if written.startswith(("/", "~")):
            public = names.name(project.name_of(project.locate(written)))
            text = public if text == written else text.replace(_quoted(written), _quoted(public))
    return text


def is_outside(name: str) -> bool:
    return name.startswith("/")


def _label_of_folder(folder: str) -> str:
    return f"outside/{key_of(folder)[:12]}"


def _folders_starting(text: str) -> Iterator[str]:
    """Each start of `text` that a slash follows, the longest first."""
    end = len(text)
    while (end := text.rfind("/", 0, end)) > 0:
        yield text[:end]


def _entry(label: str, pattern: str) -> OutsideEntry:
    if os.path.isdir(pattern):
        return OutsideEntry(label, f"{pattern}/", pattern)
    before_a_wildcard = pattern if os.path.exists(pattern) else re.split(r"[*?\[]", pattern)[0]
    return OutsideEntry(label, pattern, os.path.dirname(before_a_wildcard))


def paths_in(recipe: Recipe) -> Iterator[tuple[str, str]]:
    """Every path that the recipe names, with its place there."""
    listed: dict[str, object] = {}
    for name, domain in recipe.domains.items():
        listed |= {f"domains.{name}.{kind}": getattr(domain, kind) for kind in ("teacher", "raw", "speech")}
    listed["benchmarks"] = recipe.benchmarks
    sections = {name: getattr(recipe, name) for name in ("filter", "select", "rewrite", "speech")}
    sections |= {f"annotate.{name}": annotator for name, annotator in (recipe.annotate or {}).items()}
    for name, domain in recipe.domains.items():
        sections |= {f"domains.{name}.{key}": getattr(domain, key) for key in ("filter", "select", "rewrite")}
    listed |= {f"{name}.files": section.files for name, section in sections.items() if section}
    for key, paths in listed.items():
        for number, entry in enumerate(paths if isinstance(paths, tuple) else [paths] if paths else []):
            yield f"{key}[{number}]", entry.path if isinstance(entry, SourceSettings) else str(entry)
            if isinstance(entry, SourceSettings) and entry.requests:
                yield f"{key}[{number}].requests", entry.requests
    single = {f"tokenizer.{key}": getattr(recipe.tokenizer, key) for key in ("path", "like")}
    for key in ("codebook", "whisper_path", "glm_path", "bicodec_path"):
        single[f"speech.{key}"] = getattr(recipe.speech, key)
    yield from ((key, path) for key, path in single.items() if path)


def _saved_folders(store: Store) -> dict[str, str]:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode(Path(store.root, FOLDERS_FILE).read_bytes(), type=dict[str, str])
    return {}


def _quoted(path: str) -> str:
    return msgspec.json.encode(path).decode()
