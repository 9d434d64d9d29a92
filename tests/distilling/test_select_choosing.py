"""Ranking, limits, filters and splits, where a prompt has several answers or a pair."""

import json

import pytest

from molecule_assets.inspection.report.contents import report_of
from molecule_assets.inspection.report.page import render_report
from molecule_assets.release.verify import verify_release
from tests.distilling.test_select import BEST, TEACHER, pairs, reasons, tries
from tests.support import ONE_DOMAIN, sentences

NO_PAIR = "pairs = true gave no pair"


def scored(**scores):
    return [{"prompt": "问", "response": answer, "score": score} for answer, score in scores.items()]


@pytest.mark.parametrize(("by", "best", "worse"), [("-score", "high", "low"), ("score", "low", "high")])
def test_text_among_numbers_ranks_last_and_is_not_clearly_worse(site, by, best, worse):
    site.write(TEACHER, scored(blank="", unknown="N/A", high="9", low=-1))
    site.recipe(ONE_DOMAIN + f'[select]\nkeep = 1\nby = ["{by}"]\npairs = true\n')
    (pair,) = pairs(site)
    assert site.texts() == [f"问\n{best}"] and worse in pair["rejected_ids"]


@pytest.mark.parametrize("by", ["teacher", "score"])
def test_to_lose_in_the_alphabet_makes_no_pair(site, by):
    site.write(
        TEACHER, [row | {"model": row["score"]} for row in scored(blank="", second="b", first="a")[by != "score" :]]
    )
    site.recipe(ONE_DOMAIN + f'[select]\nkeep = 1\nby = ["{by}"]\npairs = true\n')
    site.build()
    assert site.texts() == ["问\nfirst"] and NO_PAIR in str(site.notices)


def test_a_build_says_when_pairs_gives_none(site):
    site.write(TEACHER, scored(good=9, bad=1))
    site.recipe(ONE_DOMAIN + '[select]\nby = ["-score"]\npairs = true\n')
    site.build()
    assert NO_PAIR in str(site.notices)
    site.append("molecule.toml", "keep = 1\n")
    assert len(pairs(site)) == 1 and NO_PAIR not in str(site.notices)


def test_a_wrong_chosen_answer_is_the_rejected_side_and_not_its_row_s_rejected_one(site):
    backwards = {"prompt": "问", "chosen": "Answer: 3", "rejected": "Answer: 2", "gold": "2"}
    site.write(TEACHER, [backwards, {"prompt": "问", "response": "Plainly. Answer: 2"}])
    site.recipe(ONE_DOMAIN + BEST)
    (pair,) = pairs(site)
    assert "Plainly" in pair["chosen_ids"] and "Answer: 3" in pair["rejected_ids"]


@pytest.mark.parametrize("count", [1, 2])
def test_the_id_that_trace_prints_blocks_its_pair(site, cli, count):
    site.write(TEACHER, [{"prompt": "问", "chosen": f"good {n}", "rejected": f"nasty {n}"} for n in range(count)])
    site.build()
    pair = json.loads(cli("trace", site.root, "--preference", "0", "--json"))["records"][0]["id"]
    site.append("molecule.toml", f'[filter]\nblocked = ["{pair.upper()}"]\n')
    release = site.build()
    ledger = release.domain("math").ledger("preference")
    assert (ledger.read, ledger.kept, ledger.dropped, len(site.texts())) == (count, count - 1, {"blocked": 1}, count)
    assert verify_release(release) == [] and "no record has" not in str(site.notices)
    assert f"filter.blocked lists {pair}" in cli("trace", site.root, "--file", TEACHER, "--line", "1")


def test_the_id_in_the_ledger_blocks_a_wrong_answer(site):
    site.write(TEACHER, [{"prompt": "问", "responses": ["7", "nasty", "a longer mistake"], "gold": "7"}])
    site.recipe(ONE_DOMAIN + BEST)
    assert "nasty" in pairs(site)[0]["rejected_ids"]
    site.append("molecule.toml", f'[filter]\nblocked = ["{next(site.build().dropped("math")).detail.split()[-1]}"]\n')
    assert "mistake" in pairs(site)[0]["rejected_ids"] and reasons(site) == ["blocked", "wrong_answer"]


@pytest.mark.parametrize(
    ("own", "kept"),
    [
        ('blocked = ["0123456789abcdef"]\nwhere = { lang = "en" }', "c"),
        ("where = { z = 0 }", "b"),
        ("blocked = false", "acd"),
        ("where = false", "bcd"),
    ],
)
def test_a_domain_s_blocked_and_where_add_to_the_recipe_s(site, cli, own, kept):
    rows = [("a", "en", 1), ("b", "en", 0), ("c", "en", 1), ("d", "zh", 1)]
    site.write(TEACHER, [{"text": text, "lang": lang, "z": z} for text, lang, z in rows])
    site.build()
    first = json.loads(cli("trace", site.root, "--domain", "math", "--offset", "0", "--json"))["records"][0]["id"]
    site.append(
        "molecule.toml", f'[domains.math.filter]\n{own}\n[filter]\nblocked = ["{first}"]\nwhere = {{ z = 1 }}\n'
    )
    site.build()
    assert site.texts() == list(kept)


