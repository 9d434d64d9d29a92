"""A release's totals, as the terminal, the UI, the report and the card all give them."""

from collections.abc import Iterable

from molecule_assets.release.manifest import BIN, DomainEntry, Manifest, ShardEntry

SPEECH = "speech"
RECORD_KINDS = (BIN, SPEECH)  # every record is in one of these ledgers. The other kinds are made of what the bin keeps
LEAST_VAL_RECORDS = 10
LEAST_VAL_TOKENS = 10_000
LEAST_CORPUS_RECORDS = 20


def ledger_of(entries: Iterable[DomainEntry], *kinds: str) -> ShardEntry:
    """The sum of these domains' ledgers of these kinds of shard."""
    total = ShardEntry()
    for entry in entries:
        for ledger in map(entry.ledger, kinds):
            if ledger.read:
                total += ShardEntry(**{name: getattr(ledger, name) for name in ShardEntry.__struct_fields__})
    return total


def lacks_validation(ledger: ShardEntry, val_fraction: float, *, is_declared: bool = False) -> bool:
    """Whether a validation split is wanted and too small. A trial corpus is too small in every way, and is not told."""
    is_wanted = is_declared or (val_fraction > 0 and ledger.kept >= LEAST_CORPUS_RECORDS)
    return is_wanted and ledger.val_documents < LEAST_VAL_RECORDS and ledger.val_tokens < LEAST_VAL_TOKENS


def derived_kinds(manifest: Manifest) -> list[str]:
    """The kinds of shard that are made of the bin's records, and that read any."""
    kinds = [kind for kind in manifest.shards if kind not in RECORD_KINDS]
    return [kind for kind in kinds if ledger_of(manifest.domains.values(), kind).read]


def totals_of(manifest: Manifest) -> dict[str, int]:
    """Each record counts once in the first five, text and speech alike. The others are of the derived kinds."""
    return _totals(list(manifest.domains.values()), _whole_ledgers(manifest))


def totals_by_domain(manifest: Manifest) -> dict[str, dict[str, int]]:
    """The same figures for each domain."""
    whole = _whole_ledgers(manifest)
    return {name: _totals([entry], whole) for name, entry in manifest.domains.items()}


def _whole_ledgers(manifest: Manifest) -> dict[str, ShardEntry]:
    return {kind: ledger_of(manifest.domains.values(), kind) for kind in derived_kinds(manifest)}


def _totals(entries: list[DomainEntry], whole: dict[str, ShardEntry]) -> dict[str, int]:
    records = ledger_of(entries, *RECORD_KINDS)
    totals = {
        "read": records.read,
        "kept": records.kept,
        "dropped": records.read - records.kept,
        "tokens": records.tokens,
        "val tokens": records.val_tokens,
    }
    for kind in whole:
        ledger = ledger_of(entries, kind)
        totals[kind] = ledger.kept
        if whole[kind].dropped:
            totals[f"{kind} dropped"] = ledger.read - ledger.kept
        if whole[kind].truncated:
            totals[f"{kind} truncated"] = ledger.truncated
    return totals
