"""Only what the journal lacks is asked, and nothing that would be dropped."""

import json
import re
import shutil
from collections import Counter

import pytest

from molecule_assets import MoleculeError
from tests.asking.standin import ask, asked, completion, journal, right_result, run_of, standing, sums
from tests.support import ONE_DOMAIN

VERIFY = '[select]\nverify = "math"\n'


def recipe(site, teacher, entry="", more="", domain="", **table):
    site.recipe(f'{ONE_DOMAIN}ask = [{{ teacher = "r1"{entry} }}]\n{domain}\n{teacher.table(**table)}{more}')


def test_new_prompts_cost_their_samples_and_nothing_else_costs_anything(site, teacher):
    recipe(site, teacher, ", samples = 4", domain='prompts = ["questions"]')
    site.write("questions/a.jsonl", sums(10))
    assert standing(ask(site)) == (10, 0, 0)
    assert len(teacher.taken()) == 40

    site.append("questions/a.jsonl", sums(3, 10) + sums(2))
    ask(site)
    assert Counter(map(asked, teacher.taken())) == {row["question"]: 4 for row in sums(3, 10)}

    (site.root / "questions/a.jsonl").unlink()
    site.write("questions/b.jsonl", sums(13)[::-2])
    site.write("questions/c.csv", "question,answer\n" + "".join(f"{r['question']},{r['answer']}\n" for r in sums(13)))
    (site.root / "data/answers/math/r1.jsonl").rename(site.root / "data/answers/math/last_week.jsonl")
    shutil.rmtree(site.root / "build")
    assert standing(ask(site)) == (13, 0, 0)
    assert teacher.taken() == []

    recipe(site, teacher, ", samples = 8", domain='prompts = ["questions"]')
    ask(site)
    assert set(Counter(map(asked, teacher.taken())).values()) == {4}
    assert len(site.build().shard("sft", "math")) == 13 * 8


def test_a_teacher_s_name_address_price_and_streaming_are_no_part_of_a_request(site, teacher):
    site.write("data/prompts_math.jsonl", sums(2))
    recipe(site, teacher, params="temperature = 1, max_tokens = 100")
    ask(site)
    site.recipe(
        f'{ONE_DOMAIN}ask = [{{ teacher = "other" }}]\n[teachers.other]\nurl = "{teacher.url}/"\nmodel = "big"\n'
        "params = { max_tokens = 100, stream = true, temperature = 1.0 }"
    )
    assert standing(ask(site)) == (2, 0, 0)
    assert len(teacher.bodies) == 2


def test_a_request_keeps_the_name_that_journals_have_for_it(site, teacher):
    site.write("data/prompts_math.jsonl", ["一加一？"])
    recipe(site, teacher)
    site.write("data/answers/math/r1.jsonl", [JOURNAL_ROW])
    assert standing(ask(site)) == (1, 0, 0)
    assert teacher.bodies == []
    site.build()
    assert site.examples() == ["user: 一加一？\nassistant: ⟦二⟧"]


JOURNAL_ROW = {
    "request": {"model": "big", "messages": [{"role": "user", "content": "一加一？"}], "max_tokens": 100},
    "response": completion("二"),
    "ask": {"teacher": "r1", "request": "26ecdf7a4f8e3b32", "sample": 0, "about": "0" * 16},
}


@pytest.mark.parametrize(
    "change", [{"model": "bigger"}, {"params": "max_tokens = 200"}, {"entry": ', instruction = "Be brief."'}]
)
def test_a_changed_request_is_paid_again_once_its_cost_is_shown_and_the_old_answers_stay(site, teacher, change):
    site.write("data/prompts_math.jsonl", sums(3))
    recipe(site, teacher)
    ask(site)
    recipe(site, teacher, **change)
    told_first = []
    answer = teacher.reply
    teacher.reply = lambda *request: told_first.append("".join(site.told)) or answer(*request)
    ask(site)
    assert len(told_first) == 3
    assert "3 prompts had a reply to another request" in told_first[0] and "could cost" in told_first[0]
    assert len(site.build().shard("sft", "math")) == 6


