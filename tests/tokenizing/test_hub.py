"""A tokenizer from a stand-in for the hub, on 127.0.0.1, that fails in each way in turn."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from huggingface_hub import constants
from huggingface_hub.utils import _http

from molecule_assets import MoleculeError
from molecule_assets.remote import retries
from molecule_assets.tokenizing.byte_bpe import train_byte_bpe
from molecule_assets.tokenizing.hub import download_if_present
from tests.support import ONE_DOMAIN, sentences

FIRST, SECOND, LISTING = "a" * 40, "b" * 40, "the list of files"
TEMPLATE = "{% for m in messages %}{{ m.content }}{{ '<|end|>' if m.role == 'assistant' else ':' }}{% endfor %}"
FILES = {
    "tokenizer.json": train_byte_bpe(sentences(20), 280, ["<|endoftext|>", "<|end|>", "<|fill|>"]).to_str(),
    "config.json": json.dumps({"bos_token_id": 0}),
    "special_tokens_map.json": json.dumps({"pad_token": "<|fill|>"}),
    "tokenizer_config.json": json.dumps({"eos_token": "<|end|>"}),
    "chat_template.jinja": TEMPLATE,
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        if path.startswith("/api/"):
            name, commit = LISTING, hub.main
            body = json.dumps(
                {"id": "owner/model", "sha": commit, "siblings": [{"rfilename": n} for n in hub.commits[commit]]}
            )
            hub.main = hub.next_main or hub.main
        else:
            revision, name = path.partition("/resolve/")[2].split("/", 1)
            body = hub.commits[commit := hub.main if revision == "main" else revision].get(name)
        status, code = hub.failures.get(name) or ((404, "EntryNotFound") if body is None else (200, ""))
        data = body.encode() if status == 200 else b""
        self.send_response(status)
        headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha1(data).hexdigest()}"', "X-Error-Code": code}
        if status == 429:
            headers["RateLimit"] = '"api";r=0;t=60'
        for key, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(key, str(value))
        self.end_headers()
        self.wfile.write(data if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(site, tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.commits, server.main, server.next_main, server.failures = {FIRST: dict(FILES)}, FIRST, None, {}
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    for name, value in {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setattr(_http, "time", type("NoWaiting", (), {"sleep": staticmethod(lambda seconds: None)}))
    site.recipe(f'{ONE_DOMAIN}[tokenizer]\npath = "owner/model"\n')
    site.write("data/teacher_math.jsonl", [{"prompt": "问", "response": "答"}])
    yield server
    server.shutdown()
    server.server_close()


def settings_of(release):
    config = json.loads((release.tokenizer_path / "tokenizer_config.json").read_text())
    return [config.get(key) for key in ("eos_token", "pad_token", "bos_token", "chat_template")]


HEALTHY = ["<|end|>", "<|fill|>", "<|endoftext|>", TEMPLATE]


@pytest.mark.parametrize("failure", [(503, ""), (404, ""), (404, "EntryNotFound")])
@pytest.mark.parametrize("name", [LISTING, *FILES])
def test_an_outage_at_any_file_stops_the_build_and_leaves_nothing(site, hub, name, failure):
    hub.failures = {name: failure}
    with pytest.raises(MoleculeError, match="owner/model"):
        site.build()
    hub.failures = {LISTING: (503, "")}
    with pytest.raises(MoleculeError, match="owner/model"):  # nor does a half-filled cache stand in for the hub
        site.build()
    hub.failures = {}
    assert settings_of(site.build()) == HEALTHY


def test_every_file_is_from_one_commit_which_is_recorded(site, hub):
    hub.commits[SECOND], hub.next_main = FILES | {"tokenizer_config.json": '{"eos_token": "<|fill|>"}'}, SECOND
    release = site.build()
    assert (settings_of(release), release.manifest["tokenizer"]["revision"]) == (HEALTHY, FIRST)


@pytest.mark.parametrize(
    ("name", "failure", "words"),
    [
        ("tokenizer.json", (403, "GatedRepo"), "gated. Accept its terms"),
        (LISTING, (404, "RepoNotFound"), "no such repo"),
    ],
)
def test_a_gated_or_missing_repository_has_its_own_message(site, hub, name, failure, words):
    hub.failures = {name: failure}
    with pytest.raises(MoleculeError, match=words):
        site.build()


def test_offline_mode_takes_what_an_earlier_download_cached(site, hub, monkeypatch):
    del hub.commits[FIRST]["config.json"]
    online = settings_of(site.build())
    shutil.rmtree(site.root / "build")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert settings_of(site.build()) == online


def test_an_outage_at_a_codec_s_file_is_not_taken_for_its_absence(hub):
    hub.failures = {"config.json": (503, "")}
    assert download_if_present("owner/model", "model.safetensors") is None
    with pytest.raises(MoleculeError, match="could not be fetched"):
        download_if_present("owner/model", "config.json")


@pytest.fixture
def clock(hub, monkeypatch):
    """Only sleeping moves it. The hub's failures end when it reaches `recovery`."""
    clock = SimpleNamespace(now=0, recovery=60)

    def sleep(seconds):
        clock.now += seconds
        if clock.now >= clock.recovery:
            hub.failures = {}

    monkeypatch.setattr(retries, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: clock.now))
    return clock


@pytest.mark.parametrize("name", [LISTING, "tokenizer.json", "chat_template.jinja"])
def test_a_rate_limit_at_a_tokenizer_s_file_is_waited_out(site, hub, clock, capsys, name):
    hub.failures = {name: (429, "")}
    assert settings_of(site.build()) == HEALTHY and clock.now == 60
    assert "Waiting 60 s, as hf://owner/model asks" in capsys.readouterr().err


def test_a_rate_limit_at_a_codec_s_file_is_waited_out(hub, clock):
    hub.failures = {"config.json": (429, "")}
    assert download_if_present("owner/model", "config.json").read_text() == FILES["config.json"]
    assert clock.now == 60


def test_a_rate_limit_that_does_not_end_is_named(site, hub, clock):
    hub.failures, clock.recovery = {LISTING: (429, "")}, 86400
    with pytest.raises(MoleculeError, match=r"owner/model.*HTTP 429.*after 1,200 seconds of waiting.*HF_TOKEN"):
        site.build()


def test_a_lost_store_fetches_the_locked_commit_and_not_the_latest(site, hub, tmp_path):
    before = site.build().id
    assert not (site.root / "molecule.lock/tokenizer/tokenizer.json").exists()
    hub.commits[SECOND] = FILES | {"tokenizer.json": train_byte_bpe(sentences(20, 1), 290, ["<|end|>"]).to_str()}
    hub.main = SECOND
    for lost in (site.root / "build", tmp_path / "cache"):
        shutil.rmtree(lost)
    assert site.build().id == before

    hub.commits[FIRST] = hub.commits[SECOND]
    for lost in (site.root / "build", tmp_path / "cache"):
        shutil.rmtree(lost)
    with pytest.raises(MoleculeError, match="the hub no longer gives"):
        site.build()


def test_a_template_in_a_processor_s_file_is_fetched(site, hub):
    del hub.commits[FIRST]["chat_template.jinja"]
    hub.commits[FIRST]["chat_template.json"] = json.dumps({"chat_template": TEMPLATE})
    assert settings_of(site.build()) == HEALTHY
