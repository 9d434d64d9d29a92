"""Audio that another file holds: the members of a WebDataset tar, and the bytes in a Parquet or Arrow column.

A row names such audio by its place, which is all that `held_bytes` needs to find it again. Places sort in file order.
"""

import json
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import lru_cache
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

from molecule_assets.core.records import Drop
from molecule_assets.reading.discovery.passed_over import is_audio, is_hidden_file
from molecule_assets.reading.files.layout import suffix_of
from molecule_assets.reading.files.limits import BAD_ENCODING, MAX_RECORD_BYTES, TOO_LARGE, UnreadableFile
from molecule_assets.reading.files.streams import detect_compression, open_bytes
from molecule_assets.reading.speech_corpora.manifests import FoundManifest, ManifestFile, ManifestRows
from molecule_assets.store.snapshots import Stamp, stamp_of

EMBEDDED_PREFIX = "held:"  # in a row, in place of a path: what follows is the audio's place in the row's own file
TABLE_SUFFIXES = (".parquet", ".pq", ".arrow")


def find_tar(path: Path, is_named: bool) -> Iterator[FoundManifest]:
    if suffix_of(path) in (".tar", ".tgz"):
        yield FoundManifest(path)


def read_tar(manifest: ManifestFile) -> ManifestRows:
    """A WebDataset's rows, numbered as lines. Neighbouring members whose names agree up to the first dot are one."""
    try:
        with (
            open_bytes(manifest.path, manifest.size, detect_compression(manifest.path)) as stream,
            tarfile.open(fileobj=stream, mode="r|") as archive,
        ):
            members = (member for member in archive if member.isfile() and not is_hidden_file(Path(member.name).name))
            for number, (name, sample_members) in enumerate(groupby(members, _sample_of), 1):
                yield number, _tar_row(archive, name, sample_members)
            is_whole = archive.fileobj.tell() >= archive.offset + tarfile.BLOCKSIZE
    except tarfile.TarError:
        is_whole = False
    if not is_whole:
        raise UnreadableFile("this tar file is cut short or damaged. Copy or download it again.")


def _sample_of(member: tarfile.TarInfo) -> str:
    folder, slash, name = member.name.rpartition("/")
    return folder + slash + name.partition(".")[0]


def _tar_row(archive: tarfile.TarFile, name: str, members: Iterator[tarfile.TarInfo]) -> object:
    row: dict[str, object] = {}
    sounds: dict[str, str] = {}
    described: dict[str, object] = {}
    for member in members:
        ending = member.name[len(name) + 1 :].lower()
        if is_audio(Path(f"a.{ending}")):
            sounds[ending] = f"{EMBEDDED_PREFIX}{member.offset_data:015}+{member.size}"
        elif ending.rpartition(".")[2] in ("txt", "text", "json", "cls"):
            if member.size > MAX_RECORD_BYTES:
                return TOO_LARGE
            try:
                text = archive.extractfile(member).read().decode("utf-8-sig")  # type: ignore[union-attr]
                if ending == "json":
                    described = dict(json.loads(text))
                else:
                    row[ending] = text.rstrip("\r\n")
            except UnicodeDecodeError:
                return BAD_ENCODING
            except (ValueError, TypeError):
                return Drop("bad_json", f"{member.name} is not a JSON object")
    if not (row or described):
        return Drop("missing_field", f"{name} has no .txt or .json member. Transcripts kept outside a tar are not read")
    if sounds:  # x.wav comes before x.mic2.wav, and any other is left under its ending, to be named as unread
        row["audio"] = sounds.pop(min(sounds, key=lambda ending: ending.count(".")))
    return {"id": name, **described, **sounds, **row}


def find_table(path: Path, is_named: bool) -> Iterator[FoundManifest]:
    if path.suffix.lower() in TABLE_SUFFIXES:
        yield FoundManifest(path)


