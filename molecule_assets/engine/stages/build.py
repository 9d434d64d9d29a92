"""What every stage works with: the project, its locked store, the runner, and the results of earlier stages."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeVar

from molecule_assets.core.errors import MoleculeError, PassingError
from molecule_assets.core.pii_detectors import masked
from molecule_assets.core.redaction import LOOKAHEAD, without_credentials
from molecule_assets.core.reporting import Reporter
from molecule_assets.core.version import code_version
from molecule_assets.engine.inputs import UserFile
from molecule_assets.engine.runner import Runner
from molecule_assets.engine.tasks import Result, summary_type
from molecule_assets.engine.workers import Workers
from molecule_assets.recipe.asking import Allowance
from molecule_assets.recipe.project import Project, load_project
from molecule_assets.remote import Services
from molecule_assets.remote.mirror import Mirror
from molecule_assets.store.lock import writer_lock
from molecule_assets.store.objects import DamagedObject, Store
from molecule_assets.store.refs import Ref, has_ref, read_ref, write_ref
from molecule_assets.store.snapshots import Snapshots

S = TypeVar("S")
N = TypeVar("N", bound="Node[Any]")
WHOLE_PROJECT = ""  # the one partition of a stage that is not built by domain
PREVIEW_CHARACTERS = 200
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
    allowance: Allowance | None = None  # in a run that the user started in order to ask


@dataclass(frozen=True, kw_only=True)
class Node(Generic[S]):
    """A stage's place in the graph, which is all that a Build knows of it. `Stage` adds what it does.

    Each line of graph.py has a class of its own, and that class is the typed reference to it.
    """

    name: str
    description: str
    deps: tuple[type["Node[Any]"], ...] = ()
    files: str | None = None  # the file asset that it reads
    group: str = "text"
    part_of: type["Node[Any]"] | None = None  # the asset that runs it, for a stage that is not one itself
    only_with: Literal["speech", "logprobs"] | None = None  # a run leaves it out where the project has none

    per_domain: ClassVar[bool] = True
    # Whether any later stage first brings this asset up to date, so that a run of some assets need not name it.
    runs_when_needed: ClassVar[bool] = False

    @property
    def summary_type(self) -> type[S]:
        cls: type = type(self)
        return summary_type(cls)

    def before_run(self, build: "Build") -> None:
        """Called before anything else in a run of this stage, even before `applies`."""

    def applies(self, build: "Build", domain: str) -> bool:
        """Whether it has anything to do for this domain. Where it has not, it has no result."""
        return True

    def is_behind(self, build: "Build") -> bool:
        """For an asset that runs when it is needed: whether it or a part of it must run."""
        raise NotImplementedError

    def run(self, build: "Build", domains: Sequence[str]) -> dict[str, Result[S]]:
        """Make each domain's result, and record it for the stages downstream."""
        raise NotImplementedError


StageRef = Node[S] | type[Node[S]]


def stages_of_asset(stages: Sequence[N], asset: Node[Any]) -> list[N]:
    """The stages that an asset runs, in order: itself and its parts."""
    return [stage for stage in stages if stage is asset or stage.part_of is type(asset)]


def assets_before(stages: Sequence[N], asset: Node[Any]) -> list[N]:
    """The other assets whose stages this one's read."""
    read = {dep for part in stages_of_asset(stages, asset) for dep in part.deps}
    return [
        other
        for other in stages
        if other is not asset and not other.part_of and read & set(map(type, stages_of_asset(stages, other)))
    ]


