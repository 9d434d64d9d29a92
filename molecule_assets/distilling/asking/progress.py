"""Run a round of requests on a thread, while the caller's shows its progress and can be interrupted."""

import resource
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

from molecule_assets.core.errors import money
from molecule_assets.core.reporting import Reporter
from molecule_assets.distilling.asking.budget import Budget
from molecule_assets.distilling.asking.sending import Round, Totals, Work

REPORT_SECONDS = 0.2
MOST_OPEN_FILES = 10_240


def send_with_progress(
    work: Work, count: int, budgets: Sequence[Budget], totals: Totals, sync: Callable[[], None], reporter: Reporter
) -> None:
    """`count` is the number of requests in `work`. The first of `budgets` is the run's own."""
    _allow_many_connections()
    sending = Round(budgets, totals, sync)
    started, before = time.monotonic(), totals.settled
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(sending.run, work)
        try:
            while wait([future], REPORT_SECONDS).not_done:
                done = totals.settled - before
                rate = done / (time.monotonic() - started)
                tokens = totals.input_tokens + totals.output_tokens
                left = f", {_duration((count - done) / rate)} left" if done else ""
                figures = f"{rate:,.1f} a second, {tokens:,} tokens, cost {money(budgets[0].cost)}{left}"
                reporter.progress(f"Asking ({figures})", done, count)
        finally:
            sending.is_cancelled = True
    future.result()


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _allow_many_connections() -> None:
    """Each request in flight has a socket, and a process may open as few as 256 files unless it asks for more."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MOST_OPEN_FILES)), hard))
