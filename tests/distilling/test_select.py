"""Distillation: check the teachers' answers, choose among them, and pair them."""

import json
import re

import pytest
from tokenizers import Tokenizer

from molecule_assets import MoleculeError
from molecule_assets.loaders import PreferenceDataset
from molecule_assets.release.verify import verify_release
from tests.support import ONE_DOMAIN, Site, sentences, shared

TEACHER = "data/teacher_math.jsonl"
MODELS = ["6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification"]
BEST = '[select]\nverify = "exact"\nkeep = 1\nby = ["chars"]\npairs = true\n'


def tries(count):
    answers = ["A long way round. Answer: 7", "Short. Answer: 7", "Astray. Answer: 8"]
    return [{"prompt": text, "responses": answers, "gold": "7"} for text in sentences(count)]


def reasons(site):
    return [drop[-1] for drop in site.drops()]


def pairs(site, split="train"):
    decode = Tokenizer.from_file(str(site.build().tokenizer_path / "tokenizer.json")).decode
    return [
        {name: decode(ids.tolist()) for name, ids in pair.items()}
        for pair in PreferenceDataset(site.current, split=split)
    ]


@pytest.mark.parametrize("is_ignored", [True, False])
def test_every_verdict_on_real_answers_agrees_with_their_labels(site, is_ignored):
    data = shared("real/gsm8k_model_solutions.jsonl").read_bytes()
    site.write(TEACHER, data)
    rows = list(map(json.loads, data.splitlines()))
    answers, labels = (json.dumps([f"{model}.{key}" for model in MODELS]) for key in ("solution", "is_correct"))
    fields = f'{{ prompt = "question", gold = "ground_truth", answers = {answers} }}'
    site.recipe(
        ONE_DOMAIN
        + f'teacher = [{{ path = "{TEACHER}", fields = {fields}, ignore = {labels if is_ignored else []} }}]\n'
        + '[select]\nverify = "math"\nkeep = 1\npairs = true\n'
    )
    assert verify_release(site.build()) == []
    ledger = [json.loads(line) for line in (site.current / "math.dropped.jsonl").read_text().splitlines()]
    not_right = [drop for drop in ledger if drop["reason"] in ("wrong_answer", "no_result")]
    assert {(drop["line"], drop.get("sample", 0)) for drop in not_right} == {
        (line, sample)
        for line, row in enumerate(rows, 1)
        for sample, model in enumerate(MODELS)
        if not row[model]["is_correct"]
    }
    assert (len(site.examples()), len(ledger), len(pairs(site))) == (887, 5276 - 887, 731)
    assert len((site.current / "math.unanswered.jsonl").read_text().splitlines()) == 432
    assert site.warnings() == [] and "mostly as" not in str(site.notices)


@pytest.mark.parametrize(
    ("verify", "gold", "right", "wrong"),
    [
        ("math", "1/2", "所以答案是：０.５。", "<think>0.5</think>答案是 2"),
        ("math", "2", r"So \boxed{\sqrt{4}}.", r"\boxed{\sqrt{5}}"),
        ("choice", "B", "A 不对，故选Ｂ。", "The answer is (C)."),
        ("exact", "Paris", "Answer: Paris", "Answer: Lyon"),
        ("judge:same_length", "ab", "xy", "xyz"),
    ],
)
def test_a_gold_answer_in_one_file_checks_the_answers_in_another(site, verify, gold, right, wrong):
    site.write("judge.py", "def same_length(answer, gold):\n    return len(answer) == len(gold)\n")
    site.write("data/teacher_math/a.jsonl", [{"prompt": "问", "response": right, "gold": gold}])
    site.write("data/teacher_math/b.jsonl", [{"prompt": "问", "response": wrong}, {"prompt": "另", "response": "好"}])
    site.recipe(ONE_DOMAIN + f'[select]\nverify = "{verify}"\n')
    site.build()
    assert (site.texts(), reasons(site)) == ([f"问\n{right}"], ["wrong_answer", "unchecked"])


def test_without_gold_the_majority_is_right(site):
    site.write(TEACHER, [{"prompt": "问", "responses": ["So 7", "It is 8", "答案是7"]}])
    site.recipe(ONE_DOMAIN + '[select]\nverify = "majority"\n')
    site.build()
    assert site.texts() == ["问\nSo 7", "问\n答案是7"]


