"""Each codec's real-time factor on one core, an epoch from shards against encoding in the collator, and memory.

speech_speed.py [GLM_FOLDER BICODEC_FOLDER]: glm-bicodec is timed only if its checkpoints are given.
The audio is synthetic, five seconds a clip: no codec's cost depends on what is said.
"""

import os
import sys
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

from measure import COMMAND, measure, show
from speech_project import add_clips, new_project

from molecule_assets import open_release
from molecule_assets.loaders import Collator, SpeechDataset, speech_prompt

SECONDS, TIMED_CLIPS = 5, 48


def speech_project(clips: int, settings: str) -> Path:
    add_clips(root := new_project(settings), [SECONDS] * clips)
    return root


def time_codec(name: str, settings: str = "") -> None:
    measure(COMMAND, "build", root := speech_project(TIMED_CLIPS, f'codec = "{name}"\n{settings}'))
    release = open_release(root)
    collate, examples = Collator(release), SpeechDataset(release)
    epochs = {
        "shards": lambda n: examples[n],
        "encoding": lambda n: {"input_ids": speech_prompt(release, audio=root / f"data/{n}.wav")["input_ids"][0]},
    }
    seconds = {}
    for way, row in epochs.items():
        collate([row(0)])
        start = time.perf_counter()
        for first in range(0, TIMED_CLIPS, 8):
            collate([row(n) for n in range(first, first + 8)])
        seconds[way] = time.perf_counter() - start
    factor = seconds["encoding"] / (TIMED_CLIPS * SECONDS)
    print(
        f"  {name:<12} real-time factor {factor:.5f} ({1 / factor:,.0f} times real time, decoding included); "
        f"an epoch from shards is {seconds['encoding'] / seconds['shards']:,.0f} times as fast"
    )


def main() -> None:
    time_codec("mfcc")
    time_codec("whisper")
    if sys.argv[1:]:
        time_codec(
            "glm-bicodec", f'glm_path = "{Path(sys.argv[1]).resolve()}"\nbicodec_path = "{Path(sys.argv[2]).resolve()}"'
        )
    for clips in (360, 3600):
        show(
            f"whole mfcc build, {clips * SECONDS / 3600:g} hours", measure(COMMAND, "build", speech_project(clips, ""))
        )


if __name__ == "__main__":
    main()
