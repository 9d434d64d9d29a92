"""Lay out a speech project, and build it in a process of its own without Dagster: speech_project.py FOLDER."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
from measure import WORK

from molecule_assets.engine.stages.build import Request, open_build
from molecule_assets.engine.workers import LocalWorkers
from molecule_assets.graph import STAGES

RATE = 16000
MANIFEST = "data/speech_general.jsonl"


@dataclass(frozen=True)
class Built:
    seconds: float  # of the whole process
    stages: dict[str, float]
    clips_encoded: int


def sound(seconds: float, seed: int, rate: int = RATE) -> np.ndarray:
    """Ten notes a second, in noise. No codec's cost depends on what is said."""
    rng, size = np.random.default_rng(seed), round(seconds * rate)
    pitch = np.repeat(rng.uniform(100, 900, int(seconds * 10) + 1), rate // 10)[:size]
    return np.float32(0.4 * np.sin(2 * np.pi * np.cumsum(pitch) / rate) + rng.normal(0, 0.02, size))


def new_project(settings: str = "") -> Path:
    root = WORK / "speech"
    shutil.rmtree(root, ignore_errors=True)
    (root / "data").mkdir(parents=True)
    set_recipe(root, settings)
    return root


def set_recipe(root: Path, settings: str) -> None:
    (root / "molecule.toml").write_text(f"val_fraction = 0\n[domains.general]\n[speech]\n{settings}")


def add_clips(root: Path, lengths: Iterable[float], first: int = 0) -> None:
    with (root / MANIFEST).open("a") as manifest:
        for number, seconds in enumerate(lengths, first):
            with (root / f"data/{number}.wav").open("wb") as file:  # given a path, soundfile syncs each file
                soundfile.write(file, sound(seconds, number), RATE, format="WAV")
            manifest.write(json.dumps({"audio": f"{number}.wav", "text": f"clip {number}"}) + "\n")


def build(root: Path, workers: int = 0) -> Built:
    os.sync()
    time.sleep(2)  # a file newer than this is hashed again each time that it is looked at
    start = time.perf_counter()
    printed = subprocess.run([sys.executable, __file__, root, str(workers)], check=True, stdout=subprocess.PIPE).stdout
    return Built(time.perf_counter() - start, *json.loads(printed))


class Warnings:
    def progress(self, activity: str, done: int, total: int) -> None:
        pass

    def notice(self, message: str) -> None:
        pass

    def warning(self, message: str) -> None:
        print(f"warning: {message}", file=sys.stderr)


def main(root: Path, workers: int) -> None:
    seconds, results, local = {}, {}, LocalWorkers(workers or None)
    local.start("molecule_assets.warm_up:warm_up", str(root))  # as the build command does
    with open_build(root, STAGES, local, Warnings(), Request(id="benchmark")) as opened:
        for stage in STAGES:
            start = time.perf_counter()
            results[stage.name] = opened.run(stage.name)
            seconds[stage.name] = round(time.perf_counter() - start, 2)
    print(json.dumps([seconds, results["speech_codes"]["general"].parts_made]))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]) if sys.argv[2:] else 0)
