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


@pytest.mark.parametrize("template", ["chatml", "human-assistant", "tokenizer"])
def test_a_tokenizer_that_marks_the_start_of_a_text_has_the_prompt_that_is_served(site, template):
    chat = {"messages": [user("How many?"), assistant("Seven of them."), user("Sure?"), assistant("Yes.")]}
    release = build(site, [chat, *sentences(30)], f'template = "{template}"', 'kind = "char-bpe"\nvocab_size = 200')
    tokenizer, (row,) = AutoTokenizer.from_pretrained(release.tokenizer_path), SFTDataset(release)
    ids, prompt = (
        row["input_ids"].tolist(),
        tokenizer.apply_chat_template(chat["messages"][:1], add_generation_prompt=True),
    )
    assert ids[: int((row["labels"] != -100).int().argmax())] == prompt["input_ids"]
    texts = [tokenizer.decode(own) for own in (ids, tokenizer.apply_chat_template(chat["messages"])["input_ids"])]
    assert texts[0].replace(" ", "") == texts[1].replace(" ", "")  # char-bpe's spaces come back as it likes
    labelled = tokenizer.decode(row["labels"][row["labels"] != -100])
    assert "".join(labelled.replace("[EOS]", "<|im_end|>").split()) == "Sevenofthem.<|im_end|>Yes.<|im_end|>"


PLAIN = "{% for m in messages %}{{ m.role }}={{ m.content }}<|im_end|>{% endfor %}"
PROMPT = "{{ 'assistant=' if add_generation_prompt }}"
OWN = 'template = "tokenizer"', 'path = "tokenizer"'


def test_markers_have_their_ids_in_a_template_with_no_place_for_tools(site):
    write_tokenizer(site, PLAIN + PROMPT, MARKERS)
    release = build(
        site, [{"messages": [user("<tools>"), calling("<tool_call>", reasoning="想")], "tools": TOOLS}], *OWN
    )
    ids = AutoTokenizer.from_pretrained(release.tokenizer_path).convert_tokens_to_ids(MARKERS)
    assert [release.shard("sft", "math")[0].tolist().count(marker) for marker in ids] == [1] * 6


def test_a_model_s_template_for_tools_and_its_generation_settings_are_kept(site):
    write_tokenizer(site, PLAIN + PROMPT, ["<|halt|>"])
    site.write("tokenizer/additional_chat_templates/tool_use.jinja", "{{ tools | tojson }}\n" + PLAIN + PROMPT + "\n")
    site.write("tokenizer/generation_config.json", '{"do_sample": true, "temperature": 0.6, "eos_token_id": [7]}')
    chats = [CHATS["plain"], CHATS["system"] | {"tools": TOOLS}]
    release, source = build(site, chats, *OWN), AutoTokenizer.from_pretrained(site.root / "tokenizer")
    for tokenizer in (source, AutoTokenizer.from_pretrained(release.tokenizer_path)):
        texts = [tokenizer.apply_chat_template(one["messages"], one.get("tools"), tokenize=False) for one in chats]
        assert texts == ["".join(runs) for (runs,) in examples_by_line(release).values()]
    generation = GenerationConfig.from_pretrained(release.tokenizer_path)
    assert (generation.temperature, generation.eos_token_id) == (0.6, [release.eos_id, 7])


def test_a_generation_prompt_that_depends_on_the_content_has_no_label(site):
    header = "assistant={{ '<think></think>' if '/no_think' in messages[0].content }}"
    turn = "{% if m.role == 'user' %}user={% else %}" + header + "{% endif %}{{ m.content }}<|im_end|>"
    write_tokenizer(
        site,
        "{% for m in messages %}" + turn + "{% endfor %}{% if add_generation_prompt %}" + header + "{% endif %}",
        [],
    )
    found = examples_by_line(
        build(site, [{"messages": [user(text), assistant("好")]} for text in ("问", "问/no_think")], *OWN)
    )
    assert [runs[1] for (runs,) in found.values()] == ["好<|im_end|>"] * 2


@pytest.mark.parametrize("answer", ["Close it with </think> and go on.", "先写 </think> 再回答。"])
def test_a_closing_tag_in_the_middle_of_a_sentence_is_no_reasoning(site, answer):
    build(site, [{"prompt": "问", "response": answer}])
    assert site.texts() == [f"问\n{answer}"]


@pytest.mark.parametrize(
    "written",
    [
        "m.content | replace('猫', '狗')",
        "m.content ~ ('!' if m.content.endswith(('?', '猫')) else '')",
        "m.content ~ ('!' if 'CAT' in m.content | upper else '')",
        "m.content ~ ('!' if m.content | length > 50 else '')",
        "m.content ~ ('!' if m.content == 'cat' else '')",
        "m.content ~ ('!' if m.content.isdigit() else '')",
        "m.content ~ ('!' if m.content == messages[0].content else '')",
        "m.content | tojson",
    ],
)
def test_a_template_that_looks_into_texts_is_obeyed(site, written):
    write_tokenizer(site, PLAIN.replace("m.content", written) + PROMPT, [])
    chats = [
        [user(question), assistant(answer)]
        for question, answer in [
            ("问", "猫"),
            ("问", "cat"),
            ("问", "7"),
            ("同", "同"),
            ("问", "长" * 60),
            ("问", 'a"b'),
        ]
    ]
    release = build(site, [{"messages": chat} for chat in chats], *OWN)
    tokenizer, found = AutoTokenizer.from_pretrained(release.tokenizer_path), examples_by_line(release)
    assert len(found) >= len(chats) - 1  # a text that the template changes is refused
    assert {line: "".join(runs) for line, (runs,) in found.items()} == {
        line: tokenizer.apply_chat_template(chats[line - 1], tokenize=False) for line in found
    }
