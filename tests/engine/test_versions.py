"""A step's output is pinned to its version: a change of output without a new version would reuse stale results.

After a deliberate change, raise the version, and run: python -m tests.engine.test_versions
"""

import json
import random
import shutil
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from molecule_assets.distilling.merge.ledger_lines import FEWEST_STORED
from molecule_assets.engine.inputs import Versioned
from molecule_assets.engine.runner import Runner
from molecule_assets.engine.stages.stage import Stage
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store
from molecule_assets.tokenizing.hub import Download
from molecule_assets.tokenizing.stages import tasks
from tests.asking.standin import ASKED_DOMAIN, StandIn, answer_by_batch, scoring_by, steady_reply
from tests.cleaning.planted import MAKERS
from tests.speech.clips import COUNTING_CODEC, MANIFEST, save
from tests.support import CASES, REPOSITORY, SHAPES, Site, sentences

PINS = REPOSITORY / "tests/fixtures/step_outputs.json"
SIZE = "def size(records):\n    return [len(record.text) for record in records]\n"
TIDY = "def tidy(text):\n    return text.replace('stone', 'rock')\n"
RECIPE = """
val_fraction = 0.2
[domains.math]
raw = [{ path = "data/raw/math", columns = ["id"] }]
speech = [{ path = "data/speech_math.jsonl", tasks = ["stt", "tts-a"] }]
[domains.code]
teacher = ["data/copies.jsonl", { path = "data/held.jsonl", use = "val" }]
{ASKED_DOMAIN}
[dedup]
near = true
across_domains = true
[filter]
min_chars = 3
max_chars = 100000
max_repetition = 0.5
function = "rules:keep"
where = { size = { min = 1 }, consents = true }
blocked = ["0123456789abcdef"]
languages = ["zh", "en"]
quality = { words = { min = 1 }, stop_words = false, letter_share = false, word_length = false }
[rewrite]
pii = true
boilerplate = true
replace = [{ pattern = "river", with = "sea" }]
function = "rules:tidy"
[annotate.size]
function = "rules:size"
[select]
verify = "exact"
keep = 1
pairs = true
[speech]
codec = "my_codec:Counting"
[sft]
max_length = 300
""".replace("{ASKED_DOMAIN}", ASKED_DOMAIN)


def build_everything(root):
    """Every step runs, on every shape. The codec counts samples, since a fitted one's floats vary by processor."""
    site, texts = Site(root), sentences(30, words=30)
    for shape in SHAPES.glob("*.jsonl"):
        if not shape.name.startswith("vllm_batch"):  # it answers the same requests as another file
            site.write(f"data/teacher_math/{shape.name}", shape.read_bytes())
    rows = [
        {"text": text, "id": n} for n, text in enumerate([*texts, texts[0], texts[1] + "!", "短", "啊" * 300, "no!"])
    ]
    site.write("data/raw/math/a.jsonl", rows)
    shutil.copytree(CASES / "providers", root / "data/teacher_math/providers")
    shutil.copytree(CASES / "rows", root / "data/teacher_math/rows", ignore=shutil.ignore_patterns("ask*", "m*"))
    site.write("data/raw/math/b.csv", "question,answer\n一加一？,二\n")
    site.write("data/raw/math/c.txt", "\n".join(sentences(99, 1)))
    site.write("data/raw/math/d.json", json.dumps([{"text": text} for text in sentences(3, 2)], indent=1))
    for number, text in enumerate(sentences(70, 3)):
        site.write(f"data/raw/math/small/{number}.md", text)
    planted = [MAKERS[kind](random.Random(n)) for n in range(3) for kind in MAKERS]
    site.write(
        "data/raw/math/e.jsonl",
        [f"Home | News | Contact us\n{text}, {one}" for text, one in zip(texts, planted, strict=False)],
    )
    site.write("data/raw/math/f.jsonl", texts[:1] * FEWEST_STORED)
    site.write("data/copies.jsonl", texts[8:20])
    site.write("data/held.jsonl", texts[20:23])
    site.write("data/eval/b.jsonl", texts[5:7])
    site.write("rules.py", "def keep(text):\n    return text != 'no!'\n" + SIZE + TIDY)
    site.write("data/teacher_math/tries.jsonl", [{"prompt": "一加二？", "responses": ["3", "4"], "gold": "3"}])
    site.write("data/teacher_math/tries2.jsonl", [{"prompt": "一加二？", "response": "5"}])
    site.write("data/prompts_asked.jsonl", sentences(6, 4))
    site.write("data/raw/asked/a.jsonl", sentences(3, 5))
    site.write("my_codec.py", COUNTING_CODEC)
    save(site, "1.wav", np.arange(4800, dtype=np.int16))
    spoken = [{"audio": "1.wav", "text": "一"}, {"audio": "/nowhere/lost.wav", "text": "二"}]
    site.write(MANIFEST, [*(row | {"consents": True} for row in spoken), {"audio": "2.wav", "text": "三"}])
    site.recipe(RECIPE.replace("pii = true", 'pii = ["email"]') + "[tokenizer]\nvocab_size = 400")
    site.build()  # so that the next build checks the kept tokenizer for the other kinds
    site.recipe(RECIPE + "[tokenizer]\nvocab_size = 400")
    for name in ("answers", "scores"):
        answer_by_batch(site, root / name, steady_reply)
    published = shutil.copytree(site.build().tokenizer_path, root / "published")
    hub_id = f"an/id-{key_of((published / 'tokenizer.json').read_text())}"  # as on the hub, one id has one content
    server = StandIn()
    site.recipe(RECIPE + f'template = "tokenizer"\n[tokenizer]\npath = "{hub_id}"\n[release]\nlayout = "segments"\n')
    site.append("molecule.toml", scoring_by(server) + "concurrency = 1")
    download, tasks.download = (
        tasks.download,
        lambda *arguments: Download({path.name: path for path in sorted(published.iterdir())}, "0" * 40),
    )
    try:
        site.build()
    finally:
        tasks.download = download
        server.close()
    return Store.of(root)


