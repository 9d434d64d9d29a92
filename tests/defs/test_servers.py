"""The real daemon, and the real UI in headless Chromium."""

import os
import re
import shutil
import socket
import subprocess
import urllib.request
from contextlib import contextmanager, suppress

import dagster as dg
import psutil
import pytest
from playwright.sync_api import expect

from molecule_assets.defs.instance import open_instance
from molecule_assets.store.objects import Store
from tests.support import REPOSITORY, wait_for

pytestmark = pytest.mark.slow
TEACHER = "data/teacher_math.jsonl"


@contextmanager
def serving(site, *command, **options):
    with (site.root / "server.log").open("w") as log:
        process = site.start(*command, stdout=log, stderr=subprocess.STDOUT, **options)
    try:
        yield process
    finally:
        family = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        for survivor in psutil.wait_procs([psutil.Process(process.pid), *family], timeout=20)[1]:
            with suppress(psutil.NoSuchProcess):
                survivor.kill()
        print((site.root / "server.log").read_text()[-4000:])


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
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def answers():
        with suppress(OSError):
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/server_info", timeout=5)

    with serving(pair, "molecule-assets", "ui", "--port", port) as process:
        wait_for(answers)
        sockets = [s for child in psutil.Process(process.pid).children(recursive=True) for s in child.net_connections()]
        assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
        yield f"http://127.0.0.1:{port}"


def test_the_ui_materializes_everything_then_one_domain_and_sees_a_new_domain(pair, ui, page):
    page.goto(f"{ui}/asset-groups")
    page.get_by_role("button", name=re.compile("Materialize all")).click()
    page.get_by_role("button", name="All", exact=True).click()
    page.get_by_role("button", name=re.compile("Launch")).click()
    with open_instance(Store.of(pair.root)) as instance:
        wait_for(lambda: instance.get_latest_materialization_event(dg.AssetKey("release")), 240)
        assert instance.get_materialized_partitions(dg.AssetKey("domain_bin")) == {"math", "code"}
        before = {run.run_id for run in instance.get_runs()}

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
    wait_for(lambda: "The domains are: math, code, law" in (pair.root / "server.log").read_text())
    page.goto(f"{ui}/assets/domain_bin?view=partitions")
    expect(page.get_by_text("law", exact=True).first).to_be_visible(timeout=60_000)