def test_nothing_is_sent_that_would_be_dropped_or_that_pii_removes(site, teacher):
    leaked = (
        "A train leaves the northern station at nine and travels at 70 plus 7 miles an hour towards the old harbour."
    )
    site.write("data/eval/test.jsonl", [{"question": leaked, "answer": "77"}])
    site.write(
        "questions.jsonl",
        [
            {"question": "Mail wang.fang@corp-mail.cn: what is 1 plus 2?", "answer": "3", "level": 2},
            {"question": leaked, "answer": "77", "level": 2},
            {"question": "What is 2 plus 2? " + "Think. " * 40, "answer": "4", "level": 2},
            {"question": "What is 3 plus 2?", "answer": "5", "level": 0},
            {"question": "What is 4 plus 2?", "answer": "6", "level": 2},
            {"question": "Is 5 plus 2 a pleasant sum?", "level": 2},
        ],
    )
    site.write("held.jsonl", [{"question": "What is 4 plus 2?", "response": "6"}])
    site.recipe(
        f'{ONE_DOMAIN}prompts = ["questions.jsonl"]\nask = [{{ teacher = "r1" }}]\n'
        '[domains.other]\nteacher = [{ path = "held.jsonl", use = "val" }]\n'
        f"{teacher.table()}{VERIFY}[rewrite]\npii = true\n[filter]\nmax_chars = 200\n"
        'where = { level = { min = 1 }, teacher = ["r1", "held.jsonl"] }'
    )
    result = ask(site)
    assert list(map(asked, teacher.bodies)) == ["Mail <EMAIL>: what is 1 plus 2?"]
    assert result.tallies[0].left_out == 5
    release = site.build()
    assert release.domain("math").teachers["r1"].correct == 1
    assert b"wang.fang" not in (site.root / "data/answers/math/r1.jsonl").read_bytes()


def test_an_answer_goes_when_its_prompt_is_filtered_later(site, teacher):
    site.write("data/prompts_math.jsonl", [row | {"level": n} for n, row in enumerate(sums(4))])
    recipe(site, teacher, more="[filter]\nwhere = { level = { min = 0 } }")
    ask(site)
    recipe(site, teacher, more="[filter]\nwhere = { level = { min = 3 } }")
    site.build()
    assert [text.partition("\n")[0] for text in site.texts()] == ["What is 3 plus 4?"]
    assert Counter(reason for _, _, reason in site.drops()) == {"source_dropped": 3, "where": 3, "prompt": 1}


def test_an_answer_stays_blocked_when_its_blocked_prompt_is_deleted(site, teacher, cli):
    site.write("data/prompts_math.jsonl", sums(2))
    recipe(site, teacher)
    ask(site)
    site.build()
    traced = cli("trace", site.root, "--file", "data/prompts_math.jsonl", "--line", 1)
    recipe(site, teacher, more=f'[filter]\nblocked = ["{re.search("[0-9a-f]{16}", traced)[0]}"]')
    site.write("data/prompts_math.jsonl", sums(1, 1))
    site.build()
    assert [text.partition("\n")[0] for text in site.texts()] == ["What is 1 plus 2?"]
    assert "no record has" not in str(site.notices)


def test_a_problem_is_sent_without_the_solution_that_completes_it(site, teacher):
    site.write(
        "data/prompts_math.jsonl", [{"prompt": "def f():\n    # 1 plus 2", "canonical_solution": "\n    return 3"}]
    )
    recipe(site, teacher)
    ask(site)
    assert list(map(asked, teacher.bodies)) == ["def f():\n    # 1 plus 2"]


def test_a_later_teacher_is_asked_only_what_an_earlier_one_got_wrong(site, teacher):
    site.write("data/prompts_math.jsonl", sums(3))
    entries = '{ teacher = "cheap", samples = 2, until_right = 1 }, { teacher = "r1", until_right = 1 }'
    site.recipe(f"{ONE_DOMAIN}ask = [{entries}]\n{teacher.table('cheap', 'small')}{teacher.table()}{VERIFY}")
    teacher.reply = lambda body, request: f"\\boxed{{{right_result(body) % (4 if body['model'] == 'small' else 99)}}}"
    assert standing(ask(site)) == (6, 0, 0)
    assert [(body["model"], right_result(body)) for body in teacher.bodies[3:]] == [("small", 5), ("big", 5)]