def test_no_prompt_is_in_both_splits_and_no_rejected_answer_is_trained_on(site):
    site.write(TEACHER, tries(60))
    site.recipe("val_fraction = 0.3\n[domains.math]\n" + BEST)
    assert verify_release(site.build()) == []
    for split, suffix in (("train", ".bin"), ("val", ".val.bin")):
        texts, found = site.texts(suffix=suffix), pairs(site, split)
        assert len(texts) == len(found) > 5
        for text, pair in zip(texts, found, strict=True):
            assert text.endswith("Short. Answer: 7") and text.partition("\n")[0] in pair["prompt_ids"]
            assert "Short" in pair["chosen_ids"] and "Astray" in pair["rejected_ids"]
    assert "Astray" not in str(site.examples())


def test_the_pairs_that_files_give_need_no_settings(site, cli):
    good, bad = ({"prompt": "乙", "completion": text, "label": text == "good"} for text in ("good", "bad"))
    site.write(TEACHER, [{"prompt": "甲", "chosen": "good", "rejected": "bad"}, bad, good])
    assert [("good" in pair["chosen_ids"], "bad" in pair["rejected_ids"]) for pair in pairs(site)] == [(True, True)] * 2
    assert site.texts() == ["甲\ngood", "乙\ngood"]
    assert "bad" in cli("show", site.root, "--preference")


def test_a_better_answer_costs_one_chunk_and_shows_in_the_diff(site, small_chunks, cli):
    site.write(TEACHER, rows := tries(200))
    site.recipe(ONE_DOMAIN + BEST)
    before = site.build().id
    assert site.steps["domain_bin"]["math"].parts_made > 5
    site.append(TEACHER, [{"prompt": rows[0]["prompt"], "response": "Answer: 7"}])
    after = site.build().id
    assert site.steps["domain_bin"]["math"].parts_made == 1
    assert [text for text in site.texts() if text.startswith(rows[0]["prompt"])] == [rows[0]["prompt"] + "\nAnswer: 7"]
    assert f"{TEACHER}:201" in cli("diff", site.root, "--from", before, "--to", after)


def test_choosing_otherwise_checks_and_annotates_nothing_again(site, tmp_path):
    calls = tmp_path / "calls"
    note = f"    open({str(calls)!r}, 'a').write('.')\n"
    site.write(
        "judge.py",
        f"def size(records):\n{note}    return [len(one.answer) for one in records]\n"
        f"def check(record):\n{note}    return record.answer.endswith(record.gold)\n",
    )
    site.write(TEACHER, tries(3))
    kept, made = [], []
    for by, keep, least in (("size", 1, 0), ("-size", 1, 0), ("size", 2, 0), ("size", 1, 20)):
        site.recipe(
            ONE_DOMAIN
            + f'[annotate.size]\nfunction = "judge:size"\n[filter]\nwhere = {{ size = {{ min = {least} }} }}\n'
            + f'[select]\nverify = "judge:check"\nkeep = {keep}\nby = ["{by}"]\n'
        )
        site.build()
        kept.append({text.split("\n")[1][:5] for text in site.texts()})
        made.append(calls.read_text())
    assert kept == [{"Short"}, {"A lon"}, {"Short", "A lon"}, {"A lon"}]
    assert len(set(made)) == 1


@pytest.mark.parametrize(
    ("where", "kept"),
    [("2", "c"), ("{ min = 1, max = 2 }", "bc"), ("{ in = [0, 3] }", "ad"), ("{ not = 1 }", "acd")],
)
def test_where_applies_to_the_sources_that_have_the_column(site, where, kept):
    site.write(TEACHER, [*({"text": text, "grade": n} for n, text in enumerate("abcd")), {"text": "e"}])
    site.write("data/raw/math/a.jsonl", ["other"])
    site.recipe(ONE_DOMAIN + f"[domains.math.filter]\nwhere = {{ grade = {where} }}\n")
    site.build()
    assert sorted(site.texts()) == [*kept, "other"]


def test_a_column_that_no_source_has_is_an_error(site):
    site.write(TEACHER, [{"text": "a", "grade": 1}])
    site.recipe(ONE_DOMAIN + "[filter]\nwhere = { grad = 1 }\n")
    with pytest.raises(MoleculeError, match="grad"):
        site.build()


def test_a_limit_keeps_its_choice_as_the_file_grows(site):
    site.write(TEACHER, sentences(200))
    site.recipe(ONE_DOMAIN + f'teacher = [{{ path = "{TEACHER}", limit = 50 }}]\n')
    site.build()
    before = set(site.texts())
    site.append(TEACHER, sentences(5, 1))
    site.build()
    assert len(before) == len(site.texts()) == 50 and len(before - set(site.texts())) <= 5


