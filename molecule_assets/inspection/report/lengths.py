"""Is max_length right? The lengths of a domain's examples against the limit, with those cut and those dropped."""

import re
from dataclasses import dataclass

import numpy as np

from molecule_assets.inspection.report.plots import Plot, histogram
from molecule_assets.release.manifest import SPLITS, ledger_name
from molecule_assets.release.reader import Release
from molecule_assets.release.totals import SPEECH

TOO_LONG = re.compile(rb'"reason":"too_long","detail":"(?:at least )?([\d,]+) tokens, over ')
BARS_IN_A_DOUBLING = 4
MOST_DOUBLINGS = 3  # of the limit, whose gains are listed


@dataclass(frozen=True)
class Lengths:
    kind: str
    limit: int
    whole: int
    cut: int
    dropped: int
    median: int  # these two count a dropped example at its own length, and a cut one at the limit
    longest: int
    would_fit: dict[int, int]  # for some higher limits, how many of those dropped
    plot: Plot | None


def lengths_of(release: Release, domain: str) -> list[Lengths]:
    manifest = release.contents
    limits = {"sft": manifest.sft.max_length} | ({SPEECH: manifest.speech.max_length} if manifest.speech else {})
    found = (_against(release, domain, kind, limit) for kind, limit in limits.items())
    return [lengths for lengths in found if lengths]


def document_lengths(release: Release, domain: str) -> dict[int, int]:
    """For each power of 2, how many training documents have up to that many tokens, and more than half as many."""
    powers = np.ceil(np.log2(release.documents(domain).lengths())).astype(int)
    return {2**power: count for power, count in enumerate(np.bincount(powers).tolist()) if power >= powers.min()}


def _against(release: Release, domain: str, kind: str, limit: int) -> Lengths | None:
    ledger = release.domain(domain).ledger(kind)
    if not ledger.read:
        return None
    kept = np.sort(np.concatenate([release.shard(kind, domain, split).lengths() for split in SPLITS]))
    whole, cut = np.split(kept, [max(0, len(kept) - ledger.truncated)])
    dropped = _dropped_lengths(release, domain, kind) if "too_long" in ledger.dropped else kept[:0]
    every = np.concatenate([kept, dropped])
    if not len(every):
        return None
    would_fit: dict[int, int] = {}
    for higher in (limit << doublings for doublings in range(1, MOST_DOUBLINGS + 1)):
        if len(dropped) not in (0, *would_fit.values()):
            would_fit[higher] = int((dropped <= higher).sum())
    # The limit is an edge, so that no bar has examples from both sides of it.
    steps = np.arange(-20 * BARS_IN_A_DOUBLING, 20 * BARS_IN_A_DOUBLING)
    edges = np.unique(np.floor(limit * 2.0 ** (steps / BARS_IN_A_DOUBLING)))
    series = {"kept": whole, "cut": cut, "dropped": dropped}
    counts = {name: np.histogram(lengths - 0.5, edges)[0].tolist() for name, lengths in series.items()}
    return Lengths(
        kind,
        limit,
        whole=len(whole),
        cut=len(cut),
        dropped=len(dropped),
        median=int(np.median(every)),
        longest=int(every.max()),
        would_fit=would_fit,
        plot=histogram(edges.tolist(), counts, [limit]),
    )


def _dropped_lengths(release: Release, domain: str, kind: str) -> np.ndarray:
    with (release.path / ledger_name(domain, kind)).open("rb") as ledger:
        return np.array([int(found[1].replace(b",", b"")) for found in map(TOO_LONG.search, ledger) if found], int)
