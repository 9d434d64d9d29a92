"""Credentials are planted in what is not trained on, and then looked for in all that is printed or written."""

import re

import pytest
from tokenizers import Tokenizer

from molecule_assets import MoleculeError
from molecule_assets.core.redaction import excerpt, without_credentials
from molecule_assets.exports.prompts import Prompts
from tests.cleaning.test_nothing_leaks import contents
from tests.distilling.test_select import pairs
from tests.support import ONE_DOMAIN, sentences
from tests.tokenizing.chats import assistant, user

TEACHER = "data/teacher_math.jsonl"
SECRETS = {
    "header": "opensesame",
    "in a 401": "correct-horse",
    "in an error": "9f8e7d6c5b4a39281706f5e4d3c2b1a0",
    "past a cut": "sk-" + "Zq8Lm2Vx7Rt4" * 4,
    "in a URL": "tr0ub4dor",
    "in a failed prompt": "hf_" + "Kd93Jf72Hs61" * 3,
    "in a bad answer": "Vb61xQ09mZ72kL55",
    "beside a 401": "swordfish",
    "in prose": "letmein",
    "in a column": "AKIA" + "Q7ZP4MX2" * 2,
    "as a key": "ghp_" + "Wn38Xc47Bv56" * 3,
}
UNREAD = "a private remark about the customer, which nobody asked to have published anywhere"


def plant(site):
    headers = {"Authorization": f"Bearer {SECRETS['header']} " + "and padding " * 9}
    rows = [
        {"prompt": text, "response": text[::-1], "client": {"headers": headers}, "remark": UNREAD}
        for text in sentences(30, words=4)
    ]
    rows += [
        {
            "prompt": "a",
            "response": None,
            "status_code": 401,
            "error": {"message": f"{SECRETS['in a 401']} is not known to us"},
        },
        {
            "custom_id": "b",
            "response": None,
            "error": {"message": f"The account {SECRETS['in an error']} is out of credit"},
        },
        {"custom_id": "c", "response": None, "error": "x " * 92 + SECRETS["past a cut"]},
        {
            "custom_id": "d",
            "response": None,
            "error": f"cannot reach https://me:{SECRETS['in a URL']}@proxy.example/v1",
        },
        {"prompt": f"Why does {SECRETS['in a failed prompt']} fail?", "response": "Be", "finish_reason": "length"},
        {"prompt": "e", "response": f"Send Authorization: Bearer {SECRETS['in a bad answer']}", "is_correct": False},
        {"custom_id": "e", "response": None, "error": {"code": 401, "message": f"No {SECRETS['beside a 401']} here"}},
        {"custom_id": "f", "response": None, "error": f"Cannot sign in with the password '{SECRETS['in prose']}'"},
        {"prompt": "g", "response": "No", "finish_reason": "length", "tag": SECRETS["in a column"]},
        {SECRETS["as a key"]: 1},
    ]
    site.write(TEACHER, rows)
    requests = [{"custom_id": name, "body": {"messages": [user(name)]}} for name in "bcdef"]
    site.write("data/requests.jsonl", requests)


@pytest.mark.parametrize("pii", ["", "[rewrite]\npii = true\n"])
def test_nothing_printed_or_published_holds_a_credential(site, cli, pii):
    plant(site)
    source = f'teacher = [{{ path = "{TEACHER}", columns = ["tag"] }}]\n'
    rest = f"[tokenizer]\nvocab_size = 300\n[select]\npairs = true\n{pii}"
    site.recipe(ONE_DOMAIN + source + rest)
    printed = site.run("molecule-assets", "build", status=1) + cli("preview", site.root / TEACHER, status=1)
    site.recipe(ONE_DOMAIN + re.findall(r"teacher = .*\n", printed)[-1] + rest)
    printed += site.run("molecule-assets", "build") + cli("preview", site.root / TEACHER)
    printed += cli("show", site.root) + cli("show", site.root, "--domain", "math", "--json")
    cli("report", site.root, "--out", site.root / "out/report.html")
    cli("export", site.root, "--format", "parquet", "--out", site.root / "out/parquet")
    cli("push", site.root, "--to", site.root / "out/pushed")

    tokenizer = Tokenizer.from_file(str(site.current / "tokenizer/tokenizer.json"))
    published = [path for folder in (site.current, site.root / "out") for path in folder.rglob("*") if path.is_file()]
    logs = [path for path in (site.root / "build/dagster").rglob("*") if path.is_file()]
    texts = {path: "\n".join(contents(path, tokenizer)) for path in published + logs} | {"terminal": printed}
    assert any(path.suffix == ".db" for path in logs)
    assert [(where, name) for where, text in texts.items() for name, key in SECRETS.items() if key[:12] in text] == []
    assert [path for path in published if UNREAD[:20] in texts[path]] == []
    assert "is out of credit" in (site.current / "math.dropped.jsonl").read_text()


def test_a_sample_of_a_kept_record_hides_its_key_and_the_tokens_keep_it(site, cli):
    key = SECRETS["past a cut"]
    site.write(TEACHER, [{"prompt": f"Is {key} valid?", "response": "No."}])
    printed = site.run("molecule-assets", "build") + cli("show", site.root, "--sft")
    printed += cli("trace", site.root, "--file", TEACHER, "--line", 1, "--json")
    cli("report", site.root, "--out", site.root / "report.html")
    logs = b"".join(path.read_bytes() for path in (site.root / "build/dagster").rglob("*") if path.is_file())
    assert key[:12] not in printed + (site.root / "report.html").read_text() + logs.decode(errors="ignore")
    assert "Is [hidden] valid?" in printed
    assert key in site.texts()[0]