def test_the_id_that_trace_prints_blocks_its_record(site, cli):
    site.write(TEACHER, ["first", "second"])
    site.build()
    record = json.loads(cli("trace", site.root, "--domain", "math", "--offset", "0", "--json"))["records"][0]["id"]
    site.recipe(ONE_DOMAIN + f'[filter]\nblocked = ["{record}"]\n')
    site.build()
    assert (site.texts(), reasons(site)) == (["second"], ["blocked"])


def test_a_right_answer_comes_before_an_unchecked_one(site):
    site.write("judge.py", "def check(record):\n    return '4' in record.answer or None\n")
    site.write(TEACHER, [{"prompt": "问", "responses": ["dunno", "It is surely 4"]}])
    site.recipe(ONE_DOMAIN + '[select]\nverify = "judge:check"\nkeep = 1\nby = ["chars"]\n')
    site.build()
    assert site.texts() == ["问\nIt is surely 4"]


@pytest.mark.parametrize(
    ("verify", "gold", "right", "wrong"),
    [
        ("exact", ["New York", "NYC"], "Answer: NYC", "Answer: Boston"),
        ("choice", ["A", "C"], "故选AC", "故选A"),
        ("choice", 2, "The answer is 2.", "The answer is 3."),
        ("math", [2, 3], "答案是 3 或 2。", "答案是 3。"),
        ("math", ["1/2", "0.5"], "So 0.5", "So 2"),
    ],
)
@pytest.mark.parametrize("fields", ["", ', fields = { prompt = "prompt", answers = "responses" }'])
def test_a_gold_may_be_a_list_or_a_number(site, verify, gold, right, wrong, fields):
    site.write(TEACHER, [{"prompt": "问", "responses": [right, wrong], "gold": gold}])
    site.recipe(ONE_DOMAIN + f'teacher = [{{ path = "{TEACHER}"{fields} }}]\n[select]\nverify = "{verify}"\n')
    site.build()
    assert (site.texts(), reasons(site), site.warnings()) == ([f"问\n{right}"], ["wrong_answer"], [])


def test_golds_that_disagree_are_named(site):
    golds = [("甲", "7"), ("甲", "答案是 7.0"), ("乙", "7"), ("乙", "8")]
    site.write(TEACHER, [{"prompt": prompt, "response": f"So {gold}", "gold": gold} for prompt, gold in golds])
    site.recipe(ONE_DOMAIN + '[select]\nverify = "math"\n')
    site.build()
    assert f"gold for 1 prompt, as at {TEACHER}:3 and {TEACHER}:4." in str(site.notices)


def test_an_answer_that_one_row_rejects_is_not_trained_on_as_another_row_s(site):
    ranking = [{"prompt": "问", "chosen": a, "rejected": b} for a, b in (("best", "fair"), ("fair", "poor"))]
    site.write(TEACHER, [*ranking, {"prompt": "问", "response": "poor"}])
    assert len(pairs(site)) == 2
    assert (site.texts(), reasons(site)) == (["问\nbest"], ["marked_bad"] * 2)


def test_an_unanswered_prompt_can_be_blocked_and_an_id_that_nothing_has_is_named(site):
    site.write(TEACHER, [{"prompt": "问", "responses": ["8", "9"], "gold": "7"}, "a document"])
    site.recipe(ONE_DOMAIN + BEST)
    site.build()
    prompt = json.loads((site.current / "math.unanswered.jsonl").read_text())["id"]
    site.append("molecule.toml", f'[filter]\nblocked = ["{prompt}", "00000000000000ab"]\n')
    site.build()
    assert (reasons(site), (site.current / "math.unanswered.jsonl").read_text()) == (["blocked"] * 2, "")
    assert "filter.blocked lists 1 id that no record has: 00000000000000ab." in site.notices


def test_the_starter_corpus_shows_it_in_two_lines(tmp_path, cli):
    site = Site(tmp_path / "try")
    cli("init", site.root, "--sample")
    site.recipe(re.sub(r"# (teacher|select) =", r"\1 =", (site.root / "molecule.toml").read_text()))
    site.build()
    assert sorted(reasons(site)) == ["not_chosen", *["wrong_answer"] * 3]
    assert len(pairs(site) + pairs(site, "val")) == 1
