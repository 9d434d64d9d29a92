"""What the UI is told: metadata, observations and checks."""

import dagster as dg
import pytest

from molecule_assets.defs import project_definitions
from molecule_assets.defs.automation import every_domain
from molecule_assets.defs.instance import open_instance
from molecule_assets.recipe.project import load_project
from molecule_assets.store.objects import Store
from tests.defs.test_graph import latest
from tests.support import sentences

TEACHER, RAW = "data/teacher_math.jsonl", "data/raw/code/a.jsonl"


def run(site, partition=None):
    job = project_definitions(site.root).resolve_job_def("build_release")
    tags = {} if partition else every_domain(load_project(site.root))
    with open_instance(Store.of(site.root)) as instance:
        return job.execute_in_process(instance=instance, partition_key=partition, tags=tags)


def check(result, name):
    (found,) = (one for one in result.get_asset_check_evaluations() if one.check_name == name)
    assert found.passed == (found.metadata["problems"].value == "none")
    return found.metadata["problems"].value


def rows(table):
    return [record.data for record in table.records]


def test_every_reason_of_every_kind_of_shard_has_examples_and_the_full_list_is_named(pair):
    pair.append("molecule.toml", "[filter]\nmin_chars = 3\n[sft]\nmax_length = 200")
    copies = [{"prompt": "同一个问题", "response": "同一个回答"}] * 30
    odd = [{"prompt": "没有回答", "response": ""}, "短", {"prompt": "很长", "response": "1234567890" * 30}]
    pair.append(TEACHER, copies + odd)
    pair.append(TEACHER, "not json\n")
    run(pair)
    for asset in ("teacher_merge", "domain_bin"):
        shown = latest(pair, asset, "math")
        examples = [(row["reason"], row["where"]) for row in rows(shown["first_drops"])]
        by_reason = {reason: f"{file}:{line}" for file, line, reason in reversed(pair.drops())}
        assert len(by_reason) == 4 and set(by_reason.items()) <= set(examples) and len(examples) == 6
        assert shown["all_drops"] == str(pair.root / "build/current/math.dropped.jsonl")
    shown = latest(pair, "sft_shards", "math")
    assert [(row["reason"], row["where"]) for row in rows(shown["first_drops"])] == [("too_long", f"{TEACHER}:53")]
    assert shown["all_drops"].endswith("current/sft/math.dropped.jsonl")


def test_a_check_speaks_for_the_whole_release_when_one_domain_is_built(pair):
    pair.append(RAW, ["again"] * 30)
    assert check(run(pair), "drop_rate").startswith("code: dropped")
    pair.append(TEACHER, ["more"])
    assert check(run(pair, "math"), "drop_rate").startswith("code: dropped")


def test_a_release_that_loses_its_domains_says_why_until_the_next(site):
    site.recipe("")
    for domain in ("math", "code", "law"):
        site.write(f"data/teacher_{domain}.jsonl", sentences(5))
    assert check(run(site), "keeps_its_data") == "none"
    site.recipe("[domains.law]")
    for _ in range(2):
        problem = check(run(site), "keeps_its_data")
        assert "had math, code, and this one does not" in problem and "replaces the five default" in problem
    site.append("data/teacher_law.jsonl", ["more"])
    assert check(run(site), "keeps_its_data") == "none"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda site: site.write(RAW, ["all that is left"]), f"because {RAW} changed."),
        (
            lambda site: site.append("molecule.toml", "[domains.code.filter]\nmax_chars = 9"),
            "20 more records are dropped as too_long",
        ),
    ],
)
def test_a_domain_that_loses_most_of_its_tokens_is_named_with_the_cause(pair, cli, change, cause):
    pair.build()
    change(pair)
    assert "code has" in (problem := check(run(pair), "keeps_its_data")) and cause in problem


def test_the_release_says_which_domains_were_rebuilt_and_why(pair):
    def shown():
        metadata = run(pair).asset_materializations_for_node("release")[0].metadata
        assert "verified" not in metadata and metadata["id"].value == pair.current.name
        return metadata["rebuilt"].value

    pair.build()
    pair.append(RAW, ["more"])
    assert rows(shown()) == [{"domain": "code", "why": f"{RAW} changed"}]
    assert shown() == "none"


def test_the_file_assets_are_observed_when_they_change_and_idle_speech_assets_are_not_unbuilt(pair, cli):
    def changes(asset):
        with open_instance(Store.of(pair.root)) as instance:
            records = instance.fetch_observations(dg.AssetKey(asset), 9, ascending=True).records
            assert instance.get_latest_materialization_event(dg.AssetKey(asset))  # or Lineage shows it amber
        return [record.asset_observation.metadata["files_changed"].value for record in records]

    cli("build", pair.root)
    pair.append(TEACHER, ["more"])
    cli("build", pair.root)
    assert list(map(changes, ("teacher_files", "raw_files", "speech_files", "benchmark_files"))) == [
        [1, 1],
        [1],
        [0],
        [0],
    ]
    assert latest(pair, "speech_shards", "code") == {"skipped": "nothing to build"}


def test_a_release_that_leaves_a_changed_file_unread_says_so(pair):
    assert check(run(pair), "has_the_latest_files") == "none"
    pair.append(RAW, ["unread"])
    assert f"1 file, such as {RAW}" in check(run(pair, "math"), "has_the_latest_files")
    assert check(run(pair, "code"), "has_the_latest_files") == "none"
