"""Is the checker right about these teachers? Its verdicts on answers from all through a domain, and the pass rates."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from molecule_assets.cleaning.deciding.columns import NO_RATE, Grade
from molecule_assets.core.records import Conversation
from molecule_assets.inspection.report.excerpts import Excerpt, Room, spread
from molecule_assets.inspection.report.plots import Plot, bar_chart
from molecule_assets.inspection.report.stored import Address, Row, StoredDomain, StoredRecord
from molecule_assets.reading.chunks import Flag, RecordType
from molecule_assets.release.ledger import drop_at
from molecule_assets.release.manifest import BIN, ledger_name
from molecule_assets.release.reader import Release

CANDIDATES_IN_A_CHUNK = 24  # of each verdict
MOST_BARS = 11
WRONG, NEVER_RIGHT, RIGHT, NO_RESULT, UNCHECKED = "wrong", "never right", "right", "no result", "unchecked"


@dataclass(frozen=True)
class CheckedAnswer:
    address: Address
    teacher: str
    question: Excerpt
    answer: Excerpt
    result: str | None
    gold: str | None
    samples: int
    passed: int | None
    detail: str | None  # the ledger's, where there is no gold to show


@dataclass(frozen=True)
class Verdicts:
    """The answers that got one verdict, and some of them."""

    verdict: str
    count: int
    examples: list[CheckedAnswer]


@dataclass(frozen=True)
class Checking:
    verdicts: list[Verdicts]
    prompts: int  # that have a pass rate
    never_right: int
    always_right: int
    pass_rates: Plot | None


class _Candidate(NamedTuple):
    place: Row
    prompt: int
    teacher: tuple[object, ...]


def checking_of(release: Release, domain: str, stored: StoredDomain, room: Room) -> Checking | None:
    if not stored.is_checked:
        return None
    counts = Counter[str]()
    candidates: dict[str, list[_Candidate]] = {name: [] for name in (WRONG, NEVER_RIGHT, NO_RESULT, UNCHECKED, RIGHT)}
    answers_by_rate = Counter[tuple[int, int]]()
    for number, (table, causes, rates, is_hidden) in enumerate(stored.tables()):
        answers_by_rate.update(_answers_by_rate(table, rates))
        for verdict, has_it in _by_verdict(table, causes["grade"], rates):
            rows = np.flatnonzero(has_it & ~is_hidden)
            counts[verdict] += len(rows)
            for row in rows[spread(len(rows), CANDIDATES_IN_A_CHUNK)].tolist():
                teacher = _teacher_of(stored, Row(number, row), int(table["teacher"][row]))
                candidates[verdict].append(_Candidate(Row(number, row), int(table["prompt"][row]), teacher))
    groups = []
    prompts_shown: set[int] = set()
    for verdict, some in candidates.items():
        wanted = room.examples if verdict == WRONG else -(-room.examples // 2)
        records = [stored.get(place) for place in _choose(some, wanted, prompts_shown)]
        if counts[verdict]:
            shown = [_shown(release, domain, record, room) for record in records]
            groups.append(Verdicts(verdict, counts[verdict], shown))
    prompts = {rate: round(answers / rate[1]) for rate, answers in answers_by_rate.items()}
    return Checking(
        groups,
        prompts=sum(prompts.values()),
        never_right=sum(count for (passed, _), count in prompts.items() if not passed),
        always_right=sum(count for (passed, samples), count in prompts.items() if passed == samples),
        pass_rates=_plot(prompts) if prompts else None,
    )


def _by_verdict(table: np.ndarray, grades: np.ndarray, rates: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    is_answer = (table["type"] == RecordType.CONVERSATION) & (table["flags"] & Flag.TEST_SPLIT == 0)
    is_wrong = is_answer & (grades == Grade.WRONG)
    yield WRONG, is_wrong
    yield NEVER_RIGHT, is_wrong & (rates["passed"] == 0) & (rates["samples"] > 1)
    yield NO_RESULT, is_answer & (grades == Grade.NO_RESULT)
    yield UNCHECKED, is_answer & (grades == Grade.UNCHECKED)
    yield RIGHT, is_answer & (grades == Grade.RIGHT)


def _answers_by_rate(table: np.ndarray, rates: np.ndarray) -> dict[tuple[int, int], int]:
    """How many of a chunk's samples are to a prompt with each number of right answers and of samples."""
    flags = table["flags"]
    has_failed = (flags & Flag.HAS_PROMPT != 0) & (flags & (Flag.CUT_OFF | Flag.MARKED_BAD) != 0)
    is_sample = ((table["type"] == RecordType.CONVERSATION) | has_failed) & (flags & Flag.TEST_SPLIT == 0)
    rated = rates[is_sample & (rates["passed"] != NO_RATE)]
    both, counts = np.unique(rated["passed"].astype(np.int64) << 32 | rated["samples"], return_counts=True)
    return {divmod(rate, 1 << 32): count for rate, count in zip(both.tolist(), counts.tolist(), strict=True)}


def _teacher_of(stored: StoredDomain, place: Row, number: int) -> tuple[object, ...]:
    chunk = stored.merge.chunks[place.chunk]
    return stored.merge.source_names[place.chunk], chunk.teachers[number - 1] if number else chunk.file_of(place.row)


def _choose(candidates: list[_Candidate], wanted: int, prompts_shown: set[int]) -> list[Row]:
    """One from each equal stretch of the candidates: to a new prompt, and by the teacher that has had fewest."""
    chosen = []
    teachers = Counter[tuple[object, ...]]()
    stretches = min(wanted, len(candidates))
    for number in range(stretches):
        stretch = candidates[number * len(candidates) // stretches : (number + 1) * len(candidates) // stretches]
        best = min(stretch, key=lambda answer: (answer.prompt in prompts_shown, teachers[answer.teacher]))
        chosen.append(best.place)
        prompts_shown.add(best.prompt)
        teachers[best.teacher] += 1
    return chosen


def _shown(release: Release, domain: str, stored: StoredRecord, room: Room) -> CheckedAnswer:
    record = stored.record
    assert isinstance(record, Conversation)
    drop = None if stored.gold else drop_at(release.path / ledger_name(domain, BIN), *stored.address)
    return CheckedAnswer(
        stored.address,
        stored.teacher,
        question=room.quote(record.turns[record.prompt_length - 1].content),
        answer=room.quote(record.last_answer.text),
        result=stored.result,
        gold=stored.gold,
        samples=stored.samples,
        passed=None if stored.passed == NO_RATE else stored.passed,
        detail=drop.detail if drop and drop.reason == "wrong_answer" else None,
    )


def _plot(prompts: dict[tuple[int, int], int]) -> Plot:
    """A bar for each number of right answers if all prompts have the same few samples, and else for each tenth."""
    sizes = {samples for _, samples in prompts}
    steps = max(sizes) if len(sizes) == 1 and max(sizes) < MOST_BARS else MOST_BARS - 1
    never, sometimes = [0] * (steps + 1), [0] * (steps + 1)
    for (passed, samples), count in prompts.items():
        if passed:  # the first bar is for no right answer alone, and the last for no wrong one
            sometimes[steps if passed == samples else min(steps - 1, max(1, round(steps * passed / samples)))] += count
        else:
            never[0] += count
    are_counts = sizes == {steps}
    labels = [f"{step} of {steps}" if are_counts else f"{step / steps:.0%}" for step in range(steps + 1)]
    return bar_chart(labels, {"unsolved": never, "solved": sometimes})