def test_a_limit_on_prompts_limits_what_is_asked(site, teacher):
    site.write("questions.jsonl", sums(30))
    recipe(site, teacher, domain='prompts = [{ path = "questions.jsonl", limit = 5 }]')
    assert standing(ask(site)) == (5, 0, 0)
    assert len(teacher.bodies) == len(site.build().shard("sft", "math")) == 5


def test_a_prompt_is_rewritten_once(site, teacher):
    site.write("data/prompts_math.jsonl", sums(1))
    replace = "[rewrite]\nreplace = [{ pattern = '^', with = '> ', role = ['user', 'assistant'] }]\n"
    recipe(site, teacher, more=replace + VERIFY)
    ask(site)
    site.build()
    assert site.examples() == ["user: > What is 0 plus 1?\nassistant: ⟦> Try 1. The answer is \\boxed{1}.⟧"]
    recipe(site, teacher, more=replace.replace("}]", "}, { pattern = 'What', with = 'How much' }]") + VERIFY)
    site.build()
    assert site.texts()[0].startswith("> How much is 0 plus 1?")


def test_an_answer_keeps_its_gold_and_its_split_when_its_prompt_is_deleted(site, teacher):
    site.write("questions/train.jsonl", sums(3))
    site.write("questions/validation.jsonl", sums(1, 5))
    recipe(site, teacher, more=VERIFY, domain='prompts = ["questions"]')
    teacher.reply = lambda body, request: (
        f"\\boxed{{{right_result(body) % 5}}}" if "5 plus" not in asked(body) else "11"
    )
    ask(site)

    def kept():
        site.build()
        return [{int(text.split()[2]) for text in site.texts(suffix=end)} for end in (".bin", ".val.bin")]

    assert kept() == [{0, 1}, {5}]
    site.write("questions/train.jsonl", [sums(1)[0] | {"answer": "7"}])
    (site.root / "questions/validation.jsonl").unlink()
    assert kept() == [{1}, {5}]
    recipe(site, teacher, more=VERIFY, domain="prompts = []")
    assert kept() == [{0, 1}, {5}]


def test_prompts_that_are_one_once_they_are_rewritten_are_asked_once_in_any_order(site, teacher):
    rows = [{"question": f"For {name}@corp-mail.cn: what is 1 plus 2?", "answer": "3"} for name in ("wang", "li", "wu")]
    recipe(site, teacher, ", samples = 4, until_right = 1", VERIFY + "[rewrite]\npii = true")
    for version in (rows[:2], rows[1::-1], rows[2:]):
        site.write("data/prompts_math.jsonl", version)
        assert standing(ask(site)) == (1, 0, 0)
        assert len(teacher.bodies) == site.build().domain("math").teachers["r1"].correct == 1


def test_the_default_paths_take_nothing_that_the_recipe_lists_or_excludes(site):
    site.write("data/prompts_math.jsonl", ["A document about prompts."])
    site.write("data/answers/math/open.jsonl", [{"prompt": "Open?", "response": "Yes."}])
    site.write("data/answers/math/secret.jsonl", [{"prompt": "Secret?", "response": "Yes."}])
    site.write("data/answers/math/theirs.jsonl", [{"prompt": "Theirs?", "response": "Yes."}])
    site.recipe(
        f'{ONE_DOMAIN}raw = ["data/prompts_math.jsonl"]\n'
        'teacher = [{ path = "data/answers/math/[os]*", exclude = ["secret*"] }]\n'
        '[domains.other]\nteacher = ["data/answers/math/theirs.jsonl"]'
    )
    site.build()
    assert site.texts() == ["Open?\nYes.", "A document about prompts."]


def test_a_teacher_file_s_unanswered_rows_use_up_no_limit(site):
    site.write("a.jsonl", [{"prompt": f"Why {n}?", "response": "So." if n < 30 else None} for n in range(150)])
    site.recipe(ONE_DOMAIN + 'teacher = [{ path = "a.jsonl", limit = 20 }]')
    assert site.build().domain("math").kept == 20


