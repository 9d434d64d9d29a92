"""How long a server asks its client to wait, by `Retry-After` or `RateLimit`."""

import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

# One quota with no request left: `"api";r=0;t=60` as the hub writes it, or `remaining=0, reset=60` as older servers do.
SPENT_QUOTA = re.compile(r"\b(?:r|remaining)\s*=\s*0\s*[;,]\s*(?:t|reset)\s*=\s*(\d+)")


def seconds_asked_for(headers: Mapping[str, str]) -> float:
    """The longest wait that any of them asks for, or 0."""
    resets = [float(seconds) for seconds in SPENT_QUOTA.findall(headers.get("RateLimit", ""))]
    return max(0.0, _retry_after(headers), *resets)


def _retry_after(headers: Mapping[str, str]) -> float:
    """A date is measured from the server's own, since the two clocks may differ."""
    given = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", given):
        return float(given)
    if (then := parsedate_tz(given)) is None:
        return 0.0
    now = parsedate_tz(headers.get("Date", ""))
    return mktime_tz(then) - (mktime_tz(now) if now else time.time())
