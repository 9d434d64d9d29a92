"""Refs, which point at each stage's latest result, and the record of what recent builds used. Both are gc's roots."""

import os

import msgspec

from molecule_assets.store.notes import read_note, write_note
from molecule_assets.store.objects import Store

RECENT_FILE = "recent.json"


class Ref(msgspec.Struct, frozen=True):
    key: str
    code: str = ""  # the version of molecule-assets that made it
    request: str = ""  # the run or backfill that alone may use it


class FinishedBuild(msgspec.Struct, frozen=True):
    release: str
    recipe: str  # a digest, for the sensor to compare
    results: str  # the key of the list of every stage's result, which tells one build from another
    roots: list[str]


def read_ref(store: Store, name: str) -> Ref | None:
    """What a stage, or one partition of it such as `domain_bin/math`, last produced. None if that is unknown."""
    return read_note(f"{store.root}/refs/{name}", Ref)  # a Path is slower to make


def has_ref(store: Store, name: str) -> bool:
    return (store.root / "refs" / name).is_file()


def write_ref(store: Store, name: str, ref: Ref) -> None:
    if read_ref(store, name) != ref:
        write_note(store, store.root / "refs" / name, ref)


def drop_ref(store: Store, name: str) -> None:
    (store.root / "refs" / name).unlink(missing_ok=True)


def ref_names(store: Store) -> list[str]:
    folder = f"{store.root}/refs/"
    paths = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names if name[0] != ".")
    return [path.removeprefix(folder) for path in paths]


def recent_builds(store: Store) -> list[FinishedBuild]:
    """The recorded builds, oldest first. An unreadable record counts as empty, which loses only cached work."""
    return read_note(store.root / RECENT_FILE, list[FinishedBuild]) or []


def remember_build(store: Store, build: FinishedBuild, keep: int) -> None:
    """Add a build to the record of the last `keep`.

    A build that repeats an earlier one takes its place, so that idle nightly runs push nothing out.
    """
    before = recent_builds(store)
    others = [earlier for earlier in before if earlier.results != build.results]
    after = [*others, build][-keep:]
    if after != before:
        write_note(store, store.root / RECENT_FILE, after)
