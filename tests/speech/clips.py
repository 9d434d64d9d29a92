"""Synthetic audio, and a codec whose codes a test can work out by hand."""

import numpy as np
import soundfile

MANIFEST = "data/speech_math.jsonl"
COUNTING_CODEC = """
import numpy as np

class Counting:
    sizes = {"coarse": 100, "global": 200, "semantic": 300}

    def encode(self, samples, streams):
        tenths = len(samples) // 1600
        with open(__file__ + ".calls", "a") as log:
            print(tenths, *streams, file=log)
        return {"coarse": [tenths], "global": [tenths, 7], "semantic": np.arange(tenths)}
"""


def tone(seconds, hertz=220, rate=16000):
    time = np.arange(round(seconds * rate)) / rate
    return 0.4 * np.sin(2 * np.pi * hertz * time * (1 + 0.3 * np.sin(5 * time))) + 0.1 * np.sin(
        2 * np.pi * 3.1 * hertz * time
    )


def save(site, name, samples, rate=16000, **options):
    path = site.write(f"data/{name}", b"")
    soundfile.write(path, samples, rate, **options)
    return path


def use_counting_codec(site, settings=""):
    site.write("my_codec.py", COUNTING_CODEC)
    site.append("molecule.toml", f'[speech]\ncodec = "my_codec:Counting"\n{settings}\n')


def calls(site):
    """What the counting codec has encoded since this was last asked, leaving out its one-second trial clip."""
    log = site.root / "my_codec.py.calls"
    lines = log.read_text().splitlines()
    log.write_text("")
    return sorted(line for line in lines if line != "10 coarse global semantic")


def stored_codes(release, stream):
    """Each example's codes of one stream, read from the shards."""
    start, end = release.manifest["speech"]["vocabulary"]["ranges"][stream]
    return [(ids[(ids >= start) & (ids < end)] - start).tolist() for ids in release.shard("speech", "math")]
