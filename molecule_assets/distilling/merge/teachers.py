"""The table of teachers: how each one's answers fared in a domain, and what they cost."""

from collections.abc import Iterator, Sequence

import numpy as np

from molecule_assets.cleaning.apply_rules import AnnotatedChunk
from molecule_assets.cleaning.deciding.columns import Grade, has, is_alive
from molecule_assets.engine.exchange import Table
from molecule_assets.reading.asked import load_requests
from molecule_assets.reading.chunks import Flag, RecordType
from molecule_assets.release.manifest import TeacherEntry
from molecule_assets.store.objects import Store


def teacher_sums(
    store: Store, annotated: AnnotatedChunk, records: Table, selects: bool
) -> Iterator[tuple[str, np.ndarray]]:
    """Each teacher's figures in a chunk, in the order in which `teacher_entries` takes them.

    An answer is correct or wrong whether or not a filter, a limit or dedup then drops it.
    """
    grades = np.where(has(records, Flag.TEST_SPLIT), Grade.UNCHECKED, records["grade"])
    names = annotated.teachers
    has_no_verdict = np.isin(grades, (Grade.TOO_SLOW, Grade.NO_RESULT))
    is_made_document = records["is_made"] & (records["type"] == RecordType.DOCUMENT)
    is_answer = (records["is_answer"] | is_made_document) & ~has_no_verdict & ~has(records, Flag.TEST_SPLIT)
    if not (annotated.is_teacher_data or annotated.teacher or (selects and is_answer.any())):
        return
    is_failure = (records["type"] == RecordType.DROP) & ~has(records, Flag.SET_ASIDE) | has_no_verdict
    if annotated.chunk.has_prompts_to_ask:  # an unreadable question is no teacher's failure
        is_failure &= records["teacher"] != 0
    measures = (is_answer, is_failure, grades == Grade.RIGHT, grades == Grade.WRONG, is_alive(records) & is_answer)
    sums = [
        np.bincount(records["teacher"], weights, len(names))
        for weights in (*measures, records["answer_chars"] * is_answer)
    ]
    rows, requests = load_requests(store, annotated.chunk)
    for name in ("input_tokens", "output_tokens", "cost"):
        sums.append(np.bincount(records["teacher"][rows], requests[name], len(names)))
    yield from zip(names, np.transpose(sums), strict=True)


def teacher_entries(by_row_range: Sequence[dict[str, np.ndarray]]) -> dict[str, TeacherEntry]:
    entries = {}
    for name in sorted({name for teachers in by_row_range for name in teachers}):
        *counts, cost = np.sum([teachers[name] for teachers in by_row_range if name in teachers], axis=0)
        usable, failures, correct, wrong, kept, characters, input_tokens, output_tokens = map(int, counts)
        if usable or failures or input_tokens:
            entries[name] = TeacherEntry(
                answers=usable + failures,
                failures=failures,
                correct=correct,
                wrong=wrong,
                unchecked=usable - correct - wrong,
                kept=kept,
                mean_chars=round(characters / max(1, usable)),
                input_tokens=input_tokens,
                output_tokens=output_tokens,
                cost=round(float(cost), 6),
            )
    return entries
