"""A whole glm-bicodec build against the bare batched networks, on a GPU if there is one.

It makes its own random weights at the real sizes, and needs no download and no Dagster.
"""

import argparse
import shutil
import statistics
import time

import numpy as np
import torch
from measure import WORK
from speech_project import RATE, add_clips, build, new_project, set_recipe
from speech_weights import GLM, WAV2VEC2, make_checkpoints
from transformers import Wav2Vec2Config, Wav2Vec2Model

from molecule_assets.engine.workers import usable_cores

BARE_SECONDS, LAYERS_USED = 5, 16


def bare_speed(device: str, precision: str, rows: int) -> float:
    """Times real time of stock wav2vec2 and transformer layers, on a batch that is already on the device."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    shape = GLM["d_model"], GLM["encoder_attention_heads"], GLM["encoder_ffn_dim"]
    with torch.device(device):
        wav2vec2 = Wav2Vec2Model(Wav2Vec2Config(**WAV2VEC2 | {"num_hidden_layers": LAYERS_USED})).eval()
        layers = [
            torch.nn.TransformerEncoderLayer(*shape, activation="gelu", batch_first=True, norm_first=True)
            for _ in range(GLM["quantize_position"])
        ]
        glm = torch.nn.Sequential(*layers).eval()
        samples, frames = torch.randn(rows, BARE_SECONDS * RATE), torch.randn(rows, BARE_SECONDS * 50, shape[0])
    seconds = []
    with torch.inference_mode():
        for _ in range(8 if device == "cuda" else 3):
            start = time.perf_counter()
            (wav2vec2(samples).last_hidden_state[0, 0, 0] + glm(frames)[0, 0, 0]).item()  # waits for the device
            seconds.append(time.perf_counter() - start)
    return rows * BARE_SECONDS / statistics.median(seconds[1:])


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=5 if device == "cuda" else 0.05)
    parser.add_argument("--precision", nargs="+", default=["float32", "tf32"] if device == "cuda" else ["float32"])
    options = parser.parse_args()

    # One copy of the model on either device, and on a CPU one thread, so that both sides have the same means.
    settings = f'codec = "glm-bicodec"\nworkers = 1\n{make_checkpoints(WORK / "speech_weights")}'
    torch.set_num_threads(1)
    lengths = np.random.default_rng(0).uniform(2, 8, round(options.hours * 3600 / 5))
    add_clips(root := new_project(), lengths)
    name = torch.cuda.get_device_name() if device == "cuda" else "one CPU thread"
    print(f"glm-bicodec on {name}: {len(lengths):,} clips of 2 to 8 s, {usable_cores()} workers", flush=True)
    for precision in options.precision:
        bare = bare_speed(device, precision, 64 if device == "cuda" else 4)
        torch.cuda.empty_cache()
        for kept in ("build", "molecule.lock"):
            shutil.rmtree(root / kept, ignore_errors=True)
        set_recipe(root, f'{settings}precision = "{precision}"')
        built = build(root)
        whole, stage = lengths.sum() / built.seconds, lengths.sum() / built.stages["speech_codes"]
        print(
            f"  {precision:<8} times real time: bare networks {bare:,.1f}; whole build {whole:,.1f} "
            f"({whole / bare:.0%}, {built.seconds:.1f} s); speech_codes alone {stage:,.1f} ({stage / bare:.0%})\n"
            f"           seconds: { {name: took for name, took in built.stages.items() if took >= 0.2} }",
            flush=True,
        )


if __name__ == "__main__":
    main()
