"""A tokenizer or a speech codebook is kept, not derived: made again from today's corpus, it would have other ids.

The one that is kept is the current release's. So it changes only when a release that was asked to change it is
published, and a lost or damaged one is restored from that release's copy.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol, TypeVar

from molecule_assets.engine.tasks import Result
from molecule_assets.errors import MoleculeError
from molecule_assets.release.manifest import Manifest
from molecule_assets.release.reader import Release
from molecule_assets.stages.build import Build
from molecule_assets.stages.stage import WHOLE_PROJECT, Option, Stage
from molecule_assets.store.digests import damage
from molecule_assets.store.objects import Store
from molecule_assets.store.refs import read_ref
from molecule_assets.store.releases import current_release, publication_times, release_path

GROWTH_LIMIT = 10


class Keyed(Protocol):
    @property
    def key(self) -> str: ...


K = TypeVar("K", bound=Keyed)


@dataclass(frozen=True, kw_only=True)
class KeptStage(Stage[K]):
    """`plan` makes a new one. Its summary is its entry in the manifest, and a release's folder `name` has its files."""

    per_domain = False
    option: ClassVar[Option]  # asks for a new one
    if_lost: ClassVar[str]  # what to do when no copy of the kept one is whole

    def in_manifest(self, manifest: Manifest) -> K | None:
        raise NotImplementedError

    def wants_to_keep(self, build: Build) -> bool:
        raise NotImplementedError

    def still_serves(self, build: Build, kept: K) -> bool:
        """Whether the recipe still asks for this one. Raises if the user must decide."""
        raise NotImplementedError

    def mended(self, build: Build, kept: K) -> K:
        """What a repair puts in the kept one's place. It must have the same ids."""
        return kept

    def run(self, build: Build, domains: Sequence[str]) -> dict[str, Result[K]]:
        if not domains:
            return {}
        is_asked = self.option.name in build.options
        result = (None if is_asked else self._kept(build)) or self.make(build, domains)[0]
        is_for_request = is_asked or build.requested_ref(self.name) is not None
        build.record(self.name, WHOLE_PROJECT, result, only_for_request=is_for_request)
        self.announce(build, WHOLE_PROJECT, result.summary)
        return {WHOLE_PROJECT: result}

    def _kept(self, build: Build) -> Result[K] | None:
        if (asked := build.requested_ref(self.name)) and (entry := self._find(build.store, asked.key)):
            return Result(entry.key, entry)
        if not self.wants_to_keep(build) or (kept := self._last_released(build.store)) is None:
            return None
        if not self.still_serves(build, kept):
            return None
        self._restore(build.store, kept)
        if build.request.repair and (mended := self.mended(build, kept)) != kept:
            return Result(mended.key, mended, reused=False)
        if (ref := read_ref(build.store, self.name)) and ref.key != kept.key and build.store.has(ref.key):
            build.notice(
                f"An earlier run made another {self.name} and did not release it, so the current release's is kept. "
                f"To change it, set {self.option.name} in the run that makes the release."
            )
        return Result(kept.key, kept)

    def _last_released(self, store: Store) -> K | None:
        """The current release's entry. If that has none or cannot be read: the last one made, or an older release's."""
        current = current_release(store)
        for release in _readable_releases(store, [current] if current else []):
            if entry := self.in_manifest(release.contents):
                return entry
        ref = read_ref(store, self.name)
        if ref and (entry := self._find(store, ref.key)):
            return entry
        for release in _readable_releases(store, list(publication_times(store))[::-1]):
            if (entry := self.in_manifest(release.contents)) and (ref is None or entry.key == ref.key):
                return entry
        return None

    def _restore(self, store: Store, kept: K) -> None:
        if self._find(store, kept.key) == kept:
            return
        prefix = f"{self.name}/"
        for release in _readable_releases(store, list(publication_times(store))[::-1]):
            files = {path: digest for path, digest in release.contents.files.items() if path.startswith(prefix)}
            if self.in_manifest(release.contents) == kept and not damage(release.path, files):
                store.discard(kept.key)
                with store.draft() as draft:
                    for path in files:
                        draft.copy(path.removeprefix(prefix), release.path / path)
                    return store.commit(draft, kept.key, kept)
        raise MoleculeError(
            f"{store.root}: the kept {self.name} is damaged, in the store and in every release. {self.if_lost}"
        )

    def _find(self, store: Store, key: str) -> K | None:
        return store.find(key, self.summary_type)


def _readable_releases(store: Store, names: list[str]) -> Iterator[Release]:
    for name in names:
        try:
            release = Release(release_path(store, name))
        except (MoleculeError, FileNotFoundError):
            continue
        with release:
            if release.id == name:
                yield release


def has_outgrown(fitted_on: float, budget: float, now: float) -> bool:
    """Something fitted to a trial corpus must not quietly serve the real one."""
    return fitted_on < budget and now >= GROWTH_LIMIT * max(fitted_on, 1)
