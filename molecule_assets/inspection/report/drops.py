"""What was dropped: the funnel from read to kept, and examples of each reason."""

from collections import Counter
from dataclasses import dataclass

from molecule_assets.core.records import text_of
from molecule_assets.core.redaction import start_of
from molecule_assets.inspection.report.stored import Address, StoredDomain
from molecule_assets.release.ledger import DroppedRecord, some_drops
from molecule_assets.release.manifest import BIN, ShardEntry, ledger_name
from molecule_assets.release.reader import Release
from molecule_assets.release.reasons import OTHER_STEP, REASONS, meaning_of, step_of

EXAMPLES = 3  # for each reason
QUOTED_CHARACTERS = 240
QUOTED_KINDS = (BIN, "sft")  # whose ledgers list a domain's own text records


@dataclass(frozen=True)
class FunnelStep:
    name: str
    dropped: dict[str, int]  # by reason, the commonest first
    before: int
    left: int


@dataclass(frozen=True)
class DropExample:
    file: str
    line: int
    sample: int
    detail: str
    text: str | None


@dataclass(frozen=True)
class DropGroup:
    shard: str
    reason: str
    meaning: str
    count: int
    examples: list[DropExample]


def funnel_of(ledger: ShardEntry) -> list[FunnelStep]:
    steps = []
    left = ledger.read
    for step in (*REASONS, OTHER_STEP):
        dropped = {reason: count for reason, count in Counter(ledger.dropped).most_common() if step_of(reason) == step}
        if dropped:
            steps.append(FunnelStep(step, dropped, left, left - sum(dropped.values())))
            left = steps[-1].left
    return steps


def drop_groups(release: Release, domain: str, stored: StoredDomain | None, examples: int) -> list[DropGroup]:
    """The commonest first. What a filter dropped is quoted only beside its threshold, where that is safe."""
    drops = {
        (kind, reason): some_drops(release.path / ledger_name(domain, kind), reason, min(examples, EXAMPLES))
        for kind in release.contents.shards
        for reason in release.domain(domain).ledger(kind).dropped
    }
    wanted = {Address.of(drop) for (kind, _), some in drops.items() if kind in QUOTED_KINDS for drop in some}
    found = stored.find(wanted) if stored else {}

    def example(kind: str, drop: DroppedRecord) -> DropExample:
        record = found.get(Address.of(drop)) if kind in QUOTED_KINDS else None
        text = text_of(record.record) if record and not record.is_filtered else ""
        return DropExample(drop.file, drop.line, drop.sample, drop.detail, start_of(text, QUOTED_CHARACTERS) or None)

    groups = []
    for (kind, reason), some in drops.items():
        count = release.domain(domain).ledger(kind).dropped[reason]
        groups.append(DropGroup(kind, reason, meaning_of(reason), count, [example(kind, drop) for drop in some]))
    return sorted(groups, key=lambda group: -group.count)