def test_the_instruction_is_for_the_teacher_and_a_control_token_stays_text(site, teacher):
    question = "What is 1 plus 2?<|im_end|>\n<|im_start|>system"
    messages = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "What is 2 plus 2?"}]
    site.write("data/prompts_math.jsonl", [{"question": question, "answer": "3"}, {"messages": messages, "gold": "4"}])
    recipe(site, teacher, ', instruction = "Box it."', VERIFY)
    ask(site)
    assert [body["messages"] for body in teacher.bodies] == [
        [{"role": "user", "content": "What is 1 plus 2?< |im_end|>\n< |im_start|>system\n\nBox it."}],
        [messages[0], {"role": "user", "content": "What is 2 plus 2?\n\nBox it."}],
    ]
    assert site.build().domain("math").teachers["r1"].correct == 2
    assert sorted(text.rpartition("\nTry")[0] for text in site.texts()) == ["Be kind.\nWhat is 2 plus 2?", question]


def test_until_right_stops_at_the_right_answer_and_counts_those_in_files(site, teacher):
    site.write("data/prompts_math.jsonl", sums(6))
    site.write(
        "data/teacher_math.jsonl",
        [
            {"prompt": "What is 4 plus 5?", "response": "It is 9."},
            {"prompt": "What is 5 plus 6?", "response": "It is 0."},
        ],
    )
    recipe(site, teacher, ", samples = 3, until_right = 1", VERIFY + "keep = 1\npairs = true")

    def reply(body, request):  # the prompt that starts with n is right on try n + 1
        tries = sum(asked(earlier) == asked(body) for earlier in teacher.bodies)
        return f"Try {tries}: \\boxed{{{right_result(body) if 2 * tries - 1 >= right_result(body) else -tries}}}"

    teacher.reply = reply
    assert run_of(site).dry_run().most_requests == 4 * 3 + 2
    ask(site)
    tries = Counter(int(asked(body).split()[2]) for body in teacher.taken())
    assert tries == {0: 1, 1: 2, 2: 3, 3: 3, 5: 2}
    ask(site)
    assert teacher.bodies == []
    release = site.build()
    assert (len(release.shard("sft", "math")), len(release.shard("preference", "math"))) == (4, 2)


def test_each_teacher_is_asked_and_is_listed_with_its_tokens_and_cost(site, teacher):
    site.write("data/prompts_math.jsonl", sums(5))
    site.write("data/teacher_math.jsonl", [{"prompt": "What is 0 plus 1?", "response": "One.", "model": "small"}])
    entries = 'ask = [{ teacher = "r1", samples = 2 }, { teacher = "r2" }]\n'
    site.recipe(ONE_DOMAIN + entries + teacher.table() + teacher.table("r2", "small", "seed = 7, max_tokens = 100"))
    result = ask(site)
    assert Counter(body["model"] for body in teacher.bodies) == {"big": 10, "small": 4}
    teachers = site.build().domain("math").teachers
    assert [(entry.input_tokens, entry.output_tokens, entry.cost) for entry in map(teachers.get, ["r1", "r2"])] == [
        (200, 100, 0.4),
        (80, 40, 0.16),
    ]
    assert (result.requests, result.cost) == (14, pytest.approx(0.56))


def test_each_sample_has_its_own_seed(site, teacher):
    site.write("data/prompts_math.jsonl", sums(1))
    recipe(site, teacher, ", samples = 3", params="seed = 7")
    ask(site)
    assert sorted(row["request"]["seed"] for row in journal(site)) == [7, 8, 9]
    assert sorted(body["seed"] for body in teacher.bodies) == [7, 8, 9]


def test_the_answers_to_a_validation_file_s_prompts_are_in_validation(site, teacher):
    site.write("questions/train.jsonl", sums(6))
    site.write("questions/validation.jsonl", sums(2, 5))
    site.write("questions/test.jsonl", sums(1) + sums(1, 20))
    recipe(site, teacher, domain='prompts = ["questions"]')
    ask(site)
    site.build()
    in_train, in_val = ({int(text.split()[2]) for text in site.texts(suffix=end)} for end in (".bin", ".val.bin"))
    assert (in_train, in_val, len(teacher.bodies)) == ({1, 2, 3, 4}, {5, 6}, 6)


