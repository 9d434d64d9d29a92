import json

import numpy as np
import pytest

from molecule_assets import MoleculeError
from molecule_assets.cleaning.rewriters import boilerplate, patterns
from molecule_assets.cleaning.rewriters.rewrite import RewriteChunk
from molecule_assets.inspection.trace import trace_line
from tests.cleaning.texts import CHINESE, ENGLISH, prose
from tests.speech.clips import COUNTING_CODEC, MANIFEST, save
from tests.support import ONE_DOMAIN, sentences

RAW, TEACHER = "data/raw/math/a.jsonl", "data/teacher_math.jsonl"
REWRITE = ONE_DOMAIN + "[rewrite]\n"
MENU, FOOTER = "首页 | 新闻 | 联系我们\n登录", "Copyright the Ferry Company. All rights reserved."


def test_a_pattern_for_one_role(site):
    site.recipe(REWRITE + """replace = [{ pattern = 'Chat(GPT)', with = 'Molly-\\1', role = "assistant" }]""")
    site.write(TEACHER, [{"prompt": "What is ChatGPT?", "response": "I am ChatGPT.", "reasoning": "As ChatGPT"}])
    site.write(RAW, ["ChatGPT is a program."])
    release = site.build()
    assert site.texts() == ["What is ChatGPT?\n<think>As Molly-GPT</think>I am Molly-GPT.", "ChatGPT is a program."]
    domain = release.manifest["domains"]["math"]
    assert (domain["rewritten"], domain["rewrites"]) == (1, {"replace": 2})
    assert "math: rewrote 1 record (replace 2)." in site.notices
    assert "  rewritten: replace 2" in site.run("molecule-assets", "trace", "--file", TEACHER, "--line", 1)
    assert trace_line(release, RAW, 1)[0].columns == {}


def test_copies_are_found_after_rewriting_and_emptied_records_are_in_the_ledger(site):
    site.recipe(REWRITE + "pii = true\nreplace = [{ pattern = '(?s)^AD.*', with = '' }]")
    site.write(RAW, ["Write to a@example.com", "Write to b@example.com", "AD: buy"])
    site.write(TEACHER, [{"prompt": "Hello", "response": "AD: buy"}])
    site.build()
    assert site.texts() == ["Write to <EMAIL>"]
    assert site.drops() == [(TEACHER, 1, "empty"), (RAW, 2, "duplicate"), (RAW, 3, "empty")]


def test_no_rewrite_moves_a_record_between_splits_or_past_a_filter(site):
    rows = [{"text": f"{text} a@example.com", "by": f"{n}@example.com"} for n, text in enumerate(sentences(60))]
    site.write(RAW, rows)
    recipe = f'val_fraction = 0.5\n[domains.math]\nraw = [{{ path = "{RAW}", columns = ["by"] }}]\n'
    site.recipe(recipe)
    blocked = trace_line(site.build(), RAW, 1)[0].id
    recipe += f'[filter]\nblocked = ["{blocked}"]\nwhere = {{ by = {{ not = "1@example.com" }} }}\n'
    site.recipe(recipe)
    site.build()
    before = site.texts(suffix=".val.bin")
    site.recipe(recipe + "[rewrite]\npii = true")
    site.build(retrain=True)
    assert site.texts(suffix=".val.bin") == [text.replace("a@example.com", "<EMAIL>") for text in before]
    assert site.drops() == [(RAW, 1, "blocked"), (RAW, 2, "where")]
    assert not any("no record has" in notice for notice in site.notices)


def test_a_careless_pattern_stops_the_build_with_its_place(site, monkeypatch):
    monkeypatch.setattr(patterns, "SECONDS", 0.2)
    site.recipe(REWRITE + "replace = [{ pattern = 'x', with = 'y' }, { pattern = '(a|aa)+$', with = '' }]")
    site.write(RAW, ["fine", "a" * 200 + "b"])
    with pytest.raises(MoleculeError, match=f"{RAW}:2: pattern 2 of rewrite.replace takes too long"):
        site.build()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("replace = [{ pattern = '(', with = '' }]", "pattern 1 of rewrite.replace is no regular expression"),
        ("replace = [{ pattern = 'a', with = '\\2' }]", "has a with that cannot be used"),
        ("replace = [{ pattern = 'a', with = '', role = 'bot' }]", "Choose from: assistant"),
        ("replace = [{ pattern = '(a)', with = '$1' }]", "Write a group as"),
        ("pii = ['name']", "Choose from: api_key"),
        ("function = 'rules:nothing'", f"{RAW}:1: rules:nothing failed on this record.*NoneType"),
    ],
)
def test_mistakes_are_explained(site, settings, message):
    site.recipe(REWRITE + settings)
    site.write(RAW, ["text"])
    site.write("rules.py", "def nothing(text):\n    pass\n")
    with pytest.raises(MoleculeError, match=message):
        site.build()


