"""One domain's merge: the order of the rules, and the files that say what they decided."""

from collections import Counter
from functools import partial

import lz4.frame
import msgspec
import numpy as np

from molecule_assets.cleaning.apply_rules import AnnotatedChunk
from molecule_assets.cleaning.deciding import dedup, near, origins, questions, splits
from molecule_assets.cleaning.deciding.columns import decided_columns, judged_columns
from molecule_assets.cleaning.deciding.limits import apply_limits
from molecule_assets.cleaning.deciding.lookup import Lookup, signatures_of
from molecule_assets.cleaning.deciding.row_ranges import RowRanges, count_row_ranges
from molecule_assets.cleaning.deciding.verdicts import (
    CAUSES_FILE,
    IDS_FILE,
    LOST_PAIRS_FILE,
    PAIRS_FILE,
    QUESTIONS_FILE,
    SIDES_FILE,
    STANDING,
    STANDINGS_FILE,
    VERDICTS_FILE,
    Merge,
    Verdict,
    pack_standings,
)
from molecule_assets.core.columns import pack_columns
from molecule_assets.distilling import fitting, pairing, pass_rates, select
from molecule_assets.distilling.merge.account import Account, account_for
from molecule_assets.distilling.merge.judge import RESULT, Survey, judge
from molecule_assets.distilling.merge.teachers import teacher_entries
from molecule_assets.distilling.unanswered import as_requests
from molecule_assets.engine.exchange import Exchange, Shared, collect, joined
from molecule_assets.engine.inputs import Stored, StoredSlice
from molecule_assets.engine.tasks import CallAll, ShuffleTask
from molecule_assets.reading.chunks import Flag
from molecule_assets.reading.fingerprints import ASKED, ASKED_AS_VAL, GOLD_AS_ASKED, MADE_FROM, REFERENCE
from molecule_assets.recipe.settings import SelectSettings
from molecule_assets.release.ledger import LEDGER_FILE, UNANSWERED_FILE, UNANSWERED_INDEX_FILE
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store