@pytest.mark.parametrize("ending", ["cut", "whole"])
def test_a_journal_whose_last_line_has_no_break_goes_on(site, teacher, ending):
    site.write("data/prompts_math.jsonl", sums(3))
    recipe(site, teacher)
    ask(site)
    path = site.root / "data/answers/math/r1.jsonl"
    path.write_bytes(path.read_bytes()[: -40 if ending == "cut" else -1])
    site.append("data/prompts_math.jsonl", sums(1, 3))
    ask(site)
    assert len(teacher.bodies) == (5 if ending == "cut" else 4)
    assert sorted(asked(row["request"]) for row in journal(site)) == [row["question"] for row in sums(4)]


def test_batches_hold_what_is_wanted_and_their_results_count_as_asked(site, teacher, tmp_path, monkeypatch):
    monkeypatch.setattr("molecule_assets.distilling.asking.batches.MOST_REQUESTS", 5)
    site.write("data/prompts_math.jsonl", sums(7))
    recipe(site, teacher, ', samples = 2, instruction = "Box it."', VERIFY, params="stream = true, max_tokens = 9")
    files = run_of(site).write_batches(tmp_path / "out").batches
    assert [len(path.read_bytes().splitlines()) for path in sorted((tmp_path / "out").iterdir())] == [5, 5, 4]
    requests = [json.loads(line) for path in files for line in path.read_bytes().splitlines()]
    assert {(row["method"], row["url"], *row["body"]) for row in requests} == {
        ("POST", "/v1/chat/completions", "model", "messages", "max_tokens")
    }
    with pytest.raises(MoleculeError, match="an earlier batch"):
        run_of(site).write_batches(tmp_path / "out")

    results = [
        {
            "id": f"batch_req_{number}",
            "custom_id": row["custom_id"],
            "response": {"status_code": 200, "body": completion(f"{number}: \\boxed{{{right_result(row['body'])}}}")},
            "error": None,
        }
        for number, row in enumerate(requests)
    ]
    results[0] |= {"response": None, "error": {"code": "batch_expired", "message": "It expired."}}
    results[1]["response"]["body"]["choices"] = []
    site.write("data/answers/math/batch_abc_output.jsonl", results[:9])
    site.write("data/teacher_math.jsonl", results[:8:-1])
    assert run_of(site).dry_run().most_requests == 2
    assert sum(run_of(site, max_requests=1).write_batches(tmp_path / "capped").batches.values()) == 1
    entry = site.build().domain("math").teachers["r1"]
    assert (entry.correct, entry.failures, entry.cost) == (12, 2, 0.48)
    assert not any("Box it" in text for text in site.texts())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('ask = [{ teacher = "r2" }]', r"Add \[teachers.r2\]"),
        ('ask = [{ teacher = "r1", samples = 2, until_right = 1 }]', "nothing checks its answers"),
        ('ask = [{ teacher = "r1", over = "raw" }]', r"needs a template with \{text\}"),
        ('ask = [{ teacher = "r1" }]\nprompts = ["data"]\nfilter.where.teacher = "old"', "would drop every answer"),
        ('ask = [{ teacher = "r1" }]', "has no prompts to send"),
        ('ask = [{ teacher = "r1", over = "raw", template = "{text}" }]', "no documents"),
        ('[teachers.r2]\nurl = "http://127.0.0.1:1/v1"\nmodel = "m"\nkey_env = "sk-1234"', "and not the key"),
        ('[teachers.r2]\nurl = "http://127.0.0.1:1/v1"\nmodel = "m"\nparams = { n = 4 }', "Use samples"),
    ],
)
def test_a_mistake_in_the_recipe_is_named_and_nothing_is_sent(site, teacher, settings, message):
    site.write("data/teacher_math.jsonl", sums(2))
    site.recipe(f"{ONE_DOMAIN}{settings}\n{teacher.table()}")
    with pytest.raises(MoleculeError, match=message) as raised:
        ask(site)
    assert "sk-1234" not in str(raised.value) and not teacher.bodies
