"""What every stage works with: the project, its locked store, the runner, and the results of earlier stages."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.pii import masked
from molecule_assets.core.redaction import LOOKAHEAD, without_credentials
from molecule_assets.core.reporting import Reporter
from molecule_assets.core.version import code_version
from molecule_assets.engine.inputs import UserFile
from molecule_assets.engine.runner import Runner
from molecule_assets.engine.stages.stage import PREVIEW_CHARACTERS, WHOLE_PROJECT, Stage
from molecule_assets.engine.tasks import Result
from molecule_assets.engine.workers import Workers
from molecule_assets.recipe.project import Project, load_project
from molecule_assets.remote import Services
from molecule_assets.remote.mirror import Mirror
from molecule_assets.store.lock import writer_lock
from molecule_assets.store.objects import DamagedObject, Store
from molecule_assets.store.refs import Ref, has_ref, read_ref, write_ref
from molecule_assets.store.snapshots import Snapshots

S = TypeVar("S")
BUILD_EVERYTHING = (
    "Materialize every asset for every domain, or run: molecule-assets build. "
    "If the domain is new to the recipe, first press Reload definitions in the UI, and widen any job's range to it."
)


@dataclass(frozen=True)
class Request:
    """What the user asked of a run."""

    repair: bool = False  # trust nothing: rehash every source and every cached object
    # Shared by all the runs that lead to one release, such as a backfill's. Empty where the user will run the
    # remaining assets by hand.
    id: str = ""
    shares_the_store: bool = False  # whether other builds may run between its steps
    started: float = 0.0  # the time by which a file must have changed for the release to be expected to have it


class Build:
    """One run's hold on a project. Stages pass results on through refs, so a build may take several runs."""

    def __init__(
        self,
        project: Project,
        stages: Sequence[Stage[Any]],
        workers: Workers,
        reporter: Reporter,
        request: Request,
    ) -> None:
        self.project, self.recipe, self.request, self.reporter = project, project.recipe, request, reporter
        self.stages = {stage.name: stage for stage in stages}
        self.store = Store.of(project.root)
        self.runner = Runner(self.store, workers, reporter)
        self.snapshots = Snapshots(self.store, rehash=request.repair)
        self.services = Services(project.signed)
        self.options: set[str] = set()  # the stages' options that are switched on
        self.has_moved_current = False  # whether it has published another release than the one it found
        self._noticed: set[str] = set()
        self._results: dict[str, Result[Any]] = {}
        self._once: dict[object, Any] = {}

    @cached_property
    def mirror(self) -> Mirror:
        return Mirror(self.project.root, self.services)

    def run(self, stage: str, domains: Sequence[str] | None = None, options: Collection[str] = ()) -> dict[str, Any]:
        """Run a stage for those of `domains` that it applies to, by default all. Returns each one's Result."""
        self.options.update(options)
        try:
            self.stages[stage].before_run(self)
            with self.removing_damage():
                return self.stages[stage].run(self, self.partitions(stage, domains))
        except MoleculeError as error:
            if (message := self.masked(str(error))) != str(error):
                raise MoleculeError(message) from None
            raise

    def partitions(self, stage: str, domains: Sequence[str] | None = None) -> list[str]:
        node = self.stages[stage]
        wanted = (domains or self.project.domains) if node.per_domain else [WHOLE_PROJECT]
        return [domain for domain in wanted if node.applies(self, domain)]

    def record(self, stage: str, domain: str, result: Result[Any], *, only_for_request: bool = False) -> None:
        """With `only_for_request`, other runs go on seeing the earlier result."""
        name = ref_name(stage, domain)
        self._results[name] = result
        if only_for_request and self.request.id:
            write_ref(self.store, requested(name), Ref(result.key, code_version(), self.request.id))
        else:
            write_ref(self.store, name, Ref(result.key, code_version()))

    def result(self, stage: str, kind: type[S], domain: str = WHOLE_PROJECT) -> Result[S]:
        """What a stage last produced, in this run or an earlier one."""
        if result := self.result_if_built(stage, kind, domain):
            return result
        raise MoleculeError(f"{stage} has not been built{f' for {domain}' if domain else ''}. {BUILD_EVERYTHING}")

    def result_if_built(self, stage: str, kind: type[S], domain: str = WHOLE_PROJECT) -> Result[S] | None:
        """The stage runs again if its ref is unreadable or another version's, whose result may have another form."""
        name = ref_name(stage, domain)
        if name not in self._results and ((requested := self.requested_ref(name)) or has_ref(self.store, name)):
            ref = requested or read_ref(self.store, name)
            if ref is None or ref.code != code_version():
                self.run(stage, [domain])
            elif (summary := self.store.find(ref.key, kind)) is not None:
                self._results[name] = Result(ref.key, summary)
        return self._results.get(name)

    def results_built(self, stage: str, kind: type[S]) -> dict[str, Result[S]]:
        """By domain, leaving out those that have not been built."""
        results = {domain: self.result_if_built(stage, kind, domain) for domain in self.partitions(stage)}
        return {domain: result for domain, result in results.items() if result}

    def latest(self, stage: Stage[S], domain: str) -> Result[S]:
        return self.result(stage.name, stage.summary_type, domain)

    def requested_ref(self, name: str) -> Ref | None:
        ref = read_ref(self.store, requested(name)) if self.request.id else None
        return ref if ref and ref.request == self.request.id else None

    def once(self, function: Callable[..., S], *arguments: Hashable) -> S:
        """`function(self, *arguments)`, worked out once in a run, so that all stages see the same user's files."""
        if (function, arguments) not in self._once:
            self._once[function, arguments] = function(self, *arguments)
        return self._once[function, arguments]

    def user_file(self, path: Path) -> UserFile:
        return UserFile.of(self.project.name_of(path), path, self.snapshots)

    def masked(self, text: str) -> str:
        """A message may quote a record as it was read, and Dagster keeps every message."""
        return without_credentials(masked(text, self.recipe.pii_kinds))

    def preview(self, text: str) -> str:
        """The start of a record, for the UI. It is cut only once it is masked, so that no address is cut in two."""
        return self.masked(text[: PREVIEW_CHARACTERS + LOOKAHEAD])[:PREVIEW_CHARACTERS]

    def notice(self, message: str, *, is_warning: bool = False) -> None:
        message = self.masked(message)
        if message not in self._noticed:
            self._noticed.add(message)
            (self.reporter.warning if is_warning else self.reporter.notice)(message)

    @contextmanager
    def removing_damage(self) -> Iterator[None]:
        try:
            yield
        except DamagedObject as damaged:
            self.store.discard(damaged.path.name)
            raise


def ref_name(stage: str, domain: str) -> str:
    return f"{stage}/{domain}" if domain else stage


def requested(name: str) -> str:
    return f"{name}.requested"


@contextmanager
def open_build(
    root: Path,
    stages: Sequence[Stage[Any]],
    workers: Workers,
    reporter: Reporter,
    request: Request,
    who: str = "a build",
) -> Iterator[Build]:
    """Take the store for one run. The recipe is read after any wait, and the workers are gone before the lock is."""
    with writer_lock(Store.of(root), who, reporter.notice), closing(workers):
        build = Build(load_project(root), stages, workers, reporter, request)
        if request.repair:
            _discard_damaged(build)
        yield build
        with suppress(OSError):  # they only save hashing, and the disk may be why the build has ended
            build.snapshots.save()


def _discard_damaged(build: Build) -> None:
    keys = list(build.store.all_keys())
    intact = build.runner.call("Checking the store", [partial(build.store.is_intact, key) for key in keys])
    for key, is_intact in zip(keys, intact, strict=True):
        if not is_intact:
            build.store.discard(key)
            build.notice(f"{build.store.path(key)} was damaged, and will be rebuilt if it is needed.")
