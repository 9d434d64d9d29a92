"""Is max_length right? The lengths of a domain's examples against the limit, with those cut and those dropped."""

import re
from dataclasses import dataclass

import numpy as np

from molecule_assets.inspection.report.plots import Plot, histogram
from molecule_assets.release.length_steps import steps_around
from molecule_assets.release.manifest import SPLITS, ShardEntry, ledger_name
from molecule_assets.release.reader import Release
from molecule_assets.release.totals import SPEECH

TOO_LONG = re.compile(rb'"reason":"too_long","detail":"(?:at least )?([\d,]+) tokens, over ')
MOST_DOUBLINGS = 3  # of the limit, whose gains are listed


@dataclass(frozen=True)
class Lengths:
    kind: str
    limit: int
    whole: int  # these three count each kept record once
    cut: int
    dropped: int
    stand_ins: int  # next best answers, each in place of one that is dropped
    median: int  # these two before any cut, by which a length is rounded up by as much as a fifth
    longest: int
    would_fit: dict[int, int]  # for some higher limits, how many of those cut or dropped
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
    shards = [release.shard(kind, domain, split) for split in SPLITS]
    ids = np.concatenate([shard.index["hash"][:, 0] for shard in shards])
    lengths = np.concatenate([shard.lengths() for shard in shards])
    dropped = _dropped_lengths(release, domain, kind) if "too_long" in ledger.dropped else lengths[:0]
    stands_in = np.zeros(len(ids), bool)
    if kind != SPEECH and len(dropped):
        in_bins = [release.documents(domain, split).index["hash"][:, 0] for split in SPLITS]
        stands_in = ~np.isin(ids, np.concatenate(in_bins))
    whole = _longest_of_each(ids[~stands_in], lengths[~stands_in])[ledger.truncated :]  # the longest were cut
    cut = np.repeat([*map(int, ledger.cut_from), limit], [*ledger.cut_from.values(), _unknown_cuts(ledger)])
    over = np.concatenate([cut, dropped])
    every = np.concatenate([whole, over])
    if not len(every):
        return None
    would_fit: dict[int, int] = {}
    for higher in (limit << doublings for doublings in range(1, MOST_DOUBLINGS + 1)):
        all_fit_already = not len(over) or len(over) in would_fit.values()
        if all_fit_already or _unknown_cuts(ledger):
            break
        would_fit[higher] = int((over <= higher).sum())
    edges = steps_around(limit)
    series = {"kept": whole, "cut": cut, "dropped": dropped}
    counts = {name: np.histogram(lengths - 0.5, edges)[0].tolist() for name, lengths in series.items()}
    return Lengths(
        kind,
        limit,
        whole=len(whole),
        cut=len(cut),
        dropped=len(dropped),
        stand_ins=len(np.unique(ids[stands_in])),
        median=int(np.median(every)),
        longest=int(every.max()),
        would_fit=would_fit,
        plot=histogram(edges.tolist(), counts, [limit]),
    )


def _longest_of_each(ids: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The length of each record's longest example, longest first."""
    longest_first = np.argsort(-lengths, kind="stable")
    firsts = np.unique(ids[longest_first], return_index=True)[1]
    return lengths[longest_first[np.sort(firsts)]]


def _unknown_cuts(ledger: ShardEntry) -> int:
    """Format version 1 did not record their lengths."""
    return ledger.truncated - sum(ledger.cut_from.values())


def _dropped_lengths(release: Release, domain: str, kind: str) -> np.ndarray:
    with (release.path / ledger_name(domain, kind)).open("rb") as ledger:
        return np.array([int(found[1].replace(b",", b"")) for found in map(TOO_LONG.search, ledger) if found], int)
