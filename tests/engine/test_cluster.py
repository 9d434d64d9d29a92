"""Builds on a Dask cluster."""

import os
import shutil
import socket

import pytest

from molecule_assets import MoleculeError
from molecule_assets.engine import cluster
from tests.speech.test_caching import add_clips
from tests.support import REPOSITORY, Site, sentences

# Whichever worker first meets the text dies on the spot, in the middle of its chunk.
DEADLY_FILTER = """
import os, signal

def keep(text):
    if text == "fatal" and "DASK_TEST_WORKER" in os.environ and not os.path.exists(__file__ + ".died"):
        os.mkdir(__file__ + ".died")
        os.kill(os.getpid(), signal.SIGKILL)
    return True
"""


@pytest.mark.slow
def test_a_cluster_gives_the_same_bytes_though_a_worker_is_killed_midway(pair, dask, tmp_path):
    workers = [dask.add_worker(), dask.add_worker()]
    pair.write("data/raw/math/big.jsonl", [*sentences(6000, words=200), "fatal"])
    add_clips(pair, range(1, 20))
    pair.write("rules.py", DEADLY_FILTER)
    pair.append("molecule.toml", 'sample_bytes = 99000\n[dedup]\nnear = true\n[filter]\nfunction = "rules:keep"\n')
    local = Site(shutil.copytree(pair.root, tmp_path / "local"))
    local.run("molecule-assets", "build")
    pair.run("molecule-assets", "build", "--scheduler", dask.address)
    assert sorted(worker.poll() or 0 for worker in workers) == [-9, 0]
    assert pair.files() == local.files()


def test_an_unreachable_scheduler_is_a_clear_error(pair, cli, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    with socket.socket() as ours:  # bound, so that the port is nobody else's, but not listening
        ours.bind(("127.0.0.1", 0))
        pair.append("molecule.toml", f'[cluster]\nscheduler = "tcp://127.0.0.1:{ours.getsockname()[1]}"')
        assert "cannot be reached" in cli("build", pair.root, status=1)


def test_no_workers_another_version_an_unseen_store_and_a_lost_scheduler_are_clear_errors(
    pair, dask, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch, pytest.raises(MoleculeError, match="has had no workers"):
        patch.setattr(cluster, "NO_WORKER_SECONDS", 1)
        pair.build(dask.workers_for(pair))

    other = shutil.copytree(REPOSITORY / "molecule_assets", tmp_path / "other/molecule_assets")
    (other / "newer.py").write_text("# one more file")
    stranger = dask.add_worker(PYTHONPATH=str(other.parent))
    with pytest.raises(MoleculeError, match=r"has version \S+ of molecule-assets, and this build has version"):
        pair.build(dask.workers_for(pair))
    stranger.kill()

    dask.add_worker()
    pair.build(dask.workers_for(pair))
    workers = dask.workers_for(pair)
    assert dict(workers.run([os.getpid]))[0] != os.getpid()
    shutil.rmtree(pair.root / "build/drafts")  # as the worker would find it on a machine without the mount
    with pytest.raises(MoleculeError, match="cannot see the store"):
        list(workers.run([os.getpid]))
    dask.scheduler.kill()
    with pytest.raises(MoleculeError, match="went away"):
        list(workers.run([os.getpid]))
    workers.close()
