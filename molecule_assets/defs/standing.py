"""The one rule for a release that is behind: when a run starts, and what the user is told meanwhile.

A run starts at once on inputs that no run has tried. Otherwise the way in which the last run stopped decides.
"""

from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from molecule_assets.defs import watching
from molecule_assets.defs.domains import RELOAD
from molecule_assets.defs.failures import IN_THE_UI
from molecule_assets.defs.history import Stop
from molecule_assets.defs.placement import Placement
from molecule_assets.defs.watching import Look, Watch

RETRY_SECONDS = (0, 30, 300, 1800)  # the wait before each try on the same inputs, after a fault that may pass
BUSY_SECONDS = 600  # between runs that fail or are cancelled, if all that changes is a file that keeps growing
LEAST_QUIET_SECONDS = 15  # or as soon as that file has been still for this long, which doubles each time it grows
RELOAD_SECONDS = 120  # `ui` and the daemon reload by themselves. After this long, a failed run tells someone
NAMES_SHOWN = 3


@dataclass(frozen=True)
class Wait:
    cause: str
    until: float | None  # None if only the user can end it


def wait_for(look: Look, watch: Watch, stop: Stop | None) -> Wait | None:
    """Why no run starts now, or None if one does. `stop` is the last run, if it stopped short."""
    since = watch.inputs.since if stop and stop.is_cancelled else max(watch.inputs.since, watch.beside.since)
    wait = _wait(look, watch, stop if stop and stop.has_tried(since) else None)
    return wait if wait.until is None or wait.until > look.time else None


def _wait(look: Look, watch: Watch, stop: Stop | None) -> Wait:
    if look.mistake == RELOAD and not stop:
        return Wait(RELOAD, watch.inputs.since + RELOAD_SECONDS)
    cause = stop.in_words() if stop else "The last run did not bring it up to date."
    if (stop is None or stop.may_pass) and watch.tries < len(RETRY_SECONDS):
        last_try = stop.ended if stop else watch.last_try
        return Wait(cause, last_try + RETRY_SECONDS[watch.tries] if watch.tries else 0.0)
    return Wait(cause, _when_busy_files_are_due(watch, stop) if stop else None)


def _when_busy_files_are_due(watch: Watch, stop: Stop) -> float | None:
    """None if none has changed since the run."""
    times = []
    for growth in watch.busy.values():
        changed = growth.stamp.ctime / 1e9
        if not stop.has_tried(changed):
            quiet = LEAST_QUIET_SECONDS * 2 ** min(10, growth.looks - watching.BUSY_AFTER)
            times += [changed + quiet, stop.ended + BUSY_SECONDS]
    return min(times, default=None)


def in_words(placement: Placement, look: Look, wait: Wait) -> str:
    """What the release lacks, why, and when that ends."""
    lines = []
    if look.changed:
        lines.append(f"The release is behind: it lacks the changes to {some_names(look.changed)}.")
    lines.append(wait.cause)
    if wait.until is None:
        end = "The sensor waits for a file to change, or for the nightly run."
    else:
        zone = ZoneInfo(placement.project.recipe.schedule.timezone)
        end = f"The sensor tries at {datetime.fromtimestamp(wait.until, zone):%H:%M:%S %Z}."
    if IN_THE_UI not in wait.cause:  # a failure names its own job
        end += f" To build now, launch the job {placement.job_name}, or run: molecule-assets build"
    return "\n".join([*lines, end])


def some_names(names: list[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(names[:NAMES_SHOWN]) + more
