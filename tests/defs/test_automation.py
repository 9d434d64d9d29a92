import os
import re
import time

import dagster as dg
import pytest

from molecule_assets.defs import history, standing, watching
from molecule_assets.defs.domains import every_domain
from molecule_assets.defs.instance import open_instance
from molecule_assets.engine.workers import WorkerKilled
from molecule_assets.reading.stages.corpus import ReadStage
from molecule_assets.recipe.project import load_project
from molecule_assets.store import snapshots
from molecule_assets.store.lock import writer_lock
from molecule_assets.store.objects import Store
from tests.defs.ticker import Ticker
from tests.store.test_lock_folder import clone, ids_of, take_lock
from tests.store.test_upkeep import flip_a_byte
from tests.support import sentences

pytestmark = pytest.mark.slow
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


def test_a_colleague_s_lock_asks_for_one_run_that_takes_its_ids(pair, ticker):
    assert ticker.run(ticker.tick()).success
    colleague = clone(pair, "colleague")
    colleague.append(TEACHER, sentences(30, 5))
    colleague.build(retrain=True)
    assert ids_of(pair) != ids_of(colleague) and ticker.tick() == UP_TO_DATE
    take_lock(pair, colleague)
    request = ticker.tick()
    assert request.tags["changed"] == "molecule.lock/tokenizer"
    assert ticker.run(request).success
    assert ids_of(pair) == ids_of(colleague) and ticker.tick() == UP_TO_DATE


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
    monkeypatch.setattr(history, "START_UP_SECONDS", 0)
    assert ticker.run(ticker.tick()).success
    assert ticker.instance.get_run_by_id(dead.run_id).is_failure


def test_each_mistake_in_a_file_costs_one_run_and_the_mended_file_gets_one_at_once(pair, ticker):
    assert ticker.run(ticker.tick()).success
    original = (pair.root / TEACHER).read_bytes()
    for number in range(1, 5):
        pair.write(TEACHER, "not json\n" * number)
        failure = ticker.failure(ticker.tick())
        assert failure.endswith("launch the job build_release. Or run: molecule-assets build")
        for _ in range(3):
            assert "teacher_math.jsonl: has no readable record" in (reason := ticker.tick())
        assert "waits for a file to change" in reason and ticker.check("has_the_latest_files") == f"ERROR: {reason}"
    pair.write(TEACHER, original)
    assert ticker.run(ticker.tick()).success
    assert (ticker.red(), ticker.tick(), ticker.check("has_the_latest_files")) == ([], UP_TO_DATE, "passed")
    assert ticker.instance.get_runs_count() == 6


def test_a_mistake_that_someone_else_s_run_has_met_costs_no_other_until_its_file_goes(pair, ticker):
    pair.build()
    broken = pair.write("data/raw/code/more/b.jsonl", "not json\n")
    assert not ticker.run(dg.RunRequest(tags=every_domain(load_project(pair.root)))).success
    assert "b.jsonl: has no readable record" in ticker.tick()
    broken.unlink()
    assert ticker.run(ticker.tick()).success


def test_a_fault_that_may_pass_is_tried_again_at_the_stated_times_and_then_left(pair, ticker, monkeypatch):
    def killed(*arguments):
        raise WorkerKilled("A worker was killed.")

    monkeypatch.setattr(ReadStage, "make", killed)
    ticker.failure(ticker.tick())
    ended = ticker.instance.get_run_records(limit=1)[0].end_time
    reason = ticker.tick()
    assert "A worker was killed" in reason and time.strftime("tries at %H:%M:%S UTC", time.gmtime(ended + 30)) in reason
    assert ticker.check("has_the_latest_files") == f"WARN: {reason}"
    monkeypatch.setattr(standing, "RETRY_SECONDS", (0, 0))
    ticker.failure(ticker.tick())
    assert "waits for a file to change" in ticker.tick()


def test_a_growing_file_always_gets_runs_that_release_but_not_endless_ones_that_fail(pair, ticker, monkeypatch):
    def grow_and_tick(number):
        pair.append(TEACHER, [f"line {number}"])
        return ticker.tick()

    monkeypatch.setattr(watching, "BUSY_AFTER", 2)
    for number in range(5):
        assert isinstance(grow_and_tick(number), dg.RunRequest)
        pair.build()
    broken = pair.write("data/raw/code/b.jsonl", "not json\n")
    for number in range(10, 14):
        ticker.failure(grow_and_tick(number))
    for number in range(20, 23):
        assert re.search(r"b.jsonl: has no readable record(?s:.*)tries at \d\d:", grow_and_tick(number))
    pair.write(broken, ["mended in place, and so longer"])
    assert ticker.run(grow_and_tick(30)).success


