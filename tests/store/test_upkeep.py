"""verify, repair, pin and gc."""

import json
import os
import pickle
import shutil
import tarfile

import pytest

from molecule_assets import MoleculeError, open_release
from molecule_assets.store.objects import Store
from molecule_assets.store.refs import read_ref
from tests.support import REPOSITORY, Site, sentences

TEACHER = "data/teacher_math.jsonl"


def flip_a_byte(path, *, decay=False):
    """Decay of the disk, unlike a stray write, leaves the file's time as it was."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(before.st_size // 2)
        byte = file.read(1)[0]
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte ^ 1]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns + (0 if decay else 10**10)))


def releases(site):
    return {path.name for path in (site.root / "build/releases").iterdir()}


def grow(site, times):
    ids = []
    for _ in range(times):
        site.append(TEACHER, [f"more {len(site.texts())} {os.urandom(4).hex()}"])
        with site.build() as release:
            ids.append(release.id)
    return ids


@pytest.mark.parametrize("decay", [True, False])
@pytest.mark.parametrize(
    "name", ["math.bin", "code.val.index", "tokenizer/tokenizer.json", "records/*", "manifest.json"]
)
def test_verify_names_a_flipped_byte_and_repair_mends_it(pair, cli, name, decay):
    pair.build()
    good, path = pair.files(), next(pair.current.glob(name))
    assert "is whole" in cli("verify", pair.root)
    flip_a_byte(path, decay=decay)
    report = cli("verify", pair.root, status=1)
    assert path.name in report
    assert "build --repair" in report
    pair.build(repair=decay)
    assert pair.files() == good
    cli("verify", pair.root)


def test_a_missing_and_a_short_file_are_both_named(pair, cli):
    pair.build()
    (pair.current / "math.bin").unlink()
    os.truncate(pair.current / "code.bin", 8)
    report = cli("verify", pair.root, status=1)
    assert "math.bin is missing" in report
    assert "code.bin has 8 bytes" in report
    pair.build()
    cli("verify", pair.root)


def test_a_decayed_cache_never_reaches_a_new_release(site):
    site.write("data/raw/math/a.jsonl", sentences(9))
    site.build()
    for path in (site.root / "build/objects").glob("*/train"):
        flip_a_byte(path, decay=True)
    site.write(TEACHER, ["new"])
    with pytest.raises(MoleculeError, match="damaged, and was not used"):
        site.build()
    site.build()
    assert site.texts() == ["new", *sentences(9)]


@pytest.mark.parametrize("loss", ["decay", "objects and refs"])
def test_a_lost_tokenizer_is_restored_from_a_release_and_not_retrained(pair, loss):
    pair.build()
    kept = pair.files()["tokenizer/tokenizer.json"]
    pair.append(TEACHER, ["zebra " * 40])
    if loss == "decay":
        store = Store.of(pair.root)
        flip_a_byte(store.path(read_ref(store, "tokenizer").key) / "tokenizer.json", decay=True)
    else:
        shutil.rmtree(pair.root / "build/objects")
        shutil.rmtree(pair.root / "build/refs")
    pair.build(repair=True)
    assert pair.files()["tokenizer/tokenizer.json"] == kept


def test_a_tokenizer_damaged_everywhere_is_not_quietly_retrained(pair):
    pair.build()
    for path in (pair.root / "build").glob("[or]*/**/tokenizer.json"):
        flip_a_byte(path)
    shutil.rmtree(pair.root / "molecule.lock")
    with pytest.raises(MoleculeError, match=r"kept tokenizer is damaged.*--retrain-tokenizer"):
        pair.build()


@pytest.mark.parametrize("command", ["build", "gc", "verify", "pin"])
def test_a_store_from_a_later_version_is_refused_untouched(pair, cli, command):
    pair.build()
    pair.write("build/store.json", '{"format_version": 99}')
    pair.append(TEACHER, ["new"])
    before = {path: path.lstat().st_mtime_ns for path in pair.root.rglob("*")}
    assert "format_version 99" in cli(command, pair.root, status=1)
    assert {path: path.lstat().st_mtime_ns for path in pair.root.rglob("*")} == before


def test_a_copied_release_opens_alone_and_a_later_format_is_refused(pair, tmp_path, cli):
    copy = shutil.copytree(pair.build().path, tmp_path / "copy")
    shutil.rmtree(pair.root)
    cli("verify", copy)
    manifest = json.loads((copy / "manifest.json").read_text())
    (copy / "manifest.json").write_text(json.dumps(manifest | {"format_version": 3}))
    with pytest.raises(MoleculeError, match="Upgrade molecule-assets"):
        open_release(copy)


def test_builds_keep_five_releases_and_the_store_stops_growing(pair):
    # A new record that its hash held out would make more objects than one that is trained on.
    pair.write("val.jsonl", ["Held out."])
    held = '[domains.math]\nraw = [{ path = "val.jsonl", use = "val" }]'
    pair.recipe(f"val_fraction = 0\n{held}\n[domains.code]\n[tokenizer]\nvocab_size = 320\n")
    pair.build().close()
    grow(pair, 5)
    objects = len(list((pair.root / "build/objects").iterdir()))
    assert set(grow(pair, 5)) == releases(pair)
    assert len(list((pair.root / "build/objects").iterdir())) == objects


def test_gc_spares_the_current_the_pinned_and_the_open(pair, cli):
    pair.build().close()
    pinned, opened, doomed, current = grow(pair, 4)
    cli("pin", pair.root, "--release", pinned[:8])
    reader = pickle.loads(pickle.dumps(open_release(pair.root, opened)))
    tokens = reader.tokens("math").copy()
    leftover = pair.write(f"build/drafts/{'dead' * 8}/part", "x")

    before = set(pair.root.rglob("*"))
    assert f"Would remove release {doomed}" in cli("gc", pair.root, "--keep", 1, "--dry-run")
    assert set(pair.root.rglob("*")) == before

    assert f"Kept release {opened}: a reader has it open" in cli("gc", pair.root, "--keep", 1)
    assert releases(pair) == {pinned, opened, current}
    assert not leftover.exists()
    pair.build().close()
    assert "tokenizer" not in pair.rebuilt()
    assert pair.steps["domain_bin"]["math"].reused
    grow(pair, 6)
    assert (reader.tokens("math") == tokens).all()

    reader.close()
    cli("pin", pair.root, "--release", pinned, "--remove")
    cli("gc", pair.root, "--keep", 1)
    assert releases(pair) == {pair.current.name}


def test_a_removed_domain_frees_its_objects(pair, cli):
    pair.build()
    key = pair.steps["domain_bin"]["code"].key
    pair.recipe("[domains.math]\n[tokenizer]\nvocab_size = 320")
    assert pair.build().domains == ["math"]
    cli("gc", pair.root, "--keep", 1)
    assert not Store.of(pair.root).has(key)


def test_a_file_system_without_hard_links_gets_copies(pair, cli, monkeypatch):
    def refuse(source, target):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    pair.build()
    assert "is whole" in cli("verify", pair.root)


def test_other_things_in_a_folder_called_build_are_left_alone(pair, cli):
    theirs = [pair.write(f"build/{folder}/v1/mine.txt", "mine") for folder in ("objects", "releases", "drafts")]
    pair.build()
    cli("gc", pair.root, "--keep", 1)
    assert all(path.exists() for path in theirs)


def test_a_store_of_format_version_1_opens_whole_and_keeps_its_tokenizer_and_codebook(starter, cli):
    with tarfile.open(REPOSITORY / "tests/fixtures/store_v1.tar.gz") as archive:
        archive.extractall(starter.root, filter="data")
    cli("verify", starter.root)
    old = starter.files()
    assert starter.texts("math")[0].startswith("一件外套原价 240 元")
    assert "今天天气很好" in cli("trace", starter.root, "--speech", 1)
    starter.append("data/raw/math/notes.jsonl", ["新的一行"])
    starter.build()
    kept = [name for name in old if name.startswith(("tokenizer/tokenizer.json", "speech_codec/"))]
    assert [starter.files()[name] for name in kept] == [old[name] for name in kept] != []


def test_a_project_copied_with_its_links_followed_still_opens_and_builds(pair, tmp_path):
    first = pair.build().id
    copy = Site(shutil.copytree(pair.root, tmp_path / "copy"))
    assert open_release(copy.root).id == first
    copy.append(TEACHER, ["more"])
    assert copy.build().id == copy.current.name != first
    assert "tokenizer" not in copy.rebuilt()


def test_a_damaged_run_history_is_a_plain_error(pair, cli):
    pair.write("build/dagster/history/runs.db", "not a database" * 99)
    assert "delete build/dagster" in cli("build", pair.root, status=1)


@pytest.mark.parametrize("name", ["history", "recent", "snapshots", "locked", "succession"])
def test_a_note_in_the_store_that_is_no_longer_text_stops_no_build(pair, name):
    with pair.build() as before:
        note = pair.root / f"build/{name}.json"
        note.write_bytes(note.read_bytes().replace(b'":"', b'":"\xff').replace(b'{"', b'{"\xff'))
        assert pair.build().id == before.id
        assert len(releases(pair)) == 1
