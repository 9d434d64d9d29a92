"""A corpus whose transcripts are in its files' names. Each folder is a manifest, with a line for each file in order."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from molecule_assets.core.records import Drop
from molecule_assets.reading.discovery.passed_over import AUDIO_SUFFIXES, is_audio
from molecule_assets.reading.speech_corpora.manifests import FoundManifest, ManifestFile, ManifestRows
from molecule_assets.recipe.sources import NAME_PART
from molecule_assets.store.digests import digest_bytes

FILE_NAMES = "file names"


def find_folders(paths: Iterable[Path], pattern: str) -> Iterator[FoundManifest]:
    """A manifest's facts are a digest of the names of its folder's audio files, and then a line for each of those.

    A line has the file with as many of its folders as the pattern has, or is empty if this entry does not take it. So
    two entries on one folder agree on its digest and on its lines' numbers.
    """
    suffixes = _suffixes_in(pattern) or AUDIO_SUFFIXES
    by_folder = defaultdict(set)
    for path in paths:
        if path.suffix.lower() in suffixes:
            by_folder[path.parent].add(path.name)
    for folder, taken in by_folder.items():
        names = sorted(path.name for path in folder.iterdir() if is_audio(path))
        above = folder.parts[len(folder.parts) - pattern.count("/") :]
        lines = ("/".join([*above, name]) if name in taken else "" for name in names)
        yield FoundManifest(folder, facts=(digest_bytes(os.fsencode("/".join(names))), *lines))


def with_placeholders_blanked(folder: Path, pattern: str) -> Path:
    """The folder, with `_` for each name that is a transcript or a speaker, and so names no split."""
    in_pattern = pattern.split("/")[:-1]
    if not in_pattern:
        return folder
    return folder.parents[len(in_pattern) - 1].joinpath(*("_" if "{" in name else name for name in in_pattern))


def read_folder(manifest: ManifestFile) -> ManifestRows:
    pattern = manifest.settings.pattern or ""
    regex = _as_regex(pattern.rpartition(".")[0] if _suffixes_in(pattern) else pattern)
    for number, name in enumerate(manifest.facts[1:], 1):
        found = regex.fullmatch(unicodedata.normalize("NFC", name.rpartition(".")[0]))  # macOS stores accents apart
        if found:
            yield number, found.groupdict() | {"audio": PurePosixPath(name).name}
        elif name:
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
