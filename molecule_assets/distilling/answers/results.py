"""What is read from an answer, and what comes of checking it."""

from typing import NamedTuple


class Result(NamedTuple):
    text: str
    is_guess: bool = False  # whether it is only taken from the closing sentence


class Checked(NamedTuple):
    is_correct: bool | None = None  # None: there is no gold, no result that can be read, or no time
    result: str | None = None
    expected: str | None = None  # None: there is no gold that can be used
    is_guess: bool = False
    timed_out: bool = False

    @property
    def has_no_result(self) -> bool:
        """Whether it has a gold, and no result that can be read."""
        return self.is_correct is None and self.expected is not None and not self.timed_out

    @classmethod
    def of(cls, is_correct: bool | None, result: Result | None, expected: str | None) -> "Checked":
        return cls(is_correct, result.text, expected, result.is_guess) if result else cls(None, None, expected)
