"""Cut JSON lines into spans of whole lines, at places that their content alone decides.

A span has at least half of `span_bytes`, and then ends after the first line whose hash says so. So after an edit of any
size, the cuts soon fall after the same lines again, and those spans' chunks are reused.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import IO

from xxhash import xxh3_64_intdigest

from molecule_assets.reading.files.limits import MAX_RECORD_BYTES
from molecule_assets.reading.files.streams import BLOCK_BYTES, skip_rest_of_line

END_PARTS = 8


def find_spans(path: Path, size: int, span_bytes: int, start: int = 0) -> list[tuple[int, int]] | None:
    """(start, end) offsets, or None if a line is too long for a span to be held in memory. It reads half the file."""
    spans = []
    with path.open("rb", buffering=BLOCK_BYTES) as file:
        while (at := start + span_bytes // 2) < size:
            file.seek(at)
            lines = _last_lines(file, span_bytes)
            if not lines or len(lines[-1]) > MAX_RECORD_BYTES:
                return None
            spans.append((start, start := min(size, at + sum(map(len, lines)))))
    return spans + [(start, size)] * (start < size or not spans)


def with_fine_end(path: Path, spans: list[tuple[int, int]], span_bytes: int) -> list[tuple[int, int]]:
    """For a file that grows: its last span in small ones, so that an append has little to read and encode again."""
    start, size = spans[-1]
    return spans[:-1] + (find_spans(path, size, span_bytes // END_PARTS, start) or spans[-1:])


def spans_of(stream: IO[bytes], span_bytes: int) -> Iterator[bytes]:
    """The same spans, from a stream that cannot seek. A line over the limit is cut short, but stays over it."""
    while start := stream.read(span_bytes // 2):
        lines = _last_lines(stream, span_bytes)
        if lines and len(lines[-1]) > MAX_RECORD_BYTES and not lines[-1].endswith(b"\n"):
            skip_rest_of_line(stream, len(lines[-1]))
            lines.append(b"\n")
        yield b"".join([start, *lines])


def _last_lines(stream: IO[bytes], span_bytes: int) -> list[bytes]:
    """From the middle of a span, and of a line, to its end. A line's chance to end it grows with its length."""
    lines, mean = [stream.readline(MAX_RECORD_BYTES + 1)], max(1, span_bytes // 2)
    room = 3 * mean - len(lines[0])
    while room > 0 and (line := stream.readline(MAX_RECORD_BYTES + 1)):
        lines.append(line)
        room -= (size := len(line))
        if xxh3_64_intdigest(line) % mean < size:
            break
    return lines if lines[0] else []
