"""Files outside the project are read from their paths, and published under their recipe entries."""

import json
import shutil

import pytest
from tokenizers import Tokenizer

from molecule_assets import open_release
from molecule_assets.core.special_tokens import IM_END, IM_START, SPEECH_MARKERS
from molecule_assets.loaders import speech_prompt
from molecule_assets.reading.discovery.changes import find_changes
from molecule_assets.recipe.project import load_project
from molecule_assets.store.objects import Store
from molecule_assets.store.snapshots import Snapshots
from molecule_assets.tokenizing.byte_bpe import train_byte_bpe
from tests.cleaning.test_nothing_leaks import contents
from tests.cleaning.texts import ENGLISH, prose
from tests.speech.test_corpora import CODEC, audio
from tests.support import Site, sentences

HOME = "home of a builder"
QUESTION = "A ferry leaves the harbour at dawn with forty crates of apples and returns with twelve. How many were sold?"


@pytest.fixture
def home(site, tmp_path):
    """A project in which everything that may be a path is an absolute one, outside it."""
    home = Site(tmp_path / HOME)
    pages = [{"text": prose(ENGLISH, n, 6), "notes": f"{n} {ENGLISH[1] * 3}"} for n in range(9)]
    home.write("wiki/2024/a.jsonl", [*pages, pages[0], {"text": f"{prose(ENGLISH, 20, 6)} {QUESTION}"}])
    home.write("wiki/logo.png", b"\x89PNG")
    home.write("shared/math_1.jsonl", [{"prompt": "1 + 1", "responses": ["2", "3"], "gold": "2"}])
    home.write("shared/math_2.jsonl", [{"prompt": "2 + 2", "response": "5", "gold": "4"}])
    home.write("shared/test.jsonl", [{"question": QUESTION, "answer": "28"}])
    clips = [home.write(f"audio/{name}.wav", audio((level, 5))) for name, level in (("a", 11), ("b", 22))]
    rows = [{"audio": str(path), "text": "Hi"} for path in (*clips, home.root / "audio/lost.wav")]
    home.write("lists/train.jsonl", rows)
    home.write("model/tokenizer.json", train_byte_bpe(sentences(20), 280, ["<|endoftext|>"]).to_str())
    home.write("weights.txt", "1")
    site.write("loudness.py", CODEC)
    site.recipe(f"""
        val_fraction = 0
        benchmarks = ["{home.root}/shared/test.jsonl"]
        [domains.math]
        raw = [{{ path = "{home.root}/wiki", columns = ["absent"] }}]
        teacher = ["{home.root}/shared/math_*.jsonl"]
        speech = ["{home.root}/lists/train.jsonl"]
        [select]
        verify = "exact"
        pairs = true
        [filter]
        quality = "web"
        [tokenizer]
        path = "{home.root}/model"
        special_tokens = {json.dumps([IM_START, IM_END, *SPEECH_MARKERS])}
        [speech]
        codec = "loudness:Loudness"
        files = "{home.root}/weights.txt"
    """)
    return home


def test_no_release_or_export_has_the_builder_s_paths(site, home, cli):
    release = site.build()
    for name in ("parquet", "llamafactory"):
        cli("export", site.root, "--format", name, "--out", site.root / "out" / name)
    cli("report", site.root, "--out", site.root / "out/report.html")
    cli("verify", site.root)

    tokenizer = Tokenizer.from_file(str(release.tokenizer_path / "tokenizer.json"))
    files = [path for folder in (site.current, site.root / "out") for path in folder.rglob("*") if path.is_file()]
    assert [path for path in files if HOME in "\n".join(contents(path, tokenizer))] == []
    assert [source.file for _, source in release.sources()] == [
        "domains.math.teacher[0]/math_1.jsonl",
        "domains.math.teacher[0]/math_2.jsonl",
        "domains.math.raw[0]/2024/a.jsonl",
        "domains.math.speech[0]/train.jsonl",
    ]
    details = {drop.reason: drop.detail for kind in ("bin", "speech") for drop in release.dropped("math", kind)}
    assert details["duplicate"].endswith(" domains.math.raw[0]/2024/a.jsonl:1")
    assert details["benchmark"] == "overlaps benchmarks[0]/test.jsonl:1"
    assert "/lost.wav does not exist" in details["audio_missing"]
    assert json.loads((site.current / "math.unanswered.jsonl").read_text())["file"].endswith("[0]/math_2.jsonl")
    assert {"notes", "absent", "passed_over"} <= set(site.warnings())
    assert release.manifest["domains"]["math"]["preference"]["kept"] == 1


def test_the_project_still_finds_its_files_by_their_public_names(site, home, cli):
    release = site.build()
    assert str(home.root / "wiki") in str(site.notices)
    assert site.build().id == release.id and site.rebuilt() == []
    assert "is row" in cli("trace", site.root, "--file", home.root / "wiki/2024/a.jsonl", "--line", 2)
    assert speech_prompt(release, "stt", audio=home.root / "audio/a.wav")["input_ids"].numel()

    def changed():
        return find_changes(load_project(site.root), Snapshots(Store.of(site.root))).names

    assert changed() == []
    path = home.write("audio/a.wav", audio((33, 7)))
    assert changed() == [str(path)]


def test_nothing_is_written_over_a_source_or_a_release(site, home, cli, tmp_path):
    site.write("data/README.md", "Mine.")
    site.build().close()
    copy = shutil.copytree(site.current, tmp_path / "copy")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for out in (
        *(site.root / name for name in ("data/README.md", "data/raw/a.html", "molecule.toml", "loudness.py")),
        *(home.root / name for name in ("wiki/2024/a.jsonl", "wiki/new.html", "audio/a.wav")),
        *(folder / "manifest.json" for folder in (site.root / "build/current", copy)),
    ):
        assert "Give --out" in cli("report", site.root, "--out", out, status=1)
    for out in (home.root, home.root / "audio", home.root / "wiki/2024"):
        assert "overlaps" in cli("export", site.root, "--format", "parquet", "--out", out, "--overwrite", status=1)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before

    for _ in range(2):
        cli("report", site.root, "--out", home.root / "shared/report.html")
    assert open_release(site.root).id in (home.root / "shared/report.html").read_text()


def test_an_outside_source_with_nothing_dropped_and_nothing_unanswered(site, tmp_path):
    path = Site(tmp_path / HOME).write("a.jsonl", [{"prompt": "1 + 1", "response": "2"}])
    site.recipe(f'[domains.math]\nteacher = ["{path}"]\nselect = {{ keep = 1 }}\n')
    site.build()
    assert (site.files()["math.dropped.jsonl"], site.files()["math.unanswered.jsonl"]) == (b"", b"")


def test_a_copied_release_is_not_written_over_another_project(pair, site, cli, tmp_path):
    copy = shutil.copytree(pair.build().path, tmp_path / "copy")
    source = site.write("data/raw/math/a.jsonl", sentences(3))
    for out in (site.root, site.root / "data"):
        assert "overlaps" in cli("export", copy, "--format", "parquet", "--out", out, "--overwrite", status=1)
    assert "overlaps" in cli("report", copy, "--out", site.root / "data/new.html", status=1)
    assert source.exists()
