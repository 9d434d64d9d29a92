"""Pairs are put together chunk by chunk."""

import random

from molecule_assets.distilling import pairs
from molecule_assets.distilling.pair_chunks import PairChunk
from tests.support import ONE_DOMAIN

RECIPE = (
    ONE_DOMAIN + 'teacher = ["right.jsonl", "wrong.jsonl"]\n[select]\nverify = "exact"\nkeep = 1\npairs = true\n'
    "[tokenizer]\nvocab_size = 300\n"
)


def row(number, result):
    return {"prompt": f"Question {number}?", "response": f"On {number}, the answer is: {result}", "gold": "yes"}


def released_pairs(release):
    records = [record for chunk in release.chunks("math", "preference") for record in release.records(chunk)]
    return [(record.first_prompt, record.last_answer.content, record.rejected[0].content) for record in records]


def test_each_answer_finds_its_rival_in_any_chunk_and_a_copy_of_a_pair_is_left_out(site, small_chunks, monkeypatch):
    monkeypatch.setattr(pairs, "MOST_CALLS", 3)
    given = {"prompt": "Given?", "chosen": "yes", "rejected": "no", "gold": "yes"}
    site.recipe(RECIPE)
    site.write("right.jsonl", [given, *(row(n, "yes") for n in range(400)), given])
    site.write("wrong.jsonl", [row(n, "no") for n in random.Random(0).sample(range(400), 400)])
    release = site.build()
    made = [(f"Question {n}?", row(n, "yes")["response"], row(n, "no")["response"]) for n in range(400)]
    assert len(release.chunks("math", "preference")) > 3
    assert released_pairs(release) == [("Given?", "yes", "no"), *made]


def test_an_append_puts_only_its_own_chunk_s_pairs_together_again(site, small_chunks, monkeypatch):
    site.recipe(RECIPE.replace(', "wrong.jsonl"', ""))
    site.write("right.jsonl", [row(n, result) for n in range(300) for result in ("yes", "no")])
    chunks = len(site.build().chunks("math", "preference"))
    paired = []
    run = PairChunk.run
    monkeypatch.setattr(PairChunk, "run", lambda task, *arguments: paired.append(task) or run(task, *arguments))
    site.append("right.jsonl", [row(300, "yes"), row(300, "no")])
    assert len(released_pairs(site.build())) == 301
    assert chunks > 5 and 1 <= len(paired) <= 2