@pytest.mark.parametrize(
    "text",
    [
        "sorted(rows, key=column_12)",
        "password = getpass.getpass()",
        'api_key = os.environ["OPENAI_API_KEY"]',
        "token = getElementById",
        "A basic Python3.11 course, at https://example.org:8080/a@b",
        "密码：请向管理员索取",
    ],
)
def test_code_and_prose_are_left_alone(text):
    assert without_credentials(text) == text


def test_an_ordinary_error_message_is_quoted_whole():
    message = "The model gpt-4o-mini-2024-07-18 has a maximum context length of 128000 tokens (context_length_exceeded)"
    assert excerpt(message, 200) == message


def test_a_kept_tokenizer_that_spells_what_pii_removes_stops_the_build(site):
    site.write(TEACHER, [f"{text} Write to zhouxiaolan@quietharbour.example" for text in sentences(60)])
    before = site.build().id
    site.append("molecule.toml", "[rewrite]\npii = true\n")
    with pytest.raises(MoleculeError, match=r"(?s)vocabulary spells.*--retrain-tokenizer") as stopped:
        site.build()
    assert "zhouxiaolan" not in str(stopped.value)
    assert site.current.name == before
    site.build(retrain=True)
    assert not any(b"zhouxiaolan" in data for data in site.files().values())


def test_a_kept_tokenizer_that_spells_none_of_it_stays(site):
    site.write(TEACHER, [f"{text} Phone: 138{n:04}5678, or river@stone.io" for n, text in enumerate(sentences(60))])
    before = site.build().manifest["tokenizer"]["digest"]
    site.append("molecule.toml", "[rewrite]\npii = true\n")
    assert site.build().manifest["tokenizer"]["digest"] == before
    assert "<PHONE>" in site.texts()[0]
    assert site.warnings() == []


def test_tool_call_ids_are_scanned_and_still_match_their_results(site):
    ids = ["li.na@mail.example.com", "wang.wei@mail.example.com"]
    calls = [{"id": name, "function": {"name": "look_up", "arguments": {}}} for name in ids]
    results = [{"role": "tool", "content": f"found {n}", "tool_call_id": ids[n]} for n in (1, 0)]
    turns = [user("Who?"), {"role": "assistant", "content": "", "tool_calls": calls}, *results, assistant("Both.")]
    site.write(TEACHER, [{"messages": turns}])
    site.append("molecule.toml", "[rewrite]\npii = true\n")
    release = site.build()
    assert not any(b"mail.example.com" in data for data in site.files().values())
    (record,) = release.records(release.chunks("math")[0])
    first, second = (call.id for call in record.turns[1].tool_calls)
    assert first != second
    assert {turn.content: turn.tool_call_id for turn in record.turns[2:4]} == {"found 0": first, "found 1": second}


def test_what_is_trained_on_or_asked_again_keeps_its_words(site):
    good, bad = 'connect(0, password="hunter22")', 'conect(0, password="hunter22")'
    rows = [{"prompt": "How?", "completion": answer, "label": answer == good} for answer in (good, bad)]
    site.write(TEACHER, [*rows, {"prompt": f"Fix {bad}", "completion": "It", "finish_reason": "length"}])
    site.append("molecule.toml", "[select]\npairs = true\n")
    assert bad in pairs(site)[0]["rejected_ids"]
    assert "hunter22" in (site.current / "math.unanswered.jsonl").read_text()


def test_renaming_a_domain_does_not_hide_what_its_text_left_in_the_vocabulary(site):
    site.write("a.jsonl", [f"{text} Write to zhouxiaolan@quietharbour.example" for text in sentences(60)])
    site.write("b.jsonl", sentences(9, 1))
    other = '[domains.other]\nraw = ["b.jsonl"]\nrewrite = { pii = true }\n'
    site.recipe(f'{other}[domains.mail]\nraw = ["a.jsonl"]\n')
    site.build()
    site.recipe(f'{other}[domains.letters]\nraw = ["a.jsonl"]\nrewrite = {{ pii = true }}\n')
    with pytest.raises(MoleculeError, match="vocabulary spells"):
        site.build()


def test_a_key_that_an_answer_key_lends_as_a_gold_is_in_no_file_of_the_release(site):
    site.write("answers.jsonl", [{"prompt": "Which token?", "response": "none"}, {"prompt": "1+1?", "response": "2"}])
    site.write("key.jsonl", [{"q": "Which token?", "a": SECRETS["as a key"]}, {"q": "1+1?", "a": "2"}])
    sources = '["answers.jsonl", { path = "key.jsonl", fields = { prompt = "q", gold = "a" } }]'
    site.recipe(ONE_DOMAIN + f'teacher = {sources}\n[select]\nverify = "exact"')
    release = site.build()
    assert release.columns(release.chunks("math")[0]).values["borrowed_gold"] == ["[hidden]", "2"]
    assert [name for name, data in site.files().items() if SECRETS["as a key"].encode() in data] == []
    assert {prompt.gold for split in ("train", "val") for prompt in Prompts(release).of(split)} == {"2", None}


def test_a_gold_that_another_row_lends_is_hidden_in_the_unanswered_list(site):
    rows = [
        {"system": "Be brief.", "prompt": "Which token?", "response": "none"},
        {"prompt": "Which token?", "response": "other", "gold": SECRETS["as a key"]},
        {"prompt": "1+1?", "response": "2", "gold": "2"},
    ]
    site.write(TEACHER, rows)
    site.recipe(ONE_DOMAIN + '[select]\nverify = "exact"')
    listed = (site.build().path / "math.unanswered.jsonl").read_text()
    assert re.findall('"gold":"(.*?)"', listed) == ["[hidden]", "[hidden]"]
