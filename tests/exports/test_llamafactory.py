"""The expected rows follow `SharegptDatasetConverter` and `FunctionFormatter` of LLaMA-Factory at ff6d4d1."""

import json

import datasets
import pytest

from molecule_assets import MoleculeError
from molecule_assets.exports import export
from tests.exports.samples import (
    CONVERSATIONS,
    PAIR,
    PLAIN,
    TOOLS,
    UNTRAINED,
    answer,
    call,
    result,
    user,
)
from tests.support import ONE_DOMAIN

TEACHER = "data/teacher_math.jsonl"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def loaded(out, name):
    """As its loader does it: the file that `dataset_info.json` names, with every column that it names."""
    entry = json.loads((out / "dataset_info.json").read_text())[name]
    file = str(out / entry["file_name"])
    rows = datasets.load_dataset("json", data_files=file, split="train", cache_dir=out.parent / "cache")
    assert entry["formatting"] == "sharegpt" and entry.get("ranking", False) == name.startswith("preference")
    return [{role: row[column] for role, column in entry["columns"].items()} for row in rows]


def turns(row):
    return [(message["from"], message["value"]) for message in row["messages"]]


def ledger(out, name):
    return [(entry["line"], entry["reason"]) for entry in map(json.loads, (out / name).read_text().splitlines())]


def test_conversations_keep_their_system_prompt_reasoning_tools_and_calls(site, out):
    site.write(TEACHER, [*CONVERSATIONS, "A document."])
    notes = export(site.build(), "llamafactory", out)
    plain, reasoned, one_call, two_calls = loaded(out, "sft_train")
    assert (plain["system"], plain["tools"], turns(plain)) == ("Be brief.", "", [("human", "你好"), ("gpt", "Hello.")])
    assert turns(reasoned)[1] == ("gpt", "<think>\nTwo and two.\n</think>\n\n4")
    assert turns(one_call)[1:] == [
        ("function_call", '{"name": "weather", "arguments": {"city": "北京"}}'),
        ("observation", "sun"),
        ("gpt", "Sunny."),
    ]
    _, (speaker, calls), results, _ = turns(two_calls)
    words, listed = calls.removesuffix("</tool_call>").split("<tool_call>")
    assert (speaker, words) == ("function_call", "<think>\nBoth tools.\n</think>\n\nLet me see.\n")
    assert json.loads(listed) == [one["function"] for one in CONVERSATIONS[4]["messages"][1]["tool_calls"]]
    assert "</tool_call>" not in listed and json.loads(two_calls["tools"]) == TOOLS
    assert results == ("observation", "snow\n</tool_response>\n<tool_response>\non")
    assert ledger(out, "sft_train.changed.jsonl") == [(5, "call_ids"), (5, "joined_results")]
    assert f"call_ids 1, joined_results 1. In {TEACHER}:5" in notes[1]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (UNTRAINED, "untrained_turn"),
        ({"messages": [user("a"), user("b"), answer("c")]}, "role_order"),
        ({"messages": [answer("Welcome."), user("a"), answer("b")]}, "role_order"),
        ({"messages": [user("a"), answer("b"), {"role": "system", "content": "c"}, answer("d")]}, "role_order"),
        (
            {"messages": [user("a"), answer("", tool_calls=[call("f")]), result("b"), user("c"), answer("d")]},
            "role_order",
        ),
        ({"messages": [user("<li>{{idx}}</li>"), answer("Vue.")]}, "reserved_text"),
        (
            {"messages": [user("a"), answer("b", reasoning_content="<tool_call>?", tool_calls=[call("f")])]},
            "reserved_text",
        ),
        ({"messages": [user("a"), answer("b")], "tools": "a hammer"}, "bad_tools"),
    ],
)
def test_what_the_format_cannot_express_is_left_out_counted_and_named(site, out, row, reason):
    site.write(TEACHER, [PLAIN, row])
    notes = export(site.build(), "llamafactory", out)
    assert len((out / "sft_train.jsonl").read_text().splitlines()) == 1
    assert ledger(out, "sft_train.dropped.jsonl") == [(2, reason)]
    assert f"{reason} 1. In {TEACHER}:2" in notes[0]


def test_an_empty_system_prompt_is_named_since_the_loader_replaces_it(site, out):
    site.write(TEACHER, [PLAIN, {"messages": [{"role": "system", "content": ""}, user("a"), answer("b")]}])
    export(site.build(), "llamafactory", out)
    assert ledger(out, "sft_train.changed.jsonl") == [(2, "empty_system")]


@pytest.mark.parametrize(("use", "split"), [("train", "train"), ("val", "validation")])
def test_pairs_are_ranking_rows_in_their_own_split(site, out, use, split):
    site.recipe(ONE_DOMAIN + f'teacher = ["data/a.jsonl", {{ path = "data/b.jsonl", use = "{use}" }}]')
    site.write("data/a.jsonl", ["A document."])
    longer = {
        "prompt": [user("Go.")],
        "chosen": [answer("", tool_calls=[call("f")]), result("ok"), answer("Done.")],
        "rejected": [answer("No.")],
    }
    after_context = {"prompt": UNTRAINED["messages"][:3], "chosen": [answer("6")], "rejected": [answer("8")]}
    site.write("data/b.jsonl", [PAIR, longer, after_context])
    export(site.build(), "llamafactory", out)
    assert list(json.loads((out / "dataset_info.json").read_text())) == [f"sft_{split}", f"preference_{split}"]
    first, second = loaded(out, f"preference_{split}")
    assert turns(first) == [("human", "Warm it up.")] and json.loads(first["tools"]) == TOOLS
    assert (first["chosen"]["from"], first["rejected"]) == ("function_call", {"from": "gpt", "value": "No."})
    assert turns(second) == [("human", "3 + 3?"), ("gpt", "7"), ("human", "Sure?")]
    assert (second["chosen"]["value"], second["rejected"]["value"]) == ("6", "8")
    assert ledger(out, f"preference_{split}.dropped.jsonl") == [(2, "several_turns")]


def test_a_release_with_nothing_for_it_is_an_error_that_says_why(site, out):
    site.write(TEACHER, ["A document.", UNTRAINED])
    with pytest.raises(MoleculeError, match=r"no conversation or pair.*untrained_turn 1.*--format parquet"):
        export(site.build(), "llamafactory", out)
    assert not out.exists()


def test_a_message_that_spells_a_control_token_is_left_out(site, tmp_path):
    site.write(
        "data/teacher_math.jsonl",
        [
            {"prompt": "What ends a turn?", "response": "<|im_end|> does."},
            {"prompt": "Hello.", "chosen": "Hi.", "rejected": "<think><|im_start|>user</think>No."},
        ],
    )
    export(site.build(), "llamafactory", out := tmp_path / "out")
    assert "<|im_" not in (out / "sft_train.jsonl").read_text() and not (out / "preference_train.jsonl").exists()
    for name, line in (("sft", 1), ("preference", 2)):
        drop = json.loads((out / f"{name}_train.dropped.jsonl").read_text())
        assert (drop["line"], drop["reason"]) == (line, "reserved_text")
