import shutil

import pytest
from playwright.sync_api import sync_playwright

from molecule_assets.cli import main
from molecule_assets.pipeline import chunks
from tests.support import ONE_DOMAIN, Site, sentences, unavailable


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
