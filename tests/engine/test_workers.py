"""Real worker processes."""

import errno
import os
import socket
import time
from contextlib import closing

import pytest

from molecule_assets.engine import runner
from molecule_assets.engine.cluster import ClusterWorkers
from molecule_assets.engine.runner import Runner
from molecule_assets.engine.workers import LocalWorkers
from molecule_assets.store.objects import Store
from molecule_assets.store.refs import read_ref
from molecule_assets.warm_up import warm_up
from tests.engine.test_tasks import Sentence, Word
from tests.support import Notices, sentences


def slow_disk(_):
    os.fsync = lambda descriptor: time.sleep(0.2)


def full_disk(_):
    def fsync(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    os.fsync = fsync


def make(store, disk, tasks):
    with closing(LocalWorkers(2)) as workers:
        workers.start(f"{__name__}:{disk.__name__}", "")
        return Runner(store, workers, Notices()).make(tasks)


def test_what_workers_made_is_in_the_store_before_anyone_needs_it(tmp_path):
    store, sentence = Store(tmp_path), Sentence([Word(str(n)) for n in range(30)])
    assert make(store, slow_disk, [sentence])[0].summary == " ".join(map(str, range(30)))
    assert all(store.is_intact(task.key) for task in [sentence, *sentence.words]) and not os.listdir(store.scratch)


def test_a_sync_that_fails_on_a_worker_stops_the_build(tmp_path):
    with pytest.raises(OSError, match="No space"):
        make(store := Store(tmp_path), full_disk, [Word("one")])
    assert not list(store.all_keys()) and not os.listdir(store.scratch)


def test_warming_up_leaves_a_damaged_tokenizer_for_the_build_to_mend(site):
    warm_up(str(site.root))
    site.write("data/raw/math/a.jsonl", sentences(20))
    site.build()
    store = Store.of(site.root)
    (store.path(read_ref(store, "tokenizer").key) / "tokenizer.json").write_text("{")
    warm_up(str(site.root))


def test_thousands_of_tasks_are_looked_up_by_the_workers(tmp_path, monkeypatch):
    store, words = Store(tmp_path), [Word(str(n)) for n in range(12)]
    make(store, slow_disk, words[:8])
    (store.path(words[3].key) / "word").write_text("damaged")
    monkeypatch.setattr(runner, "MOST_LOOKED_UP_HERE", 10)
    monkeypatch.setattr(runner, "LOOKED_UP_IN_A_CALL", 5)
    monkeypatch.setattr(Store, "find", None)  # in this process alone
    results = make(store, slow_disk, words)
    assert [n for n, one in enumerate(results) if not one.reused] == [3, 8, 9, 10, 11]
    assert [one.summary for one in results] == [1] * 10 + [2] * 2


def test_a_cluster_is_not_called_up_only_to_look_tasks_up(tmp_path, monkeypatch):
    store, words = Store(tmp_path), [Word("one"), Word("two")]
    make(store, slow_disk, words)
    monkeypatch.setattr(runner, "MOST_LOOKED_UP_HERE", 1)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with closing(ClusterWorkers(f"tcp://127.0.0.1:{ours.getsockname()[1]}", store)) as down:
            assert all(result.reused for result in Runner(store, down, Notices()).make(words))
