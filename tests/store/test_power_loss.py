"""After a power cut at any moment of a build, `current` is a whole release, and the next build equals a clean one."""

import os
import re
import shutil
import sys

import pytest

from molecule_assets import MoleculeError, open_release
from molecule_assets.release.verify import verify_release
from tests.store.disk import Disk, restore
from tests.support import Site, sentences

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="it names open files by /proc")]
TEACHER = "data/teacher_math.jsonl"
NEEDED_SYNCS = {
    "an object's data": r"/drafts/\w+/(ids|train\.bin)$",
    "the manifest": r"/manifest\.json$",
    "a release's subfolder": r"/drafts/\w+/records$",
    "the folder of releases": r"/releases$",
}


def faults_after_power_cuts(site, tmp_path, monkeypatch, layout, skipped=None):
    """It yields None for each image that is sound."""
    site.write(TEACHER, [{"question": text, "answer": text[::-1]} for text in sentences(9)])
    site.recipe("[domains.math]\n[tokenizer]\nvocab_size = 280")
    shutil.copytree(site.build().tokenizer_path, site.root / "fixed")
    shutil.rmtree(site.root / "build")
    site.recipe(
        f'[domains.math]\n[tokenizer]\npath = "fixed"\n[release]\nlayout = "{layout}"\n[store]\nkeep_releases = 1'
    )
    with site.build() as release:
        old = release.id
    site.append(TEACHER, ["one more"])
    trial = Site(shutil.copytree(site.root, tmp_path / "trial", ignore=shutil.ignore_patterns("build")))
    with trial.build() as release:
        new, clean = release.id, trial.files()
    disk = Disk(site.root / "build")
    with disk.recording(monkeypatch, lambda file: skipped and re.search(skipped, os.readlink(f"/proc/self/fd/{file}"))):
        site.build()
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    for image in disk.images():
        shutil.rmtree(trial.root / "build")
        restore(image, trial.root / "build")
        try:
            with open_release(trial.root) as release:
                problems = verify_release(release) + ["another release"] * (release.id not in (old, new))
            trial.build().close()
            yield problems or (trial.files() != clean and "the next build differs") or None
        except MoleculeError as error:
            yield str(error)


@pytest.mark.parametrize("layout", ["flat", "segments"])
def test_a_power_cut_at_any_moment_damages_nothing(site, tmp_path, monkeypatch, layout):
    faults = list(faults_after_power_cuts(site, tmp_path, monkeypatch, layout))
    assert len(faults) > 50 and not list(filter(None, faults))


@pytest.mark.parametrize("what", NEEDED_SYNCS)
def test_it_would_not_be_so_without_each_sync(site, tmp_path, monkeypatch, what):
    assert any(faults_after_power_cuts(site, tmp_path, monkeypatch, "flat", NEEDED_SYNCS[what]))