class Build:
    """One run's hold on a project. Stages pass results on through refs, so a build may take several runs."""

    def __init__(
        self,
        project: Project,
        stages: Sequence[Node[Any]],
        workers: Workers,
        reporter: Reporter,
        request: Request,
    ) -> None:
        self.project = project
        self.recipe = project.recipe
        self.pii_kinds = project.recipe.pii_kinds
        self.request = request
        self.reporter = reporter
        self.stages = {stage.name: stage for stage in stages}
        self._by_class = {type(stage): stage for stage in stages}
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

    def stage(self, kind: type[N]) -> N:
        """The graph's stage of exactly this class."""
        stage = self._by_class[kind]
        assert isinstance(stage, kind)
        return stage

    def stages_of(self, kind: type[N]) -> list[N]:
        """Every stage of this class or a subclass, in the graph's order."""
        return [stage for stage in self.stages.values() if isinstance(stage, kind)]

    def upstream(self, stage: Node[Any], kind: type[N]) -> list[N]:
        """Those of a stage's deps that are of this class or a subclass, in their order."""
        return [self.stage(dep) for dep in stage.deps if issubclass(dep, kind)]

    def text_stages_before(self, stage: Node[Any]) -> list[Node[Any]]:
        """Every stage that this one needs, in order, but for those of speech."""
        needed = set(stage.deps)
        found = []
        for earlier in reversed(self.stages.values()):
            if type(earlier) in needed and self.asset_of(earlier).only_with != "speech" and earlier.group != "speech":
                found.append(earlier)
                needed.update(earlier.deps)
        return found[::-1]

    def asset_of(self, stage: Node[Any]) -> Node[Any]:
        """The stage whose name users see for this one."""
        return self._by_class[stage.part_of] if stage.part_of else stage

    def run(self, name: str, domains: Sequence[str] | None = None, options: Collection[str] = ()) -> dict[str, Any]:
        """Run a stage for those of `domains` that it applies to, by default all. Returns each one's Result."""
        stage = self.stages[name]
        self.options.update(options)
        try:
            stage.before_run(self)
            self._run_what_is_needed(stage)
            with self.removing_damage():
                return stage.run(self, self.partitions(stage, domains))
        except MoleculeError as error:
            message = self.masked(str(error))
            if message != str(error):
                raise error.reworded(message) from None
            raise

    def partitions(self, reference: StageRef[Any], domains: Sequence[str] | None = None) -> list[str]:
        """Those of `domains`, by default all, that a stage applies to."""
        stage = self._resolve(reference)
        wanted = (domains or self.project.domains) if stage.per_domain else [WHOLE_PROJECT]
        return [domain for domain in wanted if stage.applies(self, domain)]

    def record(self, stage: Node[S], domain: str, result: Result[S], *, only_for_request: bool = False) -> None:
        """Make a result the stage's latest. With `only_for_request`, other runs go on seeing the earlier one."""
        name = ref_name(stage.name, domain)
        self._results[name] = result
        if only_for_request and self.request.id:
            write_ref(self.store, requested(name), Ref(result.key, code_version(), self.request.id))
        else:
            write_ref(self.store, name, Ref(result.key, code_version()))

    def result(self, reference: StageRef[S], domain: str = WHOLE_PROJECT) -> Result[S]:
        """What a stage last produced, in this run or an earlier one."""
        result = self.result_if_built(reference, domain)
        if result is None:
            asset = self.asset_of(stage := self._resolve(reference))
            if asset.runs_when_needed:  # then what it is made from is missing
                asset = self.asset_of(self._resolve(stage.deps[0]))
            for_domain = f" for {domain}" if domain else ""
            raise PassingError(f"{asset.name} has not been built{for_domain}. {BUILD_EVERYTHING}")
        return result

    def result_if_built(self, reference: StageRef[S], domain: str = WHOLE_PROJECT) -> Result[S] | None:
        """A stage's latest result, or None.

        The stage runs again if its ref is unreadable or another version's, whose result may have another form.
        """
        stage = self._resolve(reference)
        name = ref_name(stage.name, domain)
        if name in self._results:
            return self._results[name]
        for_request = self.requested_ref(name)
        if not for_request and not has_ref(self.store, name):
            return None
        ref = for_request or read_ref(self.store, name)
        if ref is None or ref.code != code_version():
            self._run_again(stage, domain)
            return self._results.get(name)
        summary = self.store.find(ref.key, stage.summary_type)
        if summary is not None:
            self._results[name] = Result(ref.key, summary)
        return self._results.get(name)

    def results_built(self, reference: StageRef[S]) -> dict[str, Result[S]]:
        """A stage's results by domain, leaving out those that have not been built."""
        results = {domain: self.result_if_built(reference, domain) for domain in self.partitions(reference)}
        return {domain: result for domain, result in results.items() if result}

    def requested_ref(self, name: str) -> Ref | None:
        """The ref that an earlier run of this same request recorded for it alone, if any."""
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
        """The text without personal data or credentials. A message may quote a record, and Dagster keeps them all."""
        return without_credentials(masked(text, self.pii_kinds))

    def preview(self, text: str) -> str:
        """The start of a record, for the UI. It is cut only once it is masked, so that no address is cut in two."""
        return self.masked(text[: PREVIEW_CHARACTERS + LOOKAHEAD])[:PREVIEW_CHARACTERS]

    def notice(self, message: str, *, is_warning: bool = False) -> None:
        """Tell the user, at most once in a run."""
        message = self.masked(message)
        if message not in self._noticed:
            self._noticed.add(message)
            (self.reporter.warning if is_warning else self.reporter.notice)(message)

    @contextmanager
    def removing_damage(self) -> Iterator[None]:
        """Discard an object that the block finds damaged, so that the next build makes it again, and raise."""
        try:
            yield
        except DamagedObject as damaged:
            self.store.discard(damaged.path.name)
            raise

    def _resolve(self, reference: StageRef[S]) -> Node[S]:
        return reference if isinstance(reference, Node) else self._by_class[reference]

    def _run_what_is_needed(self, stage: Node[Any]) -> None:
        stages = list(self.stages.values())
        for earlier in stages[: stages.index(stage)]:
            if earlier.runs_when_needed and earlier is not self.asset_of(stage) and earlier.is_behind(self):
                for part in stages_of_asset(stages, earlier):
                    self.run(part.name)

    def _run_again(self, stage: Node[Any], domain: str) -> None:
        """Run a stage with its asset's other parts, which another version may not have had.

        A part needs only those before it.
        """
        parts = stages_of_asset(list(self.stages.values()), self.asset_of(stage))
        for part in parts[: parts.index(stage) + 1] if stage.part_of else parts:
            self.run(part.name, [domain] if domain else None)


def ref_name(stage: str, domain: str) -> str:
    return f"{stage}/{domain}" if domain else stage


def requested(name: str) -> str:
    """The name of the ref that only the runs of one request see, in place of the ref `name`."""
    return f"{name}.requested"


@contextmanager
def open_build(
    root: Path,
    stages: Sequence[Node[Any]],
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
