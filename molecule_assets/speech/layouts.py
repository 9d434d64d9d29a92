"""The sequence for each task, and where the codes' ids lie. Training and inference both build from these."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
from tokenizers import Tokenizer

from molecule_assets.errors import MoleculeError
from molecule_assets.release.manifest import SpeechVocabulary
from molecule_assets.tokenizing.special import IM_END, SPEECH_MARKERS

STREAMS = ("coarse", "global", "semantic")
TEXT = "text"
START_GLM, END_GLM, START_SEMANTIC, END_SEMANTIC, START_GLOBAL, END_GLOBAL, START_CONTENT, END_CONTENT = SPEECH_MARKERS

Codes = tuple[str, str]  # a manifest's field, and one stream of that clip's codes
Element = str | Codes  # a marker, TEXT, or codes

_VOICE: tuple[Element, ...] = (START_GLOBAL, ("ref_audio", "global"), END_GLOBAL)
_SOUND: tuple[Element, ...] = (START_SEMANTIC, ("audio", "semantic"), END_SEMANTIC)
# GPA's layouts: the prompt, then the supervised part. `vc` really does end a content that it never starts.
LAYOUTS: dict[str, tuple[tuple[Element, ...], tuple[Element, ...]]] = {
    "stt": ((START_GLM, ("audio", "coarse"), END_GLM, *_SOUND, START_CONTENT), (TEXT, END_CONTENT, IM_END)),
    "tts-a": ((*_VOICE, START_CONTENT, TEXT, END_CONTENT), (("audio", "semantic"), IM_END)),
    "vc": ((*_VOICE, *_SOUND, END_CONTENT), (("vc_audio", "semantic"), IM_END)),
}


def streams_of(task: str, *, prompt_only: bool = False) -> dict[str, list[str]]:
    """Which streams a task needs of each of its clips. Nothing else is ever computed."""
    needed: dict[str, list[str]] = {}
    for element in LAYOUTS[task][0] if prompt_only else sum(LAYOUTS[task], ()):
        if isinstance(element, tuple):
            needed.setdefault(element[0], []).append(element[1])
    return needed


def lay_out(
    elements: Sequence[Element], vocabulary: SpeechVocabulary, text: np.ndarray, codes: Mapping[Codes, np.ndarray]
) -> np.ndarray:
    """Ids are joined as ids. They never pass through text, where a tokenizer could lose or invent some."""

    def ids_of(element: Element) -> np.ndarray:
        if isinstance(element, tuple):
            return codes[element].astype(np.int64) + vocabulary.ranges[element[1]][0]
        return text.astype(np.int64) if element == TEXT else np.array([vocabulary.markers[element]])

    return np.concatenate([ids_of(element) for element in elements])


def plan_vocabulary(
    tokenizer: Tokenizer, sizes: Mapping[str, int], offsets: Mapping[str, int] | None, eos_id: int
) -> SpeechVocabulary:
    """By default the code ranges follow the text vocabulary, one after another."""
    added = {token.content: number for number, token in tokenizer.get_added_tokens_decoder().items()}
    if missing := [marker for marker in (*SPEECH_MARKERS, IM_END) if marker not in added]:
        listed = ", ".join(f'"{marker}"' for marker in missing)
        raise MoleculeError(
            "Each speech marker must be exactly one token, and this tokenizer lacks some. "
            f"Add under [tokenizer] in molecule.toml: special_tokens = [{listed}]"
        )
    markers = {marker: added[marker] for marker in (*SPEECH_MARKERS, IM_END)}
    ids = set(tokenizer.get_vocab().values())
    starts = offsets or dict(
        zip(STREAMS, np.cumsum([max(ids) + 1, *(sizes[s] for s in STREAMS)]).tolist(), strict=False)
    )
    ranges = {stream: (starts[stream], starts[stream] + sizes[stream]) for stream in STREAMS}

    def described(stream: str) -> str:
        return f"the {stream} codes ({ranges[stream][0]:,} to {ranges[stream][1] - 1:,})"

    for one, other in combinations(STREAMS, 2):
        if ranges[one][0] < ranges[other][1] and ranges[other][0] < ranges[one][1]:
            raise MoleculeError(
                f"molecule.toml: speech.offsets make {described(one)} overlap {described(other)}. Move one."
            )
    # A speech model's own tokenizer lists the codes as added tokens, so a range may lie over those.
    taken = ids - set(added.values()) | {*markers.values(), eos_id}
    for stream in STREAMS:
        if not taken.isdisjoint(range(*ranges[stream])):
            raise MoleculeError(
                f"molecule.toml: speech.offsets make {described(stream)} overlap the text vocabulary. "
                f"Start them above {max(taken):,}."
            )
    return SpeechVocabulary(markers, ranges, max(max(ids) + 1, *(end for _, end in ranges.values())))
