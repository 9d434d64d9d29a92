"""Where a build sends its progress and its messages: the terminal, or Dagster's log."""

from typing import Protocol


class Reporter(Protocol):
    def progress(self, activity: str, done: int, total: int) -> None: ...

    def notice(self, message: str) -> None: ...

    def warning(self, message: str) -> None: ...
