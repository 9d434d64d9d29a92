"""What every layout of a speech corpus works with."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from molecule_assets.core.records import Drop
from molecule_assets.reading.discovery.splits import Use
from molecule_assets.reading.files.layout import detect_layout
from molecule_assets.reading.files.limits import BAD_ENCODING, TOO_LARGE
from molecule_assets.reading.files.streams import as_utf8, bounded_lines, open_bytes
from molecule_assets.reading.formats import read_values
from molecule_assets.recipe.sources import SourceSettings

ManifestRows = Iterator[tuple[int, object]]  # by line: a row with the keys of our own manifest, or a Drop
COMMAND = Drop("audio_command", "its audio is the output of a command, which is never run. Convert it to files first")


@dataclass(frozen=True)
class Found:
    """A corpus's manifest, which is the file that has its transcripts."""

    path: Path
    companions: tuple[Path, ...] = ()  # the files that its rows are joined with
    root: Path | None = None  # a folder in which no other file is a manifest
    facts: tuple[str, ...] = ()  # what its reader needs to know of the folders
    use: Use | None = None


@dataclass(frozen=True)
class Reading:
    path: Path
    size: int
    settings: SourceSettings
    companions: Mapping[str, Path]  # by file name
    facts: tuple[str, ...]

    def lines(self, companion: str | None = None) -> Iterator[tuple[int, str | Drop]]:
        """Those that are not blank, of the manifest or of a companion."""
        path, size = self._file(companion)
        layout = detect_layout(path, size, SourceSettings(path.name, format="text", encoding=self.settings.encoding))
        with open_bytes(path, size, layout.compression) as stream:
            for number, line in enumerate(
                bounded_lines(as_utf8(stream, layout.encoding or "utf-8", layout.line_end)), 1
            ):
                try:
                    if not line or (text := line.decode().removesuffix("\n")).strip():
                        yield number, text if line else TOO_LARGE
                except UnicodeDecodeError:
                    yield number, BAD_ENCODING

    def keyed_lines(self, companion: str | None = None) -> Iterator[tuple[int, tuple[str, str] | Drop]]:
        """Each as its first word, and the rest."""
        for number, line in self.lines(companion):
            words = [*line.split(maxsplit=1), ""] if isinstance(line, str) else []
            yield number, line if isinstance(line, Drop) else (words[0], words[1].rstrip())

    def values(self, companion: str | None = None) -> ManifestRows:
        """Of a file in one of the formats that text comes in."""
        path, size = self._file(companion)
        settings = SourceSettings(path.name) if companion else self.settings
        return read_values(path, size, detect_layout(path, size, settings), settings)

    def _file(self, companion: str | None) -> tuple[Path, int]:
        return (path := self.companions[companion], path.stat().st_size) if companion else (self.path, self.size)


def first_line(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return file.readline(1 << 16).decode("utf-8-sig", errors="replace").strip()
    except OSError:  # reading it will say why
        return ""
