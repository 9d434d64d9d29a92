"""Users' text to ids, in bulk. A special token's spelling inside the text stays text."""

import json
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path

import fastokens
import numpy as np
from tokenizers import Tokenizer

from molecule_assets.tokenizing.bundle import TOKENIZER_FILE

SAMPLE_TEXTS, SAMPLE_CHARACTERS = 4, 600
REFERENCE_BATCH_CHARACTERS = 1 << 18  # `tokenizers` holds over 100 bytes for each token of a batch
UNMATCHABLE = "\U0010ffff\ufdd0"  # noncharacters


class FastEncoderUnfit(Exception):
    """fastokens refused this tokenizer, or gave other ids than `tokenizers`."""


class Encoder:
    """With `fast`, each call checks a sample of its texts against `tokenizers`, and raises if they differ."""

    def __init__(self, folder: Path, *, fast: bool) -> None:
        definition = (folder / TOKENIZER_FILE).read_text("utf-8")
        self.tokenizer = Tokenizer.from_str(definition)
        self.special = {
            token.content: number
            for number, token in self.tokenizer.get_added_tokens_decoder().items()
            if token.special
        }
        self._reference = self.tokenizer
        if hidden := _without_special_pieces(definition, self.tokenizer, self.special):
            definition, self._reference = hidden, Tokenizer.from_str(hidden)
        self._reference.encode_special_tokens = True  # not saved with a tokenizer, so set on every load
        try:
            self._fast = fastokens.Tokenizer.from_json_str(definition) if fast else None
        except ValueError as error:
            raise FastEncoderUnfit(f"fastokens cannot load this tokenizer ({str(error)[:100]})") from None

    def encode(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """All ids, as uint32, and how many each text has. No BOS or EOS is added."""
        if self._fast is None:
            return self._encode_reference(texts)
        filled = [text for text in texts if text]
        sample = [text[:SAMPLE_CHARACTERS] for text in filled[:: -(-len(filled) // SAMPLE_TEXTS) or 1]]
        sample.append(" ".join(list(self.special)[:32]))
        if not all(map(np.array_equal, self._encode_fast(sample), self._encode_reference(sample))):
            raise FastEncoderUnfit("fastokens gave other ids than tokenizers on a sample")
        return self._encode_fast(texts)

    def encode_one(self, text: str) -> list[int]:
        return list(self._reference.encode(text, add_special_tokens=False).ids)

    def decode(self, ids: Sequence[int] | np.ndarray) -> str:
        return str(self.tokenizer.decode(np.asarray(ids).tolist(), skip_special_tokens=False))

    def _encode_fast(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        assert self._fast is not None
        try:
            ids, offsets = self._fast.encode_batch_flat(list(texts), split_special_tokens=True)
        except ValueError as error:
            raise FastEncoderUnfit(f"fastokens failed on a text ({str(error)[:100]})") from None
        return np.frombuffer(ids, "<u4"), np.diff(np.frombuffer(offsets, "<i8"))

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


@lru_cache(maxsize=2)
def load_encoder(folder: Path, *, fast: bool) -> Encoder:
    """A process loads each tokenizer once. `folder` must be one whose content never changes."""
    return Encoder(folder, fast=fast)


def _without_special_pieces(definition: str, tokenizer: Tokenizer, special: dict[str, int]) -> str | None:
    """A definition whose model cannot produce a special token, or None if this one already cannot.

    `encode_special_tokens` only stops the matching of added tokens. A Unigram model such as T5's also holds
    `</s>` as an ordinary piece, and would still turn that spelling into its id.
    """
    model, unknown = tokenizer.model, getattr(tokenizer.model, "unk_token", None)
    split = tokenizer.pre_tokenizer.pre_tokenize_str if tokenizer.pre_tokenizer else lambda text: [(text, None)]
    reachable = {
        token
        for token, number in special.items()
        if token != unknown
        and model.token_to_id(token) is not None
        and any(piece.id == number for word, _ in split(f"{token} {token}") for piece in model.tokenize(word))
    }
    if not reachable:
        return None
    parsed = json.loads(definition)
    renamed = {token: f"{UNMATCHABLE}{special[token]}" for token in reachable}
    for added in parsed["added_tokens"]:
        added["content"] = renamed.get(added["content"], added["content"])
    pieces = parsed["model"]
    if isinstance(pieces["vocab"], list):
        pieces["vocab"] = [[renamed.get(piece, piece), score] for piece, score in pieces["vocab"]]
    else:
        pieces["vocab"] = {renamed.get(piece, piece): number for piece, number in pieces["vocab"].items()}
    if "merges" in pieces:
        pieces["merges"] = [pair for pair in pieces["merges"] if not reachable.intersection([*pair, "".join(pair)])]
    return json.dumps(parsed)
