"""A task's sequence as ids, and where the codes' ids lie. Training and inference both build from these."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
from tokenizers import Tokenizer

from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.special_tokens import IM_END, SPEECH_MARKERS
from molecule_assets.core.speech_tasks import (
    STREAMS,
    TEXT,
    ClipStream,
    SequenceElement,
)
from molecule_assets.release.manifest import SpeechVocabulary


def lay_out(
    elements: Sequence[SequenceElement],
    vocabulary: SpeechVocabulary,
    text: np.ndarray,
    codes: Mapping[ClipStream, np.ndarray],
) -> np.ndarray:
    """Ids are joined as ids. They never pass through text, where a tokenizer could lose or invent some."""

    def ids_of(element: SequenceElement) -> np.ndarray:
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
