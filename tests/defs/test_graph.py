import os
import shutil

import dagster as dg
import pytest

from molecule_assets import MoleculeError
from molecule_assets.defs import instance as upkeep
from molecule_assets.defs import project_definitions
from molecule_assets.defs.instance import open_instance
from molecule_assets.recipe.project import load_project
from molecule_assets.store.objects import Store
from tests.shards.test_checks import forge, write_another_token
from tests.support import Site

MATERIALIZE = ["asset", "materialize", "-m", "molecule_assets.definitions", "--select", "*"]


def latest(site, asset, partition):
    with open_instance(Store.of(site.root)) as instance:
        wanted = dg.AssetRecordsFilter(dg.AssetKey(asset), asset_partitions=[partition])
        record = instance.fetch_materializations(wanted, limit=1).records[0]
    return {name: entry.value for name, entry in record.asset_materialization.metadata.items()}


def test_lineage_starts_at_the_files_and_every_asset_is_described(pair):
    graph = project_definitions(load_project(pair.root)).resolve_asset_graph()
    nodes = {node.key.to_user_string(): node for node in graph.asset_nodes}
    parents = {name: {key.to_user_string() for key in node.parent_keys} for name, node in nodes.items()}
    assert parents["raw_corpus"] == {"raw_files"}
    assert parents["teacher_merge"] >= {"raw_corpus", "teacher_corpus"}
    assert parents["domain_bin"] == {"teacher_merge", "held_out", "tokenizer"}
    assert parents["held_out"] == {"teacher_merge", "speech_manifest"}
    assert all(name.endswith("_files") for name in nodes if not parents[name])
    assert nodes["domain_bin"].partitions_def.get_partition_keys() == ["math", "code"]
    assert all(node.description and node.group_name != "default" for node in nodes.values())


@pytest.mark.slow
def test_dagster_s_own_command_gives_the_same_bytes_and_can_rebuild_one_partition(starter, tmp_path, cli):
    twin = Site(shutil.copytree(starter.root, tmp_path / "twin"))
    cli("build", twin.root)
    assert "version mismatch" not in starter.run("dagster", *MATERIALIZE, "--partition-range", "general...eq")
    assert starter.files() == twin.files()

    for domain in ("math", "code"):
        starter.append(f"data/teacher_{domain}.jsonl", [{"prompt": "新的问题", "response": "新的回答"}])
    starter.run(
        "dagster",
        *MATERIALIZE,
        "--partition",
        "math",
        cwd=tmp_path,
        env=os.environ | {"MOLECULE_PROJECT": str(starter.root)},
    )
    assert "新的问题\n新的回答" in starter.texts("math") + starter.texts("math", ".val.bin")
    assert starter.files()["code.bin"] == twin.files()["code.bin"]


def test_a_reversed_range_is_refused(starter):
    assert "Use --partition-range general...eq" in starter.run(
        "dagster", *MATERIALIZE, "--partition-range", "eq...general", status=1
    )


def test_each_partition_shows_its_own_counts_drops_reuse_and_preview(pair, cli):
    pair.build()
    pair.append("data/raw/code/a.jsonl", ["again", "again"])
    cli("build", pair.root)
    code, math = latest(pair, "teacher_merge", "code"), latest(pair, "teacher_merge", "math")
    assert (code["read"], code["kept"], code["dropped_by_reason"], code["reused"]) == (22, 21, "duplicate 1", False)
    assert (math["read"], math["dropped"], math["reused"]) == (20, 0, True)
    assert code["preview"].startswith("2-0 ")
    assert latest(pair, "domain_bin", "code")["tokens"] == (pair.current / "code.bin").stat().st_size // 4


def test_a_failed_asset_check_stops_the_run_before_the_release(pair, cli):
    before = pair.build().id
    forge(pair, "domain_bin", write_another_token)
    assert "The check sample_decodes failed, so nothing was released" in cli("build", pair.root, status=1)
    assert pair.current.name == before


def test_run_config_retrains_the_tokenizer_and_old_runs_are_pruned(pair, cli, monkeypatch):
    monkeypatch.setattr(upkeep, "KEEP_RUNS", 1)
    cli("build", pair.root)
    pair.append("data/raw/code/a.jsonl", [f"{n}" + " zebra" * 20 for n in range(5)])
    cli("build", pair.root, "--retrain-tokenizer")
    assert b"zebra" in pair.files()["tokenizer/tokenizer.json"]
    with open_instance(Store.of(pair.root)) as instance:
        assert instance.get_runs_count() == 1
        assert not instance.telemetry_enabled


def test_a_bad_cron_line_is_a_plain_error(pair):
    pair.append("molecule.toml", '[schedule]\ncron = "at night"')
    with pytest.raises(MoleculeError, match=r'schedule\.cron: "at night" is not a cron line'):
        project_definitions(load_project(pair.root))
