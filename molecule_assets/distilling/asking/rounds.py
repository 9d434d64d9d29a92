"""A run of `ask`: plan, send, check what came, and plan again, until nothing is wanted or a cap is reached.

The store is held only while planning, so builds go on while requests are in flight.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from molecule_assets.core.errors import MoleculeError, counted
from molecule_assets.core.reporting import Reporter
from molecule_assets.distilling.asking.batches import require_no_batches, write_batches
from molecule_assets.distilling.asking.budget import Budget, DailyBudget
from molecule_assets.distilling.asking.client import Server
from molecule_assets.distilling.asking.costs import cost_to_reserve, plan_in_words, require_a_known_cost
from molecule_assets.distilling.asking.journal import Journal, asking_lock
from molecule_assets.distilling.asking.planning import Plan, make_plan
from molecule_assets.distilling.asking.progress import send_with_progress
from molecule_assets.distilling.asking.requests import BYTES_IN_A_TOKEN, Wanted, body_of_sample
from molecule_assets.distilling.asking.result import AskResult
from molecule_assets.distilling.asking.sending import Request, TeacherState, Totals
from molecule_assets.engine.stages.build import Build
from molecule_assets.reading.asked import journal_row
from molecule_assets.reading.discovery.answers import journal_path
from molecule_assets.reading.replies import Reply
from molecule_assets.recipe.asking import Caps
from molecule_assets.recipe.project import Project

OpenBuild = Callable[[], AbstractContextManager[Build]]


@dataclass(frozen=True)
class _OnlyWarnings:
    """The notes of a merge that is still being filled would mislead. The build that follows gives the true ones."""

    reporter: Reporter

    def progress(self, activity: str, done: int, total: int) -> None:
        self.reporter.progress(activity, done, total)

    def notice(self, message: str) -> None:
        pass

    def warning(self, message: str) -> None:
        self.reporter.warning(message)


class AskRun:
    def __init__(
        self, project: Project, domains: Sequence[str], caps: Caps, open_build: OpenBuild, reporter: Reporter
    ) -> None:
        self._project = project
        self._domains = domains
        self._open_build = open_build
        self._reporter = reporter
        self._budget = Budget(caps)
        self._totals = Totals()
        self._teachers: dict[str, TeacherState] = {}
        self._tried: dict[str, set[int]] = {domain: set() for domain in domains}

    def dry_run(self) -> AskResult:
        with ExitStack() as lists:
            return AskResult.of(self._plan(lists))

    def write_batches(self, folder: Path) -> AskResult:
        require_no_batches(folder)
        with asking_lock(self._project.root, self._say_waiting), ExitStack() as lists:
            plan = self._plan(lists)
            self._require_known_costs(plan, [self._budget])
            files: dict[Path, int] = {}
            for domain, teacher in plan.journals():
                wanted = (request for its_domain, request in plan.wanted(teacher) if its_domain == domain)
                files |= write_batches(plan.project, folder, domain, teacher, wanted, self._budget)
            return AskResult.of(plan, batches=files)

    def send(self, *, is_attended: bool, while_asking: AbstractContextManager[None] | None = None) -> AskResult | None:
        """A run that nobody started keeps to the day's budget too, and gives None if another run is asking."""
        with asking_lock(self._project.root, self._say_waiting if is_attended else None) as is_ours:
            if not is_ours:
                return None
            with while_asking or nullcontext():
                if is_attended:
                    return self._rounds([self._budget])
                with closing(DailyBudget(self._project)) as daily:
                    return self._rounds([self._budget, daily])

    def _rounds(self, budgets: list[Budget]) -> AskResult:
        totals = self._totals
        shown: set[tuple[object, ...]] = set()
        while True:
            with ExitStack() as lists:
                plan = self._plan(lists)
                self._require_known_costs(plan, budgets)
                asking = {(tally.domain, tally.teacher, tally.makes) for tally in plan.tallies if tally.requests}
                if not asking <= shown and not totals.is_capped:
                    shown |= asking
                    self._reporter.notice(f"To ask:\n{plan_in_words(plan.project.recipe, plan.tallies)}")
                settled = totals.settled
                if asking:
                    self._send_round(plan, budgets)
                if totals.settled == settled:
                    return AskResult.of(plan, totals, self._budget)

    def _plan(self, lists: ExitStack) -> Plan:
        """Raises if the recipe has changed what is asked, so that nothing is sent whose cost was not shown."""
        with self._open_build() as build:
            if _what_is_asked(build.project) != _what_is_asked(self._project):
                raise MoleculeError("molecule.toml: its teachers or asks have changed during this run. Ask again.")
            build.reporter = _OnlyWarnings(build.reporter)
            return make_plan(build, self._domains, lists)

    def _require_known_costs(self, plan: Plan, budgets: list[Budget]) -> None:
        if any(math.isfinite(budget.most_cost) for budget in budgets):
            for tally in plan.tallies:
                require_a_known_cost(tally.teacher, plan.project.recipe.teacher(tally.teacher))

    def _send_round(self, plan: Plan, budgets: list[Budget]) -> None:
        journals = {place: Journal(journal_path(plan.project, *place)) for place in plan.journals()}
        work = []
        for name in dict.fromkeys(teacher for _, teacher in journals):
            if name not in self._teachers:
                has_replied = any(tally.answered for tally in plan.tallies if tally.teacher == name)
                server = Server(name, plan.project.recipe.teacher(name))
                self._teachers[name] = TeacherState(server, has_replied)
            work.append((self._teachers[name], self._requests(plan, name, journals)))

        def sync() -> None:
            for journal in journals.values():
                journal.sync()

        count = sum(tally.requests for tally in plan.tallies)
        try:
            send_with_progress(work, count, budgets, self._totals, sync, self._reporter)
        except MoleculeError as error:
            replies = counted(self._totals.replies, "answer")
            raise MoleculeError(f"{error} This run has put {replies} in the journal, and the rest wait.") from None
        finally:
            for journal in journals.values():
                journal.close()

    def _requests(self, plan: Plan, teacher: str, journals: dict[tuple[str, str], Journal]) -> Iterator[Request]:
        """The samples that this run has not tried. One that failed is wanted still, and is left to the next run."""
        server = self._teachers[teacher].server
        for domain, wanted in plan.wanted(teacher):
            for sample in wanted.samples:
                name = int(wanted.ask.request, 16) << 32 | sample
                if name not in self._tried[domain]:
                    self._tried[domain].add(name)
                    yield _request_for(wanted, sample, server, journals[domain, teacher])

    def _say_waiting(self) -> None:
        self._reporter.notice("Waiting for another ask of this project to finish.")


def _what_is_asked(project: Project) -> object:
    recipe = project.recipe
    return recipe.teachers, {name: (domain.ask, recipe.judges_of(name)) for name, domain in recipe.domains.items()}


def _request_for(wanted: Wanted, sample: int, server: Server, journal: Journal) -> Request:
    body = body_of_sample(bytes(wanted.body), sample)

    def record(reply: Reply, cost: float) -> None:
        row = journal_row(msgspec.Raw(body), reply, replace(wanted.ask, sample=sample), cost)
        journal.append(server.without_key(msgspec.json.encode(row)))

    worst = cost_to_reserve(server.settings, len(body))
    tokens = len(body) // BYTES_IN_A_TOKEN + (server.settings.most_output_tokens or 0)
    return Request(wanted.ask.request, body, worst, tokens, wanted.has_failed, record)
