"""What a codec is. It gives either GPA's three streams, or several codebooks with a code each for every frame."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from molecule_assets.speech.audio import SAMPLE_RATE
from molecule_assets.speech.levels import Sound


class Codec:
    sizes: Mapping[str, int]  # how many codes each stream, or each codebook, has
    sample_rate: int = SAMPLE_RATE  # of what it encodes, and of what it decodes
    frame_rate: float | None = None  # of its codebooks, or its semantic stream
    decodes: bool = False

    @property
    def ran_short_of_memory(self) -> bool:
        return False

    def encode(self, samples: np.ndarray, streams: list[str]) -> Mapping[str, np.ndarray]:
        """At least the named streams of one clip, which is float32, mono, and 25 ms or more.

        Codebooks are the one stream FRAMES: a frame's codes, then the next frame's.
        """
        raise NotImplementedError

    def encode_many(self, sounds: Sequence[Sound]) -> Iterator[tuple[int, str, np.ndarray]]:
        """A sound's number, a stream and its codes, in any order. They must not depend on the other sounds."""
        for number, sound in enumerate(sounds):
            codes = self.encode(sound.samples, sound.streams)
            yield from ((number, stream, codes[stream]) for stream in sound.streams)

    def decode(self, codes: Mapping[str, np.ndarray]) -> np.ndarray:
        """Mono samples, from the codes of each stream or codebook."""
        raise NotImplementedError
