"""The speech tasks: which clips and texts each takes, and in what order its sequence has them."""

import math
from collections.abc import Collection

from molecule_assets.core.special_tokens import IM_END, SPEECH_MARKERS

STREAMS = ("coarse", "global", "semantic")
FRAMES = "frames"  # the one stream of a codec with codebooks: each frame's codes, from its first codebook to its last
TEXT = "text"
REFERENCE = "ref_audio"
VOICE_SECONDS = 3  # of a reference's frames, from its start
START_GLM, END_GLM, START_SEMANTIC, END_SEMANTIC, START_GLOBAL, END_GLOBAL, START_CONTENT, END_CONTENT = SPEECH_MARKERS

ClipStream = tuple[str, str]  # a manifest's field, and one stream of that clip's codes
SequenceElement = str | ClipStream  # a marker, TEXT, or codes

_VOICE: tuple[SequenceElement, ...] = (START_GLOBAL, (REFERENCE, "global"), END_GLOBAL)
_SOUND: tuple[SequenceElement, ...] = (START_SEMANTIC, ("audio", "semantic"), END_SEMANTIC)
# GPA's layouts: the prompt, then the supervised part. `vc` really does end a content that it never starts.
Layouts = dict[str, tuple[tuple[SequenceElement, ...], tuple[SequenceElement, ...]]]
LAYOUTS: Layouts = {
    "stt": ((START_GLM, ("audio", "coarse"), END_GLM, *_SOUND, START_CONTENT), (TEXT, END_CONTENT, IM_END)),
    "tts-a": ((*_VOICE, START_CONTENT, TEXT, END_CONTENT), (("audio", "semantic"), IM_END)),
    "vc": ((*_VOICE, *_SOUND, END_CONTENT), (("vc_audio", "semantic"), IM_END)),
}
_VOICE_FRAMES: tuple[SequenceElement, ...] = (START_GLOBAL, (REFERENCE, FRAMES), END_GLOBAL)
_SOUND_FRAMES: tuple[SequenceElement, ...] = (START_SEMANTIC, ("audio", FRAMES), END_SEMANTIC)
CODEBOOK_LAYOUTS: Layouts = {
    "stt": ((*_SOUND_FRAMES, START_CONTENT), (TEXT, END_CONTENT, IM_END)),
    "tts-a": ((*_VOICE_FRAMES, START_CONTENT, TEXT, END_CONTENT), (("audio", FRAMES), IM_END)),
    "vc": ((*_VOICE_FRAMES, *_SOUND_FRAMES, END_CONTENT), (("vc_audio", FRAMES), IM_END)),
}


def codebook_names(count: int) -> list[str]:
    return [f"codebook_{number}" for number in range(count)]


def has_codebooks(names: Collection[str]) -> bool:
    """Whether these, the names of a codec's sizes or of its ranges of ids, are codebooks and not the three streams."""
    return "codebook_0" in names


def layouts_for(names: Collection[str]) -> Layouts:
    return CODEBOOK_LAYOUTS if has_codebooks(names) else LAYOUTS


def voice_frames(frame_rate: float) -> int:
    return math.ceil(VOICE_SECONDS * frame_rate)


def streams_in(*elements: SequenceElement) -> dict[str, list[str]]:
    """Which streams these elements need of each clip. Nothing else is ever computed."""
    needed: dict[str, list[str]] = {}
    for element in elements:
        if isinstance(element, tuple):
            field, stream = element
            needed.setdefault(field, []).append(stream)
    return needed


def streams_of(task: str, layouts: Layouts = LAYOUTS) -> dict[str, list[str]]:
    prompt, supervised = layouts[task]
    return streams_in(*prompt, *supervised)
