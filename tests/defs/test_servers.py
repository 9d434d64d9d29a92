"""The real daemon, and the real UI in headless Chromium."""

import os
import re
import shutil

import dagster as dg
import pytest
from playwright.sync_api import expect

from molecule_assets import open_release
from molecule_assets.defs.domains import every_domain
from molecule_assets.defs.instance import open_instance
from molecule_assets.recipe.project import load_project
from molecule_assets.store.objects import Store
from tests.defs.servers import LOCATION, graphql, launch, postgres, server_log, serving, serving_ui
from tests.speech.clips import MANIFEST
from tests.support import REPOSITORY, hub, shared, wait_for

pytestmark = pytest.mark.slow
TEACHER = "data/teacher_math.jsonl"


def math_texts(site):
    return site.texts() + site.texts(suffix=".val.bin")


def test_under_the_daemon_an_append_a_delete_and_a_restore_each_reach_a_release(pair):
    first = pair.build().id
    original, untouched = (pair.root / TEACHER).read_bytes(), (pair.current / "code.bin").stat()
    shutil.copy(REPOSITORY / "workspace.yaml", pair.root)
    with open_instance(Store.of(pair.root)) as instance:
        environment = os.environ | {"DAGSTER_HOME": instance.root_directory}
    with serving(pair, "dagster-daemon", "run", "-w", "workspace.yaml", env=environment):
        pair.append(TEACHER, ["appended"])
        wait_for(lambda: "appended" in math_texts(pair), 180)
        (pair.root / TEACHER).unlink()
        wait_for(lambda: math_texts(pair) == [], 180)
        pair.write(TEACHER, original)
        wait_for(lambda: pair.current.name == first, 180)
    now = (pair.current / "code.bin").stat()
    assert (now.st_ino, now.st_mtime_ns) == (untouched.st_ino, untouched.st_mtime_ns)


@pytest.fixture
def ui(pair):
    """The address of `molecule-assets ui`, over a project whose release is up to date, so that the sensor is idle."""
    pair.build()
    with serving_ui(pair) as url:
        yield url


def test_the_ui_materializes_everything_then_one_domain_and_sees_a_new_domain(pair, ui, page):
    page.goto(re.search(r"press Materialize all at (\S+)", server_log(pair))[1])
    page.get_by_role("button", name=re.compile("Materialize all")).click()
    page.get_by_role("button", name="All", exact=True).click()
    page.get_by_role("button", name=re.compile("Launch")).click()
    with open_instance(Store.of(pair.root)) as instance:
        wait_for(lambda: instance.get_latest_materialization_event(dg.AssetKey("release")), 240)
        assert instance.get_materialized_partitions(dg.AssetKey("domain_bin")) == {"math", "code"}
        before = {run.run_id for run in instance.get_runs()}
        assert len(before) == 1

        page.goto(f"{ui}/assets/domain_bin?view=partitions&partition=math")
        expect(page.get_by_text("chunks_encoded")).to_be_visible(timeout=60_000)
        page.get_by_role("button", name=re.compile("^Materialize|materialization Materialize")).first.click()
        page.get_by_role("button", name=re.compile("Launch")).click()
        (run,) = wait_for(lambda: [run for run in instance.get_runs() if run.run_id not in before])
        assert run.tags["dagster/partition"] == "math"
        assert not instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE]))
    page.goto(f"{ui}/runs/{run.run_id}")
    expect(page.get_by_text("Success", exact=True).first).to_be_visible(timeout=120_000)

    pair.append("molecule.toml", "[domains.law]\n")
    wait_for(lambda: "The domains are: math, code, law" in server_log(pair))
    page.goto(f"{ui}/assets/domain_bin?view=partitions")
    expect(page.get_by_text("law", exact=True).first).to_be_visible(timeout=60_000)


