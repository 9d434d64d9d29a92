"""What the SFT shards are when the recipe does not say, and what is told of examples that were cut."""

import json
import shutil

import pytest
from transformers import AutoTokenizer

from molecule_assets import MoleculeError
from tests.support import ONE_DOMAIN, hub, sentences
from tests.tokenizing.chats import assistant, examples_by_line, user, write_tokenizer

TEACHER = "data/teacher_math.jsonl"
CHAT = [user("2 + 2?"), assistant("4")]
OWN = "{% for m in messages %}{{ m.role }}={{ m.content }}<|im_end|>{% endfor %}"
OWN += "{{ 'assistant=' if add_generation_prompt }}"


def only_example(site, tokenizer):
    site.recipe(f"{ONE_DOMAIN}[tokenizer]\n{tokenizer}\n")
    site.write(TEACHER, [{"messages": CHAT}])
    return "".join(examples_by_line(site.build())[1][0])


def test_a_chat_model_s_shards_are_laid_out_as_it_is_served(site):
    name = hub("HuggingFaceTB/SmolLM2-135M-Instruct")
    served = AutoTokenizer.from_pretrained(name).apply_chat_template(CHAT, tokenize=False)
    assert only_example(site, f'path = "{name}"') == served
    assert not [notice for notice in site.notices if "template" in notice]


@pytest.mark.parametrize("setting", ['path = "tokenizer"', 'like = "tokenizer"\nvocab_size = 300'])
def test_a_tokenizer_s_own_template_wins_over_its_chatml_tokens(site, setting):
    write_tokenizer(site, OWN, ["<|im_start|>"])
    assert only_example(site, setting) == "user=2 + 2?<|im_end|>assistant=4<|im_end|>"


@pytest.mark.parametrize(("own", "processor_s"), [("", OWN), (OWN, OWN.replace("=", ":"))])
def test_a_processor_s_template_serves_a_tokenizer_that_has_none(site, own, processor_s):
    write_tokenizer(site, own, ["<|im_start|>"])
    if not own:
        (site.root / "tokenizer/chat_template.jinja").unlink()
    site.write("tokenizer/chat_template.json", json.dumps({"chat_template": processor_s}))
    assert only_example(site, 'path = "tokenizer"') == "user=2 + 2?<|im_end|>assistant=4<|im_end|>"


def test_a_release_s_tokenizer_brings_the_template_that_it_was_released_with(site):
    expected = only_example(site, 'vocab_size = 300\n[sft]\ntemplate = "human-assistant"')
    shutil.copytree(site.current / "tokenizer", site.root / "kept")
    assert only_example(site, 'path = "kept"') == expected
    assert expected.startswith("Human: ")


def test_a_template_that_gives_no_mask_stops_the_build(site):
    write_tokenizer(site, "{{ messages | length }}", ["<|im_start|>"])
    with pytest.raises(MoleculeError, match='Set template = "chatml"'):
        only_example(site, 'path = "tokenizer"')


def test_cuts_are_counted_in_the_manifest_the_table_and_the_report(site, cli, tmp_path):
    site.recipe(
        f"{ONE_DOMAIN}[tokenizer]\nvocab_size = 300\n[sft]\nmax_length = 60\ntruncate = true\n[select]\npairs = true"
    )
    long = [{"prompt": f"q{n}", "response": text} for n, text in enumerate(sentences(7, words=90))]
    pair = {"prompt": "p", "chosen": "yes", "rejected": sentences(1, 5, words=90)[0]}
    site.write(TEACHER, [*long, {"prompt": "a", "response": "b"}, pair])
    math = site.build().manifest["domains"]["math"]
    assert (math["sft"]["kept"], math["sft"]["changes"]) == (9, {"truncated": 7})
    assert math["preference"]["changes"] == {"truncated": 1}

    lines = cli("show", site.root).splitlines()
    heading = next(line for line in lines if "sft truncated" in line)
    assert "preference truncated" in heading
    assert next(line for line in lines if line.startswith("total")).split()[-4:] == ["9", "7", "1", "1"]
    cli("report", site.root, "--out", tmp_path / "report.html")
    assert "sft truncated" in (tmp_path / "report.html").read_text()
