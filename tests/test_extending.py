"""The examples in docs/architecture.md, added to a copy of the package as that page says."""

import json
import os
import re
import shutil

import pyarrow.parquet
import pytest

from molecule_assets import open_release
from tests.support import REPOSITORY

TEACHER = "data/teacher_math.jsonl"


@pytest.mark.parametrize("layout", ["flat", "segments"])
def test_a_shard_kind_and_an_annotator_are_each_one_file_and_one_line(site, tmp_path, cli, layout):
    package = shutil.copytree(REPOSITORY / "molecule_assets", tmp_path / "extended/molecule_assets")
    examples = re.findall(
        r"(?s)```python\n# ([\w/]+)/(\w+)\.py\n(.*?)```", (REPOSITORY / "docs/architecture.md").read_text()
    )
    for folder, name, source in examples:
        (package / folder / f"{name}.py").write_text(source)
        table, module = package / "graph.py", folder.replace("/", ".")
        before, line = table.read_text().rsplit(f'        "{module}.', 1)
        last, after = line.split("\n", 1)
        table.write_text(f'{before}        "{module}.{last}\n        "{module}.{name}",\n{after}')
    site.write(TEACHER, [{"prompt": "一加一？", "response": "二"}, "12345", None, "a document"])
    site.write("data/raw/math/more.jsonl", [{"prompt": "What is one and one?", "response": "Two"}])
    site.append("molecule.toml", f'[tokenizer]\nvocab_size = 280\n[release]\nlayout = "{layout}"\n')
    site.run("molecule-assets", "build", env=os.environ | {"PYTHONPATH": str(package.parent)})
    assert site.drops() == [(TEACHER, 2, "digits"), (TEACHER, 3, "bad_record")]

    # From here on it is the unchanged package that reads the release.
    cli("verify", site.root)
    traced = json.loads(cli("trace", site.root, "--file", TEACHER, "--line", 1, "--json"))["records"]
    assert [record["shard"] for record in traced] == ["bin", "sft", "prompts"]
    samples = json.loads(cli("report", site.root, "--json"))["domains"][0]["samples"]
    assert next(sample["runs"] for sample in samples if sample["shard"] == "prompts") == [["一加一？", False]]

    shard = open_release(site.root).shard("prompts", "math")
    places = [[[before, len(ids) - before - 1] for before in range(len(ids))] for ids in (shard[0], shard[1])]
    column = shard.column("place")
    assert (column.dtype, column.shape) == ("float16", (shard.token_count, 2))
    assert column[:].tolist() == places[0] + places[1]
    assert column[[0, -1]].tolist() == [places[0][0], places[1][-1]]
    cli("export", site.root, "--format", "parquet", "--out", tmp_path / "out")
    exported = pyarrow.parquet.read_table(tmp_path / "out/prompts/train.parquet")
    assert (exported["line"].to_pylist(), exported["place"].to_pylist()) == ([1, 1], places)
