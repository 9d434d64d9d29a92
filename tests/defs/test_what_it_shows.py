"""What the UI is told: metadata, observations and checks."""

import dagster as dg
import pytest

import molecule_assets
from molecule_assets.defs import project_definitions
from molecule_assets.defs.domains import every_domain
from molecule_assets.defs.instance import open_instance
from molecule_assets.recipe.project import load_project
from molecule_assets.store.objects import Store
from tests.defs.test_graph import latest
from tests.defs.ticker import Ticker
from tests.speech.clips import MANIFEST
from tests.speech.test_caching import add_clips
from tests.store.test_lock_folder import clone, ids_of, take_lock
from tests.store.test_upkeep import flip_a_byte
from tests.support import sentences

pytestmark = pytest.mark.slow
TEACHER, RAW = "data/teacher_math.jsonl", "data/raw/code/a.jsonl"


def run(site, partition=None, name="build_release"):
    job = project_definitions(site.root).resolve_job_def(name)
    tags = {} if partition else every_domain(load_project(site.root))
    with open_instance(Store.of(site.root)) as instance:
        return job.execute_in_process(instance=instance, partition_key=partition, tags=tags)


def check(result, name, asset="release"):
    key = dg.AssetCheckKey(dg.AssetKey(asset), name)
    (found,) = (one for one in result.get_asset_check_evaluations() if one.asset_check_key == key)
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
    assert check(run(pair), "drop_rate", "domain_bin").startswith("code: dropped")
    pair.append(TEACHER, ["more"])
    assert check(run(pair, "math"), "drop_rate", "domain_bin").startswith("code: dropped")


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


def shown_last(site, asset):
    with open_instance(Store.of(site.root)) as instance:
        (record,) = instance.fetch_materializations(dg.AssetKey(asset), 1).records
    return {name: entry.value for name, entry in record.asset_event.metadata.items()}


def unsynced(site):
    with open_instance(Store.of(site.root)) as instance:
        return Ticker(site, instance).unsynced()


def test_the_file_assets_show_the_files_as_they_are_whichever_domain_is_run(pair):
    pair.write("data/teacher_code.jsonl", [{"prompt": "问", "response": "答"}])
    benchmark = pair.write("data/eval/test.jsonl", [{"question": "What is the sum of the first nine odd numbers?"}])
    run(pair)
    assert shown_last(pair, "benchmark_files")["files"] == 1
    benchmark.unlink()
    pair.append(TEACHER, ["more"])
    run(pair)
    pair.append(TEACHER, ["and more"])
    run(pair, "math")
    assert shown_last(pair, "benchmark_files")["files"] == 0
    listed = {row["file"]: row["bytes"] for row in rows(shown_last(pair, "teacher_files")["list"])}
    assert listed == {name: (pair.root / name).stat().st_size for name in (TEACHER, "data/teacher_code.jsonl")}
    with open_instance(Store.of(pair.root)) as instance:
        assert len(instance.fetch_observations(dg.AssetKey("raw_files"), 9).records) == 1


def test_a_build_with_no_change_records_the_release_alone_but_still_warns_and_mends(pair, cli, capsys):
    pair.append(RAW, ["again"] * 30)
    cli("build", pair.root)
    whole = (pair.current / "code.bin").read_bytes()
    flip_a_byte(pair.current / "code.bin")
    molecule_assets.build(pair.root).close()
    assert "code: dropped" in capsys.readouterr().err and (pair.current / "code.bin").read_bytes() == whole
    with open_instance(Store.of(pair.root)) as instance:
        assert instance.get_runs(limit=1)[0].asset_selection == {dg.AssetKey("release")}
    assert unsynced(pair) == []


def test_a_colleague_s_lock_is_a_change_and_is_followed_in_one_run(pair, cli):
    cli("build", pair.root)
    colleague = clone(pair, "colleague")
    colleague.append(TEACHER, sentences(30, 5))
    colleague.build(retrain=True)
    take_lock(pair, colleague)
    cli("build", pair.root)
    assert ids_of(pair) == ids_of(colleague)
    with open_instance(Store.of(pair.root)) as instance:
        assert instance.get_runs_count() == 2


def test_after_the_command_nothing_is_unbuilt_or_unsynced(pair, cli):
    cli("build", pair.root)
    pair.append(TEACHER, sentences(30, 5))
    cli("build", pair.root, "--retrain-tokenizer")
    assert unsynced(pair) == []
    assert latest(pair, "speech_shards", "code") == {"skipped": "nothing to build"}


@pytest.mark.parametrize("job", ["build_release", "retrain_and_release"])
def test_a_run_of_one_domain_leaves_the_others_pages_right_and_synced(pair, job):
    run(pair)
    before = latest(pair, "domain_bin", "code")["tokens"]
    pair.append(TEACHER, [f"{n}" + " zebra giraffe" * 40 for n in range(30)])
    run(pair, "math", job)
    tokens = (pair.current / "code.bin").stat().st_size // 4
    assert latest(pair, "domain_bin", "code")["tokens"] == tokens and (tokens == before) == (job == "build_release")
    assert unsynced(pair) == []


def test_an_asset_that_is_built_by_domain_has_a_table_of_them_all(pair):
    pair.append(RAW, ["again"] * 3)
    run(pair)
    run(pair, "math")
    table = rows(shown_last(pair, "teacher_merge")["all_domains"])
    assert [(row["domain"], row["read"], row["dropped"]) for row in table] == [("math", 20, 0), ("code", 23, 2)]
    assert latest(pair, "teacher_merge", "code")["domain"] == "code"


def test_speech_that_is_dropped_is_in_every_total_and_fails_a_warning(pair):
    add_clips(pair, range(1, 8))
    pair.append(MANIFEST, [{"audio": f"nowhere/{n}.wav", "text": f"第{n}句"} for n in range(22)])
    result = run(pair)
    assert "math: dropped 76% of its speech rows" in check(result, "drop_rate", "speech_shards")
    assert latest(pair, "speech_shards", "math")["dropped"] == shown_last(pair, "release")["dropped"] == 22
    cells = [
        cell
        for event in result.get_asset_materialization_events()
        for value in event.materialization.metadata.values()
        for cell in ([c for row in rows(value) for c in row.values()] if hasattr(value, "records") else [value.value])
    ]
    assert len(cells) > 100 and not {None, "None"} & set(cells)


def test_examples_that_are_lost_fail_the_warnings_of_their_own_kind(pair):
    run(pair)
    pair.append("molecule.toml", "[sft]\nmax_length = 8")
    result = run(pair)
    assert "dropped 100% of its conversations for SFT" in check(result, "drop_rate", "sft_shards")
    assert "math has 0 sft tokens" in check(result, "keeps_its_data")


def test_a_failure_names_the_job_of_the_command_that_mends_it(pair):
    pair.build()
    pair.append(RAW, sentences(900, 7))
    job = project_definitions(pair.root, key_prefix="lm").resolve_job_def("lm_build_release")
    result = job.execute_in_process(tags=every_domain(load_project(pair.root)), raise_on_error=False)
    failure = result.get_step_failure_events()[0].step_failure_data.user_failure_data.description
    assert "--retrain-tokenizer" in failure and failure.endswith("the job lm_retrain_and_release.")


def test_a_release_that_leaves_a_changed_file_unread_says_so(pair):
    assert check(run(pair), "has_the_latest_files") == "none"
    pair.append(RAW, ["unread"])
    assert f"1 file, such as {RAW}" in check(run(pair, "math"), "has_the_latest_files")
    assert check(run(pair, "code"), "has_the_latest_files") == "none"
