"""Users' text to ids, in bulk. A special token's spelling inside the text stays text."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path

import fastokens
import numpy as np
from tokenizers import Tokenizer

from molecule_assets.core.errors import StepUnfit
from molecule_assets.tokenizing.bundle import TOKENIZER_FILE, special_tokens
from molecule_assets.tokenizing.equal_patterns import for_the_fast_encoder
from molecule_assets.tokenizing.marks import model_can_spell, with_marks

SAMPLE_TEXTS = 4
SAMPLE_CHARACTERS = 600
MOST_TOKENS_A_PIECE = 8
PARTS_OF_A_FAILED_BATCH = 16
VOWEL_SEPARATOR = "\u180e"  # of Mongolian. Under some patterns fastokens takes it for a space, and `tokenizers` never
REFERENCE_BATCH_CHARACTERS = 1 << 18  # `tokenizers` holds over 100 bytes for each token of a batch


class FastEncoderUnfit(StepUnfit):
    """fastokens refused this tokenizer, or gave other ids than `tokenizers`."""


class Encoder:
    """Encodes and decodes with the tokenizer in a folder.

    With `fast` it encodes with fastokens. Each call then checks a sample of its texts against `tokenizers`, and raises
    FastEncoderUnfit if the ids differ.
    """

    def __init__(self, folder: Path, *, fast: bool) -> None:
        self.tokenizer, self.special, self._reference, definition = _parse(folder)
        try:
            self._fast = fastokens.Tokenizer.from_json_str(for_the_fast_encoder(definition)) if fast else None
        except ValueError as error:
            raise FastEncoderUnfit(f"fastokens cannot load this tokenizer ({str(error)[:100]})") from None

    def encode(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """All ids, as uint32, and how many each text has. No BOS or EOS is added."""
        if self._fast is None:
            return self._encode_reference(texts)
        non_empty = [text for text in texts if text]
        stride = max(1, math.ceil(len(non_empty) / SAMPLE_TEXTS))
        sample = [text[:SAMPLE_CHARACTERS] for text in non_empty[::stride]]
        sample.append(" ".join(list(self.special)[:32]))
        if not all(map(np.array_equal, self._encode_fast(sample), self._encode_reference(sample))):
            raise FastEncoderUnfit("fastokens gave other ids than tokenizers on a sample")
        return self._encode_fast(texts)

    def encode_one(self, text: str) -> list[int]:
        return list(self._reference.encode(text, add_special_tokens=False).ids)

    def decode(self, ids: Sequence[int] | np.ndarray) -> str:
        return str(self.tokenizer.decode(np.asarray(ids).tolist(), skip_special_tokens=False))

    def pieces(self, ids: Sequence[int]) -> list[tuple[str, list[int]]]:
        """The ids as readable pieces, each a text with its ids.

        Tokens that hold parts of one character, as byte-level ones may, make one piece.
        """
        pieces: list[tuple[str, list[int]]] = []
        group: list[int] = []
        for count, token in enumerate(ids, 1):
            group.append(int(token))
            text = self.decode(group)
            if not text.endswith("\ufffd") or len(group) >= MOST_TOKENS_A_PIECE or count == len(ids):
                pieces.append((text or self.tokenizer.id_to_token(group[0]), group))
                group = []
        return pieces

    def _encode_fast(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """With fastokens, but for the texts that it refuses or may get wrong, which go to `tokenizers`."""
        assert self._fast is not None
        if not any(VOWEL_SEPARATOR in text for text in texts):
            with suppress(ValueError):  # as on a byte that the vocabulary lacks
                ids, offsets = self._fast.encode_batch_flat(list(texts), split_special_tokens=True)
                return np.frombuffer(ids, "<u4"), np.diff(np.frombuffer(offsets, "<i8"))
        if len(texts) == 1:
            return self._encode_reference(texts)
        size = math.ceil(len(texts) / PARTS_OF_A_FAILED_BATCH)
        parts = [self._encode_fast(texts[start : start + size]) for start in range(0, len(texts), size)]
        return np.concatenate([ids for ids, _ in parts]), np.concatenate([lengths for _, lengths in parts])

    def _encode_reference(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        parts = [np.empty(0, "<u4")]
        lengths: list[int] = []
        batches = np.cumsum([len(text) for text in texts]) // REFERENCE_BATCH_CHARACTERS
        for rows in np.split(np.arange(len(texts)), np.flatnonzero(np.diff(batches)) + 1):
            encoded = self._reference.encode_batch_fast([texts[row] for row in rows], add_special_tokens=False)
            ids = [encoding.ids for encoding in encoded]
            lengths += map(len, ids)
            parts.append(np.fromiter(chain.from_iterable(ids), "<u4"))
        return np.concatenate(parts), np.array(lengths, np.int64)


@lru_cache(maxsize=1)
def _parse(folder: Path) -> tuple[Tokenizer, dict[str, int], Tokenizer, str]:
    """The tokenizer in `folder`, its special tokens, a reference tokenizer, and the reference's JSON.

    The reference encodes a special token's spelling as plain text.
    """
    definition = (folder / TOKENIZER_FILE).read_text("utf-8")
    tokenizer = reference = Tokenizer.from_str(definition)
    special = special_tokens(tokenizer)
    if model_can_spell(tokenizer, special):
        definition = with_marks(tokenizer.to_str(), special)
        reference = Tokenizer.from_str(definition)
    reference.encode_special_tokens = True  # not saved with a tokenizer, so set on every load
    return tokenizer, special, reference, definition


def parsed_tokenizer(folder: Path) -> Tokenizer:
    return _parse(folder)[0]


@lru_cache(maxsize=2)
def load_encoder(folder: Path, *, fast: bool) -> Encoder:
    """The encoder for a tokenizer's folder. It is cached in the process, so the folder's content must never change."""
    return Encoder(folder, fast=fast)
