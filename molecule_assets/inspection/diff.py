"""What differs between two releases. Records are compared by content, so an edit is one removed and one added."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from molecule_assets.inspection.trace import Origin, origin_of
from molecule_assets.release.manifest import BIN, PREFERENCE, SPLITS, DomainEntry
from molecule_assets.release.reader import Release

KINDS = (BIN, "speech")  # those that hold each record once; the other kinds' examples are records of the bins


@dataclass(frozen=True)
class DomainDiff:
    domain: str
    tokens_before: int
    tokens_after: int
    added: int
    removed: int
    added_records: list[Origin]
    removed_records: list[Origin]
    pairs_added: int
    pairs_removed: int


@dataclass(frozen=True)
class Diff:
    before: str
    after: str
    tokenizer_changed: bool
    codec_changed: bool
    recipe_changed: bool
    sources: dict[str, str]  # added, removed or changed
    domains: list[DomainDiff]


def diff_releases(before: Release, after: Release, examples: int) -> Diff:
    old, new = before.inputs(), after.inputs()
    sources = {
        name: "added" if name not in old else "removed" if name not in new else "changed"
        for name in sorted(old.keys() | new.keys())
        if old.get(name) != new.get(name)
    }
    codecs = [release.contents.speech and release.contents.speech.codec.key for release in (before, after)]
    return Diff(
        before.id,
        after.id,
        tokenizer_changed=before.contents.tokenizer.digest != after.contents.tokenizer.digest,
        codec_changed=codecs[0] != codecs[1],
        recipe_changed=before.contents.recipe != after.contents.recipe,
        sources=sources,
        domains=[_diff_domain(before, after, name, examples) for name in dict.fromkeys(after.domains + before.domains)],
    )


def _diff_domain(before: Release, after: Release, domain: str, examples: int) -> DomainDiff:
    entries: list[DomainEntry | None] = [release.contents.domains.get(domain) for release in (before, after)]
    old, new = (entry.tokens + entry.val_tokens if entry else 0 for entry in entries)
    (added, added_records), (removed, removed_records) = (
        _only_in(after, before, domain, examples),
        _only_in(before, after, domain, examples),
    )
    pairs = (_only_in(*releases, domain, 0, [PREFERENCE])[0] for releases in ((after, before), (before, after)))
    return DomainDiff(domain, old, new, added, removed, added_records, removed_records, *pairs)


def _only_in(
    ours: Release, theirs: Release, domain: str, examples: int, kinds: Sequence[str] = KINDS
) -> tuple[int, list[Origin]]:
    if domain not in ours.domains:
        return 0, []
    places = [(kind, split) for kind in kinds for split in SPLITS]
    known = [
        theirs.shard(kind, domain, split).index["hash"][:, 0] for kind, split in places if domain in theirs.domains
    ]
    hashes = np.concatenate([np.empty(0, np.uint64), *known])
    rows = {
        (kind, split): np.flatnonzero(~np.isin(ours.shard(kind, domain, split).index["hash"][:, 0], hashes))
        for kind, split in places
    }
    origins = (origin_of(ours, kind, domain, split, int(row)) for (kind, split), own in rows.items() for row in own)
    return sum(map(len, rows.values())), sorted(
        islice(origins, examples), key=lambda origin: (origin.file, origin.line)
    )
