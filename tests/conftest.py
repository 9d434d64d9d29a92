import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from molecule_assets.cli import main
from molecule_assets.distilling.asking import sending
from molecule_assets.reading import chunks
from tests.asking.standin import StandIn
from tests.engine.cluster import Cluster
from tests.support import ONE_DOMAIN, Site, sentences, unavailable

os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side, and torch would give each of them every core


@pytest.fixture(autouse=True)
def no_ambient_project(monkeypatch):
    monkeypatch.delenv("DAGSTER_HOME", raising=False)
    monkeypatch.delenv("MOLECULE_PROJECT", raising=False)


@pytest.fixture
def site(tmp_path):
    """An empty project with one domain, math, and no validation split."""
    site = Site(tmp_path / "project")
    site.recipe(ONE_DOMAIN)
    return site


@pytest.fixture
def pair(tmp_path):
    """A project with two small domains."""
    site = Site(tmp_path / "pair")
    site.recipe("val_fraction = 0.2\n[domains.math]\n[domains.code]\n[tokenizer]\nvocab_size = 320\n")
    site.write("data/teacher_math.jsonl", [{"question": q, "answer": q[::-1]} for q in sentences(20, 1)])
    site.write("data/raw/code/a.jsonl", sentences(20, 2))
    return site


@pytest.fixture
def starter(tmp_path, capsys):
    assert main(["init", "--sample", str(tmp_path / "starter")]) == 0
    capsys.readouterr()
    return Site(tmp_path / "starter")


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 4096)


@pytest.fixture
def cli(capsys):
    """Run a command in this process, and return what it printed."""

    def run(*arguments, status=0):
        capsys.readouterr()
        actual = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert actual == status, out + err
        return err if status else out

    return run


@pytest.fixture
def page():
    """A tab of the system's Chromium, which can reach this machine alone."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        unavailable("Chromium is not on PATH")
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[*flags, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )
        tab = browser.new_page(viewport={"width": 1500, "height": 900})
        tab.set_default_timeout(60_000)
        yield tab
        browser.close()


@pytest.fixture(scope="session")
def five(tmp_path_factory):
    """A built project with the default domains, of unequal sizes. Tests must not change it."""
    site = Site(tmp_path_factory.mktemp("five"))
    site.recipe("val_fraction = 0.15\n[tokenizer]\nvocab_size = 340")
    for seed, (domain, count) in enumerate({"general": 90, "math": 40, "code": 25, "reason": 30, "eq": 20}.items()):
        site.write(f"data/raw/{domain}/a.jsonl", sentences(count, seed))
        talks = [
            {"prompt": text, "response": text[:n:-1]}
            for n, text in enumerate(sentences(count // 3, seed + 10, words=16))
        ]
        site.write(f"data/teacher_{domain}.jsonl", talks)
    site.release = site.build()
    return site


@pytest.fixture
def tiny_model():
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    def make(vocab_size, positions=128):
        torch.manual_seed(0)
        no_dropout = {
            "resid_pdrop": 0.0,
            "embd_pdrop": 0.0,
            "attn_pdrop": 0.0,
            "bos_token_id": None,
            "eos_token_id": None,
        }
        return GPT2LMHeadModel(
            GPT2Config(vocab_size=vocab_size, n_positions=positions, n_embd=64, n_layer=2, n_head=4, **no_dropout)
        )

    return make


@pytest.fixture
def teacher(monkeypatch):
    """A stand-in for a teacher's server. Retries in this process hardly wait."""
    monkeypatch.setattr(sending, "FIRST_WAIT_SECONDS", 0.001)
    server = StandIn()
    yield server
    server.close()


@pytest.fixture
def dask(tmp_path):
    started = Cluster(tmp_path / "cluster")
    yield started
    for process in started.processes:
        process.kill()
        process.wait()
