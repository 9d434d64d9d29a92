import json

import pytest

from molecule_assets import MoleculeError
from tests.speech.test_caching import changed
from tests.support import ONE_DOMAIN, sentences, shared

TEACHER = "data/teacher_math.jsonl"
QUESTION = "A baker packs seventeen rolls into each of nine crates, then sells two crates. How many rolls are left?"
CHINESE = "一个水池有甲乙两根进水管，单开甲管六小时注满，单开乙管三小时注满，同时打开要多久？"
SMALL = "[tokenizer]\nvocab_size = 300\nsample_bytes = 50000\n"


def leaks(site):
    return {drop.line: drop.detail for drop in site.build().dropped("math") if drop.reason == "benchmark"}


def test_gsm8k_questions_are_found_under_reworked_answers(site):
    site.recipe(ONE_DOMAIN + SMALL)
    site.write("data/eval/gsm8k.jsonl", b"".join(shared("real/gsm8k_test.jsonl").read_bytes().splitlines(True)[:600]))
    site.write(TEACHER, shared("real/gsm8k_test_socratic.jsonl").read_bytes())
    found = leaks(site)
    right = sum(detail == f"overlaps data/eval/gsm8k.jsonl:{line}" for line, detail in found.items())
    print(f"gsm8k: {right} of 600 found, {sum(line > 600 for line in found)} of 719 others dropped")
    assert right >= 594
    assert sum(line > 600 for line in found) <= 7


def test_gaokao_questions_are_found_under_other_answers_and_spacing(site):
    rows = json.loads(shared("real/gaokao_math_I_mcqs.json").read_text())["example"]
    site.write("data/eval/gaokao.json", json.dumps({"example": rows[::2]}))
    site.write(
        TEACHER,
        [
            {
                "prompt": "请解答：" + row["question"].replace(" ", "").replace(",", "，"),
                "response": "选" + row["answer"][0],
            }
            for row in rows
        ],
    )
    site.recipe(
        'benchmarks = [{ path = "data/eval", records = "example", fields = { prompt = "question", '
        'response = "analysis" } }]\n' + ONE_DOMAIN + SMALL
    )
    found = leaks(site)
    right, wrong = sum(line % 2 for line in found), sum(1 - line % 2 for line in found)
    print(f"gaokao: {right} of 107 found, {wrong} of 107 others dropped")
    assert right >= 0.99 * 107
    assert wrong <= 0.01 * 107


def test_case_spacing_width_and_punctuation_hide_nothing_and_a_phrase_makes_no_match(site):
    site.write("data/eval/mine.txt", f"{QUESTION}\n{CHINESE}\nWhy?\n")
    hidden = [
        QUESTION.upper().replace(" ", ""),
        f"{sentences(1, words=300)[0]} {QUESTION.replace(',', ' -')}",
        " ".join(CHINESE),
        QUESTION.replace("a", "ａ"),
    ]
    innocent = [
        "A baker packs seventeen rolls into each of her baskets and walks home.",
        "一个水池有甲乙两根进水管，都已经生锈了。",
        "Why?",
    ]
    site.write(TEACHER, hidden + innocent)
    assert leaks(site) == {line: f"overlaps data/eval/mine.txt:{at}" for line, at in enumerate([1, 1, 2, 1], 1)}


def test_an_instruction_that_every_benchmark_item_shares_makes_no_match(site):
    instruction = (
        "Solve the following problem step by step, and put your final answer inside a box on the last line. " * 2
    )
    site.write("data/eval/b.jsonl", [{"question": instruction + text, "answer": "1"} for text in sentences(20, 1, 8)])
    site.write(TEACHER, [instruction + "What is love?", instruction + sentences(20, 1, 8)[4]])
    assert leaks(site) == {2: "overlaps data/eval/b.jsonl:5"}


def test_a_change_to_the_benchmarks_is_noticed_and_rebuilds_the_merges(site):
    site.write(TEACHER, [QUESTION, CHINESE, "other"])
    assert leaks(site) == {}
    benchmark = site.write("data/eval/b.jsonl", [CHINESE])
    assert (changed(site), list(leaks(site)), changed(site)) == (["data/eval/b.jsonl"], [2], [])
    benchmark.unlink()
    assert (changed(site), leaks(site)) == (["data/eval/b.jsonl"], {})


def test_no_note_says_that_a_benchmark_is_trained_on(site):
    site.recipe(ONE_DOMAIN + SMALL)
    site.write(TEACHER, sentences(40))
    site.write("data/eval/baker_test.jsonl", [{"question": QUESTION, "answer": "119"}])
    site.write("data/eval/test/pool.jsonl", [{"question": CHINESE, "choices": ["一小时", "两小时"], "answer": 1}])
    site.build()
    assert [notice for notice in site.notices if "data/eval" in notice] == []


def test_an_item_that_cannot_be_read_stops_the_build_unless_the_recipe_allows_it(site):
    site.write(TEACHER, [QUESTION, *sentences(9)])
    items = [json.dumps({"question": text}) for text in (*sentences(30, 1), QUESTION)]
    site.write("data/eval/b.jsonl", "\n".join(items[:-1]) + f"\n{items[-1][:-1]}\n")
    with pytest.raises(MoleculeError, match=r"data/eval/b\.jsonl:31: this item cannot be read.*max_unreadable"):
        site.build()
    site.append("molecule.toml", "[read]\nmax_unreadable = 1\n")
    site.build()
    assert "1 of its 31 records could not be read" in str(site.notices)