@pytest.mark.parametrize(
    "rule",
    [
        'where = { lang = "en" }',
        "max_chars = 60",
        "max_repetition = 0.5",
        'where = { size = { max = 60 } }\n[annotate.size]\nfunction = "rules:size"',
    ],
)
def test_a_bad_answer_must_pass_the_filters_to_be_in_a_pair(site, rule):
    site.write("rules.py", "def size(records):\n    return [len(record.text) for record in records]\n")
    rows = [("good", True, "en"), ("坏的回答" * 40, False, "zh"), ("bad", False, "en")]
    site.write(TEACHER, [{"prompt": "问", "completion": text, "label": ok, "lang": lang} for text, ok, lang in rows])
    site.recipe(f"{ONE_DOMAIN}[filter]\nmin_chars = 2\n{rule}\n")
    assert ["bad" in pair["rejected_ids"] for pair in pairs(site)] == [True]
    assert ["in no pair" in drop.detail for drop in site.build().dropped("math")] == [True, False]


def test_a_filtered_row_s_verdict_still_holds_for_its_copies(site):
    answer = {"prompt": "问", "response": "bad"}
    site.write(TEACHER, [answer | {"label": False, "lang": "zh"}, answer | {"lang": "en"}, {"text": "a", "lang": "en"}])
    site.recipe(ONE_DOMAIN + '[filter]\nwhere = { lang = "en" }\n')
    site.build()
    assert site.texts() == ["a"]


@pytest.mark.parametrize(("limit", "prompts"), [(2, 1), (5, 1), (6, 2), (8, 2), (99, 9)])
def test_a_limit_does_not_part_a_prompt_s_answers(site, limit, prompts):
    site.write(TEACHER, tries(9))
    site.recipe(ONE_DOMAIN + f'teacher = [{{ path = "{TEACHER}", limit = {limit} }}]\n[select]\n')
    site.build()
    assert (len(site.texts()), len({text.split("\n")[0] for text in site.texts()})) == (3 * prompts, prompts)


@pytest.mark.parametrize("system", [{}, {"system": "Be brief."}])
def test_space_around_a_prompt_parts_neither_its_group_nor_its_split(site, system):
    answers = [("", {"response": "7", "gold": "7"}), ("\n", {"response": "Answer: 7"}), (" ", {"response": "8"})]
    site.write(TEACHER, [{"prompt": text + end, **row, **system} for text in sentences(20) for end, row in answers])
    site.recipe('val_fraction = 0.5\n[domains.math]\n[select]\nverify = "exact"\n')
    site.build()
    assert reasons(site) == ["wrong_answer"] * 20
    train, val = ({text.split("-")[1].split()[0] for text in site.texts(suffix=end)} for end in (".bin", ".val.bin"))
    assert train and val and not train & val


def test_without_selection_space_around_a_prompt_parts_nothing_and_a_pair_follows_its_chosen_answer(site):
    ends = {"": "first", "\n": "second"}
    rows = [{"prompt": f"q{n}{end}", "chosen": f"{ends[end]}{n}.", "rejected": "no"} for n in range(20) for end in ends]
    site.write(TEACHER, rows)
    site.recipe("val_fraction = 0.5\n[domains.math]\n")
    found, answers = pairs(site), [text.split()[-1] for text in site.texts()]
    assert 0 < len(answers) < 40
    assert all((f"first{n}." in answers) == (f"second{n}." in answers) for n in range(20))
    assert all(answer in pair["chosen_ids"] for answer, pair in zip(answers, found, strict=True))


@pytest.mark.parametrize(
    "declared",
    [
        {"response": "9", "gold": "1"},
        {"response": "1", "finish_reason": "length"},
        {"response": "1" * 99},
        {"response": "1", "system": "Be brief."},
        {"response": "1", "prompt": "问\n"},
    ],
)
def test_a_declared_validation_prompt_is_never_trained_on(site, declared):
    site.write(TEACHER, [{"prompt": prompt, "responses": ["1", "2"], "gold": "1"} for prompt in "问另"])
    site.write("v.jsonl", [{"prompt": "问"} | declared])
    sources = f'teacher = ["{TEACHER}", {{ path = "v.jsonl", use = "val" }}]\n'
    site.recipe(ONE_DOMAIN + sources + BEST + "[filter]\nmax_chars = 50\n")
    assert ["另" in pair["prompt_ids"] for pair in pairs(site)] == [True]
    assert site.texts() == ["另\n1"]


def test_the_drop_rate_counts_what_is_lost_and_adds_up_to_the_ledger(site):
    site.write(TEACHER, tries(4))
    site.recipe(ONE_DOMAIN + BEST)
    site.build()
    assert "mostly as" not in str(site.notices)
    site.append(TEACHER, ["a copy"] * 8)
    site.build()
    assert (
        "math: dropped 15 of its 20 records: 8 as the recipe asks, and 7 others, mostly as duplicate." in site.notices
    )


def test_the_report_gives_a_drop_s_sample_and_the_unit_of_length(site):
    site.write(TEACHER, [{"prompt": "问", "responses": ["same", "same"]}])
    site.recipe(ONE_DOMAIN + "[select]\n")
    page = render_report(release := site.build(), report_of(release))
    assert f"{TEACHER}:1, sample 1: same as {TEACHER}:1" in page and "mean characters" in page