def test_a_typo_is_told_in_the_terminal_and_a_reload_during_it_loses_nothing(pair, ui):
    recipe = (pair.root / "molecule.toml").read_text()
    pair.append("molecule.toml", "wieght = 1\n")
    wait_for(lambda: "error: molecule.toml: unknown key tokenizer.wieght" in server_log(pair))
    graphql(ui, "mutation { reloadWorkspace { __typename } }")
    assert {"assetKey": {"path": ["release"]}} in graphql(ui, "{ assetNodes { assetKey { path } } }")["assetNodes"]
    with open_instance(Store.of(pair.root)) as instance:
        wait_for(lambda: any(run.is_failure for run in instance.get_runs()), 180)
        assert "Reloaded" not in server_log(pair)
        pair.recipe(recipe)
        wait_for(lambda: instance.get_runs(limit=1)[0].is_success, 180)
    wait_for(lambda: "Reloaded the definitions" in server_log(pair))
    assert "STEP_FAILURE" in server_log(pair) and " - DEBUG - " not in server_log(pair)


def test_build_the_daemon_and_the_sensor_work_on_postgresql(pair, cli):
    with postgres() as url:
        pair.write("dagster.yaml", f"storage:\n  postgres:\n    postgres_url: {url}\n")
        shutil.copy(REPOSITORY / "workspace.yaml", pair.root)
        cli("build", pair.root)
        with open_instance(Store.of(pair.root)) as instance:
            assert type(instance.run_storage).__name__ == "PostgresRunStorage"
            environment = os.environ | {"DAGSTER_HOME": instance.root_directory}
            with serving(pair, "dagster-daemon", "run", "-w", "workspace.yaml", env=environment):
                pair.append(TEACHER, ["appended"])
                wait_for(lambda: [run.is_success for run in instance.get_runs()] == [True, True], 180)
            assert instance.get_runs(limit=1)[0].tags["dagster/sensor_name"] == "sources_changed"
    assert "appended" in math_texts(pair)


def test_runs_from_the_ui_s_api_use_a_hub_tokenizer_a_neural_codec_and_a_cluster(pair, ui, dask):
    sensor = "query($s: SensorSelector!) { sensorOrError(sensorSelector: $s) { ... on Sensor { sensorState { id } } } }"
    found = graphql(ui, sensor, s=LOCATION | {"sensorName": "sources_changed"})["sensorOrError"]["sensorState"]["id"]
    graphql(ui, "mutation($id: String!) { stopSensor(id: $id) { __typename } }", id=found)
    tags, golden = every_domain(load_project(pair.root)), shared("speech/golden")

    name = hub("HuggingFaceTB/SmolLM2-135M-Instruct")
    pair.recipe(f'[domains.math]\n[domains.code]\n[tokenizer]\npath = "{name}"\n')
    assert launch(ui, tags, {}) == "SUCCESS"
    assert open_release(pair.root).manifest["tokenizer"]["origin"] == name

    pair.recipe(
        '[domains.math]\n[domains.code]\n[speech]\ncodec = "glm-bicodec"\n'
        f'glm_path = "{golden}/glm-4-voice-tokenizer"\nbicodec_path = "{golden}/Spark-TTS-0.5B"\n'
    )
    pair.write(MANIFEST, [{"audio": str(golden / "wav/short.wav"), "text": "短"}])
    assert launch(ui, tags, {}) == "SUCCESS"
    manifest = open_release(pair.root).manifest
    assert (manifest["speech"]["codec"]["name"], manifest["domains"]["math"]["speech"]["kept"]) == ("glm-bicodec", 1)

    dask.add_worker()
    pair.write("rules.py", "import os\ndef keep(text):\n    return 'DASK_TEST_WORKER' in os.environ\n")
    pair.append("molecule.toml", '[filter]\nfunction = "rules:keep"\n')  # which keeps a record only on the cluster
    assert launch(ui, tags, {"resources": {"build": {"config": {"scheduler": dask.address}}}}) == "SUCCESS"
    assert open_release(pair.root).manifest["domains"]["code"]["kept"] == 20
