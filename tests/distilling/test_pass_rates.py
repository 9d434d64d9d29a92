"""Each prompt's samples and pass rate, and the prompts that are exported for RL."""

import json
import runpy

import pytest
from datasets import load_dataset
from pyarrow.parquet import read_table

from molecule_assets import MoleculeError
from tests.distilling.test_select import TEACHER, reasons
from tests.support import ONE_DOMAIN, sentences

CHECKED = '[select]\nverify = "math"\n'
BOXING = {"role": "system", "content": "Box it."}


def samples(prompt, right, wrong):
    results = [7] * right + [8] * wrong
    return [
        {"prompt": prompt, "response": f"Try {n}. Answer: {result}", "gold": "7"} for n, result in enumerate(results)
    ]


def exported(site, cli, name, format="parquet"):
    cli("export", site.root, "--format", format, "--out", site.root / "out", "--overwrite")
    return read_table(site.root / "out" / name).to_pylist()


def figures(rows):
    return {row["question"]: (row["gold"], row["samples"], row["pass_rate"]) for row in rows}


def unanswered(site):
    lines = (site.current / "math.unanswered.jsonl").read_text().splitlines()
    return [json.loads(line)["messages"][-1]["content"] for line in lines]


def test_copies_and_unfinished_answers_are_samples_and_failed_requests_are_not(site, cli):
    cut_off = {"prompt": "Q", "response": "Let me", "gold": "7", "finish_reason": "length"}
    failed = {"prompt": "Q", "response": "", "gold": "7", "error": "rate limit"}
    site.write(TEACHER, [*samples("Q", 1, 1), *samples("Q", 1, 0), cut_off, failed, failed | {"prompt": "R"}])
    site.recipe(f"{ONE_DOMAIN}{CHECKED}pairs = true\n")
    site.build()
    assert figures(exported(site, cli, "prompts/train.parquet")) == {"Q": ("7", 4, 0.5), "R": ("7", 0, None)}
    for table in ("sft", "messages", "preference"):
        assert [(row["samples"], row["pass_rate"]) for row in exported(site, cli, f"{table}/train.parquet")] == [
            (4, 0.5)
        ]
    for line in (1, 2):
        assert "pass_rate" in cli("trace", site.root, "--file", TEACHER, "--line", line)


def test_trivial_and_hopeless_prompts_are_dropped_and_not_asked_again(site, cli):
    rows = [*samples("Easy", 4, 0), *samples("Fair", 1, 3), *samples("Hard", 0, 4), {"prompt": "New", "gold": "1"}]
    site.write(TEACHER, rows)
    site.recipe(f"{ONE_DOMAIN}{CHECKED}")
    site.build()
    assert unanswered(site) == ["Hard", "New"]
    site.recipe(f"{ONE_DOMAIN}{CHECKED}pass_rate = {{ min = 0.25, max = 0.9 }}\n")
    site.build()
    assert (site.texts(), unanswered(site)) == (["Fair\nTry 0. Answer: 7"], ["New"])
    assert reasons(site)[:4] == ["pass_rate"] * 4
    assert figures(exported(site, cli, "prompts/train.parquet")) == {"Fair": ("7", 4, 0.25), "New": ("1", 0, None)}


@pytest.mark.parametrize(
    ("setting", "message"),
    [("pass_rate = { min = 0.1 }", "Set verify"), ('verify = "math"\npass_rate = { min = 0.9, max = 0.1 }', "is over")],
)
def test_a_pass_rate_that_cannot_apply_is_refused(site, setting, message):
    site.write(TEACHER, samples("Q", 1, 1))
    site.recipe(f"{ONE_DOMAIN}[select]\n{setting}\n")
    with pytest.raises(MoleculeError, match=message):
        site.build()


def test_a_question_that_was_answered_under_a_system_prompt_is_exported_once_with_its_gold(site, cli):
    turns = [BOXING, {"role": "user", "content": "Q"}, {"role": "assistant", "content": r"\boxed{7}"}]
    site.write("data/teacher_math/answers.jsonl", [{"messages": turns}])
    site.write("data/teacher_math/key.jsonl", [{"prompt": "Q", "gold": "7"}, {"prompt": "R", "gold": "8"}])
    site.recipe(ONE_DOMAIN + CHECKED)
    site.build()
    assert unanswered(site) == ["R"]
    assert figures(exported(site, cli, "prompts/train.parquet")) == {"Q": ("7", 1, 1.0), "R": ("8", 0, None)}
    loaded = load_dataset(str(site.root / "out"), "prompts", cache_dir=str(site.root / "cache"))
    assert loaded["train"][0]["prompt"] == turns[:2]


