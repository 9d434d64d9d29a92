"""A stage is one node of the graph: it plans a task for each domain, and says what a release takes from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, TypeVar

from molecule_assets.core import terminal
from molecule_assets.engine.inputs import Input
from molecule_assets.engine.stages.build import Build, Node
from molecule_assets.engine.stages.contents import Contents
from molecule_assets.engine.tasks import Result, Task

S = TypeVar("S")


MetadataTable = Sequence[Mapping[str, object]]
Metadata = dict[str, int | float | bool | str | Path | MetadataTable]


@dataclass(frozen=True)
class Option:
    """A flag in a stage's run config."""

    name: str
    description: str


class CheckSpec(Input, frozen=True):
    """An asset check. A blocking one that fails stops the release, and any other is a warning."""

    name: str
    description: str
    blocking: bool

    def identity(self) -> object:
        return self.name, self.description


Findings = dict[str, list[str]]  # each check's problems; an empty list means that it passed


@dataclass(frozen=True, kw_only=True)
class Stage(Node[S]):
    """A subclass gives `plan`, and whichever other methods it needs. An instance is one line of graph.py."""

    option: ClassVar[Option | None] = None
    headline: ClassVar[tuple[str, ...]] = ()  # those of its metadata that the table of all domains has

    def plan(self, build: Build, domain: str) -> Task[S]:
        """The task for the recipe and the upstream results as they stand.

        It does no work and writes nothing, since it is also called to see whether a result is out of date.
        """
        raise NotImplementedError

    def make(self, build: Build, domains: Sequence[str]) -> list[Result[S]]:
        """Each domain's result, in order."""
        return build.runner.make([self.plan(build, domain) for domain in domains])

    def run(self, build: Build, domains: Sequence[str]) -> dict[str, Result[S]]:
        results = dict(zip(domains, self.make(build, domains), strict=True))
        for domain, result in results.items():
            build.record(self, domain, result)
            self.announce(build, domain, result.summary)
        return results

    def is_current(self, build: Build, domain: str, result: Result[S]) -> bool:
        """Whether a result is still right. After a partial run it may be from another recipe or upstream result."""
        return self.plan(build, domain).key == result.key

    def announce(self, build: Build, domain: str, summary: S) -> None:
        """Give notice of what the user should know, whether the result is new or reused."""

    def describe(self, build: Build, domain: str, result: Result[S]) -> Metadata:
        """What the UI shows."""
        return {}

    @property
    def checks(self) -> Sequence[CheckSpec]:
        return ()

    def check(self, build: Build, domains: Sequence[str]) -> dict[str, Findings]:
        return {}

    def contribute(self, build: Build, domain: str, result: Result[S], contents: Contents) -> None:
        """Add this result's files, figures and inputs to a release."""

    def after_release(self, build: Build, domain: str, result: Result[S]) -> None:
        """Called once the release that has this result is current."""


def partition_name(stage: str, domain: str) -> str:
    return f"{stage}[{domain}]" if domain else stage


def at_most(table: MetadataTable, count: int) -> MetadataTable:
    """The first rows of a table, and one that says how many more there are."""
    if len(table) <= count:
        return table
    first, *others = table[0]
    return [*table[:count], {first: f"and {len(table) - count:,} more"} | dict.fromkeys(others, "")]


def counts_in_words(counts: Mapping[str, int]) -> str:
    return terminal.counts(counts) or "none"
