"""`molecule_assets.build`."""

import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import molecule_assets
from molecule_assets import MoleculeError, Release
from molecule_assets.defs.instance import open_instance
from molecule_assets.store.objects import Store
from tests.support import Site

SCRIPT = """
import molecule_assets
print("started")
print(molecule_assets.build(".", workers=2).id)
"""


def test_a_script_with_no_main_guard_runs_once_and_gives_the_command_s_release(pair, cli, tmp_path):
    twin = Site(shutil.copytree(pair.root, tmp_path / "twin"))
    cli("build", twin.root)
    pair.write("prepare.py", SCRIPT)
    assert pair.start("python", "prepare.py").communicate(timeout=300)[0].split() == ["started", twin.current.name]
    with open_instance(Store.of(pair.root)) as instance:
        assert [run.is_success for run in instance.get_runs()] == [True]


def test_it_works_inside_an_event_loop_as_in_a_notebook_and_in_a_thread(pair):
    async def cell():
        return molecule_assets.build(pair.root)

    release = asyncio.run(cell())
    assert isinstance(release, Release)
    assert (release.path, len(release.tokens("math")) > 0) == (pair.current, True)
    pair.append("data/raw/code/a.jsonl", [f"{n}" + " zebra" * 20 for n in range(5)])
    with ThreadPoolExecutor(1) as pool:
        pool.submit(molecule_assets.build, str(pair.root), retrain_tokenizer=True, repair=True).result()
    assert b"zebra" in pair.files()["tokenizer/tokenizer.json"]


def test_problems_are_molecule_errors(pair, tmp_path):
    with pytest.raises(MoleculeError, match="no such folder"):
        molecule_assets.build(tmp_path / "nowhere")
    with pytest.raises(MoleculeError, match="workers is 0"):
        molecule_assets.build(pair.root, workers=0)
    pair.write("data/teacher_math.jsonl", "not json\n")
    with pytest.raises(MoleculeError, match="has no readable record"):
        molecule_assets.build(pair.root)
