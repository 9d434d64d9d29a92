"""How a release names the files that lie outside its project, so that it carries none of its builder's paths.

`/corpora/wiki/2024/a.txt`, from `raw = ["/corpora/wiki"]`, becomes `domains.wiki.raw[0]/2024/a.txt`. A file below no
entry, such as audio that a manifest names, becomes `outside/<a digest of its folder>/<its name>`. Within a build,
files keep their paths: only what goes into the release is renamed.
"""

import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

import msgspec

from molecule_assets.recipe.project import Project
from molecule_assets.recipe.settings import Recipe
from molecule_assets.recipe.sources import SourceSettings
from molecule_assets.store.digests import key_of
from molecule_assets.store.notes import read_note, write_note
from molecule_assets.store.objects import Store

FOLDERS_FILE = "outside.json"
PATH_START = re.compile(r"(?<!\S)/")


class OutsideEntry(msgspec.Struct, frozen=True):
    """A path in the recipe that leads outside the project."""

    label: str  # such as domains.wiki.raw[0]
    pattern: str  # its path or glob, absolute
    folder: str  # the part of that before any file's name or wildcard


class PublicNames(msgspec.Struct, frozen=True):
    """Turns the paths of files outside the project into the names that a release shows."""

    entries: list[OutsideEntry]  # the deepest first
    folders: dict[str, str]  # of the outside files that a build read, each with the name that it has if below no entry

    @classmethod
    def of(cls, project: Project, files: Iterable[str] = ()) -> "PublicNames":
        """The public names for a project.

        `files` are the files that a build read, by its names for them. `in_text` recognises only their folders.
        """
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
        """The public name of a file or a folder. One in the project or at a URL keeps its name."""
        if not is_outside(name):
            return name
        folder, file = os.path.split(name)
        return self._below_an_entry(name) or f"{_label_of_folder(folder)}/{file}"

    def in_text(self, text: str) -> str:
        """`text`, such as a drop's detail or a warning, with each outside path replaced by its public name."""
        for start in reversed([found.start() for found in PATH_START.finditer(text)]):
            rest = text[start:]
            folder = next((prefix for prefix in _folders_starting(rest) if prefix in self.folders), None)
            if folder is not None:
                text = text[:start] + (self._below_an_entry(rest) or self.folders[folder] + rest[len(folder) :])
        return text

    def _below_an_entry(self, path: str) -> str | None:
        """The name of `path` under an entry that matches it, or else under the deepest whose folder holds it."""
        holding = [entry for entry in self.entries if f"{path}/".startswith(f"{entry.folder}/")]
        matching = [
            entry for entry in holding if path.startswith(entry.pattern) or fnmatchcase(path, f"{entry.pattern}*")
        ]
        candidates = matching or holding
        if not candidates:
            return None
        return candidates[0].label + path[len(candidates[0].folder) :]

    def save(self, store: Store) -> None:
        """Record in the store which folder each `outside/` name is, so that the sensor can find the files again."""
        by_label = {label: folder for folder, label in self.folders.items()}
        if by_label and by_label != _saved_folders(store):
            write_note(store, store.root / FOLDERS_FILE, by_label)


def local_names(project: Project, public_names: Iterable[str]) -> dict[str, str]:
    """For each of a release's names, the one that a build of this project knows the file by."""
    folders = _saved_folders(Store.of(project.root))
    folders |= {entry.label: entry.folder for entry in PublicNames.of(project).entries}

    def local(name: str) -> str:
        label_parts = 2 if name.startswith("outside/") else 1
        label = "/".join(name.split("/", 2)[:label_parts])
        return folders[label] + name[len(label) :] if label in folders else name

    return {name: local(name) if folders else name for name in public_names}


def as_published(project: Project, text: str) -> str:
    """`text` with the recipe's absolute paths replaced by their public names.

    It is for advice that repeats lines of the recipe, so a path is replaced if it is in quotes or is the whole text.
    """
    names = None  # working them out looks at the disk, and most texts name no such path
    for _, written in paths_in(project.recipe):
        if written.startswith(("/", "~")) and (text == written or _quoted(written) in text):
            names = names or PublicNames.of(project)
            public = names.name(project.name_of(project.locate(written)))
            text = public if text == written else text.replace(_quoted(written), _quoted(public))
    return text


def is_outside(name: str) -> bool:
    return name.startswith("/")


def _label_of_folder(folder: str) -> str:
    return f"outside/{key_of(folder)[:12]}"


def _folders_starting(text: str) -> Iterator[str]:
    """Each start of `text` that a slash follows, the longest first."""
    end = text.rfind("/")
    while end > 0:
        yield text[:end]
        end = text.rfind("/", 0, end)


def _entry(label: str, pattern: str) -> OutsideEntry:
    if os.path.isdir(pattern):
        return OutsideEntry(label, f"{pattern}/", pattern)
    before_a_wildcard = pattern if os.path.exists(pattern) else re.split(r"[*?\[]", pattern)[0]
    return OutsideEntry(label, pattern, os.path.dirname(before_a_wildcard))


def paths_in(recipe: Recipe) -> Iterator[tuple[str, str]]:
    """Every path that the recipe names, as (label, path). A label is its place there, such as `domains.wiki.raw[0]`."""
    listed: dict[str, object] = {}
    for name, domain in recipe.domains.items():
        listed |= {f"domains.{name}.{kind}": getattr(domain, kind) for kind in ("teacher", "raw", "speech", "prompts")}
    listed["benchmarks"] = recipe.benchmarks
    sections = {name: getattr(recipe, name) for name in ("filter", "select", "rewrite", "speech")}
    sections |= {f"annotate.{name}": annotator for name, annotator in (recipe.annotate or {}).items()}
    for name, domain in recipe.domains.items():
        sections |= {f"domains.{name}.{key}": getattr(domain, key) for key in ("filter", "select", "rewrite")}
    listed |= {f"{name}.files": section.files for name, section in sections.items() if section}
    for key, paths in listed.items():
        if not isinstance(paths, tuple):
            paths = (paths,) if paths else ()
        for number, entry in enumerate(paths):
            label = f"{key}[{number}]"
            if isinstance(entry, SourceSettings):
                yield label, entry.path
                if entry.requests:
                    yield f"{label}.requests", entry.requests
            else:
                yield label, str(entry)
    single = {f"tokenizer.{key}": getattr(recipe.tokenizer, key) for key in ("path", "like")}
    for key in ("codebook", "codec_path", "whisper_path", "glm_path", "bicodec_path"):
        single[f"speech.{key}"] = getattr(recipe.speech, key)
    yield from ((key, path) for key, path in single.items() if path)


def _saved_folders(store: Store) -> dict[str, str]:
    return read_note(store.root / FOLDERS_FILE, dict[str, str]) or {}


def _quoted(path: str) -> str:
    return msgspec.json.encode(path).decode()
