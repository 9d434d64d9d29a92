"""What a teacher would have written in place of an example's tokens."""

from typing import NamedTuple

import numpy as np

from molecule_assets.release.manifest import MASK, Split
from molecule_assets.release.reader import Release
from molecule_assets.tokenizing.encoder import load_encoder

TOKENS_SHOWN, ALTERNATIVES_SHOWN = 12, 5


class Alternatives(NamedTuple):
    position: int
    token: str
    probability: float | None  # None where the teacher's stored ids do not include it
    likeliest: list[tuple[str, float]]


def alternatives_from(
    release: Release, kind: str, domain: str, split: Split, example: int, position: int
) -> list[Alternatives]:
    """At an example's first few scored tokens from `position` on."""
    shard, logprobs = release.shard(kind, domain, split), release.logprobs(kind, domain, split)
    encoder = load_encoder(release.tokenizer_path, fast=False)

    def spelled(token: int) -> str:
        text = encoder.decode([token])
        return text if text and "\ufffd" not in text else f"(id {token})"

    tokens = shard[example]
    places = np.flatnonzero(shard.mask[shard.span(example)]) if MASK in shard.columns else np.arange(len(tokens))
    first_row, _ = logprobs.rows_of(example)
    found = []
    for row in np.flatnonzero(places >= max(1, position))[:TOKENS_SHOWN].tolist():
        stored = logprobs.between(first_row + row, first_row + row + 1)
        ids, numbers = np.unique(stored.ids[0], return_inverse=True)
        mass = float(stored.probs.sum() + (0 if stored.rest is None else stored.rest.sum()))  # not 1, once rounded
        shares = {
            token: share / mass
            for token, share in zip(ids.tolist(), np.bincount(numbers, stored.probs[0]).tolist(), strict=True)
            if share
        }
        likeliest = sorted(shares, key=lambda token: -shares[token])[:ALTERNATIVES_SHOWN]
        real = int(tokens[places[row]])
        listed = [(spelled(token), round(shares[token], 4)) for token in likeliest]
        found.append(Alternatives(int(places[row]), spelled(real), shares.get(real), listed))
    return found
