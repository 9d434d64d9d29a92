"""A stage is one node of the graph: it plans a task for each domain, and says what a release takes from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Generic, Literal, TypeVar

from molecule_assets.engine.inputs import Input
from molecule_assets.engine.tasks import Result, Task, summary_type

if TYPE_CHECKING:
    from molecule_assets.engine.stages.build import Build
    from molecule_assets.engine.stages.contents import Contents

S = TypeVar("S")
WHOLE_PROJECT = ""  # the one partition of a stage that is not built by domain
PREVIEW_CHARACTERS = 200


@dataclass(frozen=True)
class Markdown:
    """Never put users' text in one."""

    text: str


MetadataTable = Sequence[Mapping[str, object]]
Metadata = dict[str, int | float | bool | str | Path | Markdown | MetadataTable]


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
class Stage(Generic[S]):
    """A subclass gives `plan`, and whichever other methods it needs. An instance is one line of graph.py."""

    name: str
    description: str
    deps: tuple[str, ...]
    group: str = "text"
    part_of: str | None = None  # the asset that runs it, for a stage too small to be one
    only_with: Literal["speech"] | None = None  # a run leaves it out where there is no source of this kind

    per_domain: ClassVar[bool] = True
    option: ClassVar[Option | None] = None

    @property
    def summary_type(self) -> type[S]:
        cls: type = type(self)
        return summary_type(cls)

    @property
    def reads_files(self) -> bool:
        return any(dep.endswith("_files") for dep in self.deps)

    def plan(self, build: "Build", domain: str) -> Task[S]:
        """The task for the recipe and the upstream results as they stand. Calling it again gives the same task."""
        raise NotImplementedError

    def make(self, build: "Build", domains: Sequence[str]) -> list[Result[S]]:
        return build.runner.make([self.plan(build, domain) for domain in domains])

    def before_run(self, build: "Build") -> None:
        """Called before anything else in a run of this stage, even before `applies`."""

    def run(self, build: "Build", domains: Sequence[str]) -> dict[str, Result[S]]:
        """Make each domain's result, and record it for the stages downstream."""
        results = dict(zip(domains, self.make(build, domains), strict=True))
        for domain, result in results.items():
            build.record(self.name, domain, result)
            self.announce(build, domain, result.summary)
        return results

    def applies(self, build: "Build", domain: str) -> bool:
        return True

    def is_current(self, build: "Build", domain: str, result: Result[S]) -> bool:
        """Dagster allows partial runs, so a result may come from another recipe or other upstream results."""
        return self.plan(build, domain).key == result.key

    def announce(self, build: "Build", domain: str, summary: S) -> None:
        """Give notice of what the user should know, whether the result is new or reused."""

    def describe(self, build: "Build", domain: str, result: Result[S]) -> Metadata:
        """What the UI shows."""
        return {}

    @property
    def checks(self) -> Sequence[CheckSpec]:
        return ()

    def check(self, build: "Build", domains: Sequence[str]) -> dict[str, Findings]:
        return {}

    def contribute(self, build: "Build", domain: str, result: Result[S], contents: "Contents") -> None:
        """Add this result's files, figures and inputs to a release."""

    def after_release(self, build: "Build", domain: str, result: Result[S]) -> None:
        """Called once the release that has this result is current."""


def partition_name(stage: str, domain: str) -> str:
    return f"{stage}[{domain}]" if domain else stage


def counts_in_words(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items()) or "none"


def drop_metadata(dropped: Mapping[str, int]) -> Metadata:
    return {"dropped": sum(dropped.values()), "dropped_by_reason": counts_in_words(dropped)}
