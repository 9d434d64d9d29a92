"""The Parquet export's messages come back from `load_dataset` as they were in the source."""

import json
import random

import datasets
import pyarrow.parquet
import pytest
import transformers

from molecule_assets.exports import export
from tests.exports.samples import CONVERSATIONS, PAIR, answer, call, doc_blocks, user
from tests.support import ONE_DOMAIN, shared

TEACHER = "data/teacher_math.jsonl"


@pytest.fixture
def load(site, tmp_path):
    def run(name, rows):
        site.write(TEACHER, rows)
        site.notes = export(site.build(), "parquet", tmp_path / "export")
        return datasets.load_dataset(str(tmp_path / "export"), name, split="train", cache_dir=tmp_path / "cache")

    return run


def calling(**arguments):
    return {"messages": [user("Go."), answer("", tool_calls=[call("f", **arguments)])]}


def test_each_kept_conversation_is_one_row_with_all_that_its_source_had(site, load):
    site.recipe(ONE_DOMAIN + "[sft]\nmax_length = 8")  # which leaves them out of the SFT shard
    rows = load("messages", ["A document.", *CONVERSATIONS, CONVERSATIONS[0]])
    assert rows[:]["line"] == [2, 3, 4, 5, 6] and not site.notes
    for row, source in zip(rows, CONVERSATIONS, strict=True):
        assert row["messages"] == [{"train": one["role"] == "assistant"} | one for one in source["messages"]]
        assert row["tools"] == source.get("tools")


@pytest.mark.parametrize("template", ["qwen3", "glm4moe"])
def test_a_real_template_gives_a_row_the_text_that_it_gives_the_source(site, load, tmp_path, template):
    text = shared(f"templates/{template}.jinja").read_text()
    rows = load("messages", CONVERSATIONS[::-1])
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "export/tokenizer", chat_template=text)
    expected = [
        tokenizer.apply_chat_template(one["messages"], tools=one.get("tools"), tokenize=False)
        for one in CONVERSATIONS[::-1]
    ]
    for row, own in zip(rows, expected, strict=True):
        script = {"tokenizer": tokenizer, "load_dataset": lambda *names, split, row=row: [row]}
        exec(doc_blocks("TRL", "python")[1], script)
        assert script["text"] == own
    assert "Both tools." in expected[0] and "rooms" in expected[0]


def test_a_pair_keeps_its_tools_calls_and_reasoning(load):
    (row,) = load("preference", [PAIR])
    assert {name: row[name] for name in PAIR} == PAIR


def test_everyday_numbers_in_arguments_come_back_exactly(site, load):
    numbers = [*(n / 100 for n in range(-200, 10_000)), 1e-7, 2.0, 1e15, 2**63 - 1]
    (row,) = load("messages", [calling(numbers=numbers)])
    assert repr(row["messages"][1]["tool_calls"][0]["function"]["arguments"]["numbers"]) == repr(numbers)
    assert not site.notes


def test_the_rows_with_a_number_that_datasets_misreads_are_counted_and_exact_in_the_file(site, load, tmp_path):
    rng = random.Random(0)
    numbers = [
        0.5,
        1.2345678901234567e-300,
        10**30,
        *(round(rng.uniform(-9, 9), rng.randint(1, 17)) for _ in range(300)),
    ]
    numbers = list(dict.fromkeys(numbers))  # a second copy would be dropped
    rows = load("messages", [calling(x=number) for number in numbers])

    def number_in(message):
        return message["tool_calls"][0]["function"]["arguments"]["x"]

    with pytest.raises(ValueError, match="too big"):
        rows[2]
    misread = 1 + sum(number_in(rows[n]["messages"][1]) != number for n, number in enumerate(numbers) if n != 2)
    (note,) = site.notes
    assert note.startswith(f"{misread} train conversations") and f"{TEACHER}:2." in note
    stored = pyarrow.parquet.read_table(tmp_path / "export/messages/train.parquet")["messages"].to_pylist()
    assert [number_in(json.loads(messages[1])) for messages in stored] == numbers


@pytest.mark.parametrize("name", ["messages", "preference"])
def test_reasoning_that_the_recipe_drops_is_not_exported(site, load, name):
    site.recipe(ONE_DOMAIN + '[sft]\nreasoning = "drop"')
    (row,) = load(name, [{"prompt": "问", "chosen": "<think>想</think>好", "rejected": "<think>想</think>差"}])
    assert "好" in str(row) and "想" not in str(row)
