"""The examples in docs/architecture.md, added to a copy of the package as that page says."""

import json
import os
import re
import shutil

import grimp
import pyarrow.parquet
import pytest

from molecule_assets import open_release
from tests.support import REPOSITORY

pytestmark = pytest.mark.slow
TEACHER = "data/teacher_math.jsonl"
LISTED_AFTER = {
    "questions": "shards.kinds.speech",
    "digits": "cleaning.annotators.minhash",
    "classifier": "cleaning.annotators.user_columns",
}


def extended_package(tmp_path, *names):
    """The environment in which the package has these examples."""
    package = shutil.copytree(REPOSITORY / "molecule_assets", tmp_path / "extended/molecule_assets")
    examples = re.findall(
        r"(?s)```python\n# ([\w/]+)/(\w+)\.py\n(.*?)```", (REPOSITORY / "docs/architecture.md").read_text()
    )
    assert {name for _, name, _ in examples} == LISTED_AFTER.keys()
    for folder, name, source in (example for example in examples if example[1] in names):
        (package / folder / f"{name}.py").write_text(source)
        table, line = package / "graph.py", f'        "{LISTED_AFTER[name]}",\n'
        table.write_text(table.read_text().replace(line, f'{line}        "{folder.replace("/", ".")}.{name}",\n'))
    return os.environ | {"PYTHONPATH": str(package.parent)}


@pytest.mark.parametrize("layout", ["flat", "segments"])
def test_a_shard_kind_and_an_annotator_are_each_one_file_and_one_line(site, tmp_path, cli, layout):
    site.write(TEACHER, [{"prompt": "一加一？", "response": "二"}, "12345", None, "a document"])
    site.write("data/raw/math/more.jsonl", [{"prompt": "What is one and one?", "response": "Two"}])
    site.append("molecule.toml", f'[tokenizer]\nvocab_size = 280\n[release]\nlayout = "{layout}"\n')
    site.run("molecule-assets", "build", env=extended_package(tmp_path, "questions", "digits"))
    assert site.drops() == [(TEACHER, 2, "digits"), (TEACHER, 3, "bad_record")]

    # From here on it is the unchanged package that reads the release.
    cli("verify", site.root)
    traced = json.loads(cli("trace", site.root, "--file", TEACHER, "--line", 1, "--json"))["records"]
    assert [record["shard"] for record in traced] == ["bin", "sft", "questions"]
    samples = json.loads(cli("report", site.root, "--json"))["domains"][0]["samples"]
    assert next(sample["runs"] for sample in samples if sample["shard"] == "questions") == [["一加一？", False]]

    shard = open_release(site.root).shard("questions", "math")
    places = [[[before, len(ids) - before - 1] for before in range(len(ids))] for ids in (shard[0], shard[1])]
    column = shard.column("place")
    assert (column.dtype, column.shape) == ("float16", (shard.token_count, 2))
    assert column[:].tolist() == places[0] + places[1]
    assert column[[0, -1]].tolist() == [places[0][0], places[1][-1]]
    cli("export", site.root, "--format", "parquet", "--out", tmp_path / "out")
    exported = pyarrow.parquet.read_table(tmp_path / "out/questions/train.parquet")
    assert (exported["line"].to_pylist(), exported["place"].to_pylist()) == ([1, 1], places)


def test_a_kind_of_shard_that_is_called_prompts_keeps_that_name_in_an_export(site, tmp_path, cli):
    site.write(TEACHER, [{"prompt": "What is one and one?", "response": "Two"}])
    site.append("molecule.toml", "[tokenizer]\nvocab_size = 280\n")
    environment = extended_package(tmp_path, "questions")
    kind = tmp_path / "extended/molecule_assets/shards/kinds/questions.py"
    kind.write_text(kind.read_text().replace('"questions"', '"prompts"'))
    site.run("molecule-assets", "build", env=environment)
    cli("export", site.root, "--format", "parquet", "--out", tmp_path / "out")
    assert "place" in pyarrow.parquet.read_schema(tmp_path / "out/prompts/train.parquet").names


def test_an_annotator_with_a_model_is_one_file_and_one_line(site, tmp_path, cli):
    import torch
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "red", "green", "blue"]
    tokenizer = transformers.BertTokenizer({word: number for number, word in enumerate(words)}, model_max_length=32)
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.BertConfig(vocab_size=len(words), num_labels=1, initializer_range=1.0, **sizes)
    model = transformers.BertForSequenceClassification(config).eval()
    for part in (tokenizer, model):
        part.save_pretrained(site.root / "classifier")
    texts = ["red", "green blue", "blue blue red green"]
    site.write(TEACHER, texts)
    site.append("molecule.toml", "[tokenizer]\nvocab_size = 280\n")
    site.run("molecule-assets", "build", env=extended_package(tmp_path, "classifier"))

    for line, text in enumerate(texts, 1):
        (traced,) = json.loads(cli("trace", site.root, "--file", TEACHER, "--line", line, "--json"))["records"]
        score = model(**tokenizer(text, return_tensors="pt")).logits.item()
        assert traced["columns"]["classifier"] == pytest.approx(score, abs=1e-4)


def test_no_two_files_import_each_other():
    graph = grimp.build_graph("molecule_assets", cache_dir=None)
    imports = {
        (module, imported) for module in graph.modules for imported in graph.find_modules_directly_imported_by(module)
    }
    assert {(module, imported) for module, imported in imports if (imported, module) in imports} == set()
