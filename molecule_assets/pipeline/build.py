"""What every step works with: the project, its locked store, the workers, and someone to tell."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from molecule_assets.errors import MoleculeError
from molecule_assets.pipeline.workers import Workers
from molecule_assets.recipe import Project, load_project
from molecule_assets.sources.discover import Sources, discover
from molecule_assets.store.lock import writer_lock
from molecule_assets.store.objects import Store
from molecule_assets.store.snapshots import Snapshots

S = TypeVar("S")
BUILD_EVERYTHING = (
    "Materialize every asset for every domain, or run: molecule-assets build. "
    "If the domain is new to the recipe, first press Reload definitions in the UI."
)


class Reporter(Protocol):
    def progress(self, activity: str, done: int, total: int) -> None: ...

    def notice(self, message: str) -> None: ...


@dataclass(frozen=True)
class Built(Generic[S]):
    """What a step gave for one partition."""

    key: str
    summary: S
    reused: bool
    chunks_made: int = 0


@dataclass(frozen=True)
class Build:
    project: Project
    store: Store
    workers: Workers
    reporter: Reporter
    snapshots: Snapshots
    repair: bool = False
    _noticed: set[str] = field(default_factory=set)

    @cached_property
    def sources(self) -> Sources:
        return discover(self.project)

    def run(self, activity: str, calls: Sequence[Callable[[], S]]) -> list[S]:
        """Results in the order of `calls`, whatever order the workers finish in."""
        results: dict[int, S] = {}
        if calls:
            self.reporter.progress(activity, 0, len(calls))
            for number, result in self.workers.run(calls):
                results[number] = result
                self.reporter.progress(activity, len(results), len(calls))
        return [results[number] for number in range(len(calls))]

    def make(self, activity: str, kind: type[S], makers: Mapping[str, Callable[[], S]]) -> dict[str, Built[S]]:
        """Reuse the objects that exist, by key, and have the workers make the others."""
        found = {key: self.store.find(key, kind) for key in makers}
        missing = [key for key, summary in found.items() if summary is None]
        made = dict(zip(missing, self.run(activity, [makers[key] for key in missing]), strict=True))
        return {
            key: Built(key, made[key] if summary is None else summary, summary is not None)
            for key, summary in found.items()
        }

    def record(self, asset: str, results: dict[str, Built[S]]) -> dict[str, Built[S]]:
        for domain, built in results.items():
            self.store.set_ref(f"{asset}/{domain}", built.key)
        return results

    def upstream(self, asset: str, domain: str | None = None) -> str:
        """The key that an earlier step last produced."""
        key = self.store.ref(f"{asset}/{domain}" if domain else asset)
        if key is None or not self.store.has(key):
            raise MoleculeError(f"{asset} has not been built{f' for {domain}' if domain else ''}. {BUILD_EVERYTHING}")
        return key

    def summaries(self, asset: str, kind: type[S]) -> list[S]:
        """Of those partitions that have been built."""
        keys = (self.store.ref(f"{asset}/{domain}") for domain in self.project.domains)
        return [summary for key in keys if key and (summary := self.store.find(key, kind)) is not None]

    def notice_drops(self, domain: str, kind: str, dropped: Mapping[str, int]) -> None:
        if reasons := ", ".join(f"{reason} {count:,}" for reason, count in dropped.items()):
            self.notice(
                f"{domain}: the {kind} shards leave out some records ({reasons}). See {kind}/{domain}.dropped.jsonl."
            )

    def notice(self, message: str) -> None:
        if message not in self._noticed:
            self._noticed.add(message)
            self.reporter.notice(message)


@contextmanager
def open_build(
    root: Path, workers: Workers, reporter: Reporter, who: str = "a build", *, repair: bool = False
) -> Iterator[Build]:
    """Take the store for one build. With `repair`, trust nothing: rehash every source and every cached object."""
    store = Store.of(root)
    # The recipe is read after any wait, and the workers are gone before the lock is.
    with writer_lock(store, who, reporter.notice), closing(workers):
        build = Build(load_project(root), store, workers, reporter, Snapshots(store, rehash=repair), repair)
        if repair:
            _discard_damaged(build)
        yield build


def _discard_damaged(build: Build) -> None:
    keys = list(build.store.all_keys())
    intact = build.run("Checking the store", [partial(build.store.is_intact, key) for key in keys])
    for key in (key for key, whole in zip(keys, intact, strict=True) if not whole):
        build.store.discard(key)
        build.notice(f"{build.store.path(key)} was damaged, and will be rebuilt if it is needed.")
