"""How fast one teacher is sent requests: within the recipe's rates, and fewer at once while it says that it is busy."""

import asyncio
import time

from molecule_assets.recipe.asking import TeacherSettings

BACK_OFF_TO = 0.7  # of the requests in flight
LOOK_AGAIN_SECONDS = 0.25


class Pace:
    """The number in flight grows by one for each round of answers, and shrinks by a share when one is throttled."""

    def __init__(self, settings: TeacherSettings) -> None:
        self._settings = settings
        self._limit = float(settings.concurrency)
        self._in_flight = 0
        self._turn = asyncio.Lock()  # those who wait go in order
        self._has_room = asyncio.Event()
        self._shrunk_at = self._paused_until = self._next_request_at = self._next_tokens_at = 0.0
        self._is_closed = False

    async def enter(self, tokens: int) -> float:
        """Wait until a request of at most this many tokens may go. Returns the time, for `throttled`."""
        async with self._turn:
            while not self._is_closed:
                wait = max(self._paused_until, self._next_request_at, self._next_tokens_at) - time.monotonic()
                if wait > 0:
                    await asyncio.sleep(min(wait, LOOK_AGAIN_SECONDS))
                elif self._in_flight >= int(self._limit):
                    self._has_room.clear()
                    await self._has_room.wait()
                else:
                    break
            now = time.monotonic()
            self._in_flight += 1
            if self._settings.requests_per_minute:
                self._next_request_at = now + 60 / self._settings.requests_per_minute
            self._next_tokens_at = now + self._seconds_for(tokens)
            return now

    def leave(self) -> None:
        self._in_flight -= 1
        self._has_room.set()

    def answered(self, unused_tokens: int) -> None:
        self._limit = min(self._settings.concurrency, self._limit + 1 / self._limit)
        self._next_tokens_at -= self._seconds_for(unused_tokens)

    def throttled(self, sent_at: float, wait: float | None) -> None:
        """Requests that went before the last cut say nothing about it, so they make no other."""
        now = time.monotonic()
        if sent_at >= self._shrunk_at:
            self._limit = max(1.0, min(self._limit, self._in_flight + 1) * BACK_OFF_TO)
            self._shrunk_at = now
        if wait:
            self._paused_until = max(self._paused_until, now + wait)

    def close(self) -> None:
        """Let all who wait go, so that they can see that the run has ended."""
        self._is_closed = True
        self._has_room.set()

    def _seconds_for(self, tokens: int) -> float:
        return 60 * tokens / self._settings.tokens_per_minute if self._settings.tokens_per_minute else 0.0