def test_prompts_keep_their_split_once_they_are_answered_and_benchmarks_stay_out(site, cli):
    leaked, *questions = sentences(41)
    site.write("data/eval/bench.jsonl", [{"question": leaked}])
    site.write("data/raw/math/a.jsonl", sentences(50, 1))
    site.recipe(f"val_fraction = 0.3\n[domains.math]\n{CHECKED}")
    splits = []
    for answered in ([], questions[::2]):
        asked = [{"prompt": question, "gold": "7"} for question in (leaked, *questions)]
        site.write(TEACHER, asked + [row for question in answered for row in samples(question, 2, 0)])
        site.build()
        rows = exported(site, cli, "prompts/train.parquet") + exported(site, cli, "prompts/validation.parquet")
        splits.append(sorted((row["question"], row["split"]) for row in rows))
    assert splits[0] == splits[1]
    assert [question for question, _ in splits[0]] == sorted(questions)


def test_verl_s_layout_and_its_reward(site, cli):
    asked = "Which?\nA. 6\nB. 8"
    site.write(
        TEACHER,
        [
            {"prompt": asked, "response": "B", "gold": "B"},
            {"prompt": "No gold"},
            {"prompt": "Why?", "gold": "It is so."},
        ],
    )
    site.recipe(f'{ONE_DOMAIN}[select]\nverify = "choice"\n')
    site.build()
    (row,) = exported(site, cli, "train.parquet", "verl")
    assert (row["data_source"], row["prompt"]) == ("math", [{"role": "user", "content": asked}])
    assert row["reward_model"] == {"style": "rule", "ground_truth": "B"}
    compute_score = runpy.run_path(str(site.root / "out/reward.py"))["compute_score"]
    given = {"data_source": "math", "ground_truth": "B", "extra_info": row["extra_info"]}
    assert [compute_score(solution_str=text, **given) for text in (r"\boxed{8}", "A", "Hm")] == [1, 0, 0]


def under(system, answer, **more):
    turns = [{"role": "system", "content": system}, {"role": "user", "content": "Q"}]
    return {"messages": [*turns, {"role": "assistant", "content": answer}], **more}


def test_a_prompt_has_the_gold_that_checked_it_or_none(site, cli):
    too_long = under("In cents.", f"{'So ' * 99}Answer: 700", gold="700")
    site.write(TEACHER, [under("In dollars.", "Answer: 7", gold="7"), too_long, under("In cents.", "Answer: 700")])
    site.recipe(f"{ONE_DOMAIN}{CHECKED}[filter]\nmax_chars = 100\n")
    site.build()
    assert [row["gold"] for row in exported(site, cli, "prompts/train.parquet")] == ["7", None]


def test_a_filtered_prompt_does_not_come_back_through_the_answer_key(site):
    site.write("data/teacher_math/answers.jsonl", [under("Box it.", "Answer: 7", licence="closed")])
    site.write("data/teacher_math/key.jsonl", [{"prompt": "Q", "gold": "7"}, {"prompt": "R", "gold": "8"}])
    site.recipe(f'{ONE_DOMAIN}{CHECKED}[filter]\nwhere = {{ licence = "open" }}\n')
    site.build()
    assert unanswered(site) == ["R"]


def test_a_shared_prompt_stands_under_the_domain_that_has_its_gold_and_with_our_own_figures(site, cli):
    site.write("data/teacher_chat.jsonl", [{"prompt": "Q", "response": "Seven."}])
    site.write(TEACHER, [row | {"pass_rate": "3/16"} for row in samples("Q", 1, 1)])
    columns = f'teacher = [{{ path = "{TEACHER}", columns = ["pass_rate"] }}]\n'
    site.recipe(f"val_fraction = 0\n[domains.chat]\n[domains.math]\n{columns}{CHECKED}")
    site.build()
    assert figures(exported(site, cli, "prompts/train.parquet")) == {"Q": ("7", 2, 0.5)}
    assert exported(site, cli, "sft/train.parquet")[-1]["column_pass_rate"] == "3/16"


def test_answers_with_no_majority_are_not_trained_on(site):
    site.write(TEACHER, [{"prompt": "Q", "responses": ["So 7", "So 8"]}, {"prompt": "R", "responses": ["7", "So 7"]}])
    site.recipe(f'{ONE_DOMAIN}[select]\nverify = "majority"\n')
    site.build()
    assert (site.texts(), reasons(site)) == (["R\n7", "R\nSo 7"], ["unchecked"] * 2)
