import shutil

import pytest

from tests.support import ONE_DOMAIN, REPOSITORY, Site, sentences


@pytest.mark.parametrize("how", ["kill", "full-disk"])
def test_a_failure_at_any_write_leaves_a_whole_release_and_a_store_that_recovers(site, tmp_path, how):
    site.write("data/teacher_math.jsonl", [{"prompt": text, "response": "好"} for text in sentences(5)])
    site.recipe(ONE_DOMAIN + '[tokenizer]\nvocab_size = 280\nretrain = "on-change"\n[store]\nkeep_releases = 1')
    site.build().close()
    site.append("data/teacher_math.jsonl", ["a new line"])
    clean = Site(shutil.copytree(site.root, tmp_path / "clean", ignore=shutil.ignore_patterns("build")))
    clean.build()
    failures = site.run("python", "-m", "tests.store.crash_driver", site.root, clean.root, how, cwd=REPOSITORY)
    assert int(failures.split()[0]) > 100
