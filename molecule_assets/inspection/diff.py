"""What differs between two releases. Records are compared by content, so an edit is one removed and one added."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from molecule_assets.inspection.release_changes import changed_inputs, how_it_was_scored
from molecule_assets.inspection.trace import Origin, origin_of
from molecule_assets.release.manifest import PREFERENCE, SPLITS
from molecule_assets.release.reader import Release
from molecule_assets.release.totals import RECORD_KINDS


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
    logprobs_changed: bool  # their teacher, form or context
    recipe_changed: bool
    sources: dict[str, str]  # added, removed or changed
    domains: list[DomainDiff]


def diff_releases(before: Release, after: Release, examples: int) -> Diff:
    """What changed from `before` to `after`, with up to `examples` added and removed records for each domain."""
    sources = changed_inputs(before.inputs(), after.inputs())
    codecs = [release.contents.speech and release.contents.speech.codec.key for release in (before, after)]
    return Diff(
        before.id,
        after.id,
        tokenizer_changed=before.contents.tokenizer.digest != after.contents.tokenizer.digest,
        codec_changed=codecs[0] != codecs[1],
        logprobs_changed=how_it_was_scored(before.contents) != how_it_was_scored(after.contents),
        recipe_changed=before.contents.recipe != after.contents.recipe,
        sources=sources,
        domains=[_diff_domain(before, after, name, examples) for name in dict.fromkeys(after.domains + before.domains)],
    )


def _diff_domain(before: Release, after: Release, domain: str, examples: int) -> DomainDiff:
    added, added_records = _only_in(after, before, domain, examples)
    removed, removed_records = _only_in(before, after, domain, examples)
    pairs_added, _ = _only_in(after, before, domain, 0, [PREFERENCE])
    pairs_removed, _ = _only_in(before, after, domain, 0, [PREFERENCE])
    return DomainDiff(
        domain,
        tokens_before=_token_count(before, domain),
        tokens_after=_token_count(after, domain),
        added=added,
        removed=removed,
        added_records=added_records,
        removed_records=removed_records,
        pairs_added=pairs_added,
        pairs_removed=pairs_removed,
    )


def _token_count(release: Release, domain: str) -> int:
    entry = release.contents.domains.get(domain)
    return entry.tokens + entry.val_tokens if entry else 0


def _only_in(
    ours: Release, theirs: Release, domain: str, examples: int, kinds: Sequence[str] = RECORD_KINDS
) -> tuple[int, list[Origin]]:
    """How many of a domain's records are in `ours` and not in `theirs`, and the origins of the first `examples`."""
    if domain not in ours.domains:
        return 0, []
    shards = [(kind, split) for kind in kinds for split in SPLITS]
    known = [np.empty(0, np.uint64)]
    if domain in theirs.domains:
        known += [theirs.shard(kind, domain, split).index["hash"][:, 0] for kind, split in shards]
    their_hashes = np.concatenate(known)
    count = 0
    origins: list[Origin] = []
    for kind, split in shards:
        our_hashes = ours.shard(kind, domain, split).index["hash"][:, 0]
        rows = np.flatnonzero(~np.isin(our_hashes, their_hashes))
        count += len(rows)
        for row in islice(rows, examples - len(origins)):
            origins.append(origin_of(ours, kind, domain, split, int(row)))
    return count, sorted(origins, key=lambda origin: (origin.file, origin.line))
