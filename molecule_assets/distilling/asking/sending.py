"""Send requests within the caps, try again what may pass, and hand on each outcome as it comes."""

import asyncio
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import aiohttp

from molecule_assets.core.errors import MoleculeError
from molecule_assets.distilling.asking.budget import Budget
from molecule_assets.distilling.asking.client import Server
from molecule_assets.distilling.asking.pacing import Pace
from molecule_assets.reading.replies import Kind, Reply
from molecule_assets.reading.shapes.journal import usage_in

MOST_TRIES = 5
FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 0.5, 30.0
PATIENCE_SECONDS = 900  # with a server that only throttles
MOST_FAILED_IN_A_ROW = 20
MOST_REFUSALS_HELD = 1000
SYNC_SECONDS = 0.2


class Request(NamedTuple):
    name: str  # which its samples share, and so its refusal
    body: bytes
    worst_cost: float
    tokens: int  # about the most, in and out
    has_failed: bool  # in an earlier run
    record: Callable[[Reply, float], None]  # takes its last reply, and the cost of all its tries


@dataclass
class Totals:
    """Of a whole run, over all its rounds."""

    replies: int = 0
    failures: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    first_failure: str = ""
    is_capped: bool = False

    @property
    def settled(self) -> int:
        return self.replies + self.failures


@dataclass
class TeacherState:
    """What a run has learnt of one teacher."""

    server: Server
    has_replied: bool = False  # in this run or an earlier one
    failed_in_a_row: int = 0
    throttled_since: float | None = None
    overrun: float = 0.0  # the most by which a reply has cost more than its limits allow
    refused: set[str] = field(default_factory=set)
    # A server that has never replied may be refusing our settings, and not the prompts. So those are not yet recorded.
    held_refusals: list[tuple[Request, Reply]] = field(default_factory=list)


Work = Sequence[tuple[TeacherState, Iterator[Request]]]


