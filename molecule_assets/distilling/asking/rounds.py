"""A run of `ask`: plan, send, check what came, and plan again, until nothing is wanted or a cap is reached.

The store is held only while planning, so builds go on while requests are in flight.
"""

import resource
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from molecule_assets.core.errors import MoleculeError, counted, money
from molecule_assets.core.reporting import Reporter
from molecule_assets.distilling.asking.batches import require_no_batches, write_batches
from molecule_assets.distilling.asking.budget import Budget, DailyBudget
from molecule_assets.distilling.asking.client import Server
from molecule_assets.distilling.asking.costs import plan_in_words, require_a_known_cost
from molecule_assets.distilling.asking.journal import Journal, asking_lock
from molecule_assets.distilling.asking.planning import Plan, make_plan
from molecule_assets.distilling.asking.result import AskResult
from molecule_assets.distilling.asking.sending import Round, Sample, Teacher, Totals
from molecule_assets.engine.stages.build import Build
from molecule_assets.reading.discovery.answers import journal_path, spent_path
from molecule_assets.recipe.asking import Caps
from molecule_assets.recipe.project import Project

REPORT_SECONDS = 0.2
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
        self._caps = caps
        self._open_build = open_build
        self._reporter = reporter
        self._budget = Budget(caps)
        self._totals = Totals()
        self._teachers: dict[str, Teacher] = {}
        self._tried: dict[str, set[int]] = {domain: set() for domain in domains}

    def dry_run(self) -> AskResult:
        with ExitStack() as lists:
            return AskResult.of(self._plan(lists))

    def write_batches(self, folder: Path) -> AskResult:
        require_no_batches(folder)
        with asking_lock(self._project.root, self._say_waiting), ExitStack() as lists:
            plan = self._plan(lists)
            self._require_known_costs(plan, [self._caps])
            files: dict[Path, int] = {}
            for domain, teacher in plan.journals():
                files |= write_batches(
                    plan.project, folder, domain, teacher, plan.wanted(domain, teacher), self._budget
                )
            return AskResult.of(plan, batches=files)

    def send(self, *, is_attended: bool) -> AskResult | None:
        """A run that nobody started keeps to the day's budget too, and gives None if another run is asking."""
        recipe = self._project.recipe
        with asking_lock(self._project.root, self._say_waiting if is_attended else None) as is_ours:
            if not is_ours:
                return None
            if is_attended:
                return self._rounds([self._budget], [self._caps])
            with closing(DailyBudget(recipe.ask, spent_path(self._project), recipe.schedule.timezone)) as daily:
                return self._rounds([self._budget, daily], [self._caps, recipe.ask])

    def _rounds(self, budgets: list[Budget], caps: list[Caps]) -> AskResult:
        totals = self._totals
        shown: set[tuple[object, ...]] = set()
        while True:
            with ExitStack() as lists:
                plan = self._plan(lists)
                self._require_known_costs(plan, caps)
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

    def _require_known_costs(self, plan: Plan, caps: list[Caps]) -> None:
        if any(cap.max_cost is not None for cap in caps):
            for tally in plan.tallies:
                require_a_known_cost(tally.teacher, (plan.project.recipe.teachers or {})[tally.teacher])

    def _send_round(self, plan: Plan, budgets: list[Budget]) -> None:
        _allow_many_connections()
        journals = {place: Journal(journal_path(plan.project, *place)) for place in plan.journals()}
        work = []
        for name in dict.fromkeys(teacher for _, teacher in journals):
            samples = [self._samples(plan, *place, journal) for place, journal in journals.items() if place[1] == name]
            work.append((self._teacher(name), chain(*samples)))
        sending = Round(budgets, self._totals, list(journals.values()))
        started, before = time.monotonic(), self._totals.settled
        with ThreadPoolExecutor(1) as thread:
            future = thread.submit(sending.run, work)
            try:
                while wait([future], REPORT_SECONDS).not_done:
                    self._report(plan, self._totals.settled - before, time.monotonic() - started)
            finally:
                sending.is_cancelled = True
        try:
            future.result()
        except MoleculeError as error:
            replies = counted(self._totals.replies, "answer")
            raise MoleculeError(f"{error} This run has put {replies} in the journal, and the rest wait.") from None

    def _teacher(self, name: str) -> Teacher:
        if name not in self._teachers:
            settings = (self._project.recipe.teachers or {})[name]
            self._teachers[name] = Teacher(settings, Server(name, settings))
        return self._teachers[name]

    def _samples(self, plan: Plan, domain: str, teacher: str, journal: Journal) -> Iterator[Sample]:
        """Those that this run has not tried. One that failed is wanted still, and is left to the next run."""
        tried = self._tried[domain]
        for wanted in plan.wanted(domain, teacher):
            for number in wanted.samples:
                name = int(wanted.ask.request, 16) << 32 | number
                if name not in tried:
                    tried.add(name)
                    yield Sample(wanted, number, journal)

    def _report(self, plan: Plan, done: int, seconds: float) -> None:
        total = sum(tally.requests for tally in plan.tallies)
        rate = done / seconds
        tokens = self._totals.input_tokens + self._totals.output_tokens
        left = f", {_duration((total - done) / rate)} left" if done else ""
        figures = f"{rate:,.1f} a second, {tokens:,} tokens, cost {money(self._budget.cost)}{left}"
        self._reporter.progress(f"Asking ({figures})", done, total)

    def _say_waiting(self) -> None:
        self._reporter.notice("Waiting for another ask of this project to finish.")


def _what_is_asked(project: Project) -> object:
    recipe = project.recipe
    return recipe.teachers, {name: (domain.ask, recipe.judges_of(name)) for name, domain in recipe.domains.items()}


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _allow_many_connections() -> None:
    """Each request in flight has a socket, and a process may open as few as 256 files unless it asks for more."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_240)), hard))