def read_table(manifest: ManifestFile) -> ManifestRows:
    """A table's rows, with the place of each cell of audio instead of its bytes.

    `datasets` stores audio as {bytes, path}, of which either may be null.
    """
    for number, row in manifest.values():
        if isinstance(row, dict):
            for key, value in row.items():
                is_audio_cell = isinstance(value, dict) and "bytes" in value
                content = value["bytes"] if is_audio_cell else value
                if isinstance(content, bytes) and (is_audio_cell or b"\0" in content[:64]):
                    row[key] = f"{EMBEDDED_PREFIX}{number:015}@{key}"
                elif is_audio_cell:
                    row[key] = value.get("path")
        yield number, row


def held_bytes(path: Path, place: str) -> bytes:
    """The audio at a place in a file: `row@column` in a table, or `offset+size` in a tar.

    It is quick if a file's places are asked for in order.
    """
    if "@" in place:
        number, _, column = place.partition("@")
        value = _open_column(path, stamp_of(path), column).cell(int(number) - 1)
        return bytes(value["bytes"] if isinstance(value, dict) else value)
    offset, _, size = place.partition("+")
    return _open_archive(path, stamp_of(path)).read(int(offset), int(size))


@lru_cache(maxsize=2)
def _open_column(path: Path, stamp: Stamp, column: str) -> "_Column":
    """`stamp` is part of the cache's key, so that a file that has changed is opened again."""
    return _Column(path, column)


@lru_cache(maxsize=2)
def _open_archive(path: Path, stamp: Stamp) -> "_Archive":
    size, _, _, _ = stamp
    return _Archive(path, size)


class _Archive:
    """Reads ranges of a tar. A compressed one can only be read onward, so its stream is kept where the last ended."""

    def __init__(self, path: Path, size: int) -> None:
        self._path = path
        self._size = size
        self._compression = detect_compression(path)
        self._stack = ExitStack()
        self._position = -1  # in the unpacked stream, once that is open

    def read(self, offset: int, size: int) -> bytes:
        if not self._compression:
            with self._path.open("rb") as file:
                file.seek(offset)
                return file.read(size)
        if not 0 <= self._position <= offset:
            self._stack.close()
            self._stream = self._stack.enter_context(open_bytes(self._path, self._size, self._compression))
            self._position = 0
        while self._position < offset:
            skipped = len(self._stream.read(min(1 << 20, offset - self._position)))
            if not skipped:
                break
            self._position += skipped
        data = self._stream.read(size)
        self._position += len(data)
        return data


class _Column:
    """One column of a table, read onward a few rows at a time, from the row group in which the wanted row lies."""

    def __init__(self, path: Path, name: str) -> None:
        self._path = path
        self._name = name
        self._batches: Iterator[Any] = iter(())
        self._held: Any = ()
        self._start = 0  # the first of the rows that are held
        self._group_end = 0  # the row after the last of their row group

    def cell(self, row: int) -> Any:
        if not self._start <= row < self._group_end:
            self._seek(row)
        while row >= self._start + len(self._held):
            following = next(self._batches).column(self._name)
            self._start += len(self._held)
            self._held = following
        return self._held[row - self._start].as_py()

    def _seek(self, row: int) -> None:
        import pyarrow as pa
        from pyarrow.parquet import ParquetFile

        self._held = ()
        if self._path.suffix.lower() == ".arrow":
            mapped = pa.memory_map(str(self._path))
            open_reader = pa.ipc.open_file if mapped.read_at(6, 0) == b"ARROW1" else pa.ipc.open_stream
            table = open_reader(mapped).read_all()
            self._batches = iter(table.to_batches())
            self._start = 0
            self._group_end = len(table)
            return
        file = ParquetFile(self._path, buffer_size=1 << 20, pre_buffer=False)
        sizes = [file.metadata.row_group(number).num_rows for number in range(file.num_row_groups)]
        ends = list(accumulate(sizes, initial=0))
        group = next(number for number, end in enumerate(ends[1:]) if row < end)
        self._start, self._group_end = ends[group : group + 2]
        self._batches = file.iter_batches(16, [group], [self._name], use_threads=False)
