"""How a stage tells the user of the records that it has dropped."""

from collections.abc import Mapping

from molecule_assets.core.errors import place_in_words
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.stage import Metadata, counts_in_words
from molecule_assets.release.ledger import LEDGER_FILE, some_drops

DROPS_SHOWN = 3  # for each reason


def drop_metadata(dropped: Mapping[str, int]) -> Metadata:
    return {"dropped": sum(dropped.values()), "dropped_by_reason": counts_in_words(dropped)}


def drop_examples(build: Build, holders: Mapping[str, Mapping[str, int]], in_release: str) -> Metadata:
    """Some lines of a ledger for each reason, and where a release has them all.

    `holders` are the objects that have its lines, each with its counts by reason.
    """
    table = [
        {"reason": reason, "where": place_in_words(drop.file, drop.line, drop.sample), "detail": drop.detail}
        for holder, dropped in holders.items()
        for reason in dropped
        for drop in some_drops(build.store.path(holder) / LEDGER_FILE, reason, DROPS_SHOWN)
    ]
    return {"first_drops": table, "all_drops": build.store.root / "current" / in_release} if table else {}


def notice_drops(build: Build, domain: str, kind: str, dropped: dict[str, int]) -> None:
    if dropped:
        build.notice(
            f"{domain}: the {kind} shards leave out some records ({counts_in_words(dropped)}). "
            f"See {kind}/{domain}.dropped.jsonl."
        )