def test_a_function_sees_roles_and_leaves_tool_calls_as_json(site):
    call = {"function": {"name": "dial", "arguments": json.dumps({"who": "li", "number": 13800138000})}}
    turns = [{"role": "user", "content": "ring li"}, {"role": "assistant", "content": "", "tool_calls": [call]}]
    site.write(TEACHER, [{"messages": turns}])
    site.write("rules.py", "def mark(text, role):\n    return f'{text}\"{role}'\n")
    site.recipe(REWRITE + "function = 'rules:mark'\npii = true")
    site.build()
    prompt, _, called, _ = site.texts()[0].split("\n")
    assert prompt == 'ring li"user'
    assert json.loads(called)["arguments"] == {"who": 'li"assistant', "number": "<PHONE>"}
    site.write("rules.py", "def mark(text):\n    return text.upper()\n")
    site.build()
    assert site.texts()[0].startswith("RING LI")


def test_a_domain_has_its_own_rewrites(site):
    site.recipe(ONE_DOMAIN + "[domains.code.rewrite]\npii = false\n[rewrite]\npii = ['email']")
    for domain in ("math", "code"):
        site.write(f"data/raw/{domain}/a.jsonl", ["a@example.com 13800138000"])
    site.build()
    assert site.texts() + site.texts("code") == ["<EMAIL> 13800138000", "a@example.com 13800138000"]


def test_a_transcript_with_personal_data_is_dropped(site):
    site.recipe(REWRITE + 'pii = true\n[speech]\ncodec = "my_codec:Counting"')
    site.write("my_codec.py", COUNTING_CODEC)
    save(site, "1.wav", np.arange(48000, dtype=np.int16))
    site.write(MANIFEST, [{"audio": "1.wav", "text": "请拨打13800138000"}, {"audio": "1.wav", "text": "你好，早上好"}])
    ledger = site.build().domain("math").ledger("speech")
    assert (ledger.kept, ledger.dropped) == (1, {"pii": 1})
    assert not any(b"13800138000" in data for data in site.files().values())


@pytest.mark.parametrize("lines_in_a_pass", [1 << 22, 20])
def test_menus_and_footers_go_while_headings_code_and_near_copies_stay(site, monkeypatch, lines_in_a_pass):
    monkeypatch.setattr(boilerplate, "LINES_IN_A_PASS", lines_in_a_pass)
    fenced = "```\nrun the same command\n```"
    bodies = [f"{prose(CHINESE, n, 3)}\n\nSolution\n\n{prose(ENGLISH, n, 3)}\n---\n{fenced}" for n in range(12)]
    code = [f"# Licensed to you\nimport os\n\ndef f{n}():\n    x = {n} * {n}\n    return None" for n in range(12)]
    near_copies = [f"Day {n}\n{prose(ENGLISH, 99)}" for n in range(12)]
    site.write(RAW, [*(f"{MENU}\n\n{body}\n\n{FOOTER}" for body in bodies), *code, *near_copies, MENU])
    site.write(TEACHER, [{"prompt": "Say it", "response": FOOTER}])
    site.recipe(REWRITE + "boilerplate = true")
    release = site.build()
    assert site.texts() == [f"Say it\n{FOOTER}", *bodies, *code, *near_copies]
    assert release.domain("math").rewrites == {"boilerplate": 38} and site.drops() == [(RAW, 37, "empty")]
    site.recipe(REWRITE + "boilerplate = { min_documents = 13 }")
    assert site.build().domain("math").rewrites == {}


def test_answers_and_steps_that_recur_are_not_boilerplate(site):
    questions = [f"{prose(CHINESE, n, 3)}\nD. None of the above\n故选: C.\n【答案】{'CD'[n % 2]}" for n in range(60)]
    steps = "1 teaspoon salt\nPreheat the oven to 350 degrees F."
    recipes = [f"Cake {n}\n{prose(ENGLISH, n, 1)}\n{steps}\n{prose(ENGLISH, n, 2)}" for n in range(12)]
    site.write(RAW, [*questions, *(f"{recipe}\n{FOOTER}" for recipe in recipes)])
    site.recipe(REWRITE + "boilerplate = true")
    site.build()
    assert site.texts() == questions + recipes
    assert any(f'"{FOOTER}" in 12' in notice for notice in site.notices)


def test_new_boilerplate_in_one_file_rewrites_no_other(site, monkeypatch):
    site.recipe(REWRITE + "boilerplate = true\npii = true")
    site.write(RAW, [f"{prose(ENGLISH, n)}\n{FOOTER}" for n in range(20)])
    site.build()
    files, run = [], RewriteChunk.run
    monkeypatch.setattr(
        RewriteChunk, "run", lambda task, *rest: files.extend(task.place.value.files) or run(task, *rest)
    )
    site.write("data/raw/math/b.jsonl", [f"{MENU}\n{prose(CHINESE, n)}" for n in range(20)])
    assert site.build().domain("math").rewrites == {"boilerplate": 60}
    assert files == ["data/raw/math/b.jsonl"]


def test_a_tool_keeps_its_signature_and_every_description_is_rewritten(site):
    def tools(word):
        properties = {name: {"type": "string", "description": f"the {word} one"} for name in ("name", "type", "ACME")}
        parameters = {"type": "object", "properties": properties, "required": ["ACME"]}
        return [{"type": "function", "function": {"name": "ACME", "parameters": parameters}}]

    turns = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "Li."}]
    site.write(TEACHER, [{"messages": turns, "tools": tools("ACME")}])
    site.recipe(REWRITE + "replace = [{ pattern = 'ACME', with = 'other' }]")
    release = site.build()
    [record] = release.records(release.chunks("math")[0])
    assert json.loads(record.tools) == tools("other")
