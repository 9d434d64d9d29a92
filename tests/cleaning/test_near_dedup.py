import json
import random
import re

import pytest

from tests.support import ONE_DOMAIN, sentences, shared

TEACHER = "data/teacher_math.jsonl"
NEAR = ONE_DOMAIN + "[tokenizer]\nvocab_size = 300\nsample_bytes = 50000\n[dedup]\nnear = true\n"
UNIT = re.compile(r"[\u2e80-\u9fff]|[^\W\u2e80-\u9fff]+|\S")


def shingles(text):
    units = UNIT.findall(text.lower())
    return {tuple(units[at : at + 5]) for at in range(len(units) - 4)}


def jaccard(ours, theirs):
    return len(ours & theirs) / len(ours | theirs)


def real_texts(language):
    if language == "english":
        return [
            f"{row['question']}\n{row['answer']}"
            for row in map(json.loads, shared("real/gsm8k_test.jsonl").read_text().splitlines())
        ]
    return [
        "".join(turn["input"] + turn["output"] for turn in row["conversation"])
        for row in json.loads(shared("real/emollm_data.json").read_text())
    ]


@pytest.mark.parametrize("language", ["english", "chinese"])
def test_planted_edits_are_found_and_distinct_records_kept(site, language):
    rng, originals = random.Random(0), list(dict.fromkeys(real_texts(language)))
    copies = []
    for number in rng.sample(range(len(originals)), 500):
        units = re.findall(r"\s*(?:" + UNIT.pattern + ")", originals[number])
        for _ in range(max(1, len(units) // 120)):
            at = rng.randrange(len(units))
            units[at : at + rng.randint(0, 1)] = rng.choice([[" zebra"], ["鹤"]])
        copies.append((number, "".join(units)))
    texts = originals + [text for _, text in copies]
    site.recipe(NEAR)
    site.write(TEACHER, texts)
    resembled = {drop.line - 1: int(drop.detail.rpartition(":")[2]) - 1 for drop in site.build().dropped("math")}

    sets = list(map(shingles, texts))
    planted = [row for row, (number, _) in enumerate(copies, len(originals)) if jaccard(sets[row], sets[number]) >= 0.8]
    found, wrong = (
        sum(row in resembled for row in planted),
        sum(jaccard(sets[row], sets[other]) < 0.8 for row, other in resembled.items() if row < len(originals)),
    )
    print(f"{language}: found {found} of {len(planted)} copies; dropped {wrong} of {len(originals)} distinct records")
    assert len(planted) > 480
    assert found >= 0.95 * len(planted)
    assert wrong <= 0.01 * len(originals)
    assert all(jaccard(sets[row], sets[other]) > 0.65 and other < row for row, other in resembled.items())


def test_short_texts_and_a_shared_system_prompt_make_no_duplicates(site):
    system = " ".join(sentences(60))
    site.recipe(NEAR)
    short = ["好", "好！", "1+1=2", "1-1=0", "🙂", "🙃", "OK", "ok", "...", "哈" * 50, "呵" * 50]
    site.write(TEACHER, short + [{"system": system, "prompt": text, "response": "好的"} for text in sentences(30, 1)])
    site.build()
    assert site.drops() == []


def test_many_copies_of_one_text_all_name_the_first_and_the_threshold_is_heeded(site):
    text = " ".join(sentences(20))
    site.write(TEACHER, [f"{text} {n}" for n in range(3000)] + [text[: len(text) * 2 // 3]])
    site.recipe(NEAR)
    assert {(drop.reason, drop.detail) for drop in site.build().dropped("math")} == {
        ("near_duplicate", f"resembles {TEACHER}:1")
    }
    assert len(site.texts()) == 2
    site.recipe(NEAR + "threshold = 0.5")
    site.build()
    assert len(site.texts()) == 1


def test_a_chain_of_small_changes_does_not_drop_what_is_far_from_every_kept_record(site):
    words = " ".join(sentences(200)).split()
    site.recipe(NEAR)
    site.write(TEACHER, texts := [" ".join(words[at : at + 300]) for at in range(0, 1500, 10)])
    site.build()
    kept = list(map(shingles, site.texts()))
    assert len(kept) < 60
    assert all(max(jaccard(shingles(text), other) for other in kept) > 0.65 for text in texts)


def test_an_append_signs_one_chunk(site, small_chunks):
    site.recipe(NEAR)
    site.write(TEACHER, sentences(500))
    site.build()
    before = set(site.root.glob("build/objects/*/columns.msgpack"))
    site.append(TEACHER, ["more"])
    site.build()
    assert len(set(site.root.glob("build/objects/*/columns.msgpack")) - before) == 1 < len(before)


def test_short_texts_that_differ_in_one_character_are_found(site):
    rng = random.Random(0)
    texts = ["".join(chr(0x4E00 + rng.randrange(3000)) for _ in range(17)) for _ in range(500)]
    site.write("data/raw/math/a.jsonl", [*texts, *(f"{text}了" for text in texts)])
    site.recipe(NEAR)
    site.build()
    assert len(site.texts()) <= 505 and site.texts()[:500] == texts
