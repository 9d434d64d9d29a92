"""The kept tokenizer and codebook change only with a release that was asked to change them."""

import dagster as dg
import pytest

from molecule_assets.defs import project_definitions
from molecule_assets.defs.domains import every_domain
from molecule_assets.recipe.project import load_project
from tests.speech.test_caching import add_clips

pytestmark = pytest.mark.slow
RENEW = {"tokenizer": {"config": {"retrain": True}}, "speech_codec": {"config": {"refit": True}}}
BACKFILL = [  # the runs that Dagster makes of "Materialize all"
    ["raw_corpus", "teacher_corpus", "teacher_merge", "speech_manifest"],
    ["tokenizer", "speech_codec"],
    ["domain_bin", "sft_shards", "speech_codes", "speech_shards"],
    ["release"],
]


def kept(site):
    return [site.files()[name] for name in ("tokenizer/tokenizer.json", "speech_codec/semantic.npy")]


def all_changed(before, after):
    return all(old != new for old, new in zip(before, after, strict=True))


def materialize(site, assets, renew=False, **tags):
    project = load_project(site.root)
    return (
        project_definitions(project)
        .resolve_job_def("build_release")
        .execute_in_process(
            {"ops": {name: config for name, config in RENEW.items() if renew and name in assets}},
            asset_selection=[dg.AssetKey(name) for name in assets],
            tags=every_domain(project) | tags,
            raise_on_error=False,
        )
    )


@pytest.fixture
def grown(pair):
    """A built project whose text and audio have since grown, so that a retrain and a refit would both differ."""
    add_clips(pair, [3, 4])
    pair.build()
    add_clips(pair, [3, 4, 5, 6])
    pair.append("data/raw/code/a.jsonl", [f"{n}" + " zebra" * 20 for n in range(5)])
    return pair


def test_a_retrain_that_fails_before_its_release_changes_no_later_build(grown, cli):
    before, recipe = kept(grown), (grown.root / "molecule.toml").read_text()
    grown.append(
        "molecule.toml", '[sft]\ntemplate = "tokenizer"\n[speech]\noffsets = { coarse = 0, global = 1, semantic = 2 }'
    )
    assert "overlap" in cli("build", grown.root, "--retrain-tokenizer", "--refit-codec", status=1)
    grown.recipe(recipe)
    grown.build()
    assert kept(grown) == before


@pytest.mark.parametrize("tags", [{}, {"dagster/backfill": "cancelled"}], ids=["by hand", "backfill"])
def test_a_retrain_that_is_left_before_its_release_changes_no_later_build(grown, tags):
    before = kept(grown)
    for assets in BACKFILL[:3]:
        assert materialize(grown, assets, renew=True, **tags).success
    grown.build()
    assert kept(grown) == before


def test_tokenizer_settings_that_were_changed_and_put_back_before_a_release_change_nothing(grown):
    before, recipe = kept(grown), (grown.root / "molecule.toml").read_text()
    grown.recipe(recipe.replace("320", "330"))
    assert materialize(grown, BACKFILL[0] + BACKFILL[1]).success
    grown.recipe(recipe)
    grown.build()
    assert kept(grown) == before


@pytest.mark.parametrize("how", ["by hand", "backfill", "backfill with a nightly build in between"])
def test_a_retrain_may_span_several_runs(grown, how):
    before, tags = kept(grown), {} if how == "by hand" else {"dagster/backfill": "abcdefgh"}
    for assets in BACKFILL:
        if "nightly" in how:
            grown.build()
            assert kept(grown) == before
        assert materialize(grown, assets, renew=True, **tags).success
    assert all_changed(before, after := kept(grown))
    grown.append("data/raw/code/a.jsonl", ["more"])
    grown.build()
    assert kept(grown) == after


def test_the_job_for_retraining_retrains_with_no_config(grown):
    before = kept(grown)[0]
    job = project_definitions(grown.root, key_prefix="lm").resolve_job_def("lm_retrain_and_release")
    job.execute_in_process(tags=every_domain(load_project(grown.root)))
    assert kept(grown)[0] != before
