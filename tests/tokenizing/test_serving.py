"""A release's tokenizer/ folder serves a model as the shards trained it."""

import json
import random
import shutil

import pytest
from transformers import AutoTokenizer, GenerationConfig

from molecule_assets.loaders import Collator, SFTDataset
from tests.support import ONE_DOMAIN, needing_hub, overfit, sentences
from tests.tokenizing.chats import (
    CHATS,
    SYSTEM,
    TOOLS,
    assistant,
    calling,
    examples_by_line,
    result,
    user,
    write_tokenizer,
)

TEACHER = "data/teacher_math.jsonl"
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tools>", "</tools>"]


def build(site, rows, sft="", tokenizer="vocab_size = 400"):
    site.recipe(f"{ONE_DOMAIN}[tokenizer]\n{needing_hub(tokenizer)}\n[sft]\n{sft}\n")
    site.write(TEACHER, rows)
    return site.build()


def random_chat(seed):
    rng, texts = random.Random(seed), iter(f'{text} "\\\n' for text in sentences(30, seed, words=3))
    messages = [SYSTEM] * rng.randrange(2)
    for _ in range(rng.randint(1, 3)):
        messages.append(user(next(texts)))
        for ports in rng.choices([["东港"], ["A", "B"]], k=rng.randrange(3)):
            call = calling(*ports, reasoning=rng.choice([None, next(texts)]))
            messages += [call | {"content": rng.choice([None, "", "Wait."])}, *map(result, ports)]
        messages.append(assistant(next(texts), rng.choice([None, next(texts)])))
    return {"messages": messages} | ({"tools": TOOLS} if rng.randrange(2) else {})


@pytest.mark.parametrize("special", [[], MARKERS])
@pytest.mark.parametrize("template", ["chatml", "human-assistant", "tokenizer"])
def test_apply_chat_template_gives_the_shard_s_text(site, template, special):
    chats = list(map(random_chat, range(40)))
    release = build(
        site, chats, f'template = "{template}"', f"vocab_size = 400\nspecial_tokens = {json.dumps(special)}"
    )
    tokenizer, found = AutoTokenizer.from_pretrained(release.tokenizer_path), examples_by_line(release)
    for line, chat in enumerate(chats, 1):
        (runs,), messages, options = found[line], chat["messages"], {"tools": chat.get("tools"), "tokenize": False}
        assert "".join(runs) == tokenizer.apply_chat_template(messages, **options)
        before_last = "".join(runs[: len(runs) - 1 - len(runs) % 2])
        assert before_last == tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True, **options)


@pytest.mark.parametrize("template", ["chatml", "human-assistant", "tokenizer"])
def test_markers_that_we_insert_have_their_ids_and_the_same_in_prose_stay_text(site, template):
    prose = "".join(MARKERS)
    chat = {"messages": [user(prose), calling(prose, reasoning="想"), result("A"), assistant("好")], "tools": TOOLS}
    release = build(
        site, [chat], f'template = "{template}"', f"vocab_size = 400\nspecial_tokens = {json.dumps(MARKERS)}"
    )
    ids = AutoTokenizer.from_pretrained(release.tokenizer_path).convert_tokens_to_ids(MARKERS)
    assert [release.shard("sft", "math")[0].tolist().count(marker) for marker in ids] == [1] * 6
    assert [release.tokens("math").tolist().count(marker) for marker in ids] == [1, 1, 1, 1, 0, 0]


def test_a_model_trained_on_a_tool_conversation_makes_the_call_and_stops(site, tiny_model, tmp_path):
    chat = CHATS["tool"]
    release = build(site, [chat])
    model = overfit(tiny_model(release.vocab_size, 400), Collator(release)(list(SFTDataset(release))), 120)
    folder = shutil.copytree(release.tokenizer_path, tmp_path / "served")
    tokenizer, said = AutoTokenizer.from_pretrained(folder), []
    model.generation_config = GenerationConfig.from_pretrained(folder)
    for turns in (1, 3):
        options = {"tools": TOOLS, "add_generation_prompt": True, "return_tensors": "pt"}
        prompt = tokenizer.apply_chat_template(chat["messages"][:turns], **options)
        said.append(tokenizer.decode(model.generate(**prompt, max_new_tokens=80)[0, prompt["input_ids"].shape[1] :]))
    assert said == [
        '<tool_call>\n{"name": "tide", "arguments": {"port": "Dover"}}\n</tool_call><|im_end|>',
        "At six.<|im_end|>",
    ]


def test_a_model_s_own_template_is_replaced_only_by_name_and_survives_a_restore(site):
    own = "{% for m in messages %}{{ m.role }}={{ m.content }}<|im_end|>{% endfor %}"
    own += "{{ 'assistant=' if add_generation_prompt }}"
    write_tokenizer(site, own, ["<|im_start|>"])
    like = 'like = "tokenizer"\nvocab_size = 300'

    def served(sft):
        return AutoTokenizer.from_pretrained(build(site, [CHATS["plain"]], sft, like).tokenizer_path).chat_template

    assert served("") == own != served('template = "chatml"')
    shutil.rmtree(site.root / "build/objects")
    assert served('template = "tokenizer"') == own


def test_a_tokenizer_that_marks_the_start_of_a_text_gives_transformers_ids(site):
    chat = {"messages": [user("How many?"), assistant("Seven of them."), user("Sure?"), assistant("Yes.")]}
    release = build(site, [chat, *sentences(30)], 'template = "tokenizer"', 'kind = "char-bpe"\nvocab_size = 200')
    tokenizer, (row,) = AutoTokenizer.from_pretrained(release.tokenizer_path), SFTDataset(release)
    assert row["input_ids"].tolist() == tokenizer.apply_chat_template(chat["messages"])["input_ids"]
    labelled = tokenizer.decode(row["labels"][row["labels"] != -100])
    assert "".join(labelled.split()) == "Sevenofthem.<|im_end|>Yes.<|im_end|>"
