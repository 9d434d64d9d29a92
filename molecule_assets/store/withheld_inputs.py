"""The files that the latest build read, and that its release does not name because only filtered rows use them.

The store keeps the list, since the sensor must still watch them and no export may replace them.
"""

from molecule_assets.store.notes import read_note, write_note
from molecule_assets.store.objects import Store

WITHHELD_FILE = "withheld.json"


def save_withheld_inputs(store: Store, digests: dict[str, str]) -> None:
    """Record each file's digest, by the name that a build knows it by."""
    if digests != withheld_inputs(store):
        write_note(store, store.root / WITHHELD_FILE, digests)


def withheld_inputs(store: Store) -> dict[str, str]:
    return read_note(store.root / WITHHELD_FILE, dict[str, str]) or {}
