"""The small JSON files in which a store notes what it can do without, such as when each release was published."""

from pathlib import Path
from typing import TypeVar

import msgspec

from molecule_assets.store.atomic import replace_file
from molecule_assets.store.objects import Store

T = TypeVar("T")


def read_note(path: Path | str, kind: type[T]) -> T | None:
    """The file's value, or None if it is missing or damaged."""
    try:
        with open(path, "rb", buffering=0) as file:
            return msgspec.json.decode(file.read(), type=kind)
    except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
        return None


def write_note(store: Store, path: Path, value: object) -> None:
    replace_file(store.scratch, path, msgspec.json.encode(value))
