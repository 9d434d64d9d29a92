"""Examples as pieces of text and control tokens, which decide ids and labels together."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from tokenizers import Tokenizer

from molecule_assets.tokenizing.encoder import Encoder
from molecule_assets.tokenizing.marks import mark_of

# Text, or a control token's id; and whether it carries labels. Text is never searched for control tokens.
Piece = tuple[str | int, bool]
Examples = tuple[np.ndarray, np.ndarray, np.ndarray]  # ids, mask, and each example's length


def encode_pieces(encoder: Encoder, examples: Sequence[Sequence[Piece]]) -> Examples:
    """Encode each distinct text once, then lay all the examples out with one gather."""
    pieces = [piece for example in examples for piece in example]
    distinct = dict.fromkeys([content for content, _ in pieces])
    texts = [content for content in distinct if isinstance(content, str)]
    controls = [content for content in distinct if isinstance(content, int)]
    ids, lengths = encoder.encode(texts)
    ids, lengths = np.append(ids, np.array(controls, ids.dtype)), np.append(lengths, np.ones(len(controls), np.int64))
    place = {content: number for number, content in enumerate([*texts, *controls])}
    places = np.array([place[content] for content, _ in pieces], np.int64)

    sizes = lengths[places]
    bounds = np.concatenate([[0], np.cumsum(sizes)])
    sources = np.repeat((np.cumsum(lengths) - lengths)[places] - bounds[:-1], sizes) + np.arange(bounds[-1])
    mask = np.repeat(np.array([labelled for _, labelled in pieces], bool), sizes)
    return ids[sources], mask, np.diff(bounds[np.cumsum([0, *map(len, examples)])])


def can_encode_apart(encoder: Encoder) -> bool:
    """False for a tokenizer that treats the start of a text in its own way, as SentencePiece adds a space there."""
    encode = encoder.encode_one
    return all(encode("x\n") + encode(text) == encode(f"x\n{text}") for text in ("y", "1", "一"))


def encode_joined(marked: Tokenizer, examples: Sequence[Sequence[Piece]]) -> Examples:
    """Each example as one text, with labels from the tokens' offsets. `marked` is as `with_marks` makes it."""
    ids, masks = [np.empty(0, np.uint32)], [np.empty(0, bool)]
    for example in examples:
        texts = [content if isinstance(content, str) else mark_of(content) for content, _ in example]
        encoding = marked.encode(text := "".join(texts), add_special_tokens=False)
        # A token belongs to the piece of its last visible character, since one may take in the spaces beside it.
        places = [
            start + max(0, len(text[start:end].rstrip() or text[start:end]) - 1) for start, end in encoding.offsets
        ]
        owners = np.searchsorted(list(accumulate(map(len, texts)))[:-1], places, "right")
        ids.append(np.array(encoding.ids, np.uint32))
        masks.append(np.array([labelled for _, labelled in example], bool)[owners])
    return np.concatenate(ids), np.concatenate(masks), np.array(list(map(len, ids[1:])), np.int64)
