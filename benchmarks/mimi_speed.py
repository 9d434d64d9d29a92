"""A whole Mimi build, by the command, against the bare encoder on the same cores or GPU; and then one more clip."""

import argparse
import os
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import torch
from measure import COMMAND, measure, show
from speech_project import add_clips, build, new_project, sound
from transformers import MimiModel

from molecule_assets.engine.workers import usable_cores

RATE, CODEBOOKS, GPU_BATCH = 24_000, 8, 16


@torch.inference_mode()
def bare_seconds(lengths: np.ndarray, threads: int) -> float:
    """`encode` alone, on audio that is in memory at its rate. Loading the model is not counted."""
    torch.set_num_threads(threads)
    torch.backends.cudnn.allow_tf32 = False
    device, rows = ("cuda", GPU_BATCH) if torch.cuda.is_available() else ("cpu", 1)
    model = MimiModel.from_pretrained("kyutai/mimi").to(device).eval()
    clips = [torch.from_numpy(sound(seconds, 0, RATE)) for seconds in sorted(lengths)]
    start = time.perf_counter()
    for first in range(0, len(clips), rows):
        batch = torch.nn.utils.rnn.pad_sequence(clips[first : first + rows], batch_first=True)
        model.encode(batch[:, None].to(device), num_quantizers=CODEBOOKS).audio_codes.cpu()
    return time.perf_counter() - start


def bare_in_processes(lengths: np.ndarray, processes: int, threads: int) -> float:
    shares = [lengths[number::processes] for number in range(processes)]
    with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
        return max(pool.map(bare_seconds, shares, [threads] * processes))


def main() -> None:
    has_gpu, cores = torch.cuda.is_available(), usable_cores()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=10 if has_gpu else 1)
    lengths = np.random.default_rng(0).uniform(2, 8, round(parser.parse_args().hours * 3600 / 5))
    add_clips(root := new_project('codec = "mimi"'), lengths)
    print(
        f"Mimi on {torch.cuda.get_device_name() if has_gpu else f'{cores} cores'}: {len(lengths):,} clips of 2 to 8 s"
    )
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    ways = {"one process": (1, cores)} | ({} if has_gpu else {"a process for each core": (cores, 1)})
    bare = {name: bare_in_processes(lengths, *way) for name, way in ways.items()}
    whole = show("a whole build", measure(COMMAND, "build", root))
    for name, seconds in bare.items():
        print(f"  the bare encoder in {name}: {seconds:.1f} s. The build runs at {seconds / whole.wall:.0%} of it")
    add_clips(root, [5], len(lengths))
    built = build(root)
    print(f"  one more clip: {built.clips_encoded} encoded, in {built.seconds:.1f} s")


if __name__ == "__main__":
    main()
