"""The last pass: turn what was decided about a row range into its verdicts, its lines of the ledger and its counts."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from molecule_assets.cleaning.deciding.columns import NOBODY, is_alive
from molecule_assets.cleaning.deciding.lookup import Lookup
from molecule_assets.cleaning.deciding.row_ranges import RowRange
from molecule_assets.cleaning.deciding.splits import sides_of
from molecule_assets.cleaning.deciding.verdicts import CAUSE, Cause, Verdict
from molecule_assets.distilling.fitting import standings_among
from molecule_assets.distilling.merge.ledger_lines import LedgerLines, ledger_lines
from molecule_assets.distilling.merge.teachers import teacher_sums
from molecule_assets.distilling.pairing import pairs_among
from molecule_assets.distilling.pass_rates import rates_of
from molecule_assets.distilling.unanswered import index_of
from molecule_assets.engine.exchange import Partitions, Shared, Table, take
from molecule_assets.engine.inputs import Stored
from molecule_assets.recipe.settings import SelectSettings


@dataclass(frozen=True)
class Account:
    verdicts: np.ndarray
    causes: np.ndarray  # a CAUSE for each record
    ledger: Partitions  # with one column, `compressed`, which has the lines of each chunk
    ledger_holders: list[Stored]
    reasons: Counter[str]
    train_bytes: int
    teachers: dict[str, np.ndarray]  # as `teacher_sums` counts
    pairs: np.ndarray
    unanswered: np.ndarray
    unanswered_hiding_gold: np.ndarray
    unanswered_index: np.ndarray
    gold_conflicts: np.ndarray  # two records in each row
    sides: np.ndarray
    questions: Table  # the `record`s whose `question` is not their `opening`
    kept: Partitions  # with one column, `id`
    lost_pairs: Partitions  # the `record`s that have a `lost_pair`
    rates: Partitions | None  # these two under `[select]`, with one column, `bytes`
    standings: Partitions | None


def account_for(lookup: Shared[Lookup], select: SelectSettings | None, by_score: bool, row_range: RowRange) -> Account:
    records = row_range.load()
    verdicts = np.where(is_alive(records), records["side"], np.uint8(Verdict.DROPPED))
    verdicts[records["cause"] == Cause.FILTERED] = Verdict.FILTERED
    place_of = lookup().places(records["instead"][records["instead"] != NOBODY])
    ledger: list[LedgerLines] = []
    teachers: dict[str, np.ndarray] = {}
    for annotated, span in row_range.spans():
        in_chunk = {name: column[span] for name, column in records.items()}
        if not is_alive(in_chunk).all():
            ledger.append(ledger_lines(row_range.store, annotated, in_chunk, place_of))
        for name, sums in teacher_sums(row_range.store, annotated, in_chunk, bool(select)):
            teachers[name] = teachers.get(name, 0) + sums
    in_conflict = records["other_gold"] != NOBODY
    causes = np.empty(len(verdicts), CAUSE)
    causes["cause"], causes["grade"] = records["cause"], records["grade"]
    return Account(
        verdicts,
        causes,
        row_range.exchange.keep({"compressed": np.array([lines.compressed for lines in ledger], object)}),
        [lines.holder for lines in ledger if lines.holder],
        sum((Counter(lines.reasons) for lines in ledger), Counter()),
        int(records["bytes"][verdicts == Verdict.TRAIN].sum()),
        teachers,
        pairs_among(records),
        records["record"][records["is_unanswered"]],
        records["record"][records["is_unanswered"] & records["hides_gold"]],
        index_of(take(records, records["is_unanswered"]), is_checked=bool(select and select.verify)),
        np.stack([records["record"][in_conflict], records["other_gold"][in_conflict]], axis=1),
        sides_of(row_range, records),
        take(records, records["question"] != records["opening"], ["record", "question"]),
        row_range.exchange.keep(take(records, is_alive(records), ["id"])),
        row_range.exchange.keep(take(records, records["lost_pair"].astype(bool), ["record", "lost_pair"])),
        row_range.exchange.keep({"bytes": rates_of(records).view(np.uint8)}) if select else None,
        row_range.exchange.keep({"bytes": standings_among(records, by_score).view(np.uint8)}) if select else None,
    )
