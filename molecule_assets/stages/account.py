"""Write down what was decided for a domain: its verdicts, ledger, teachers, pairs and unanswered prompts."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

import msgspec
import numpy as np

from molecule_assets.columns import Columns
from molecule_assets.engine.tasks import Task
from molecule_assets.records import Conversation, Drop, Record, Turn, drop_of
from molecule_assets.release.ledger import DroppedRecord, encode_drops
from molecule_assets.release.manifest import TeacherEntry
from molecule_assets.settings import SelectSettings
from molecule_assets.stages.chunks import Flag, RecordType, load_records
from molecule_assets.stages.decide import Decision
from molecule_assets.stages.domain_table import ChunkToMerge
from molecule_assets.stages.pairing import find_pairs
from molecule_assets.stages.repeats import FindRepeats, SortIds
from molecule_assets.stages.select import EXPECTED, RESULT, RIGHT, TOO_SLOW, VERIFY, WRONG, first_for_prompt
from molecule_assets.stages.verdicts import (
    CHECK_TIMEOUT,
    LEDGER_FILE,
    PAIRS_FILE,
    UNANSWERED_FILE,
    VERDICTS_FILE,
    Cause,
    Merge,
    Verdict,
)
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store

SHOWN_CHARACTERS = 80
NO_GOOD = (Cause.WRONG, Cause.TIMED_OUT, Cause.REJECTED_ELSEWHERE)
# For a record that is dropped because of another: the reason, and the start of the detail.
INSTEAD = {
    Cause.COPY: ("duplicate", "same as"),
    Cause.NEAR_COPY: ("near_duplicate", "resembles"),
    Cause.HELD_OUT_PROMPT: ("duplicate", "has the prompt of the validation record"),
    Cause.NOT_CHOSEN: ("not_chosen", "the best answer to its prompt is"),
    Cause.REJECTED_ELSEWHERE: ("marked_bad", "the same answer is rejected at"),
}


class MergeDomain(Task[Merge], frozen=True):
    step, version, activity = "merge", 7, "Merging"
    chunks: list[ChunkToMerge]
    select: SelectSettings | None
    near_threshold: float | None
    val_fraction: float
    sorted_ids: list[SortIds]  # named here too, so that gc keeps them
    repeats: list[FindRepeats]

    def run(self, store: Store, draft: Draft) -> Merge:
        repeated_ids = np.concatenate([task.load(store) for task in self.repeats]) if self.repeats else None
        decision = Decision(store, self.chunks, self.select, self.near_threshold, self.val_fraction, repeated_ids)
        table, verdicts, is_kept = decision.table, decision.verdicts, decision.is_kept
        draft.write(VERDICTS_FILE, verdicts)
        reasons, place_of = Counter[str](), decision.places_of(decision.instead[decision.instead >= 0])
        with draft.open(LEDGER_FILE) as ledger:
            for number in range(len(self.chunks)):
                drops = list(_drops(store, decision, number, place_of))
                reasons.update(drop.reason for drop in drops)
                ledger.write(encode_drops(drops))
        if len(pairs := find_pairs(decision)):
            draft.write(PAIRS_FILE, pairs)
        unanswered = _unanswered(decision) if self.select else np.empty(0, np.int64)
        if self.select:
            with draft.open(UNANSWERED_FILE) as file:
                for lines in _as_requests(store, decision, unanswered):
                    file.write(lines)
        conflicts = decision.answers.gold_conflicts(table["prompt"])
        return Merge(
            [(one.file, one.chunk) for one in self.chunks],
            read=len(table),
            kept=int(np.count_nonzero(is_kept)),
            dropped=dict(sorted(reasons.items())),
            filtered=len(decision.filtered),
            val_records=int(np.count_nonzero(verdicts == Verdict.VAL)),
            train_bytes=sum(
                int(own["bytes"][verdicts[span] == Verdict.TRAIN].sum()) for _, span, own in table.by_chunk()
            ),
            val_fraction=self.val_fraction,
            declares_val=bool(decision.is_val.any()),
            teachers=_teachers(decision, is_kept),
            pairs=len(pairs),
            unanswered=len(unanswered) if self.select else None,
            gold_conflicts=len(conflicts),
            first_gold_conflict=list(map(decision.places_of(first := conflicts[:1].ravel()), first.tolist())),
        )


def _drops(store: Store, decision: Decision, number: int, place_of: Callable[[int], str]) -> Iterator[DroppedRecord]:
    """One chunk's lines of the ledger."""
    one, start = decision.chunks[number], decision.starts[number]
    causes = decision.causes[start : start + one.chunk.rows]
    if not len(rows := np.flatnonzero(causes != Cause.NONE)):
        return
    records = load_records(store, one.chunk.records) if one.chunk.dropped else None
    checked = _verifier_s_columns(store, one) if (causes == Cause.WRONG).any() else {}
    places = (table := decision.table.of_chunk(number))[rows]
    for row, cause, line, sample in zip(
        rows.tolist(), causes[rows].tolist(), places["line"].tolist(), places["sample"].tolist(), strict=True
    ):
        if records and (as_read := drop_of(records[row])):
            drop = as_read
            if cause == Cause.FILTERED and drop.reason == "marked_bad":
                drop = Drop(drop.reason, f"{drop.detail}; in no pair ({decision.filtered[start + row].reason})")
        elif cause == Cause.FILTERED:
            drop = decision.filtered[start + row]
        elif cause == Cause.OVER_LIMIT:
            drop = Drop("over_limit", f"its source's limit is {one.limit[1] if one.limit else 0:,}")
        elif cause == Cause.WRONG:
            drop = _wrong_answer(decision, checked, row, table[row])
        elif cause == Cause.TIMED_OUT:
            drop = Drop(CHECK_TIMEOUT, "select.verify did not finish within its limits")
        else:
            reason, words = INSTEAD[Cause(cause)]
            drop = Drop(reason, f"{words} {place_of(int(decision.instead[start + row]))}")
        yield DroppedRecord(one.file_of(row), line, drop.reason, drop.detail, sample)


