import os

import dagster as dg
import pytest

from molecule_assets.defs import automation, project_definitions
from molecule_assets.recipe import load_project
from molecule_assets.store import snapshots
from molecule_assets.store.lock import writer_lock
from molecule_assets.store.objects import Store
from tests.store.test_upkeep import flip_a_byte

TEACHER = "data/teacher_math.jsonl"


class Ticker:
    def __init__(self, site, instance):
        self.definitions = project_definitions(load_project(site.root))
        self.job = self.definitions.resolve_job_def("build_release")
        self.sensor = self.definitions.resolve_sensor_def("sources_changed")
        self.instance, self.cursor = instance, None

    def tick(self):
        """The run asked for, or else the reason for asking for none."""
        context = dg.build_sensor_context(self.instance, cursor=self.cursor, definitions=self.definitions)
        result = self.sensor.evaluate_tick(context)
        self.cursor = result.cursor
        return result.run_requests[0] if result.run_requests else result.skip_message

    def run(self, request):
        return self.job.execute_in_process(request.run_config, self.instance, tags=request.tags, raise_on_error=False)


@pytest.fixture
def ticker(pair):
    with dg.DagsterInstance.ephemeral() as instance:
        yield Ticker(pair, instance)


def test_every_kind_of_change_asks_for_a_run_until_it_is_released(pair, ticker):
    original = (pair.root / TEACHER).read_bytes()
    changes = [
        (TEACHER, lambda: None),
        (TEACHER, lambda: pair.append(TEACHER, ["more"])),
        (TEACHER, lambda: pair.write(TEACHER, original)),
        (TEACHER, lambda: pair.write(TEACHER, original.replace(b"1-0", b"9-9"))),
        ("new.txt", lambda: pair.write("data/raw/math/new.txt", "新")),
        (TEACHER, lambda: (pair.root / TEACHER).unlink()),
        ("molecule.toml", lambda: pair.append("molecule.toml", "[read]\nmax_unreadable = 3\n")),
    ]
    for name, change in changes:
        change()
        assert name in ticker.tick().tags["changed"]
        pair.build()
        assert ticker.tick() == "The current release is up to date."
    os.utime(pair.root / "data/raw/code/a.jsonl")
    pair.append("molecule.toml", "# a comment\n[store]\nkeep_releases = 9\n")
    assert ticker.tick() == "The current release is up to date."


def test_it_waits_while_a_build_runs_and_then_sees_the_edit_made_meanwhile(pair, ticker):
    pair.build()
    with writer_lock(Store.of(pair.root), "a long build", print):
        pair.append(TEACHER, ["meanwhile"])
        assert ticker.tick().startswith("Waiting for a long build")
    assert isinstance(ticker.tick(), dg.RunRequest)


def test_a_killed_run_holds_nothing_up_and_is_marked_failed(pair, ticker, monkeypatch):
    dead = ticker.instance.create_run_for_job(ticker.job, status=dg.DagsterRunStatus.STARTED)
    pair.write("build/running", dead.run_id)
    assert dead.run_id in ticker.tick()
    monkeypatch.setattr(automation, "START_UP_SECONDS", 0)
    assert ticker.run(ticker.tick()).success
    assert ticker.instance.get_run_by_id(dead.run_id).is_failure


def test_after_three_failures_it_says_why_and_waits_for_a_change(pair, ticker):
    pair.write(TEACHER, "not json\n")
    assert not ticker.run(ticker.tick()).success
    assert [type(ticker.tick()) for _ in range(2)] == [dg.RunRequest] * 2
    reason = ticker.tick()
    assert "3 runs failed on these same inputs" in reason
    assert "teacher_math.jsonl: has no readable record" in reason
    pair.write(TEACHER, ["mended"])
    assert isinstance(ticker.tick(), dg.RunRequest)


def test_a_growing_file_always_gets_runs_that_release_but_not_endless_ones_that_fail(pair, ticker):
    def grow_and_tick(number):
        pair.append(TEACHER, [f"line {number}"])
        return ticker.tick()

    for number in range(14):
        assert isinstance(grow_and_tick(number), dg.RunRequest)
        pair.build()
    assert all(isinstance(grow_and_tick(number), dg.RunRequest) for number in range(20, 32))
    assert "12 runs in a row failed" in grow_and_tick(32)


def test_an_idle_tick_reads_no_source(pair, ticker, monkeypatch):
    monkeypatch.setattr(snapshots, "CLOCK_TICK_NS", 0)
    pair.build()
    monkeypatch.setattr(snapshots, "digest_file", lambda *arguments: pytest.fail(f"hashed {arguments}"))
    assert ticker.tick() == "The current release is up to date."


def test_a_new_domain_or_a_broken_recipe_is_explained(pair, ticker):
    pair.append("molecule.toml", "[domains.law]\n")
    assert "Reload definitions" in ticker.tick()
    pair.append("molecule.toml", "wieght = 1")
    assert "unknown key domains.law.wieght" in ticker.tick()


def test_the_nightly_tick_rehashes_rebuilds_and_verifies(pair, cli):
    pair.append("molecule.toml", '[schedule]\ncron = "30 3 * * *"\ntimezone = "Asia/Shanghai"\n')
    pair.build()
    flip_a_byte(pair.current / "code.bin", decay=True)
    pair.append(TEACHER, ["overnight"])
    with dg.DagsterInstance.ephemeral() as instance:
        ticker = Ticker(pair, instance)
        schedule = ticker.definitions.resolve_schedule_def("nightly")
        assert (schedule.cron_schedule, schedule.execution_timezone) == ("30 3 * * *", "Asia/Shanghai")
        assert schedule.default_status == dg.DefaultScheduleStatus.RUNNING
        context = dg.build_schedule_context(instance, repository_def=ticker.definitions.get_repository_def())
        result = ticker.run(schedule.evaluate_tick(context).run_requests[0])
    assert result.asset_materializations_for_node("release")[0].metadata["verified"].value is True
    assert "overnight" in pair.texts() + pair.texts(suffix=".val.bin")
    cli("verify", pair.root)
