"""A chunk's lines of the ledger are stored, and written again only if something that they say has changed."""

import random
import shutil

import pytest

from molecule_assets.distilling.merge import ledger_lines
from molecule_assets.distilling.merge.ledger_lines import WriteLedgerLines
from molecule_assets.store.gc import collect_garbage
from molecule_assets.store.objects import Store

RECIPE = """
[domains.math]
teacher = [{ path = "a.jsonl", columns = ["score"] }, { path = "b.jsonl", columns = ["score"] }]
[tokenizer]
vocab_size = 300
[select]
keep = 1
by = ["-score"]
"""
EXACT = RECIPE + 'verify = "exact"\n'


def row(prompt, result, score=1):
    return {"prompt": f"Question {prompt}?", "response": f"Try {score}. Answer: {result}", "gold": "1", "score": score}


@pytest.fixture
def written(site, small_chunks, monkeypatch):
    """The tasks that have written lines since the first build, which is of 300 prompts with three answers each."""
    monkeypatch.setattr(ledger_lines, "FEWEST_STORED", 1)
    site.recipe(EXACT)
    site.write("a.jsonl", [answer for n in range(300) for answer in (row(n, 1, 2), row(n, 1), row(n, 0))])
    site.write("b.jsonl", [row("apart", 1)])
    assert len(site.build().chunks("math")) > 10
    tasks, lines = [], WriteLedgerLines.lines
    monkeypatch.setattr(WriteLedgerLines, "lines", lambda task, store: tasks.append(task) or lines(task, store))
    return tasks


def details(release, file):
    return {drop.line: drop.detail for drop in release.dropped("math") if drop.file == file}


def test_a_better_answer_has_only_the_lines_of_its_prompt_s_chunks_written_again(site, written):
    site.append("b.jsonl", [row(0, 1, 3)])
    found = details(site.build(), "a.jsonl")
    assert found[1] == found[2] == "the best answer to its prompt is b.jsonl:2"
    assert "samples 4, pass_rate 0.75" in found[3] and "samples 3, pass_rate 0.667" in found[6]
    assert len(found) == 601 and len(written) == 1


def test_stored_lines_outlast_a_collection_of_garbage(site, written):
    for prompt in ("one", "two"):
        site.append("b.jsonl", [row(prompt, 1)])
        site.build().close()
        collect_garbage(Store.of(site.root), ["math"], keep=1)
    assert written == []


def test_a_line_follows_the_answer_that_it_names_when_that_moves(site, written):
    site.append("b.jsonl", [row(0, 1, 3)])
    site.build()
    site.write("b.jsonl", "\n\n" + (site.root / "b.jsonl").read_text())
    assert details(site.build(), "a.jsonl")[1] == "the best answer to its prompt is b.jsonl:4"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_after_any_edits_the_ledger_is_that_of_a_first_build_that_stores_no_lines(site, written, monkeypatch, seed):
    rng = random.Random(seed)
    recipes = [
        EXACT,
        RECIPE + 'verify = "majority"\n',
        EXACT + "pass_rate = { max = 0.7 }\n",
        EXACT + "[filter]\nwhere = { score = { max = 2 } }\n",
        EXACT + "[filter]\nwhere = { score = { max = 2.5 } }\n",
        EXACT.replace('"a.jsonl",', '"a.jsonl", limit = 800,'),
    ]
    for recipe in rng.sample(recipes, len(recipes)):
        site.recipe(recipe)
        path = site.root / rng.choice(["a.jsonl", "b.jsonl"])
        lines = path.read_text().splitlines(keepends=True)
        del lines[rng.randrange(len(lines))]
        path.write_text("".join(lines))
        site.append("b.jsonl", [row(rng.randrange(300), rng.randrange(2), rng.randrange(4)) for _ in range(4)])
        site.build()
        afresh = type(site)(site.root.with_name("afresh"))
        shutil.rmtree(afresh.root)
        shutil.copytree(site.root, afresh.root, ignore=shutil.ignore_patterns("build"))
        with monkeypatch.context() as patch:
            patch.setattr(ledger_lines, "FEWEST_STORED", 10**9)
            afresh.build()
        assert (site.current / "math.dropped.jsonl").read_text() == (afresh.current / "math.dropped.jsonl").read_text()
