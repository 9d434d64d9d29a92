"""Checks of a domain's ledger, for any kind of shard."""

from collections.abc import Iterator

from molecule_assets.cleaning.deciding.verdicts import Merge
from molecule_assets.core.errors import counted
from molecule_assets.release.ledger import LEDGER_FILE, heavy_loss, read_drops
from molecule_assets.release.totals import lacks_validation
from molecule_assets.release.verify import ledger_problems
from molecule_assets.shards.checks import Check, CheckedDomain
from molecule_assets.store.objects import Store


def _balances(store: Store, domain: CheckedDomain) -> Iterator[str]:
    drops = (drop for holder in domain.ledger_holders for drop in read_drops(store.path(holder.key) / LEDGER_FILE))
    return ledger_problems("the ledger", domain.ledger, drops)


def _has_data(store: Store, domain: CheckedDomain) -> Iterator[str]:
    if not domain.ledger.tokens:
        yield "has no training data, so its bin is empty"


def _drop_rate(store: Store, domain: CheckedDomain) -> Iterator[str]:
    loss = heavy_loss(domain.ledger.read, domain.ledger.dropped, domain.rows)
    if loss:
        yield loss


def _validation_size(store: Store, domain: CheckedDomain) -> Iterator[str]:
    merge = store.summary(domain.merge.key, Merge)
    entry = domain.ledger
    advice = (
        "Add to its validation files"
        if merge.declares_val
        else 'Raise val_fraction, or give it a source with use = "val"'
    )
    if lacks_validation(entry, merge.val_fraction, is_declared=merge.declares_val):
        rows = counted(entry.val_documents, domain.rows.removesuffix("s"))
        size = f"{rows} and {entry.val_tokens:,} tokens"
        yield f"its validation split has {size}, too few for a loss to mean anything. {advice}"


LEDGER_BALANCES = Check(
    "ledger_balances", "Read equals kept plus dropped, and every drop is listed.", blocking=True, problems=_balances
)
HAS_DATA = Check("has_data", "The domain has training data.", blocking=False, problems=_has_data)
DROP_RATE = Check(
    "drop_rate", "At most a fifth is dropped, beside what the recipe sets aside.", blocking=False, problems=_drop_rate
)
VALIDATION_SIZE = Check(
    "validation_size",
    "The validation split is large enough to mean something.",
    blocking=False,
    problems=_validation_size,
)
