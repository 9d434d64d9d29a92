import shutil

import pytest

from molecule_assets.graph import STAGES
from tests.asking.standin import ASKED_DOMAIN, scoring_by
from tests.speech.clips import MANIFEST, save, tone, use_counting_codec
from tests.support import ONE_DOMAIN, REPOSITORY, Site, sentences

SHARES = 5  # each test fails every fifth call, so that no core is left with all of them
EVERY_STAGE = """
[filter]
min_chars = 3
quality = "measure"
[rewrite]
pii = true
boilerplate = true
[annotate.size]
function = "rules:size"
[select]
verify = "exact"
"""


@pytest.mark.slow
@pytest.mark.parametrize("first", range(SHARES))
@pytest.mark.parametrize("how", ["kill", "full-disk"])
def test_a_failure_at_any_write_leaves_a_whole_release_and_a_store_that_recovers(site, tmp_path, teacher, how, first):
    site.write("data/teacher_math.jsonl", [{"prompt": text, "response": "好"} for text in sentences(5)])
    site.recipe(ONE_DOMAIN + f'speech = [{{ path = "{MANIFEST}", tasks = ["stt", "tts-a"] }}]\n')
    site.append("molecule.toml", '[tokenizer]\nvocab_size = 280\nretrain = "on-change"\n[store]\nkeep_releases = 1')
    site.append("molecule.toml", EVERY_STAGE + ASKED_DOMAIN + scoring_by(teacher))
    site.write("rules.py", "def size(records):\n    return [len(record.text) for record in records]\n")
    use_counting_codec(site)
    site.write(MANIFEST, [{"audio": save(site, "1.wav", tone(0.1)).name, "text": "一"}])
    site.build().close()
    site.append("data/teacher_math.jsonl", ["a new line", "短"])
    site.write("data/raw/math/a.txt", "a new file, from a@example.com")
    site.append("data/teacher_math.jsonl", [{"prompt": "问", "chosen": "好", "rejected": "差", "gold": "好"}])
    site.write("data/eval/b.jsonl", ["an item of a benchmark"])
    site.write("data/teacher_asked.jsonl", [{"prompt": "Is it clear?", "response": "Nobody has judged it."}])
    site.append("my_codec.py", "# edited\n")
    site.append(MANIFEST, [{"audio": "1.wav", "text": "二"}])
    clean = Site(shutil.copytree(site.root, tmp_path / "clean", ignore=shutil.ignore_patterns("build")))
    clean.build()
    rehearsal = Site(shutil.copytree(site.root, tmp_path / "rehearsal", symlinks=True))
    rehearsal.build()
    assert rehearsal.rebuilt() == [stage.name for stage in STAGES], "give every stage something to write here"
    driver = ["python", "-m", "tests.store.crash_driver"]
    failures = site.run(*driver, site.root, clean.root, how, first, SHARES, cwd=REPOSITORY)
    assert int(failures.split()[0]) > 100
