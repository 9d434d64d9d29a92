"""A project in a temporary folder, and ways to build it and read it back."""

import json
import os
import random
import re
import subprocess
import sys
import time
import uuid
from functools import cache
from pathlib import Path

import lz4.frame
import numpy as np
import pytest
from tokenizers import Tokenizer

from molecule_assets import open_release
from molecule_assets.engine.stages.build import Request, open_build
from molecule_assets.graph import STAGES

REPOSITORY = Path(__file__).parent.parent
SHAPES = REPOSITORY / "tests/fixtures/shapes"
CASES = REPOSITORY / "tests/fixtures/cases"
BIN = Path(sys.executable).parent
ONE_DOMAIN = "val_fraction = 0\n[domains.math]\n"
WORDS = "山 水 河流 清晨 数学 老师 学生 我们 问题 答案 river stone number apple window 7 42 def return ， 。".split()


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def shared(name):
    """A file of public test data, which is kept beside the repository and not in it."""
    path = REPOSITORY.parent / "shared" / name
    if not path.exists():
        unavailable(f"{path} is not there")
    return path


def sentences(count, seed=0, words=12):
    rng = random.Random(seed)
    return [f"{seed}-{n} " + " ".join(rng.choices(WORDS, k=words)) for n in range(count)]


def jsonl(rows):
    return "".join(json.dumps({"text": r} if isinstance(r, str) else r, ensure_ascii=False) + "\n" for r in rows)


def plain_bytes(path):
    """A file's bytes, decompressed if it holds records, so that a search for a text can find it."""
    return decompressed(path.read_bytes())


def decompressed(data):
    return lz4.frame.decompress(data) if data.startswith(b"\x04\x22\x4d\x18") else data


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {condition}"
        time.sleep(0.05)
    return result


def hub(name):
    """The id of a model that the test will download, if the hub can be reached."""
    if problem := _hub_problem(name):
        unavailable(f"{name} cannot be fetched from the model hub ({problem})")
    return name


@cache
def _hub_problem(name):
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(name, "config.json"), timeout=20)
    except Exception as error:  # noqa: BLE001 - offline mode, no route, a refusal: each is a reason to skip
        return type(error).__name__
    return None


def needing_hub(settings):
    """Recipe lines, once any hub model that they name is known to be within reach."""
    for name in re.findall(r'(?:path|like) = "([\w-]+/[\w.-]+)"', settings):
        hub(name)
    return settings


class ThisProcess:
    """Workers that are the test's own process, so that it can patch them."""

    count = 3  # so that what can be shared out is
    are_at_hand = True

    def run(self, calls):
        return enumerate(call() for call in calls)

    def close(self):
        pass


class Notices(list):
    def progress(self, activity, done, total):
        pass

    def notice(self, message):
        self.append(message)

    def warning(self, message):
        self.append(f"warning: {message}")


class Site:
    def __init__(self, root):
        self.root = root
        self.notices = Notices()
        self.steps = {}
        root.mkdir(parents=True, exist_ok=True)

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = jsonl(content) if isinstance(content, list) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def append(self, name, rows):
        with (self.root / name).open("a", encoding="utf-8") as file:
            file.write(jsonl(rows) if isinstance(rows, list) else rows)

    def recipe(self, text):
        self.write("molecule.toml", text)

    def open(self, workers=None, repair=False, request="a test"):
        self.notices.clear()
        return open_build(self.root, STAGES, workers or ThisProcess(), self.notices, Request(repair, request))

    def build(self, workers=None, retrain=False, refit=False, repair=False):
        """Every stage of the graph in order, without the seconds that Dagster adds to each run."""
        options = ["retrain"] * retrain + ["refit"] * refit
        with self.open(workers, repair, request=uuid.uuid4().hex) as build:
            self.steps = {stage.name: build.run(stage.name, options=options) for stage in STAGES}
        return open_release(self.root)

    def rebuilt(self):
        """The stages that the last build could not wholly reuse."""
        return [name for name, results in self.steps.items() if not all(one.reused for one in results.values())]

    def start(self, program, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.root, "text": True} | options
        return subprocess.Popen([BIN / program, *map(str, arguments)], **options)

    def run(self, program, *arguments, status=0, **options):
        process = self.start(program, *arguments, **options)
        out, err = process.communicate(timeout=1800)
        assert process.returncode == status, out + err
        return out + err

    @property
    def current(self):
        return (self.root / "build/current").resolve()

    def texts(self, domain="math", suffix=".bin"):
        """A bin's documents, read with numpy and tokenizers alone."""
        manifest = json.loads((self.current / "manifest.json").read_text())
        tokenizer = Tokenizer.from_file(str(self.current / "tokenizer/tokenizer.json"))
        ids = np.fromfile(self.current / f"{domain}{suffix}", manifest["dtype"])
        *documents, rest = np.split(ids, np.flatnonzero(ids == manifest["eos_id"]) + 1)
        assert len(rest) == 0
        return [tokenizer.decode(document[:-1].tolist(), skip_special_tokens=False) for document in documents]

    def warnings(self):
        """The key, or else the cause, of each warning in the release."""
        return [
            one["key"] or one["cause"] for one in json.loads((self.current / "manifest.json").read_text())["warnings"]
        ]

    def examples(self, domain="math"):
        """The SFT examples, read with numpy and tokenizers alone, with chatml's markup cut down and labels in ⟦ ⟧."""
        tokenizer = Tokenizer.from_file(str(self.current / "tokenizer/tokenizer.json"))
        ids, mask = (
            np.fromfile(self.current / f"sft/{domain}.{name}", kind) for name, kind in (("bin", "<i4"), ("mask", "u1"))
        )
        ends = np.fromfile(self.current / f"sft/{domain}.index", "<u8")[::5].astype(int)
        examples = []
        for own, labels in zip(np.split(ids, ends)[:-1], np.split(mask, ends)[:-1], strict=True):
            runs = np.split(own, np.flatnonzero(np.diff(labels)) + 1)
            texts = [tokenizer.decode(run.tolist(), skip_special_tokens=False) for run in runs]
            text = "".join(f"⟦{text}⟧" if number % 2 else text for number, text in enumerate(texts))
            examples.append(re.sub(r"<\|im_start\|>(\w+)\n", r"\1: ", text).replace("<|im_end|>", "").rstrip("\n"))
        return examples

    def drops(self, domain="math"):
        lines = (self.current / f"{domain}.dropped.jsonl").read_bytes().splitlines()
        return [(drop["file"], drop["line"], drop["reason"]) for drop in map(json.loads, lines)]

    def files(self):
        return {
            str(path.relative_to(self.current)): plain_bytes(path) for path in self.current.rglob("*") if path.is_file()
        }


def overfit(model, batch, steps):
    import torch

    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for _ in range(steps):
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()
    return model.eval()
