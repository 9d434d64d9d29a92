"""The releases that a training run has saved a state from. gc keeps each for a while, so that the run can go on."""

import time
from contextlib import suppress

from molecule_assets.store.objects import Store

KEPT_DAYS = 30
FOLDER = "resumable"  # an empty file for each release, whose time is that of the last state


def note_a_saved_state(store: Store, release: str) -> None:
    """Any number of training processes may do this at once, and none holds the writer's lock."""
    (store.root / FOLDER).mkdir(exist_ok=True)
    (store.root / FOLDER / release).touch()


def resumable_releases(store: Store) -> dict[str, float]:
    """Each with the time until which it is kept."""
    until = {}
    for path in (store.root / FOLDER).glob("*"):
        with suppress(FileNotFoundError):
            until[path.name] = path.stat().st_mtime + KEPT_DAYS * 24 * 3600
    return {release: end for release, end in until.items() if end > time.time()}


def forget_saved_states(store: Store, release: str) -> None:
    (store.root / FOLDER / release).unlink(missing_ok=True)