class Round:
    """`run` is for a thread of its own, since Dagster or a notebook may have an event loop in the caller's."""

    def __init__(self, budgets: Sequence[Budget], totals: Totals, sync: Callable[[], None]) -> None:
        """`sync` is called often, on another thread, and last of all."""
        self._budgets = budgets
        self._totals = totals
        self._sync = sync
        self._settled = asyncio.Event()
        self._stopping = asyncio.Event()
        self._paces: list[Pace] = []
        self._error: Exception | None = None
        self.is_cancelled = False  # which another thread sets

    def run(self, work: Work) -> None:
        """Raises if a teacher cannot go on, but only once the replies that are paid for have come."""
        try:
            asyncio.run(self._send_all(work))
            if self._error:
                raise self._error
            for teacher, _ in work:
                self._settle_refusals(teacher, most=MOST_FAILED_IN_A_ROW)
        finally:
            self._sync()

    async def _send_all(self, work: Work) -> None:
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)  # servers close an idle one after 5 s
        async with aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar()) as self._session:
            senders = []
            for teacher, requests in work:
                settings = teacher.server.settings
                self._paces.append(Pace(settings))
                senders += [self._send_each(teacher, self._paces[-1], requests) for _ in range(settings.concurrency)]
            sending = asyncio.gather(*senders)
            while not sending.done() and not self.is_cancelled:
                await asyncio.wait([sending], timeout=SYNC_SECONDS)
                await asyncio.to_thread(self._sync)
            sending.cancel()
            with suppress(asyncio.CancelledError):
                await sending

    async def _send_each(self, teacher: TeacherState, pace: Pace, requests: Iterator[Request]) -> None:
        try:
            while not self._stopping.is_set() and (request := next(requests, None)):
                if request.name not in teacher.refused and not await self._send(teacher, pace, request):
                    return
        except (MoleculeError, OSError) as error:
            self._error = self._error or error
            self._stopping.set()
            for each_pace in self._paces:
                each_pace.close()

    async def _send(self, teacher: TeacherState, pace: Pace, request: Request) -> bool:
        """Try a request until it is recorded. Returns False if the caps, or the end of the run, came first."""
        tries = waits = 0
        spent = 0.0
        fault = None
        while tried := await self._try(teacher, pace, request):
            reply, cost = tried
            spent += cost
            tries += reply.kind != Kind.THROTTLED
            if reply.kind == Kind.THROTTLED:
                self._require_patience(teacher, reply)
            elif reply.kind == Kind.PASSING and tries < MOST_TRIES:
                fault = reply
            elif reply.kind in (Kind.ANSWER, Kind.PASSING, Kind.REJECTED, Kind.REFUSED):
                self._conclude(teacher, request, reply, spent)
                return True
            elif reply.kind != Kind.UNREACHED or tries >= (MOST_TRIES if self._totals.replies else 2):
                raise MoleculeError(teacher.server.reason_to_stop(reply))
            await self._wait(FIRST_WAIT_SECONDS * 2 ** min(waits, 10), reply)
            waits += 1
        if fault:  # so that the next run starts with other prompts
            self._record(request, fault, spent)
        return False

    async def _try(self, teacher: TeacherState, pace: Pace, request: Request) -> tuple[Reply, float] | None:
        """One reply and its cost, or None if nothing may be sent. A try that may have been billed costs its worst."""
        worst = await self._reserve(teacher, request)
        if worst is None:
            return None
        sent_at = await pace.enter(request.tokens)
        if self._stopping.is_set():
            self._settle(worst, None)
            return None
        reply = await teacher.server.post(self._session, request.body)
        pace.leave()
        usage, price = usage_in(reply.response), teacher.server.settings.price
        cost = 0.0 if reply.is_free else worst
        if usage:
            cost = price.of(usage.prompt_tokens, usage.completion_tokens) if price else 0.0
            teacher.overrun = max(teacher.overrun, cost - request.worst_cost)
            self._totals.input_tokens += usage.prompt_tokens
            self._totals.output_tokens += usage.completion_tokens
        self._settle(worst, cost)
        if reply.kind == Kind.THROTTLED:
            pace.throttled(sent_at, reply.wait)
        elif reply.kind == Kind.ANSWER:
            pace.answered(request.tokens - usage.prompt_tokens - usage.completion_tokens if usage else 0)
        return reply, cost

    async def _reserve(self, teacher: TeacherState, request: Request) -> float | None:
        """Most replies cost far less than their worst, so it is worth waiting for those in flight."""
        while not self._stopping.is_set():
            worst = request.worst_cost + teacher.overrun
            if not all(budget.has_room_for(worst, once_settled=True) for budget in self._budgets):
                self._totals.is_capped = True
                break
            if all(budget.has_room_for(worst) for budget in self._budgets):
                for budget in self._budgets:
                    budget.reserve(worst)
                return worst
            self._settled.clear()
            await self._settled.wait()
        return None

    def _settle(self, worst: float, cost: float | None) -> None:
        for budget in self._budgets:
            budget.settle(worst, cost)
        self._settled.set()

    async def _wait(self, seconds: float, reply: Reply) -> None:
        backoff = min(seconds, LONGEST_WAIT_SECONDS) * random.uniform(0.5, 1)
        wait = backoff if reply.wait is None else min(max(reply.wait, 0.05), PATIENCE_SECONDS)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), wait)

    def _require_patience(self, teacher: TeacherState, reply: Reply) -> None:
        teacher.throttled_since = teacher.throttled_since or time.monotonic()
        if time.monotonic() - teacher.throttled_since + (reply.wait or 0) > PATIENCE_SECONDS:
            raise MoleculeError(teacher.server.reason_to_stop(reply))

    def _conclude(self, teacher: TeacherState, request: Request, reply: Reply, cost: float) -> None:
        teacher.throttled_since = None
        if reply.kind == Kind.REFUSED:
            teacher.refused.add(request.name)
            teacher.held_refusals.append((request, reply))
        else:
            self._record(request, reply, cost)
        if reply.kind == Kind.ANSWER:
            teacher.has_replied, teacher.failed_in_a_row = True, 0
        elif reply.kind != Kind.REFUSED and not request.has_failed:  # or a few such would stop every later run
            teacher.failed_in_a_row += 1
            if teacher.failed_in_a_row >= MOST_FAILED_IN_A_ROW:
                raise MoleculeError(teacher.server.reason_to_stop(reply))
        if teacher.has_replied or len(teacher.held_refusals) >= MOST_REFUSALS_HELD:
            self._settle_refusals(teacher, most=MOST_REFUSALS_HELD)

    def _settle_refusals(self, teacher: TeacherState, most: int) -> None:
        """Record those that are held. Raises if there are `most` of them, from a teacher that has never replied."""
        if not teacher.has_replied and len(teacher.held_refusals) >= most:
            raise MoleculeError(teacher.server.reason_to_stop(teacher.held_refusals[0][1]))
        while teacher.held_refusals:
            self._record(*teacher.held_refusals.pop(0), 0.0)

    def _record(self, request: Request, reply: Reply, cost: float) -> None:
        request.record(reply, cost)
        if reply.kind == Kind.ANSWER:
            self._totals.replies += 1
        else:
            self._totals.failures += 1
            self._totals.first_failure = self._totals.first_failure or reply.in_words
