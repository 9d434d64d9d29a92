"""Send one round of requests, within the caps, and put each reply in the journal as it comes."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import aiohttp
import msgspec
from msgspec.structs import replace

from molecule_assets.core.errors import MoleculeError
from molecule_assets.distilling.asking.budget import Budget
from molecule_assets.distilling.asking.client import Server
from molecule_assets.distilling.asking.costs import worst_cost
from molecule_assets.distilling.asking.journal import Journal
from molecule_assets.distilling.asking.pacing import Pace
from molecule_assets.distilling.asking.replies import Kind, Reply
from molecule_assets.distilling.asking.requests import BYTES_IN_A_TOKEN, Wanted, body_of_sample, most_input_tokens
from molecule_assets.reading.shapes.journal import usage_in
from molecule_assets.recipe.asking import TeacherSettings

MOST_TRIES = 5
FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 0.5, 30.0
PATIENCE_SECONDS = 900  # with a server that only throttles
MOST_FAILED_IN_A_ROW = 20
SYNC_SECONDS = 0.2
Post = Callable[[bytes], Awaitable[Reply]]


class Sample(NamedTuple):
    wanted: Wanted
    number: int
    journal: Journal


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
class Teacher:
    """What a run has learnt of one teacher."""

    settings: TeacherSettings
    server: Server
    has_replied: bool = False
    failed_in_a_row: int = 0
    throttled_since: float | None = None
    overrun: float = 0.0  # the most by which a reply has cost more than its limits allow
    refused: set[str] = field(default_factory=set)


class Round:
    """`run` is for a thread of its own, since Dagster or a notebook may have an event loop in the caller's."""

    def __init__(self, budgets: Sequence[Budget], totals: Totals, journals: Sequence[Journal]) -> None:
        self._budgets = budgets
        self._totals = totals
        self._journals = journals
        self._settled = asyncio.Event()
        self._stopping = asyncio.Event()
        self._paces: list[Pace] = []
        self._error: Exception | None = None
        self.is_cancelled = False  # which another thread sets

    def run(self, work: Sequence[tuple[Teacher, Iterator[Sample]]]) -> None:
        """Raises if a teacher cannot go on, but only once the replies that are paid for have come."""
        try:
            asyncio.run(self._send_all(work))
        finally:
            for journal in self._journals:
                journal.close()
                journal.sync()
        if self._error:
            raise self._error

    async def _send_all(self, work: Sequence[tuple[Teacher, Iterator[Sample]]]) -> None:
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar()) as session:
            senders = []
            for teacher, samples in work:
                self._paces.append(Pace(teacher.settings))
                for _ in range(teacher.settings.concurrency):
                    senders.append(self._send_each(session, teacher, self._paces[-1], samples))
            sending = asyncio.gather(*senders)
            while not sending.done() and not self.is_cancelled:
                await asyncio.wait([sending], timeout=SYNC_SECONDS)
                for journal in self._journals:
                    await asyncio.to_thread(journal.sync)
            sending.cancel()
            if self.is_cancelled:
                await asyncio.gather(sending, return_exceptions=True)
            else:
                await sending

    async def _send_each(
        self, session: aiohttp.ClientSession, teacher: Teacher, pace: Pace, samples: Iterator[Sample]
    ) -> None:
        async def post(body: bytes) -> Reply:
            return await teacher.server.post(session, body)

        try:
            while not self._stopping.is_set() and (sample := next(samples, None)):
                if sample.wanted.ask.request in teacher.refused:
                    continue
                if not await self._settle(post, teacher, pace, sample):
                    return
        except (MoleculeError, OSError) as error:
            self._error = self._error or error
            self._stopping.set()
            for each_pace in self._paces:
                each_pace.close()

    async def _settle(self, post: Post, teacher: Teacher, pace: Pace, sample: Sample) -> bool:
        """Try a sample until it is in the journal. Returns False if the caps, or the end of the run, came first."""
        body = body_of_sample(bytes(sample.wanted.body), sample.number)
        tries = throttles = 0
        spent = 0.0
        while True:
            tried = await self._try(post, teacher, pace, body)
            if tried is None:
                return False
            reply, cost = tried
            spent += cost
            if reply.kind == Kind.THROTTLED:
                throttles += 1
                self._require_patience(teacher, reply)
            elif reply.kind == Kind.UNREACHED:
                tries += 1
                if tries >= (MOST_TRIES if teacher.has_replied else 2):
                    raise MoleculeError(teacher.server.reason_to_stop(reply))
            elif reply.kind == Kind.PASSING and tries + 1 < MOST_TRIES:
                tries += 1
            elif reply.kind in (Kind.ANSWER, Kind.PASSING, Kind.REJECTED, Kind.REFUSED):
                self._record(teacher, sample, body, reply, spent)
                return True
            else:
                raise MoleculeError(teacher.server.reason_to_stop(reply))
            await self._wait(FIRST_WAIT_SECONDS * 2 ** min(tries + throttles - 1, 10), reply)

    async def _try(self, post: Post, teacher: Teacher, pace: Pace, body: bytes) -> tuple[Reply, float] | None:
        """One reply and its cost, or None if nothing may be sent. A try that may have been billed costs its worst."""
        settings = teacher.settings
        bound = worst_cost(settings, most_input_tokens(len(body))) or 0.0
        tokens = len(body) // BYTES_IN_A_TOKEN + (settings.most_output_tokens or 0)
        if not self._could_afford(bound + teacher.overrun):
            return None
        sent_at = await pace.enter(tokens)
        try:
            worst = await self._reserve(lambda: bound + teacher.overrun)
            if worst is None:
                return None
            reply = await post(body)
        finally:
            pace.leave()
        usage = usage_in(reply.response)
        cost = 0.0 if reply.is_free else worst
        if usage and settings.price:
            cost = settings.price.of(usage.prompt_tokens, usage.completion_tokens)
            teacher.overrun = max(teacher.overrun, cost - bound)
        for budget in self._budgets:
            budget.settle(worst, cost)
        self._settled.set()
        if reply.kind == Kind.THROTTLED:
            pace.throttled(sent_at, reply.wait)
        elif reply.kind == Kind.ANSWER:
            pace.answered(tokens - usage.prompt_tokens - usage.completion_tokens if usage else 0)
        if usage:
            self._totals.input_tokens += usage.prompt_tokens
            self._totals.output_tokens += usage.completion_tokens
        return reply, cost

    def _could_afford(self, worst: float) -> bool:
        has_room = all(budget.has_room_for(worst, once_settled=True) for budget in self._budgets)
        self._totals.is_capped |= not has_room
        return has_room and not self._stopping.is_set()

    async def _reserve(self, worst_now: Callable[[], float]) -> float | None:
        """Most replies cost far less than their worst, so it is worth waiting for those in flight."""
        while self._could_afford(worst := worst_now()):
            if all(budget.has_room_for(worst) for budget in self._budgets):
                for budget in self._budgets:
                    budget.reserve(worst)
                return worst
            self._settled.clear()
            await self._settled.wait()
        return None

    async def _wait(self, seconds: float, reply: Reply) -> None:
        backoff = min(seconds, LONGEST_WAIT_SECONDS) * random.uniform(0.5, 1)
        wait = backoff if reply.wait is None else min(max(reply.wait, 0.05), PATIENCE_SECONDS)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), wait)

    def _require_patience(self, teacher: Teacher, reply: Reply) -> None:
        teacher.throttled_since = teacher.throttled_since or time.monotonic()
        if time.monotonic() - teacher.throttled_since + (reply.wait or 0) > PATIENCE_SECONDS:
            raise MoleculeError(teacher.server.reason_to_stop(reply))

    def _record(self, teacher: Teacher, sample: Sample, body: bytes, reply: Reply, cost: float) -> None:
        ask = replace(sample.wanted.ask, sample=sample.number, cost=cost, is_refused=reply.kind == Kind.REFUSED)
        problem = f"status {reply.status}: {reply.message}" if reply.status else reply.message
        outcome = {"response": reply.response} if reply.response else {"error": {"message": problem}}
        line = msgspec.json.encode({"request": msgspec.Raw(body), **outcome, "ask": ask})
        sample.journal.append(teacher.server.without_key(line))
        teacher.throttled_since = None
        if reply.response:
            self._totals.replies += 1
            teacher.has_replied, teacher.failed_in_a_row = True, 0
            return
        self._totals.failures += 1
        self._totals.first_failure = self._totals.first_failure or problem
        if ask.is_refused:
            teacher.refused.add(ask.request)
        elif not sample.wanted.has_failed:  # or a few prompts that always fail would stop every later run
            teacher.failed_in_a_row += 1
            if teacher.failed_in_a_row >= MOST_FAILED_IN_A_ROW:
                raise MoleculeError(teacher.server.reason_to_stop(reply))