class MergeDomain(ShuffleTask[Merge], frozen=True):
    step, version, activity = "merge", 22, "Merging"
    chunks: list[AnnotatedChunk]
    select: SelectSettings | None
    near_threshold: float | None
    val_fraction: float
    borrowed: dict[str, StoredSlice]  # the golds that each chunk takes from the others, by its key

    @property
    def is_large(self) -> bool:
        return count_row_ranges(sum(annotated.chunk.rows for annotated in self.chunks)) > 1

    def run_passes(self, store: Store, draft: Draft, exchange: Exchange, call_all: CallAll) -> Merge:
        row_ranges = RowRanges(
            store, exchange, call_all, self.chunks, judged_columns(self.select) | decided_columns(self.select)
        )
        lookup = exchange.share(Lookup.of(store, self.chunks))
        survey = judge(row_ranges, self.select)
        self._decide(row_ranges, lookup, survey)
        return self._write(store, draft, row_ranges, lookup, survey)

    def _lists_unanswered(self, survey: Survey) -> bool:
        return bool(self.select or survey.flags & Flag.PROMPT_ALONE)

    def _decide(self, row_ranges: RowRanges, lookup: Shared[Lookup], survey: Survey) -> None:
        """Apply the rules in order.

        A record goes for the first rule that it fails, so none is lost as a copy of a wrong or filtered one.
        """
        verify = self.select and self.select.verify
        uses = {annotated.use for annotated in self.chunks}
        fingerprints = {name for annotated in self.chunks for name in annotated.chunk.fingerprints}
        if ASKED_AS_VAL in fingerprints:
            uses.add("val")
        has_rejections = survey.flags & (Flag.HAS_REJECTED | Flag.MARKED_BAD)
        limits = dict(annotated.limit for annotated in self.chunks if annotated.limit)
        if limits:
            apply_limits(row_ranges, limits)
        if MADE_FROM in fingerprints:
            origins.follow_documents(row_ranges)
        if ASKED in fingerprints:
            origins.follow_prompts(row_ranges)
        drops_unchecked = self.select and self.select.unchecked == "drop"
        if verify == "majority":
            select.count_votes(row_ranges)
            if drops_unchecked:
                select.drop_disputed(row_ranges)
        if self.select and verify:
            select.drop_wrong(row_ranges)
            if drops_unchecked and (survey.flags & Flag.HAS_GOLD or GOLD_AS_ASKED in fingerprints):
                select.drop_unchecked(row_ranges)
            pass_rates.note_pass_rates(row_ranges, self.select.pass_rate)
            select.note_gold_conflicts(row_ranges)
            if survey.has_filtered or ASKED in fingerprints:  # origins.py filters rows of the journal too
                select.hide_filtered_golds(row_ranges)
        if has_rejections:
            dedup.drop_rejected(row_ranges)
        dedup.drop_copies(row_ranges)
        if self.near_threshold is not None:
            near.drop_near_copies(row_ranges, lookup, self.near_threshold)
        if self.select and self.val_fraction:  # selection groups prompts that differ only in that
            splits.ignore_space_around_prompts(row_ranges)
        questions.choose_questions(row_ranges, fingerprints)
        if "val" in uses:
            splits.hold_out(row_ranges)
        if survey.has_unjudged:  # this late, so that no judge is paid for what would be dropped
            select.drop_unjudged(row_ranges)
        if self.select and self.select.keep != "all":
            select.keep_best(row_ranges, self.select.keep)
        if self.val_fraction or "val" in uses:
            splits.split(
                row_ranges,
                self.val_fraction,
                declares_training="train" in uses,
                has_references=REFERENCE in fingerprints,
            )
        if MADE_FROM in fingerprints:  # again, now that the documents are settled and split
            origins.follow_documents(row_ranges)
        if has_rejections or (self.select and self.select.pairs):
            pairing.pair_answers(row_ranges, self.select, survey)
        if self.select and (self.select.keep != "all" or self.select.pairs):
            fitting.note_standings(row_ranges, with_wrong=self.select.pairs)
        if self._lists_unanswered(survey):
            select.note_unanswered(row_ranges)

    def _write(
        self, store: Store, draft: Draft, row_ranges: RowRanges, lookup: Shared[Lookup], survey: Survey
    ) -> Merge:
        is_by_score = pairing.is_by_score(self.select, survey)
        accounts = row_ranges.each(partial(account_for, lookup, self.select, is_by_score))
        counts = np.zeros(len(Verdict), np.int64)
        reasons = Counter[str]()
        with draft.open(VERDICTS_FILE) as verdicts, draft.open(LEDGER_FILE) as ledger:
            for account in accounts:
                verdicts.write(account.verdicts)
                for lines in collect([account.ledger])["compressed"]:
                    ledger.write(lz4.frame.decompress(lines))
                counts += np.bincount(account.verdicts, minlength=len(Verdict))
                reasons.update(account.reasons)
        _write_for_holding_out(draft, accounts)
        _write_lost_pairs(draft, accounts)
        with draft.open(CAUSES_FILE) as causes:
            for account in accounts:
                causes.write(account.causes)
        pairs = np.concatenate([account.pairs for account in accounts])
        if len(pairs):
            draft.write(PAIRS_FILE, pairs[np.lexsort((pairs["rejected"], pairs["chosen"]))])
        standings = _write_for_selection(draft, accounts) if self.select else 0
        unanswered = np.concatenate([account.unanswered for account in accounts])
        if self._lists_unanswered(survey):
            hiding = np.concatenate([account.unanswered_hiding_gold for account in accounts])
            draft.write(UNANSWERED_INDEX_FILE, np.concatenate([account.unanswered_index for account in accounts]))
            with draft.open(UNANSWERED_FILE) as file:
                for lines in as_requests(store, self.chunks, unanswered, self.borrowed, set(hiding.tolist())):
                    file.write(lines)
        conflicts = np.concatenate([account.gold_conflicts for account in accounts])
        first_conflict = np.sort(conflicts[:1].ravel())
        return Merge(
            [annotated.chunk for annotated in self.chunks],
            read=int(counts.sum()),
            kept=int(counts[Verdict.TRAIN] + counts[Verdict.VAL]),
            dropped=dict(sorted(reasons.items())),
            filtered=int(counts[Verdict.FILTERED]),
            val_records=int(counts[Verdict.VAL]),
            train_bytes=sum(account.train_bytes for account in accounts),
            val_fraction=self.val_fraction,
            declares_val=any(map(_declares_val, self.chunks)),
            signatures=signatures_of(self.chunks),
            checked=list(map(_results_of, self.chunks)),
            source_names=[annotated.teacher for annotated in self.chunks],
            ranked_by=self.select.by[0].removeprefix("-") if self.select and is_by_score else None,
            teachers=teacher_entries([account.teachers for account in accounts]),
            pairs=len(pairs),
            standings=standings,
            unanswered=len(unanswered) if self._lists_unanswered(survey) else None,
            prompts_alone=bool(survey.flags & Flag.PROMPT_ALONE),
            gold_conflicts=len(conflicts),
            first_gold_conflict=list(map(lookup().places(first_conflict), first_conflict.tolist())),
            made_from=[holder for account in accounts for holder in account.ledger_holders],
        )


def _results_of(annotated: AnnotatedChunk) -> Stored | None:
    holder = annotated.holder_of(RESULT)
    return Stored(holder.key) if holder else None


def _declares_val(annotated: AnnotatedChunk) -> bool:
    return bool(annotated.use == "val" and annotated.chunk.rows) or ASKED_AS_VAL in annotated.chunk.fingerprints


def _write_lost_pairs(draft: Draft, accounts: list[Account]) -> None:
    lost = collect([account.lost_pairs for account in accounts])
    by_record = dict(zip(lost["record"].tolist(), lost["lost_pair"].tolist(), strict=True))
    draft.write(LOST_PAIRS_FILE, msgspec.msgpack.encode(by_record))


def _write_for_selection(draft: Draft, accounts: list[Account]) -> int:
    """Write the pass rates and the standings, and return how many standings there are."""
    count = 0
    with draft.open(pass_rates.RATES_FILE) as rates, draft.open(STANDINGS_FILE) as standings:
        for account in accounts:
            assert account.rates and account.standings
            rates.write(collect([account.rates])["bytes"])
            of_its_range = collect([account.standings])["bytes"].view(STANDING)
            standings.write(pack_standings(of_its_range))
            count += len(of_its_range)
    return count


def _write_for_holding_out(draft: Draft, accounts: list[Account]) -> None:
    with draft.open(SIDES_FILE) as sides, draft.open(IDS_FILE) as ids:
        for account in accounts:
            sides.write(account.sides)
            ids.write(collect([account.kept])["id"])
    draft.write(QUESTIONS_FILE, pack_columns(joined([account.questions for account in accounts])))
