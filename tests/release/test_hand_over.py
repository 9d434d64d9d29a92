"""A release's data card and recipe."""

import tomllib

import pytest
from datasets import load_dataset
from huggingface_hub import DatasetCard
from markdown_it import MarkdownIt

from molecule_assets.exports import tables
from molecule_assets.recipe.project import load_project
from tests.support import ONE_DOMAIN, Site, sentences

HOSTILE = "a | b `` <script>x</script>\\n# ![i](http://x/y) {{ z }}"


@pytest.fixture
def licensed(site, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/a.txt").write_text("A text from outside the project.")
    site.write("data/answers.jsonl", [{"prompt": text, "response": text[::-1], "who": "x"} for text in sentences(40)])
    site.write("data/eval/quiz.jsonl", sentences(2, 9, words=30))
    site.recipe(
        f'''val_fraction = 0.2
        [domains."数学"]
        raw = [{{ path = "{tmp_path}/elsewhere", exclude = ["Roe*"] }}]
        teacher = [{{ path = "data/answers.jsonl", license = "MIT", origin = "{HOSTILE}", name = "r1" }}]
        [filter]
        min_chars = 3
        where = {{ who = {{ not = ["Jane Roe"] }}, chars = {{ max = 900 }} }}
        blocked = ["0123456789abcdef"]
        [rewrite]
        replace = [{{ pattern = "Project Roe", with = "it" }}]
        [teachers.paid]
        url = "http://127.0.0.1:1/v1"
        model = "m"
        [sft]
        date = 2025-01-02
        '''
    )
    site.release = site.build()
    return site


def cells(card):
    """Each table's rows as a reader sees them, and every kind of markup that the card has."""
    found, kinds = [], set()
    for token in MarkdownIt().enable("table").parse(card.text):
        kinds |= {token.type, *(child.type for child in token.children or ())}
        if token.type == "tr_open":
            found.append([])
        elif token.type == "inline" and token.level > 2:
            found[-1].append("".join(child.content for child in token.children))
    return found, kinds


def test_the_card_has_the_manifest_s_figures_and_users_text_stays_text(licensed):
    card, domain = DatasetCard.load(licensed.current / "README.md"), licensed.release.manifest["domains"]["数学"]
    found, kinds = cells(card)
    figures = [f"{domain['sft'][name]:,}" for name in ("documents", "tokens", "val_documents", "val_tokens")]
    assert ["数学", "sft", "1", *figures] in found and card.data.license == ["mit", "unknown"]
    assert ["数学", "teacher", "data/answers.jsonl", "1", "40", "MIT", HOSTILE.replace("\\n", " ")] in found
    assert ["数学", "r1", "40", "0", "0", "40"] in found and [
        "data/eval/quiz.jsonl",
        "1",
        "none on record",
        "",
    ] in found
    assert "no licence on record:** `domains.数学.raw[0]/a.txt`." in card.text
    assert not kinds & {"html_inline", "html_block", "image", "link_open"}


def test_the_recipe_is_one_that_loads_and_has_no_path_server_or_removed_value(licensed, tmp_path, cli):
    text = (licensed.current / "molecule.toml").read_text()
    for private in (str(tmp_path), "Roe", "127.0.0.1", "0123456789abcdef"):
        assert private not in text + (licensed.current / "README.md").read_text()
    assert tomllib.loads(text)["filter"] == {"min_chars": 3, "where": {"chars": {"max": 900}}}
    assert "names what was removed: filter.where.who.not" in text
    other = Site(tmp_path / "other")
    other.recipe(text)
    assert load_project(other.root).recipe.sft == load_project(licensed.root).recipe.sft
    assert "is a release, which never changes" in cli("build", licensed.current, status=1)


def test_the_recipe_builds_the_same_tokens_where_a_domain_turns_a_setting_off(site, tmp_path):
    recipe = "[filter]\nmin_chars = 300\n[rewrite]\npii = true\n[domains.math]\n"
    recipe += "filter = { min_chars = 0 }\nrewrite = { pii = false }"
    other = Site(tmp_path / "other")
    for each in (site, other):
        each.write("data/raw/math/a.jsonl", ["Write to ann@example.org about it."])
        each.recipe(recipe)
        each.build()
        recipe = (each.current / "molecule.toml").read_text()
    assert site.texts() == other.texts() == ["Write to ann@example.org about it."]


def test_no_folder_outside_the_project_is_on_the_card_or_in_the_recipe(site, tmp_path):
    Site(tmp_path / "alice").write("a.jsonl", [{"prompt": "Why?", "response": "So."}])
    site.append("molecule.toml", 'teacher = [{ path = "../alice/a.jsonl", origin = "https://alice@x.org/a?alice=1" }]')
    site.build()
    assert b"alice" not in site.files()["README.md"] + site.files()["molecule.toml"]


def test_a_comment_changes_nothing_and_a_licence_only_the_card(licensed):
    licensed.append("molecule.toml", "# a comment\n[speech]\nworkers = 3")
    assert licensed.build().id == licensed.release.id
    before = licensed.files()
    licensed.recipe((licensed.root / "molecule.toml").read_text().replace("MIT", "our own"))
    licensed.build()
    assert {name for name, data in licensed.files().items() if data != before[name]} == {
        "README.md",
        "molecule.toml",
        "manifest.json",
    }
    assert not any(result.parts_made for results in licensed.steps.values() for result in results.values())
    assert DatasetCard.load(licensed.current / "README.md").data.license == ["other", "unknown"]


def test_the_export_s_card_lists_configs_that_load_whole_from_several_files(
    site, cli, tmp_path, monkeypatch, small_chunks
):
    site.recipe(ONE_DOMAIN)
    site.write("data/teacher_math.jsonl", [{"prompt": text, "response": text[::-1]} for text in sentences(200)])
    site.build()
    monkeypatch.setattr(tables, "PART_BYTES", 1)
    cli("export", site.root, "--format", "parquet", "--out", tmp_path / "out")
    configs = DatasetCard.load(tmp_path / "out/README.md").data["configs"]
    loaded = {
        name: load_dataset(str(tmp_path / "out"), name, split="train", cache_dir=str(tmp_path / "cache"))
        for name in (config["config_name"] for config in configs)
    }
    assert loaded.keys() == {"tokens", "text", "sft", "messages", "prompts"}
    assert all(list(loaded[name]["line"]) == list(range(1, 201)) for name in loaded.keys() - {"prompts"})
    assert len(loaded["prompts"]) == 200 and len(list((tmp_path / "out/sft").glob("train-0*.parquet"))) > 2
    assert not (tmp_path / "out/sft/train.parquet").exists() and (tmp_path / "out/molecule.toml").is_file()
