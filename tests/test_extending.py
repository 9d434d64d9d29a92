"""The examples in docs/architecture.md, added to a copy of the package as that page says."""

import json
import os
import re
import shutil

import pyarrow.parquet

from tests.support import REPOSITORY

TEACHER = "data/teacher_math.jsonl"


def test_a_shard_kind_and_an_annotator_are_each_one_file_and_one_line(site, tmp_path, cli):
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
    site.run("molecule-assets", "build", env=os.environ | {"PYTHONPATH": str(package.parent)})
    assert site.drops() == [(TEACHER, 2, "digits"), (TEACHER, 3, "bad_record")]

    # From here on it is the unchanged package that reads the release.
    cli("verify", site.root)
    traced = json.loads(cli("trace", site.root, "--file", TEACHER, "--line", 1, "--json"))["records"]
    assert [record["shard"] for record in traced] == ["bin", "sft", "prompts"]
    samples = json.loads(cli("report", site.root, "--json"))["domains"][0]["samples"]
    assert [sample["runs"] for sample in samples if sample["shard"] == "prompts"] == [[["一加一？", False]]]
    cli("export", site.root, "--format", "parquet", "--out", tmp_path / "out")
    assert pyarrow.parquet.read_table(tmp_path / "out/prompts/train.parquet")["line"].to_pylist() == [1]