def _verifier_s_columns(store: Store, chunk: ChunkToMerge) -> Columns:
    return next(task for task, _ in chunk.steps if task and task.annotator.step == VERIFY).load(store).columns


def _wrong_answer(decision: Decision, checked: Columns, row: int, place: np.void) -> Drop:
    """It ends with the answer's id, since a pair may train on it and `trace` prints none for a dropped record."""
    result = checked[RESULT][row]
    detail = "it gives no result" if result is None else f"its result is {str(result)[:SHOWN_CHARACTERS]}"
    if gold := checked[EXPECTED][row]:
        detail += f", and the gold is {gold}"
    elif majority := decision.answers.majorities.get(int(place["prompt"])):
        detail += f", and the majority's is {majority[:SHOWN_CHARACTERS]}"
    return Drop("wrong_answer", f"{detail}; id {place['hash'][0]:016x}")


def _teachers(decision: Decision, is_kept: np.ndarray) -> dict[str, TeacherEntry]:
    """An answer is correct or wrong whether or not a filter, a limit or dedup then drops it."""
    totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(6))
    for number, (one, start) in enumerate(zip(decision.chunks, decision.starts, strict=False)):
        verdicts = decision.answers.verdicts[span := slice(start, start + one.chunk.rows)]
        is_answer = decision.is_answer[span] & (verdicts != TOO_SLOW)
        if not (one.is_teacher_data or one.teacher or (decision.select and is_answer.any())):
            continue
        table = decision.table.of_chunk(number)
        is_failure = (table["type"] == RecordType.DROP) & (table["flags"] & Flag.SET_ASIDE == 0)
        is_failure |= verdicts == TOO_SLOW
        measures = (is_answer, is_failure, verdicts == RIGHT, verdicts == WRONG, is_kept[span] & is_answer)
        names = one.teachers
        sums = [
            np.bincount(table["teacher"], weights, len(names))
            for weights in (*measures, table["answer_chars"] * is_answer)
        ]
        for name, own in zip(names, np.transpose(sums), strict=True):
            totals[name] += own
    entries = {}
    for name, own in sorted(totals.items()):
        usable, failures, correct, wrong, kept, characters = map(int, own)
        if usable or failures:
            mean = round(characters / max(1, usable))
            entries[name] = TeacherEntry(
                usable + failures, failures, correct, wrong, usable - correct - wrong, kept, mean
            )
    return entries


def _unanswered(decision: Decision) -> np.ndarray:
    """One record for each prompt that has only wrong, bad or failed answers. No filtered one is among them."""
    table, causes = decision.table, decision.causes
    failed = np.flatnonzero(np.isin(causes, NO_GOOD) | ((causes == Cause.AS_READ) & decision.has(Flag.HAS_PROMPT)))
    good = np.flatnonzero(decision.is_answer & ~np.isin(causes, (*NO_GOOD, Cause.FILTERED)))
    failed = failed[first_for_prompt(table, good, failed) < 0]
    with_gold_first = failed[np.argsort(~decision.has(Flag.HAS_GOLD)[failed], kind="stable")]
    return np.sort(with_gold_first[np.unique(table["prompt"][with_gold_first], return_index=True)[1]])


def _as_requests(store: Store, decision: Decision, records: np.ndarray) -> Iterator[bytes]:
    bounds = np.searchsorted(records, decision.starts)
    for number in np.flatnonzero(np.diff(bounds)).tolist():
        one, table = decision.chunks[number], decision.table.of_chunk(number)
        loaded = load_records(store, one.chunk.records)
        rows = (records[bounds[number] : bounds[number + 1]] - decision.starts[number]).tolist()
        yield msgspec.json.Encoder().encode_lines(
            _as_request(loaded[row], one.file_of(row), table[row]) for row in rows
        )


def _as_request(record: Record, file: str, place: np.void) -> dict[str, object]:
    """With an answer added, as `response` or as one more message, it is a row that can be read again."""
    assert isinstance(record, Conversation)
    extras = {"tools": record.tools and json.loads(record.tools), "gold": record.gold}
    messages = list(map(_as_message, record.turns[: record.prompt_length]))
    row = {"id": f"{place['prompt']:016x}", "messages": messages, **{key: one for key, one in extras.items() if one}}
    return row | {"file": file, "line": int(place["line"])}


def _as_message(turn: Turn) -> dict[str, object]:
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in turn.tool_calls
    ]
    extras = {"reasoning_content": turn.reasoning, "tool_calls": calls, "tool_call_id": turn.tool_call_id}
    return {"role": turn.role, "content": turn.content, **{key: one for key, one in extras.items() if one}}
