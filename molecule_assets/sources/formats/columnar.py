"""Parquet and Arrow. pyarrow is imported on first use, since most builds never need it."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import IO, TYPE_CHECKING

from molecule_assets.settings import SourceSettings
from molecule_assets.sources.limits import BAD_ENCODING, UnreadableFile

if TYPE_CHECKING:
    import pyarrow

BATCH_ROWS = 256
END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def read_parquet(stream: IO[bytes], settings: SourceSettings) -> Iterator[tuple[int, object]]:
    from pyarrow.parquet import ParquetFile

    def batches(file: IO[bytes]) -> Iterable["pyarrow.RecordBatch"]:
        parquet = ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
        return parquet.iter_batches(BATCH_ROWS, use_threads=False)

    return _rows("Parquet", stream, batches)


def read_arrow(stream: IO[bytes], settings: SourceSettings) -> Iterator[tuple[int, object]]:
    from pyarrow import ipc

    def batches(file: IO[bytes]) -> Iterator["pyarrow.RecordBatch"]:
        is_file_format = file.read(6) == b"ARROW1"
        file.seek(-len(END_OF_STREAM), 2)
        if not is_file_format and file.read() != END_OF_STREAM:  # a stream cut between batches reads without an error
            raise ValueError("no end marker")
        file.seek(0)
        if is_file_format:
            reader = ipc.open_file(file)
            yield from map(reader.get_batch, range(reader.num_record_batches))
        else:
            yield from ipc.open_stream(file)

    return _rows("Arrow", stream, batches)


def _rows(
    name: str, stream: IO[bytes], batches: Callable[[IO[bytes]], Iterable["pyarrow.RecordBatch"]]
) -> Iterator[tuple[int, object]]:
    from pyarrow import ArrowException

    with ExitStack() as stack:
        if not stream.seekable():
            unpacked = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, unpacked)
            unpacked.seek(0)
            stream = unpacked
        try:
            yield from enumerate((row for batch in batches(stream) for row in _to_python(batch)), 1)
        except (ArrowException, OSError, ValueError, OverflowError) as error:
            cause = str(error).partition("\n")[0]
            raise UnreadableFile(
                f"this {name} file is cut short or damaged ({cause}). Copy or download it again."
            ) from None


def _to_python(batch: "pyarrow.RecordBatch") -> Iterator[object]:
    batch.validate()
    for start in range(0, len(batch), BATCH_ROWS):
        part = batch.slice(start, BATCH_ROWS)
        try:
            yield from part.to_pylist()
        except UnicodeDecodeError:
            for row in range(len(part)):
                try:
                    yield part.slice(row, 1).to_pylist()[0]
                except UnicodeDecodeError:
                    yield BAD_ENCODING
