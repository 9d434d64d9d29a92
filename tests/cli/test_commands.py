import json
import shutil

import pytest

from molecule_assets.recipe.project import load_project
from molecule_assets.recipe.settings import Recipe
from tests.support import REPOSITORY, Site, shared


def test_gsm8k_builds_with_no_recipe_and_reads_back_exactly(tmp_path):
    site, source = Site(tmp_path), shared("real/gsm8k_test.jsonl")
    site.write("data/teacher_math.jsonl", source.read_bytes())
    output = site.run("molecule-assets", "build")
    expected = [f"{row['question']}\n{row['answer']}" for row in map(json.loads, source.read_text().splitlines())]
    assert sorted(site.texts() + site.texts(suffix=".val.bin")) == sorted(expected)
    assert len(expected) == 1319
    assert "1,319" in output
    assert "general: has no training data" in output


def test_init_writes_a_recipe_of_defaults_and_overwrites_nothing(tmp_path, cli):
    cli("init", tmp_path)
    assert load_project(tmp_path).recipe == Recipe()
    assert (tmp_path / "data/raw/eq").is_dir()
    (tmp_path / "molecule.toml").write_text("[domains.law]")
    assert "Kept the existing" in cli("init", tmp_path)
    assert load_project(tmp_path).domains == ["law"]


def test_the_sample_is_the_repository_s_corpus_and_never_mixes_with_real_data(starter, cli):
    assert (starter.root / "data/teacher_eq.jsonl").read_bytes() == (REPOSITORY / "data/teacher_eq.jsonl").read_bytes()
    assert "already holds files" in cli("init", "--sample", starter.root, status=1)
    release = starter.build()
    assert all(domain["tokens"] and not domain["dropped"] for domain in release.manifest["domains"].values())
    assert starter.notices == []


def test_a_folder_with_no_data_gets_advice_and_no_store(tmp_path, cli):
    Site(tmp_path).write("data/teacher_maths.jsonl", ["x"])
    message = cli("build", tmp_path, status=1)
    assert "has no data" in message
    assert "Did you mean data/teacher_math.jsonl?" in message
    assert not (tmp_path / "build").exists()


def test_a_bad_file_stops_the_build_in_plain_lines_and_keeps_the_release(pair):
    before = pair.build().id
    pair.write("data/teacher_math.jsonl", [{"q": "一加一？", "a": "二"}])
    message = pair.run("molecule-assets", "build", status=1)
    assert message.startswith("error: data/teacher_math.jsonl: has no readable record")
    assert 'found keys q, a). Set fields = { prompt = "q", response = "a" }' in message
    assert len(message.splitlines()) == 3
    assert pair.current.name == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "--domain", "maths"], "Did you mean math?"),
        (["show", "--release", "zz"], 'there is no release "zz"'),
        (["pin", "--release", ""], "there is no release"),
    ],
)
def test_an_unknown_name_is_a_plain_error(pair, cli, arguments, message):
    pair.build()
    assert message in cli(*arguments, pair.root, status=1)


def test_commands_before_the_first_build_say_to_build(pair, cli):
    assert "Run: molecule-assets build" in cli("verify", pair.root, status=1)
    shutil.rmtree(pair.root)
    assert "no such folder" in cli("show", pair.root, status=1)


def test_show_gives_documents_and_drops_and_no_escape_sequences(site, cli):
    site.write("data/raw/math/\x1b[2Ja.jsonl", ["红色\x1b[31m\x9b", "红色\x1b[31m\x9b"])
    site.build()
    shown = cli("show", site.root, "--domain", "math")
    assert "红色\\x1b[31m\\x9b[EOS]" in shown
    assert "duplicate" in shown
    as_json = cli("show", site.root, "--domain", "math", "--json")
    assert json.loads(as_json)["documents"][0]["text"] == "红色\x1b[31m\x9b[EOS]"
    assert not {"\x1b", "\x9b"} & set(shown + as_json)
