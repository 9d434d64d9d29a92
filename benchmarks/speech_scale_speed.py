"""With the mfcc codec: the time and files that many short clips take, and the time of an hour of MP3 in segments."""

import json
import os
import shutil
import statistics
import time

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import soundfile
import soxr
from speech_project import MANIFEST, RATE, add_clips, build, new_project, sound

from molecule_assets.speech.codecs import read_codebook
from molecule_assets.speech.mfcc import content_features
from molecule_assets.speech.units import FittedCodec

MP3_RATE, SEGMENTS, SEGMENT_SECONDS, RUNS = 44100, 1000, 3.6, 3


def many_clips(count: int) -> None:
    add_clips(root := new_project(), [1] * count)
    whole = build(root)
    files = sum(len(names) for _, _, names in os.walk(root / "build"))
    folders = sum(1 for _ in os.walk(root / "build"))
    add_clips(root, [1], first=count)
    again = build(root)
    print(
        f"  {count:>7,} one-second clips: {whole.seconds:.1f} s, {whole.seconds / count * 1000:.2f} ms each; "
        f"{files:,} files in {folders:,} folders. One more clip: {again.clips_encoded} encoded, {again.seconds:.1f} s\n"
        f"           seconds: { {name: took for name, took in whole.stages.items() if took >= 0.2} }",
        flush=True,
    )


def long_mp3() -> None:
    root = new_project()
    with soundfile.SoundFile(path := root / "data/hour.mp3", "w", MP3_RATE, 1) as file:
        for number in range(SEGMENTS):
            file.write(sound(SEGMENT_SECONDS, number, MP3_RATE))
    spans = [(round(n * SEGMENT_SECONDS, 1), round((n + 1) * SEGMENT_SECONDS, 1)) for n in range(SEGMENTS)]
    rows = [{"audio": path.name, "begin_time": begin, "end_time": end, "text": f"at {begin}"} for begin, end in spans]
    (root / MANIFEST).write_text("".join(json.dumps(row) + "\n" for row in rows))

    builds, bares = [], []
    for _ in range(RUNS):
        for kept in ("build", "molecule.lock"):
            shutil.rmtree(root / kept, ignore_errors=True)
        builds.append(build(root, workers=1))
        codec = FittedCodec(content_features, read_codebook(root / "build/current/speech_codec"))
        start = time.perf_counter()
        samples = soxr.resample(soundfile.read(path, dtype="float32")[0], MP3_RATE, RATE, "VHQ")
        for begin, end in spans:
            codec.encode(samples[round(begin * RATE) : round(end * RATE)], ["coarse", "semantic"])
        bares.append(time.perf_counter() - start)
    bare, built = statistics.median(bares), sorted(builds, key=lambda one: one.seconds)[RUNS // 2]
    fit = built.stages["speech_codec"]
    print(
        f"  an hour of MP3 in {SEGMENTS:,} segments, one worker: decoding once and encoding {bare:.1f} s; "
        f"whole build {built.seconds:.1f} s ({built.seconds / bare:.2f} times); "
        f"without fitting the codebook {built.seconds - fit:.1f} s ({(built.seconds - fit) / bare:.2f} times)",
        flush=True,
    )


if __name__ == "__main__":
    long_mp3()
    for clips in (10_000, 100_000):
        many_clips(clips)
