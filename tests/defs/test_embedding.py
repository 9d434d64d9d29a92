"""The graph among a team's own definitions."""

import os
import shutil

import dagster as dg
import pytest

from molecule_assets import MoleculeError, Release, open_release
from molecule_assets.defs import project_definitions
from molecule_assets.store.lock import current_writer
from molecule_assets.store.objects import Store
from tests.support import REPOSITORY, Site

TEACHER = "data/teacher_math.jsonl"


def test_two_projects_merge_with_any_executor_and_names_and_each_job_selects_its_own(pair, site):
    theirs = [dg.AssetSpec("tokenizer"), dg.asset(name="writer")(lambda: None)]
    merged = dg.Definitions.merge(
        dg.Definitions(
            theirs, resources={"build": 1, "io_manager": dg.mem_io_manager}, executor=dg.multiprocess_executor
        ),
        project_definitions(pair.root, key_prefix=["lm", "big"], deps={"raw_files": "writer"}),
        project_definitions(str(site.root), key_prefix="small", automate=False),
    )
    dg.Definitions.validate_loadable(merged)
    assert [one.name for one in (*merged.sensors, *merged.schedules)] == ["lm_big_sources_changed", "lm_big_nightly"]
    schedule = merged.resolve_schedule_def("lm_big_nightly")
    (request,) = schedule.evaluate_tick(
        dg.build_schedule_context(repository_def=merged.get_repository_def())
    ).run_requests
    result = merged.resolve_job_def("lm_big_build_release").execute_in_process(request.run_config, tags=request.tags)
    assert {tuple(event.asset_key.path[:2]) for event in result.get_asset_materialization_events()} == {("lm", "big")}
    assert open_release(pair.root).domains == ["math", "code"] and not (site.root / "build").exists()


def test_reading_waits_for_the_writer_and_the_user_s_steps_run_without_the_lock(site):
    site.write("data/raw/math/a.txt", "there from the start")
    site.append("molecule.toml", f'teacher = ["{TEACHER}"]')  # which matches no file until the writer has run

    @dg.asset
    def writer():
        assert current_writer(Store.of(site.root)) is None
        site.write(TEACHER, ["just written"])

    @dg.asset
    def trainer(release: Release):
        assert current_writer(Store.of(site.root)) is None
        return release.id, release.path, len(release.documents("math"))

    ours = project_definitions(site.root, deps={"teacher_files": [writer]})
    merged = dg.Definitions.merge(ours, dg.Definitions([writer, trainer], jobs=[dg.define_asset_job("all")]))
    result = merged.resolve_job_def("all").execute_in_process(partition_key="math")
    assert result.output_for_node("trainer") == (site.current.name, site.current, 2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"deps": {"teacher_file": ["a"]}}, "Did you mean teacher_files"),
        ({"key_prefix": "7b"}, "key_prefix"),
        ({"deps": ["a"]}, "which files"),
    ],
)
def test_a_wrong_argument_is_a_plain_error(site, options, words):
    with pytest.raises(MoleculeError, match=words):
        project_definitions(site.root, **options)


def test_a_writer_may_have_partitions_of_its_own(site):
    daily = dg.asset(key=["team", "daily"], partitions_def=dg.DailyPartitionsDefinition("2024-01-01"))(lambda: None)
    ours = project_definitions(site.root, deps={"teacher_files": [daily], "raw_files": ["team/daily"]})
    merged = dg.Definitions.merge(ours, dg.Definitions([daily]))
    dg.Definitions.validate_loadable(merged)
    site.write(TEACHER, ["a row"])
    assert merged.resolve_job_def("build_release").execute_in_process(partition_key="math").success


@pytest.mark.slow
def test_the_example_trains_on_the_new_rows_under_the_multiprocess_executor(tmp_path, cli):
    team = Site(tmp_path / "team")
    cli("init", team.root / "chat")
    cli("init", team.root / "starter", "--sample")
    shutil.copy(REPOSITORY / "examples/team/definitions.py", team.root)
    home = team.write("home/dagster.yaml", "telemetry:\n  enabled: false\n").parent
    team.write("chat/data/teacher_math.jsonl", [{"prompt": "An old question?", "response": "An old answer."}])
    cli("build", team.root / "chat", "--workers", 1)
    team.write("chat/molecule.toml", '[tokenizer]\nretrain = "on-change"')
    environment = os.environ | {"DAGSTER_HOME": str(home)}
    log = team.run("dagster", "job", "execute", "-f", "definitions.py", "-j", "teach_and_train", env=environment)
    assert "multiprocess executor" in log
    with dg.DagsterInstance.from_config(str(home)) as instance:
        shown = instance.get_latest_materialization_event(dg.AssetKey("model")).asset_materialization.metadata
    assert (shown["examples"].value, shown["release"].value) == (11, open_release(team.root / "chat").id)
    cli("verify", team.root / "chat")


@pytest.mark.slow
def test_the_component_loads_and_builds_in_a_scaffolded_dg_project(tmp_path, pair):
    quiet = {"DAGSTER_DISABLE_TELEMETRY": "1", "DAGSTER_DG_UPDATE_CHECK_ENABLED": "0", "HOME": str(tmp_path)}
    Site(tmp_path).write(".config/dg.toml", "[cli.telemetry]\nenabled = false\n")
    Site(tmp_path).run("create-dagster", "project", "team", "--no-uv-sync", env=os.environ | quiet)
    team = Site(tmp_path / "team")
    home = team.write("home/dagster.yaml", "telemetry:\n  enabled: false\n").parent
    environment = os.environ | quiet | {"PYTHONPATH": str(team.root / "src"), "DAGSTER_HOME": str(home)}
    page = (REPOSITORY / "docs/deploying.md").read_text()
    team.write("src/team/defs/lm/defs.yaml", page.partition("```yaml\n")[2].partition("```")[0])
    team.write(
        "src/team/defs/writer.py",
        f"import dagster as dg\n@dg.asset(backfill_policy=dg.BackfillPolicy.single_run())\n"
        f"def teacher_answers():\n"
        f"    print('{{\"text\": \"from dg\"}}', file=open('my_project/{TEACHER}', 'a'))\n",
    )
    project = Site(shutil.copytree(pair.root, team.root / "my_project"))
    assert "molecule_assets.defs.MoleculeProject" in team.run("dg", "list", "components", "--json", env=environment)
    team.run("dg", "launch", "--assets", "+key:lm/release", "--partition-range", "math...code", env=environment)
    assert "from dg" in project.texts() + project.texts(suffix=".val.bin")
