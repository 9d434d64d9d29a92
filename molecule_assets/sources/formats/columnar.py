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
Retype = Callable[["pyarrow.DataType"], "pyarrow.DataType"]
END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def read_parquet(stream: IO[bytes], settings: SourceSettings) -> Iterator[tuple[int, object]]:
    from pyarrow.parquet import ParquetFile

    def batches(file: IO[bytes]) -> Iterable["pyarrow.RecordBatch"]:
        parquet = ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
        ignored = {key.lower() for key in settings.ignore}
        names = parquet.schema_arrow.names
        wanted = [name for name in names if name.lower() not in ignored] if ignored and not settings.prepare else None
        return parquet.iter_batches(BATCH_ROWS, columns=wanted, use_threads=False)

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
    names = batch.schema.names
    for start in range(0, len(batch), BATCH_ROWS):
        columns = [_values(column) for column in batch.slice(start, BATCH_ROWS).columns]
        for values in zip(*columns, strict=True):
            is_undecodable = any(value is BAD_ENCODING for value in values)
            yield BAD_ENCODING if is_undecodable else dict(zip(names, values, strict=True))


def _values(column: "pyarrow.Array") -> list[object]:
    import pyarrow as pa

    if (as_text := _retyped(column.type, _short_float_as(pa.string()))) != column.type:
        # By way of its shortest spelling, so that a float32's 0.1 does not become 0.10000000149011612.
        column = column.cast(as_text).cast(_retyped(column.type, _short_float_as(pa.float64())))
    try:
        return column.to_pylist()
    except UnicodeDecodeError:
        return [BAD_ENCODING] if len(column) == 1 else [_values(column.slice(row, 1))[0] for row in range(len(column))]
    except (OverflowError, ValueError, KeyError):  # a time that Python cannot hold stays a number
        if (as_numbers := _retyped(column.type, _time_as_number)) == column.type:
            raise
        return _values(column.cast(as_numbers))


def _short_float_as(wanted: "pyarrow.DataType") -> Retype:
    return lambda kind: wanted if str(kind) == "float" else kind


def _time_as_number(kind: "pyarrow.DataType") -> "pyarrow.DataType":
    import pyarrow as pa

    return kind if not pa.types.is_temporal(kind) else pa.int32() if kind.bit_width == 32 else pa.int64()


def _retyped(kind: "pyarrow.DataType", retype: Retype) -> "pyarrow.DataType":
    """`kind`, with `retype` applied to each type inside its lists and structs."""
    import pyarrow as pa

    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_retyped(field.type, retype)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        inner = kind.value_field.with_type(_retyped(kind.value_type, retype))
        return pa.list_(inner) if pa.types.is_list(kind) else pa.large_list(inner)
    return retype(kind)