def test_a_file_that_is_mended_by_growing_gets_a_run_once_it_is_still(pair, ticker, monkeypatch):
    monkeypatch.setattr(watching, "BUSY_AFTER", 1)
    pair.write("data/raw/code/b.json", '[{"text": ')
    for more in ('"a', "b", "c"):
        ticker.failure(ticker.tick())
        pair.append("data/raw/code/b.json", more)
    pair.append("data/raw/code/b.json", '"}]')
    assert "The sensor tries at" in ticker.tick()
    monkeypatch.setattr(standing, "LEAST_QUIET_SECONDS", 0)
    assert ticker.run(ticker.tick()).success


def test_a_log_beside_the_recipe_lifts_no_cancel_and_gives_no_endless_runs(pair, ticker, monkeypatch):
    def log_and_tick(number):
        pair.write("metrics.json", f'{{"step": {number}}}')
        return ticker.tick()

    monkeypatch.setattr(watching, "BUSY_AFTER", 1)
    pair.write(TEACHER, "not json\n")
    ticker.cancel(ticker.tick().tags)
    assert "was cancelled" in log_and_tick(0)
    pair.append("molecule.toml", "# any edit of the recipe counts\n")
    for number in range(1, 4):
        ticker.failure(log_and_tick(number))
    assert all("The sensor tries at" in log_and_tick(number) for number in range(4, 9))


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
    monkeypatch.setattr(standing, "RELOAD_SECONDS", 0)
    assert "Reload definitions" in ticker.failure(ticker.tick())
    ticker.reload()
    assert ticker.run(ticker.tick()).success


@pytest.mark.parametrize("job", ["the sensor's", "build_release", "retrain_and_release"])
def test_a_cancel_holds_until_a_file_changes_and_the_release_says_why_it_is_behind(pair, ticker, job):
    pair.append("data/raw/code/a.jsonl", ["again"] * 30)
    assert ticker.run(ticker.tick()).success
    warning = ticker.check("drop_rate", "domain_bin")
    assert warning.startswith("WARN: code: dropped") and ticker.tick() == UP_TO_DATE
    pair.append(TEACHER, ["pending"])
    time.sleep(0.02)  # a file's times are those of a coarser clock
    if job == "the sensor's":
        run = ticker.cancel(ticker.tick().tags)
    else:
        run = ticker.cancel(every_domain(load_project(pair.root)), job)
    assert ticker.check("drop_rate", "domain_bin") == "skipped"
    (reason,) = {ticker.tick() for _ in range(3)}
    assert f"lacks the changes to {TEACHER}.\nRun {run.run_id[:8]} was cancelled." in reason
    assert ticker.check("has_the_latest_files") == f"ERROR: {reason}"
    assert ticker.check("drop_rate", "domain_bin") == warning
    key = dg.AssetCheckKey(dg.AssetKey("release"), "has_the_latest_files")
    assert len(ticker.instance.event_log_storage.get_asset_check_execution_history(key, 9)) == 3  # and not one a tick
    pair.append(TEACHER, ["more"])
    assert ticker.run(ticker.tick()).success
    assert ticker.check("has_the_latest_files") == "passed"


def test_ctrl_c_on_a_command_is_a_cancel(pair, cli, monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(ReadStage, "make", interrupted)
        cli("build", pair.root, status=130)
    with open_instance(Store.of(pair.root)) as instance:
        assert "was cancelled" in Ticker(pair, instance).tick()


def test_a_file_that_no_domain_reads_fails_a_warning_check_with_or_without_a_run(pair, ticker):
    assert ticker.run(ticker.tick()).success
    assert ticker.check("reads_every_file") == "passed"
    stray = pair.write("data/teacher_math2.jsonl", ["unread"])
    assert "data/teacher_math2.jsonl belongs to no domain" in ticker.tick()
    assert (shown := ticker.check("reads_every_file")).startswith("WARN: data/teacher_math2.jsonl belongs to no domain")
    pair.append(TEACHER, ["more"])
    assert ticker.run(ticker.tick()).success
    assert ticker.check("reads_every_file") == shown
    stray.unlink()
    assert (ticker.tick(), ticker.check("reads_every_file")) == (UP_TO_DATE, "passed")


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


def test_partitions_that_stay_red_after_one_domain_is_built_get_a_run(pair, ticker):
    assert ticker.run(ticker.tick()).success
    original = (pair.root / TEACHER).read_bytes()
    pair.write(TEACHER, "not json\n")
    ticker.failure(ticker.tick())
    pair.write(TEACHER, original)
    assert ticker.job.execute_in_process(instance=ticker.instance, partition_key="math").success
    assert ticker.run(ticker.tick()).success
    assert ticker.tick() == UP_TO_DATE
