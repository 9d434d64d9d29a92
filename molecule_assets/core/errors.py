"""The one kind of error that users are meant to read, and help with wording and printing it."""

import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class MoleculeError(Exception):
    """A problem that the user can fix. The message says what, where, and what to do."""

    may_pass = False  # whether a whole build may get past it, though no file changes

    def reworded(self, message: str) -> "MoleculeError":
        return PassingError(message) if self.may_pass else MoleculeError(message)


class PassingError(MoleculeError):
    """A problem of this run, and not of the project's files."""

    may_pass = True


class StepUnfit(Exception):
    """A step cannot work as it was set up. No record is at fault, so trying each one alone would not help."""


class MissingExtra(MoleculeError, ImportError):
    """An optional dependency is not installed."""


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Turn a failed import within the block into MissingExtra, which says how to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"{feature} needs {error.name}, which is not installed. "
            f"In a clone of molecule-assets, run: pip install '.[{extra}]'"
        ) from None


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def money(amount: float) -> str:
    """In the unit of the recipe's prices. A small amount has more decimals, so that it does not read as nothing."""
    return f"{amount:,.4f}" if 0 < amount < 1 else f"{amount:,.2f}"


def changed_meanwhile(file: str) -> PassingError:
    return PassingError(f"{file}: changed while the build was running. Build again.")


def place_in_words(file: str, line: int, sample: int) -> str:
    """A record's address, for a message. The sample is named unless it is the line's first."""
    place = f"{printable_name(file)}:{line}"
    return f"{place}, sample {sample}" if sample else place


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the closest choice, or else all of them."""
    choices = list(choices)
    close = get_close_matches(word, choices, n=1)
    if close:
        return f"Did you mean {close[0]}?"
    return f"Choose from: {', '.join(choices)}."


def raise_together(problems: list[str], most: int = 10) -> None:
    """Report several problems at once, so that the user need not meet them one build at a time."""
    if problems:
        more = [f"... and {len(problems) - most:,} more."] if len(problems) > most else []
        raise MoleculeError("\n".join(problems[:most] + more))


def describe_os_error(error: OSError) -> str:
    where = f"{error.filename}: " if error.filename else ""
    if error.errno in DISK_FULL:
        return (
            f"{where}the disk is full. The last release is unchanged. Free some space, perhaps with: "
            "molecule-assets gc --keep 1"
        )
    return f"{where}{error.strerror or error}. Check the path and its permissions, and try again."


def printable(text: str) -> str:
    """Users' text with its control characters spelled out, for a terminal or a page."""
    return CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def without_surrogates(text: str) -> str:
    """The text with `?` for each lone surrogate, which a file's name or JSON may hold, and UTF-8 cannot."""
    return text.encode(errors="replace").decode()


def printable_name(name: str) -> str:
    """A file's name on one line, so that no part of it can pass for a line of ours."""
    return name.replace("\n", "\\n")
