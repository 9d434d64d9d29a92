"""Builds as real processes: interrupted, killed, and started together."""

import os
import signal
from contextlib import suppress

import psutil
import pytest

from molecule_assets.engine.workers import usable_cores
from molecule_assets.store.lock import current_writer, writer_lock
from molecule_assets.store.objects import Store
from tests.support import ONE_DOMAIN, sentences, wait_for

CHUNKS = 10


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("event", ["ctrl-c", "worker killed", "build killed"])
@pytest.mark.slow
def test_a_stopped_build_leaves_no_process_no_lock_and_its_finished_chunks(site, event):
    site.recipe(ONE_DOMAIN + "[tokenizer]\nsample_bytes = 20000")
    texts = sentences(100)
    site.write("data/teacher_math.jsonl", [f"{n} {texts[n % 100]}" for n in range(CHUNKS * 45_000)])
    process = site.start("molecule-assets", "build", "--workers", 2, start_new_session=True)
    finished = wait_for(lambda: list(site.root.glob("build/objects/*/records.msgpack")))
    inode = finished[0].stat().st_ino
    family = psutil.Process(process.pid).children(recursive=True)
    if event == "ctrl-c":
        os.killpg(process.pid, signal.SIGINT)
    elif event == "worker killed":
        family[0].kill()
    else:
        process.kill()
    message = process.communicate(timeout=60)[1]

    expected = {
        "ctrl-c": (130, "Interrupted"),
        "worker killed": (1, "A worker process was killed"),
        "build killed": (-9, ""),
    }
    assert (process.returncode, expected[event][1] in message) == (expected[event][0], True), message
    assert "Traceback" not in message
    wait_for(lambda: not any(map(is_running, family)), 30)
    assert current_writer(Store.of(site.root)) is None
    assert not site.current.exists()
    with site.open() as build:
        corpus = build.run("teacher_corpus")["math"]
    assert corpus.parts_made < len(corpus.summary.files[0].chunks)
    assert finished[0].stat().st_ino == inode


def test_builds_started_together_wait_say_for_whom_and_both_end_well(pair, cli):
    with writer_lock(Store.of(pair.root), "a test", print):
        builds = [pair.start("molecule-assets", "build") for _ in range(2)]
        for build in builds:
            assert f"Waiting for a test (process {os.getpid()} on" in build.stderr.readline()
    outputs = [build.communicate(timeout=120)[0] for build in builds]
    assert [build.returncode for build in builds] == [0, 0]
    assert all(pair.current.name in output for output in outputs)
    cli("verify", pair.root)


@pytest.mark.parametrize(("quota", "cores"), [("50000 100000", 1), ("max 100000", len(os.sched_getaffinity(0)))])
def test_a_container_s_quota_limits_the_workers(tmp_path, quota, cores):
    (tmp_path / "cpu.max").write_text(quota)
    assert usable_cores(tmp_path) == cores
