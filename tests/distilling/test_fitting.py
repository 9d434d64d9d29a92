"""The best answer that fits `sft.max_length` is the one that the SFT and preference shards take."""

import pytest

from molecule_assets.release.verify import verify_release
from tests.distilling.test_select import TEACHER, pairs
from tests.support import ONE_DOMAIN, sentences

LONG = " ".join(sentences(30))
BY_SCORE = '[sft]\nmax_length = 120\n[select]\nverify = "exact"\nkeep = {keep}\nby = ["-score"]\npairs = true\n'


def answer(name, score, result=7, is_long=False, prompt="Q"):
    return {"prompt": prompt, "response": f"{name}. {LONG * is_long}\nAnswer: {result}", "gold": "7", "score": score}


def build(site, rows, keep=1, top=ONE_DOMAIN):
    site.write(TEACHER, rows)
    site.recipe(f'{top}teacher = [{{ path = "{TEACHER}", columns = ["score"] }}]\n{BY_SCORE.format(keep=keep)}')
    assert verify_release(site.build()) == []


def names(text):
    return [name for name in ("Best", "Next", "Last", "Wrong", "Astray") if name in str(text)]


def sides(site, split="train"):
    return [(*names(pair["chosen_ids"]), *names(pair["rejected_ids"])) for pair in pairs(site, split)]


def test_the_next_best_stands_in_and_the_bins_keep_the_best(site, cli):
    build(site, [answer("Best", 3, is_long=True), answer("Last", 1), answer("Next", 2), answer("Wrong", 9, 8)])
    assert (names(site.texts()), names(site.examples()), sides(site)) == (["Best"], ["Next"], [("Next", "Wrong")])
    assert [(drop.line, drop.reason) for drop in site.build().dropped("math", "sft")] == [(1, "too_long")]
    assert "sft" in cli("trace", site.root, "--file", TEACHER, "--line", 3)


@pytest.mark.parametrize(
    ("keep", "rows", "examples", "expected"),
    [
        (1, [answer("Best", 3), answer("Wrong", 2, 8, is_long=True), answer("Astray", 1, 9)], "Best", "Best Astray"),
        (1, [answer("Best", 3, is_long=True), answer("Next", 2), answer("Last", 1)], "Next", "Next Last"),
        (1, [answer("Best", 3, is_long=True), answer("Next", 2)], "Next", ""),
        (1, [answer("Best", 3, is_long=True), answer("Wrong", 2, 8)], "", ""),
        (2, [answer("Best", 3), answer("Next", 2, is_long=True), answer("Last", 1)], "Best Last", ""),
        ('"all"', [answer("Best", 3, is_long=True), answer("Next", 2), answer("Wrong", 1, 8)], "Next", "Next Wrong"),
    ],
)
def test_a_pair_has_two_sides_that_fit_and_rejects_nothing_that_is_trained_on(site, keep, rows, examples, expected):
    build(site, [*rows, answer("Other", 1, prompt="R")], keep)
    assert names(site.examples()) == examples.split()
    has_pairs = len(site.build().shard("preference", "math"))
    assert (sides(site) if has_pairs else []) == ([tuple(expected.split())] if expected else [])


def test_a_stand_in_has_its_prompt_s_split(site):
    prompts = sentences(20, words=3)
    rows = [answer(*given, prompt=prompt) for prompt in prompts for given in (("Best", 2, 7, True), ("Next", 1))]
    build(site, rows, top="val_fraction = 0.4\n[domains.math]\n")
    release = site.build()
    for split in ("train", "val"):
        assert len(release.shard("sft", "math", split)) == len(release.documents("math", split)) > 2


def test_an_answer_that_is_held_out_stands_in_for_none(site):
    held = answer("Next", 2)
    site.write("val.jsonl", [f"Q\n{held['response']}"])
    other = '[domains.other]\nraw = [{ path = "val.jsonl", use = "val" }]\n'
    build(
        site,
        [answer("Best", 3, is_long=True), held, answer("Last", 1)],
        top=f"val_fraction = 0\n{other}[domains.math]\n",
    )
    assert names(site.examples()) == ["Last"]
