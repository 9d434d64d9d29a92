"""Whatever says that an answer is bad or unfinished drops it or is named, and what was obeyed is not named."""

from pathlib import Path

import pytest

from molecule_assets import MoleculeError
from molecule_assets.core.records import drop_of
from molecule_assets.reading.discovery.splits import is_named_as_test, uses_by_name
from molecule_assets.reading.rows.unread import KeyAudit
from molecule_assets.reading.shapes import to_benchmark_records, to_records
from tests.support import ONE_DOMAIN, sentences

ASKED = {"prompt": "问"}
PAIR = ASKED | {"response": "答"}
TWO = ASKED | {"responses": ["差", "答"]}
USER, BOT = {"role": "user", "content": "问"}, {"role": "assistant", "content": "答"}
TEACHER = "data/teacher_math.jsonl"


def read(row):
    """Each record's labelled text or its reason for being dropped, and the keys that were not read."""
    records, audit = to_records(row, None)[1], KeyAudit()
    audit.add_row(1, row, records, ())
    return [
        "".join(turn.content for turn in one.turns if turn.role == "assistant" and turn.train)
        if drop_of(one) is None
        else drop_of(one).reason
        for one in records
    ], list(audit.keys)


@pytest.mark.parametrize(
    ("row", "outcomes"),
    [
        (TWO | {"correctness_math_verify": [False, True]}, ["marked_bad", "答"]),
        (TWO | {"stop_reason": ["max_tokens", "end_turn"]}, ["truncated", "答"]),
        (
            ASKED | {"responses": [{"text": "差", "is_correct": False}, {"text": "答", "is_correct": True}]},
            ["marked_bad", "答"],
        ),
        (
            ASKED | {"responses": [{"text": "差"}, {"text": "答"}], "finish_reasons": ["length", "stop"]},
            ["truncated", "答"],
        ),
        (PAIR | {"extra": {"finish_reason": "length"}}, ["truncated"]),
        (PAIR | {"metadata": '{"finish_reason": "length"}'}, ["truncated"]),
        (PAIR | {"metadata": {"truncated": True}}, ["truncated"]),
        (PAIR | {"finish_reason": "stop", "native_finish_reason": "MAX_TOKENS"}, ["truncated"]),
        (PAIR | {"finish_reason": "stop", "stop_reason": "###", "usage": {"accepted_tokens": 9}}, ["答"]),
        *((PAIR | bad, ["marked_bad"]) for bad in ({"chosen": False}, {"rejected": True}, {"acc": False})),
        *((PAIR | bad, ["marked_bad"]) for bad in ({"correct": "No"}, {"is_correct": 0}, {"label": "undesirable"})),
        (PAIR | {"metadata": {"is_correct": False}}, ["marked_bad"]),
        (PAIR | {"is_correct": 1}, ["答"]),
        (ASKED | {"response": "False", "is_correct": False}, ["marked_bad"]),
        (ASKED | {"completion": "True", "label": False}, ["marked_bad"]),
        (ASKED | {"completion": "False", "label": False}, ["False"]),
        ({"chosen": [USER, BOT], "rejected": [USER, BOT], "is_valid": False}, ["marked_bad"]),
        (ASKED | {"completions": ["一", "二"], "labels": [True, True]}, ["一\n二"]),
        (ASKED | {"completions": ["一", "二"], "labels": [False, True]}, ["marked_bad"]),
        *(
            ({"messages": [USER, BOT | off, USER, BOT]}, ["答"])
            for off in ({"masked": True}, {"loss_mask": 0}, {"label": False})
        ),
        ({"instruction": "Fix the bug.", "code": "def f(): retrun 1"}, ["unknown_shape"]),
        ({"instruction": "Write f.", "code": "def f(): return 1"}, ["def f(): return 1"]),
    ],
)
def test_what_is_understood_is_obeyed_with_no_warning(row, outcomes):
    assert read(row) == (outcomes, [])


@pytest.mark.parametrize(
    ("more", "key"),
    [
        ({"raw": {"choices": [{"finish_reason": "length"}]}}, "raw.choices[].finish_reason"),
        ({"usage": {"finish_reason": "length"}}, "usage.finish_reason"),
        ({"response_finish_reason": "length"}, "response_finish_reason"),
        ({"status": "rejected"}, "status"),
        ({"outcome": "wrong"}, "outcome"),
        ({"pass_rate": 0.0}, "pass_rate"),
        ({"correct": 0}, "correct"),
        ({"split": "test"}, "split"),
    ],
)
def test_what_is_only_suspected_is_named(more, key):
    assert read(PAIR | more) == (["答"], [key])


def test_an_answer_that_is_a_sentence_is_not_replaced_by_a_longer_note():
    answer = "Yes, with food, at most three times a day."
    assert read({"question": "问", "answer": answer, "analysis": "A note. " * 9}) == ([answer], ["analysis"])


def test_answers_that_count_from_one_stop_the_build(site):
    rows = [{"question": text, "choices": [*"wxyz"], "answer": 1 + n % 4} for n, text in enumerate(sentences(24))]
    site.write(TEACHER, rows)
    with pytest.raises(MoleculeError, match=r"teacher_math.jsonl: .* count from 1"):
        site.build()


def test_a_verdict_or_stop_reason_that_prepare_leaves_behind_is_named(site):
    site.write(TEACHER, [{"q": text, "r": "答", "label": False, "finish_reason": "length"} for text in sentences(3)])
    site.write("renaming.py", 'def rename(row):\n    return {"prompt": row["q"], "response": row["r"]}\n')
    site.recipe(ONE_DOMAIN + f'teacher = [{{ path = "{TEACHER}", prepare = "renaming:rename" }}]\n')
    site.build()
    assert sorted(site.warnings()) == ["finish_reason", "label"]


def test_no_setting_is_suggested_for_an_answer_with_an_unknown_qualifier(site):
    site.write(TEACHER, [{"question": text, "hallucinated_answer": text[::-1]} for text in sentences(5)])
    with pytest.raises(MoleculeError, match="hallucinated_answer") as stopped:
        site.build()
    assert 'response = "hallucinated_answer"' not in str(stopped.value)


@pytest.mark.parametrize(
    ("train", "other", "use"),
    [
        ("trainset.jsonl", "testset.jsonl", "test"),
        ("train.jsonl", "testData.jsonl", "test"),
        ("train.jsonl", "testA.jsonl", "test"),
        ("wiki.train.raw", "wiki.test.raw", "test"),
        ("train/x/y/a.jsonl", "test/x/y/a.jsonl", "test"),
        ("train.jsonl", "test_driven_development.jsonl", None),
        ("train.jsonl", "gsm8k_test.jsonl", None),
    ],
)
def test_a_test_split_is_held_out_or_named(tmp_path, train, other, use):
    assert uses_by_name([tmp_path / train, tmp_path / other], [Path()]).get(tmp_path / other) == use
    assert use or is_named_as_test(other)
    assert not is_named_as_test(train)


@pytest.mark.parametrize("row", [{"question": {"stem": "问"}}, {"ctx": "问"}, {"turns": [{"content": "问"}]}])
def test_benchmarks_give_their_question_in_their_own_spellings(row):
    assert [turn.content for turn in to_benchmark_records(row, None)[1][0].turns] == ["问"]
