"""With `molecule.lock/` committed, a lost store changes no id."""

import shutil

import numpy as np
import pytest

from molecule_assets import MoleculeError
from molecule_assets.speech.stages import fit
from tests.store.test_upkeep import flip_a_byte
from tests.support import Site, sentences

TEACHER = "data/teacher_math.jsonl"
MORE = ["zebra crossing " * 30]


def clone(site, name):
    """What version control would bring to another machine."""
    return Site(shutil.copytree(site.root, site.root.parent / name, ignore=shutil.ignore_patterns("build")))


def take_lock(site, other):
    shutil.rmtree(site.root / "molecule.lock")
    shutil.copytree(other.root / "molecule.lock", site.root / "molecule.lock")


def ids_of(site):
    return {name: data for name, data in site.files().items() if name.endswith(("tokenizer.json", ".npy"))}


def test_a_clone_builds_the_same_release_and_keeps_the_ids_as_the_data_grows(starter):
    first = starter.build().id
    assert clone(starter, "same").build().id == first

    grown = clone(starter, "grown")
    grown.append(TEACHER, MORE)
    grown.write("data/speech_general.jsonl", "".join((grown.root / "data/speech_general.jsonl").open().readlines()[:3]))
    lock = {path: path.read_bytes() for path in (grown.root / "molecule.lock").rglob("*") if path.is_file()}
    grown.build()
    assert ids_of(grown) == ids_of(starter)
    assert {path: path.read_bytes() for path in lock} == lock
    assert "molecule.lock" not in str(grown.notices)


def test_a_colleague_s_retrain_is_followed_and_an_uncommitted_one_stops_the_build(pair):
    pair.build()
    before, colleague = clone(pair, "before"), clone(pair, "colleague")
    colleague.append(TEACHER, MORE)
    colleague.build(retrain=True)
    assert ids_of(colleague) != ids_of(pair)
    take_lock(pair, colleague)
    pair.build()
    assert ids_of(pair) == ids_of(colleague)

    take_lock(colleague, before)  # as a CI job's checkout does
    colleague.build()
    assert ids_of(colleague) != ids_of(pair)  # this store had never had that one

    take_lock(pair, before)
    with pytest.raises(MoleculeError, match=r"(?s)a later release has replaced.*delete build/locked\.json"):
        pair.build()
    (pair.root / "build/locked.json").unlink()
    pair.build()
    assert ids_of(pair) == ids_of(colleague)


def test_a_codebook_that_another_processor_fitted_replaces_ours_with_its_codes(starter, monkeypatch):
    other, fit_codebook = clone(starter, "other"), fit.fit_codebook

    def fit_otherwise(*arguments):
        return {
            part: np.flip(values, 0) if values.ndim == 2 else values
            for part, values in fit_codebook(*arguments).items()
        }

    with monkeypatch.context() as patch:
        patch.setattr(fit, "fit_codebook", fit_otherwise)
        other.build()
    starter.build()
    assert starter.files()["speech/general.bin"] != other.files()["speech/general.bin"]
    take_lock(starter, other)
    starter.build()
    assert starter.files()["speech/general.bin"] == other.files()["speech/general.bin"]


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json", "entry.json"])
@pytest.mark.parametrize("how", ["conflict", "edit", "loss"])
def test_a_damaged_lock_never_leads_to_new_ids(pair, name, how):
    pair.build()
    copy = clone(pair, "copy")
    path = copy.root / "molecule.lock/tokenizer" / name
    text = path.read_text()
    path.unlink()
    if how != "loss":
        edited = text.replace("[EOS]", "[SEP]").replace('"eos_id": 1', '"eos_id": 2')
        path.write_text(f"<<<<<<< HEAD\n{text}" if how == "conflict" else edited)
    with pytest.raises(MoleculeError, match=r"molecule\.lock/tokenizer.*version control"):
        copy.build()


def test_the_lock_and_the_store_mend_each_other(pair):
    pair.build()
    kept = ids_of(pair)
    pair.append(TEACHER, MORE)
    flip_a_byte(pair.root / "molecule.lock/tokenizer/tokenizer.json")
    pair.build()
    for path in (pair.root / "build").glob("[or]*/**/tokenizer.json"):
        flip_a_byte(path)
    pair.build()
    assert ids_of(pair) == kept


def test_a_changed_recipe_replaces_the_lock_and_a_tokenizer_that_is_not_kept_has_none(pair):
    pair.build()
    pair.append("molecule.toml", 'special_tokens = ["<new>"]\n')
    pair.build()
    assert b"<new>" in (pair.root / "molecule.lock/tokenizer/tokenizer.json").read_bytes()
    pair.append("molecule.toml", 'retrain = "on-change"\n')
    pair.build()
    assert not (pair.root / "molecule.lock").exists()


def test_a_glob_does_not_read_the_lock_as_data(site):
    site.recipe('[domains.math]\nraw = ["**/*.json*"]\n')
    site.write("a.jsonl", sentences(9))
    assert site.build().id == site.build().id


def test_going_back_to_a_branch_with_other_settings_takes_its_tokenizer(pair):
    pair.build()
    main, ids = clone(pair, "main"), ids_of(pair)
    pair.append("molecule.toml", 'special_tokens = ["<new>"]\n')
    pair.build()
    pair.recipe((main.root / "molecule.toml").read_text())
    take_lock(pair, main)
    pair.append(TEACHER, MORE)
    pair.build()
    assert ids_of(pair) == ids


def test_a_clone_s_uncommitted_refit_is_not_undone(starter):
    starter.build()
    copy = clone(starter, "copy")
    copy.build()
    copy.write("data/speech_general.jsonl", "".join((copy.root / "data/speech_general.jsonl").open().readlines()[:3]))
    copy.build(refit=True)
    take_lock(copy, starter)
    with pytest.raises(MoleculeError, match="speech_codec: is one that a later release has replaced"):
        copy.build()
