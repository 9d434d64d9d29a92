"""What every layout of a speech corpus works with."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from molecule_assets.core.records import Drop
from molecule_assets.reading.files.layout import detect_layout
from molecule_assets.reading.files.limits import BAD_ENCODING, TOO_LARGE
from molecule_assets.reading.files.split_names import Use
from molecule_assets.reading.files.streams import as_utf8, bounded_lines, open_bytes
from molecule_assets.reading.formats import read_values
from molecule_assets.recipe.sources import SourceSettings

ManifestRows = Iterator[tuple[int, object]]  # by line: a row with the keys of our own manifest, or a Drop
COMMAND = Drop("audio_command", "its audio is the output of a command, which is never run. Convert it to files first")


@dataclass(frozen=True)
class FoundManifest:
    """A corpus's manifest, which is the file that has its transcripts."""

    path: Path
    companions: tuple[Path, ...] = ()  # the files that its rows are joined with
    root: Path | None = None  # a folder in which no other file is a manifest
    facts: tuple[str, ...] = ()  # what its reader needs to know of the folders
    use: Use | None = None


class CorpusManifest(NamedTuple):
    """A manifest that is not only a file of rows, with the layout that reads it."""

    layout: str  # a key of CORPORA
    found: FoundManifest


@dataclass(frozen=True)
class ManifestFile:
    """A manifest as its layout's reader gets it: its first `size` bytes, and the files that it is joined with."""

    path: Path
    size: int
    settings: SourceSettings
    companions: Mapping[str, Path]  # by file name
    facts: tuple[str, ...]

    def lines(self, companion: str | None = None) -> Iterator[tuple[int, str | Drop]]:
        """The numbered lines of the manifest or of a companion, except blank ones. An unreadable one is a Drop."""
        path, size = self._file(companion)
        layout = detect_layout(path, size, SourceSettings(path.name, format="text", encoding=self.settings.encoding))
        with open_bytes(path, size, layout.compression) as stream:
            utf8 = as_utf8(stream, layout.encoding or "utf-8", layout.line_end)
            for number, line in enumerate(bounded_lines(utf8), 1):
                if line is None:
                    yield number, TOO_LARGE
                    continue
                try:
                    text = line.decode().removesuffix("\n")
                except UnicodeDecodeError:
                    yield number, BAD_ENCODING
                    continue
                if text.strip():
                    yield number, text

    def keyed_lines(self, companion: str | None = None) -> Iterator[tuple[int, tuple[str, str] | Drop]]:
        """As `lines`, with each line split into its first word and the rest."""
        for number, line in self.lines(companion):
            if isinstance(line, Drop):
                yield number, line
            else:
                words = [*line.split(maxsplit=1), ""]
                yield number, (words[0], words[1].rstrip())

    def values(self, companion: str | None = None) -> ManifestRows:
        """The parsed rows of the manifest or of a companion, which may be in any format that text data comes in."""
        path, size = self._file(companion)
        settings = SourceSettings(path.name) if companion else self.settings
        return read_values(path, size, detect_layout(path, size, settings), settings)

    def _file(self, companion: str | None) -> tuple[Path, int]:
        if not companion:
            return self.path, self.size
        path = self.companions[companion]
        return path, path.stat().st_size


def first_line(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return file.readline(1 << 16).decode("utf-8-sig", errors="replace").strip()
    except OSError:  # reading it will say why
        return ""
