"""What a row says of its audio, held against the recording: its stated times, and the length of its transcript."""

import re

from msgspec.structs import replace

from molecule_assets.core.records import Clip, Utterance
from molecule_assets.reading.shapes.values import Unusable
from molecule_assets.speech.audio import END_ROUNDING_SECONDS, AudioLength

ROUNDING_SECONDS = 0.1
MOST_OVERSHOOT_SECONDS = 0.5  # as in Kaldi's extract-segments
# Speech has about 13 letters a second, or 5 Chinese characters. These limits are far beyond the fastest and slowest.
MOST_LETTERS_A_SECOND, LEAST_LETTERS_A_SECOND = 45, 1
LEAST_LETTERS, LEAST_SECONDS = 15, 5  # below which a rate means nothing
LETTERS_A_SYLLABLE = 2.5
SYLLABLES = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")


def as_meant(clip: Clip, length: AudioLength) -> Clip:
    """`clip.seconds` is what its row states for the whole file, if anything. Raises Unusable if that is false."""
    whole, stated = length.frames / length.rate, clip.seconds
    rounding = 1 if stated and float(stated).is_integer() else ROUNDING_SECONDS
    is_as_long = clip.end is not None and abs(clip.end - (clip.begin or 0) - whole) < rounding
    if is_as_long and (stated or (clip.begin or 0) > ROUNDING_SECONDS):
        return replace(clip, begin=None, end=None)  # it is cut already, and its times are those in a longer recording
    if stated and clip.end is None:
        in_any_unit = (stated, stated / 1000, stated / length.rate)
        if all(abs(seconds - whole) > 1 + whole / 10 for seconds in in_any_unit):
            raise Unusable(
                "bad_segment",
                f"duration is {stated:g}, but {clip.file} lasts {whole:.2f} s. If the row is part of the file, give "
                'its offset too. Otherwise correct it, or set ignore = ["duration"]',
            )
    return clip


def without_overshoot(clip: Clip, length: AudioLength) -> Clip:
    """A segment that ends a little after its recording ends with it. In a file that is cut short, speech is missing."""
    overshoot = (clip.end or 0) - length.frames / length.rate
    is_small = END_ROUNDING_SECONDS < overshoot <= MOST_OVERSHOOT_SECONDS
    starts_within = (clip.begin or 0) < length.frames / length.rate
    return replace(clip, end=None) if is_small and starts_within and not length.is_cut else clip


def implausibility(utterance: Utterance) -> str | None:
    """Why a transcript seems not to be that of its audio."""
    text, seconds = utterance.text, utterance.clips["audio"].seconds
    letters = sum(map(str.isalnum, text)) + (LETTERS_A_SYLLABLE - 1) * len(SYLLABLES.findall(text))
    is_too_long = letters >= LEAST_LETTERS and letters > MOST_LETTERS_A_SECOND * seconds
    is_too_short = bool(text) and seconds >= LEAST_SECONDS and letters < LEAST_LETTERS_A_SECOND * seconds
    return f"{len(text):,} characters for {seconds:.1f} s" if is_too_long or is_too_short else None
