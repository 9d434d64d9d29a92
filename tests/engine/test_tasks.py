"""The engine alone, with tasks that belong to no stage."""

import os

import pytest

from molecule_assets.engine.inputs import Hint, Stored
from molecule_assets.engine.runner import Runner
from molecule_assets.engine.tasks import Task
from molecule_assets.recipe.settings import SftSettings
from molecule_assets.store.objects import DamagedObject, Store
from tests.support import Notices, ThisProcess


class Word(Task[int], frozen=True):
    step, version, activity = "word", 1, "Writing"
    text: str
    anything: object = None

    def run(self, store, draft):
        draft.write("word", self.text.encode())
        return len(self.text)


class Sentence(Task[str], frozen=True):
    step, version, activity = "sentence", 1, "Joining"
    words: list[Word]

    def run(self, store, draft):
        return " ".join(store.read(word.key, "word").decode() for word in self.words)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def make(store, task):
    return Runner(store, ThisProcess(), Notices()).make_one(task)


def test_a_key_follows_the_version_and_every_field_but_a_hint():
    class Later(Word, frozen=True):
        version = 2

    tasks = [Word("a"), Word("b"), Later("a"), Word("a", SftSettings()), Word("a", SftSettings(max_length=9))]
    assert len({task.key for task in tasks}) == len(tasks)
    assert Word("a", Hint(1)).key == Word("a", Hint(2)).key
    with pytest.raises(TypeError, match="cannot be part of a key"):
        _ = Word("a", print).key


def test_subtasks_are_made_first_and_once_and_are_gc_edges(store):
    assert make(store, Sentence([Word("a"), Word("b"), Word("a")])).summary == "a b a"
    result = make(store, Sentence([Word("b"), Word("c")]))
    assert (result.summary, result.reused, result.parts_made) == ("b c", False, 1)
    assert store.info(result.key).needs == sorted([Word("b").key, Word("c").key])
    assert store.info(make(store, Word("d", [Stored(result.key)])).key).needs == [result.key]


def test_looking_at_a_damaged_object_changes_nothing_and_making_it_again_replaces_it(store):
    path = store.path(make(store, Word("a")).key) / "word"
    path.write_text("b")
    os.utime(path, ns=(0, path.stat().st_mtime_ns + 10**10))
    before = {found: found.lstat().st_mtime_ns for found in store.root.rglob("*")}
    assert Word("a").find(store) is None
    with pytest.raises(DamagedObject):
        store.read(Word("a").key, "word")
    assert {found: found.lstat().st_mtime_ns for found in store.root.rglob("*")} == before
    assert (make(store, Word("a")).reused, path.read_text()) == (False, "a")
