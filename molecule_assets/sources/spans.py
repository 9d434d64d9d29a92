"""Cut a JSON lines file into spans of whole lines, without reading all of it."""

from itertools import accumulate, pairwise
from pathlib import Path

import xxhash

from molecule_assets.sources.limits import MAX_RECORD_BYTES


def find_spans(path: Path, size: int, span_bytes: int) -> list[tuple[int, int]] | None:
    """(start, end) offsets, or None if a line is too long for a span to be held in memory.

    Near each multiple of `span_bytes` the cut follows the line with the least hash. An edit that shifts the
    rest of the file a little therefore leaves most cuts after the same lines, and their chunks are reused.
    """
    window = max(1, span_bytes // 32)
    cuts = [0]
    with path.open("rb") as file:
        for target in range(span_bytes, size - window, span_bytes):
            if target < cuts[-1]:
                continue
            file.seek(target)
            rest_of_line = file.readline(MAX_RECORD_BYTES)
            if len(rest_of_line) == MAX_RECORD_BYTES:
                return None
            start = target + len(rest_of_line)
            lines = file.read(max(0, min(window, size - start))).split(b"\n")[:-1]
            ends = accumulate(len(line) + 1 for line in lines)
            cut = start + min(zip(map(xxhash.xxh3_64_intdigest, lines), ends, strict=True), default=(0, 0))[1]
            if cut < size:
                cuts.append(cut)
    return list(pairwise([*cuts, size]))
