import os

import dagster as dg
import pytest

from molecule_assets.defs import automation
from molecule_assets.store import snapshots
from molecule_assets.store.lock import writer_lock
from molecule_assets.store.objects import Store
from tests.defs.ticker import Ticker
from tests.store.test_upkeep import flip_a_byte

TEACHER = "data/teacher_math.jsonl"
UP_TO_DATE = "The current release is up to date."


@pytest.fixture
def ticker(pair, tmp_path):
    with dg.DagsterInstance.local_temp(str(tmp_path), overrides={"telemetry": {"enabled": False}}) as instance:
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
        assert ticker.tick() == UP_TO_DATE
    pair.append("molecule.toml", "# a comment\n[store]\nkeep_releases = 9\n")
    assert ticker.tick() == UP_TO_DATE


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


def test_no_tick_reads_a_source_however_it_has_changed(pair, ticker, monkeypatch):
    pair.build()
    with monkeypatch.context() as patch:
        patch.setattr(snapshots, "digest_file", lambda *arguments: pytest.fail(f"hashed {arguments}"))
        assert ticker.tick() == UP_TO_DATE
        os.utime(pair.root / "data/raw/code/a.jsonl")
        pair.write("data/raw/math/huge.txt", "pretend")
        assert (request := ticker.tick()).tags["changed"] == "data/raw/code/a.jsonl, data/raw/math/huge.txt"
    assert ticker.run(request).success
    assert ticker.tick() == UP_TO_DATE


def test_a_file_that_is_broken_and_put_back_ends_in_a_green_graph(pair, ticker):
    assert ticker.run(ticker.tick()).success
    original = (pair.root / TEACHER).read_bytes()
    pair.write(TEACHER, "not json\n")
    assert "The fault is in the domain math." in ticker.failure(ticker.tick())
    assert ticker.red()
    pair.write(TEACHER, original)
    pair.build()  # as from another instance, so that nothing but the history calls for a run
    assert ticker.run(ticker.tick()).success
    assert (ticker.red(), ticker.tick()) == ([], UP_TO_DATE)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("wieght = 1", "unknown key tokenizer.wieght"),
        ("[oops", "not valid TOML"),
        ('[schedule]\ncron = "at night"', "not a cron line"),
        ('[[domains.code.raw]]\npath = "nowhere/*.txt"', '"nowhere/*.txt" matches no file'),
    ],
)
@pytest.mark.slow
def test_a_mistake_in_the_recipe_fails_one_run_with_its_message_until_it_is_mended(pair, ticker, mistake, words):
    assert ticker.run(ticker.tick()).success
    recipe = (pair.root / "molecule.toml").read_text()
    pair.append("molecule.toml", mistake)
    ticker.reload()  # as a run's process does, and a press of Reload
    assert words in ticker.failure(ticker.tick())
    assert dg.AssetKey("release") in ticker.red() and words in ticker.tick()
    pair.recipe(recipe)
    assert ticker.run(ticker.tick()).success
    assert (ticker.red(), ticker.tick()) == ([], UP_TO_DATE)


def test_a_new_domain_waits_for_a_reload_and_fails_a_run_if_none_comes(pair, ticker, monkeypatch):
    pair.build()
    pair.append("molecule.toml", "[domains.law]\n")
    assert "Reload definitions" in ticker.tick()
    monkeypatch.setattr(automation, "RELOAD_SECONDS", 0)
    assert "Reload definitions" in ticker.failure(ticker.tick())
    ticker.reload()
    assert ticker.run(ticker.tick()).success


def test_a_cancelled_input_waits_for_a_change(pair, ticker):
    pair.write(TEACHER, "not json\n")
    ticker.failure(ticker.tick())
    pair.write(TEACHER, ["mended"])
    run = ticker.instance.create_run_for_job(ticker.job, tags=ticker.tick().tags)
    ticker.instance.report_run_canceled(run)
    reason = f"Run {run.run_id} was cancelled, so these inputs wait for a change, or for the nightly run."
    assert [ticker.tick() for _ in range(4)] == [reason] * 4
    pair.append(TEACHER, ["more"])
    assert ticker.run(ticker.tick()).success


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


@pytest.mark.slow
def test_partitions_that_stay_red_after_one_domain_is_built_get_a_run(pair, ticker):
    assert ticker.run(ticker.tick()).success
    original = (pair.root / TEACHER).read_bytes()
    pair.write(TEACHER, "not json\n")
    ticker.failure(ticker.tick())
    pair.write(TEACHER, original)
    assert ticker.job.execute_in_process(instance=ticker.instance, partition_key="math").success
    assert ticker.run(ticker.tick()).success
    assert ticker.tick() == UP_TO_DATE
