"""How long a clip and a sequence may be. With codebooks the two agree, and a row that cannot be used is not encoded."""

import math
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from molecule_assets.core.records import Drop, Utterance
from molecule_assets.core.speech_tasks import CODEBOOK_LAYOUTS, REFERENCE, TEXT, VOICE_SECONDS, streams_in, voice_frames
from molecule_assets.recipe.speech import SpeechSettings
from molecule_assets.speech.codecs import codebooks_of, codec_kind

DEFAULT_LENGTH = 4096
DEFAULT_SECONDS, DEFAULT_SECONDS_WITH_CODEBOOKS = 60.0, 30.0
TEXT_TOKENS_A_SECOND = 20  # more than quick speech takes at a token for each byte
MOST_MARKERS = 6


class Limits(NamedTuple):
    max_seconds: float
    max_length: int


def limits_of(settings: SpeechSettings) -> Limits:
    """The recipe's. For a built-in codec with codebooks, one that it leaves out rises as far as the other needs."""
    model = codec_kind(settings.codec_name).model
    length = settings.max_length or DEFAULT_LENGTH
    if model is None:
        return Limits(settings.max_seconds or DEFAULT_SECONDS, length)
    codebooks = codebooks_of(settings)
    each_second = codebooks * model.frame_rate + TEXT_TOKENS_A_SECOND
    beside = codebooks * (voice_frames(model.frame_rate) + 1) + MOST_MARKERS  # a last frame may be part empty
    seconds = settings.max_seconds or max(DEFAULT_SECONDS_WITH_CODEBOOKS, (length - beside) // each_second)
    return Limits(float(seconds), settings.max_length or max(length, math.ceil(beside + seconds * each_second)))


class FrameLimits(msgspec.Struct, frozen=True):
    """What tells, before its audio is encoded, that a row makes no example under a codec with codebooks."""

    codebooks: int
    frame_rate: float
    max_length: int

    def drop_for(self, utterance: Utterance) -> Drop | None:
        prompt, answer = CODEBOOK_LAYOUTS[utterance.task]
        clips = utterance.clips
        if REFERENCE in clips:
            (target,) = streams_in(*answer)
            voice = replace(clips[REFERENCE], seconds=min(clips[REFERENCE].seconds, VOICE_SECONDS))
            if voice.overlaps(clips[target]):
                return Drop(
                    "no_reference",
                    f"its ref_audio is its {target}, so its prompt would hold the codes that it must predict. "
                    "Give another clip of the speaker",
                )
        frames = {role: int(clip.seconds * self.frame_rate) for role, clip in clips.items()}
        if REFERENCE in frames:
            frames[REFERENCE] = min(frames[REFERENCE], voice_frames(self.frame_rate))
        markers = sum(isinstance(element, str) and element != TEXT for element in (*prompt, *answer))
        least = self.codebooks * sum(frames.values()) + markers
        if least > self.max_length:
            return Drop("too_long", f"at least {least:,} tokens, over speech.max_length of {self.max_length:,}")
        return None
