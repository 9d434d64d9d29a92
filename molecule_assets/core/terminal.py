"""Printing. File names and users' text may hold escape sequences or credentials, so all of it goes through `say`.

rich is imported where it is used, since workers import this module and print nothing.
"""

import codecs
import json
import re
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Self, TextIO

import msgspec

from molecule_assets.core.errors import CONTROLS, printable
from molecule_assets.core.redaction import start_of, without_credentials

if TYPE_CHECKING:
    from rich.console import RenderableType

QUIET_SECONDS = 10  # between progress lines in a log
BAR_CELLS = 20
NUMBER = re.compile(r"[-+]?[\d,.]*%?")


def say(text: str = "", file: TextIO | None = None) -> None:
    """Print a line, with credentials hidden and control characters spelled out."""
    _print(without_credentials(text), file or sys.stdout)


def say_json(value: object) -> None:
    """Print a value as JSON, with credentials hidden and control characters escaped. It is UTF-8, or else ASCII."""
    is_utf8 = codecs.lookup(sys.stdout.encoding or "utf-8").name == "utf-8"
    text = json.dumps(_strings_without_credentials(msgspec.to_builtins(value)), indent=2, ensure_ascii=not is_utf8)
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
    """The first `most` characters of users' text, without credentials, and with newlines and tabs spelled out."""
    return start_of(text, most).replace("\n", "\\n").replace("\t", "\\t")


def counts(by_name: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in by_name.items())


def size(count: float) -> str:
    """A number of bytes in decimal units, such as `1.5 MB`."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """A table as plain text, one line for each row, whatever the terminal's width. Columns of numbers align right."""
    from rich.cells import cell_len

    columns = []
    for column in zip(header, *rows, strict=True):
        cells = list(map(_cell, column))
        is_numeric = any(cells[1:]) and all(NUMBER.fullmatch(cell) for cell in cells[1:])
        width = max(1, *map(cell_len, cells))
        gaps = [" " * (width - cell_len(cell)) for cell in cells]
        columns.append([gap + cell if is_numeric else cell + gap for cell, gap in zip(cells, gaps, strict=True)])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def _cell(value: object) -> str:
    return f"{value:,}" if isinstance(value, int) else printable(one_line(str(value), 400))


class Progress:
    """A Reporter that writes to stderr: a bar on a terminal, and otherwise a line every ten seconds.

    Progress shows only within its `with` block, and its clock runs even during one long task.
    """

    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live

        self._latest = ("", 0, 1)  # the activity, how much is done, and the total
        self._warned: set[str] = set()
        self._started = time.monotonic()
        self._finished = threading.Event()
        self._printing = threading.RLock()
        self._console = Console(stderr=True, force_terminal=sys.stderr.isatty(), force_jupyter=False)
        self._live = Live(
            console=self._console,
            get_renderable=self._bar,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def progress(self, activity: str, done: int, total: int) -> None:
        self._latest = (activity, done, total)

    def notice(self, message: str) -> None:
        self._say(f"note: {message}")

    def warning(self, message: str) -> None:
        if message not in self._warned:  # `ask` reads the sources in each of its rounds
            self._warned.add(message)
            self._say(f"warning: {message}")

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start()
            self._console.show_cursor()  # or a killed build would leave it hidden
        else:  # where rich would print nothing until the end
            threading.Thread(target=self._log_progress, daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        with self._printing:
            self._finished.set()
            self._live.stop()

    def _say(self, line: str) -> None:
        with self._printing:
            if self._live.is_started:  # the console prints above the bar
                self._console.out(printable(without_credentials(line)), highlight=False)
            else:
                say(line, file=sys.stderr)

    def _status(self) -> str:
        activity, done, total = self._latest
        if not activity:
            return ""
        count = "" if total == 1 else f": {done:,} of {total:,}"
        return f"[{time.monotonic() - self._started:.0f} s] {activity}{count}"

    def _bar(self) -> "RenderableType":
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        _, done, total = self._latest
        bar = ProgressBar(total, done, width=BAR_CELLS) if total > 1 else ""
        grid = Table.grid(padding=(0, 2))
        grid.add_row(Text(printable(without_credentials(self._status()))), bar)
        return grid

    def _log_progress(self) -> None:
        while not self._finished.wait(QUIET_SECONDS):
            with self._printing:
                status = self._status()
                if status and not self._finished.is_set():
                    self._say(status)