def measure(root):
    """For each step's names and versions, and each key that it was given: a digest of what it made."""
    store, made = build_everything(root), defaultdict(dict)
    for key in sorted(store.all_keys()):
        info = store.info(key)
        made[info.step][key[-12:]] = key_of(sorted(info.files.items()), info.summary)[:12]
    return dict(sorted(made.items()))


def changed_without_a_new_version(pinned, now):
    """Key by key, so that a new fixture, which adds keys, hides no change in what the old ones give."""
    return [
        step
        for step, outputs in now.items()
        if any(pinned.get(step, {}).get(key, output) != output for key, output in outputs.items())
    ]


def versioned_pieces(cls=Versioned):
    for subclass in cls.__subclasses__():
        if subclass.__module__.startswith("molecule_assets") and hasattr(subclass, "version"):
            yield f"{subclass.step} {subclass.version}"
        yield from versioned_pieces(subclass)


def test_each_step_s_output_is_pinned_to_its_version(tmp_path):
    pinned, now = json.loads(PINS.read_text()), measure(tmp_path / "project")
    assert changed_without_a_new_version(pinned, now) == [], "these give another output: raise their versions"
    assert now == pinned, f"a version or a key has changed. If that is meant, run: python -m {__name__}"
    assert {piece for step in now for piece in step.split(", ")} == set(versioned_pieces()), "run every step here"


def test_planning_does_no_work(tmp_path, monkeypatch):
    store = build_everything(tmp_path / "project")
    before = sorted(store.all_keys())
    for method in ("make", "attempt", "call", "call_quietly", "as_completed"):
        monkeypatch.setattr(Runner, method, None)
    with Site(tmp_path / "project").open() as build:
        for stage in build.stages_of(Stage)[:-1]:
            assert build.partitions(stage), f"give {stage.name} something to do here"
            for domain in build.partitions(stage):
                assert stage.is_current(build, domain, build.result(stage, domain)), stage.name
    assert sorted(store.all_keys()) == before


def test_a_new_key_hides_no_changed_output():
    pinned = {"reader 1": {"a": "x", "b": "y"}, "merge 1": {"c": "z"}}
    now = {"reader 1": {"a": "x", "b": "changed", "new": "w"}, "merge 1": {"c": "z", "new": "v"}, "merge 2": {"c": "u"}}
    assert changed_without_a_new_version(pinned, now) == ["reader 1"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        measured = measure(Path(folder))
    if PINS.exists() and (stale := changed_without_a_new_version(json.loads(PINS.read_text()), measured)):
        sys.exit(f"These give another output for the same key, so raise their versions first: {stale}")
    PINS.write_text(json.dumps(measured, indent=2) + "\n")
