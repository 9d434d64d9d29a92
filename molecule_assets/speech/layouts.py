"""A task's sequence as ids, and where the codes' ids lie. Training and inference both build from these."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
from tokenizers import Tokenizer

from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.special_tokens import IM_END, SPEECH_MARKERS
from molecule_assets.core.speech_tasks import (
    FRAMES,
    REFERENCE,
    START_GLOBAL,
    START_SEMANTIC,
    STREAMS,
    TEXT,
    ClipStream,
    SequenceElement,
    codebook_names,
    has_codebooks,
)
from molecule_assets.release.manifest import SpeechVocabulary


def lay_out(
    elements: Sequence[SequenceElement],
    vocabulary: SpeechVocabulary,
    text: np.ndarray,
    codes: Mapping[ClipStream, np.ndarray],
) -> np.ndarray:
    """The ids of these elements, in order. They never pass through text, where a tokenizer could change them."""

    def ids_of(element: SequenceElement) -> np.ndarray:
        if not isinstance(element, tuple):
            return text.astype(np.int64) if element == TEXT else np.array([vocabulary.markers[element]])
        role, stream = element
        if stream != FRAMES:
            return codes[element].astype(np.int64) + vocabulary.ranges[stream][0]
        first_ids = np.array([start for start, _ in vocabulary.ranges.values()])
        frames = codes[element].astype(np.int64).reshape(-1, len(first_ids)) + first_ids
        return (frames[: vocabulary.voice_frames] if role == REFERENCE else frames).ravel()

    return np.concatenate([ids_of(element) for element in elements])


def task_of(vocabulary: SpeechVocabulary, ids: np.ndarray) -> str:
    """An example's task, told by its markers, since a copy of a release may lack its records."""
    if ids[0] != vocabulary.markers[START_GLOBAL]:
        return "stt"
    return "vc" if vocabulary.markers[START_SEMANTIC] in ids else "tts-a"


def plan_vocabulary(
    tokenizer: Tokenizer, sizes: Mapping[str, int], offsets: Mapping[str, int] | None, eos_id: int
) -> SpeechVocabulary:
    """The markers' ids and each stream's range of ids. Raises if a marker is missing or ranges overlap.

    Without `offsets`, the ranges follow the text vocabulary, one after another.
    """
    added = {token.content: number for number, token in tokenizer.get_added_tokens_decoder().items()}
    missing = [marker for marker in (*SPEECH_MARKERS, IM_END) if marker not in added]
    if missing:
        listed = ", ".join(f'"{marker}"' for marker in missing)
        raise MoleculeError(
            "Each speech marker must be exactly one token, and this tokenizer lacks some. "
            f"Add under [tokenizer] in molecule.toml: special_tokens = [{listed}]"
        )
    markers = {marker: added[marker] for marker in (*SPEECH_MARKERS, IM_END)}
    ids = set(tokenizer.get_vocab().values())
    if offsets and has_codebooks(sizes):
        raise MoleculeError("molecule.toml: speech.offsets applies only to a codec with three streams. Remove it.")
    ranges = {}
    next_id = max(ids) + 1
    for stream in codebook_names(len(sizes)) if has_codebooks(sizes) else STREAMS:
        start = offsets[stream] if offsets else next_id
        next_id = start + sizes[stream]
        ranges[stream] = (start, next_id)

    def described(stream: str) -> str:
        return f"the {stream} codes ({ranges[stream][0]:,} to {ranges[stream][1] - 1:,})"

    for first, second in combinations(ranges, 2):
        if ranges[first][0] < ranges[second][1] and ranges[second][0] < ranges[first][1]:
            raise MoleculeError(
                f"molecule.toml: speech.offsets make {described(first)} overlap {described(second)}. Move one."
            )
    # A speech model's own tokenizer lists the codes as added tokens, so a range may lie over those.
    taken = (ids - set(added.values())) | {*markers.values(), eos_id}
    for stream in ranges:
        if not taken.isdisjoint(range(*ranges[stream])):
            raise MoleculeError(
                f"molecule.toml: speech.offsets make {described(stream)} overlap the text vocabulary. "
                f"Start them above {max(taken):,}."
            )
    return SpeechVocabulary(markers, ranges, max(max(ids) + 1, *(end for _, end in ranges.values())))
