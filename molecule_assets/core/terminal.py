"""Printing. File names and users' text may hold escape sequences or credentials, so all of it goes through `say`."""

import json
import re
import sys
import threading
import time
import unicodedata
from collections.abc import Sequence
from typing import Self, TextIO

import msgspec

from molecule_assets.core.errors import CONTROLS, printable
from molecule_assets.core.redaction import start_of, without_credentials

QUIET_SECONDS = 10  # between progress lines in a log


def say(text: str = "", file: TextIO | None = None) -> None:
    _print(without_credentials(text), file or sys.stdout)


def say_json(value: object) -> None:
    text = json.dumps(_strings_without_credentials(msgspec.to_builtins(value)), indent=2, ensure_ascii=False)
    _print(CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text), sys.stdout)


def _print(text: str, file: TextIO) -> None:
    encoding = file.encoding or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding), file=file, flush=True)


def _strings_without_credentials(value: object) -> object:
    if isinstance(value, dict):
        return {_strings_without_credentials(key): _strings_without_credentials(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strings_without_credentials(item) for item in value]
    return without_credentials(value) if isinstance(value, str) else value


def one_line(text: str, most: int = 160) -> str:
    return start_of(text, most).replace("\n", "\\n").replace("\t", "\\t")


def counts(by_name: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in by_name.items())


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Columns of numbers align right. Chinese characters count as two cells."""
    cells = [
        [f"{v:,}" if isinstance(v, int) else printable(one_line(str(v), 400)) for v in row] for row in [header, *rows]
    ]
    columns = list(zip(*cells, strict=True))
    widths = [max(map(_width, column)) for column in columns]
    right = [
        all(re.fullmatch(r"[-+]?[\d,.]*%?", cell) for cell in column[1:]) and any(column[1:]) for column in columns
    ]
    lines = []
    for row in cells:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        lines.append(
            "  ".join(gap + cell if r else cell + gap for cell, gap, r in zip(row, gaps, right, strict=True)).rstrip()
        )
    return "\n".join(lines)


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)


class Progress:
    """One redrawn line on a terminal; in a log, a line now and then. It ticks even while one long task runs."""

    def __init__(self) -> None:
        self._line = ""
        self._started = time.monotonic()
        self._is_terminal = sys.stderr.isatty()
        self._done = threading.Event()
        self._printing = threading.Lock()

    def progress(self, activity: str, done: int, total: int) -> None:
        self._line = activity if total == 1 else f"{activity}: {done:,} of {total:,}"

    def notice(self, message: str) -> None:
        self._say(f"note: {message}")

    def warning(self, message: str) -> None:
        self._say(f"warning: {message}")

    def _say(self, line: str) -> None:
        with self._printing:
            self._clear()
            say(line, file=sys.stderr)

    def __enter__(self) -> Self:
        threading.Thread(target=self._tick, daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        with self._printing:
            self._done.set()
            self._clear()

    def _tick(self) -> None:
        while not self._done.wait(0.2 if self._is_terminal else QUIET_SECONDS):
            with self._printing:
                if self._line and not self._done.is_set():
                    self._clear()
                    end = "" if self._is_terminal else "\n"
                    print(
                        f"[{time.monotonic() - self._started:.0f} s] {self._line}", end=end, file=sys.stderr, flush=True
                    )

    def _clear(self) -> None:
        if self._is_terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
