"""The text and the codes in a sequence, as a model that is still learning generates it."""

from collections.abc import Iterator

import numpy as np

from molecule_assets.core.special_tokens import IM_END
from molecule_assets.core.speech_tasks import END_CONTENT, END_GLOBAL, START_GLOBAL, has_codebooks
from molecule_assets.release.manifest import SpeechVocabulary

MISSING = -1


def up_to_its_end(vocabulary: SpeechVocabulary, ids: np.ndarray) -> np.ndarray:
    return ids[: _first(ids == vocabulary.markers[IM_END], len(ids))]


def is_text(vocabulary: SpeechVocabulary, ids: np.ndarray) -> np.ndarray:
    return ~np.isin(ids, list(vocabulary.markers.values())) & (_stream_numbers(vocabulary, ids) == MISSING)


def codes_in(vocabulary: SpeechVocabulary, ids: np.ndarray) -> dict[str, np.ndarray]:
    """Each stream's or codebook's codes, counting from 0. Of a prompt for speaking, only a global stream is taken."""
    names = list(vocabulary.ranges)
    numbers = _stream_numbers(vocabulary, ids)
    codes = ids - np.array([start for start, _ in vocabulary.ranges.values()])[numbers]
    is_taken = numbers != MISSING
    if vocabulary.markers[START_GLOBAL] in ids[: _first(is_taken, len(ids))]:
        voice_length = _first(ids == vocabulary.markers[END_GLOBAL], 0)
        prompt_length = _first(ids == vocabulary.markers[END_CONTENT], voice_length)
        is_voice = numbers[:prompt_length] == names.index("global") if "global" in names else False
        is_taken[:prompt_length] &= is_voice
    if not has_codebooks(names):
        return {name: codes[is_taken & (numbers == number)] for number, name in enumerate(names)}
    frames = _whole_frames(numbers[is_taken].tolist(), codes[is_taken].tolist(), len(names))
    return {name: frames[:, number].copy() for number, name in enumerate(names)}


def _whole_frames(codebooks: list[int], codes: list[int], width: int) -> np.ndarray:
    """`[frames, width]`. A frame that is unfinished, or lacks most of its codes, is left out.

    Any other missing code is the one before it in its codebook, which sounds far less wrong than a gap.
    """
    frames = np.full((len(codes) + 1, width), MISSING)
    end = 0
    for place, code in _in_their_places(codebooks, codes, width):
        frames[divmod(place, width)] = code
        end = place + 1
    frames = frames[: end // width]
    frames = frames[2 * (frames != MISSING).sum(axis=1) >= width]
    for codebook in frames.T:
        given = np.flatnonzero(codebook != MISSING)
        latest = np.maximum(np.searchsorted(given, np.arange(len(codebook)), "right") - 1, 0)
        codebook[:] = codebook[given[latest]] if len(given) else 0
    return frames


def _in_their_places(codebooks: list[int], codes: list[int], width: int) -> Iterator[tuple[int, int]]:
    """Each code with its place, counted through all frames, or MISSING where another codebook's code took the place.

    For a code that is out of turn, the next one tells whether it is extra, is in place of another, or follows a gap.
    """
    place = 0
    for codebook, code, following in zip(codebooks, codes, [*codebooks[1:], None], strict=False):
        if codebook == place % width:
            yield place, code
        elif following == place % width:
            continue
        elif following in ((place + 1) % width, None):
            yield place, MISSING
        else:
            place += (codebook - place) % width
            yield place, code
        place += 1


def _stream_numbers(vocabulary: SpeechVocabulary, ids: np.ndarray) -> np.ndarray:
    numbers = np.full(len(ids), MISSING)
    for number, (start, end) in enumerate(vocabulary.ranges.values()):
        numbers[(ids >= start) & (ids < end)] = number
    return numbers


def _first(is_found: np.ndarray, default: int) -> int:
    return int(is_found.argmax()) if is_found.any() else default
