"""A corpus whose transcripts are in its files' names. Each folder is a manifest, with a line for each file in order."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from molecule_assets.core.records import Drop
from molecule_assets.reading.discovery.passed_over import AUDIO_SUFFIXES
from molecule_assets.reading.speech_corpora.manifests import FoundManifest, ManifestFile, ManifestRows
from molecule_assets.recipe.sources import NAME_PART

FILE_NAMES = "file names"


def find_folders(paths: Iterable[Path], pattern: str) -> Iterator[FoundManifest]:
    """A manifest's facts are its audio files, each with as many of its folders as the pattern has."""
    suffixes = _suffixes_in(pattern) or AUDIO_SUFFIXES
    by_folder = defaultdict(list)
    for path in sorted(paths):
        if path.suffix.lower() in suffixes:
            by_folder[path.parent].append("/".join(path.parts[-1 - pattern.count("/") :]))
    return (FoundManifest(folder, facts=tuple(names)) for folder, names in by_folder.items())


def read_folder(manifest: ManifestFile) -> ManifestRows:
    pattern = manifest.settings.pattern or ""
    regex = _as_regex(pattern.rpartition(".")[0] if _suffixes_in(pattern) else pattern)
    for number, name in enumerate(manifest.facts, 1):
        found = regex.fullmatch(unicodedata.normalize("NFC", name.rpartition(".")[0]))  # macOS stores accents apart
        if found:
            yield number, found.groupdict() | {"audio": PurePosixPath(name).name}
        else:
            yield number, Drop("bad_row", f"{name} does not fit the pattern {pattern}. Correct it, or exclude the file")


def _suffixes_in(pattern: str) -> set[str]:
    return {PurePosixPath(pattern).suffix.lower()} & AUDIO_SUFFIXES


def _as_regex(pattern: str) -> re.Pattern[str]:
    """Only the text may hold a mark that the pattern has between its parts, so a name can be read in one way."""
    pieces = NAME_PART.split(unicodedata.normalize("NFC", pattern))
    marks = re.escape("".join(mark for mark in "".join(pieces[::2]) if not mark.isalnum()))
    pieces[::2] = map(re.escape, pieces[::2])
    pieces[1::2] = [f"(?P<{name}>[^/{'' if name == 'text' else marks}]+)" for name in pieces[1::2]]
    return re.compile("".join(pieces))
