"""A tokenizer or a speech codebook is kept, not derived: made again from today's corpus, it would have other ids.

So each release holds a copy of its own, from which a lost or damaged one is restored.
"""

from collections.abc import Callable
from typing import Protocol, TypeVar

from molecule_assets.errors import MoleculeError
from molecule_assets.release.manifest import Manifest
from molecule_assets.release.reader import Release
from molecule_assets.store.digests import damage
from molecule_assets.store.objects import Store
from molecule_assets.store.releases import publication_times, release_path

GROWTH_LIMIT = 10


class Keyed(Protocol):
    @property
    def key(self) -> str: ...


K = TypeVar("K", bound=Keyed)


def find_kept(
    store: Store, name: str, kind: type[K], in_manifest: Callable[[Manifest], K | None], way_on: str
) -> K | None:
    """What the ref `name` points at, or None if there never was one. Releases hold its files in the folder `name`."""
    key = store.ref(name)
    if key and (kept := store.find(key, kind)):
        return kept
    was_released = False
    for release_name in reversed(publication_times(store)):
        try:
            release = Release(release_path(store, release_name))
        except (MoleculeError, FileNotFoundError):
            continue
        entry = in_manifest(release.contents)
        if entry is None or entry.key != (key := key or entry.key):
            continue
        was_released = True
        files = {path: digest for path, digest in release.contents.files.items() if path.startswith(f"{name}/")}
        if not damage(release.path, files):
            with store.draft() as draft:
                for path in files:
                    draft.copy(path.removeprefix(f"{name}/"), release.path / path)
                return store.commit(draft, entry.key, entry)
    if was_released:
        raise MoleculeError(f"{store.root}: the kept {name} is damaged, in the store and in every release. {way_on}")
    return None


def has_outgrown(fitted_on: float, budget: float, now: float) -> bool:
    """Something fitted to a trial corpus must not quietly serve the real one."""
    return fitted_on < budget and now >= GROWTH_LIMIT * max(fitted_on, 1)
