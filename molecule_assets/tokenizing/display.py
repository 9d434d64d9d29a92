"""Stored tokens as something a person can read."""

from itertools import groupby, pairwise

import numpy as np

from molecule_assets.release.manifest import MASK, Split
from molecule_assets.release.reader import Release
from molecule_assets.tokenizing.encoder import load_encoder


def labelled_runs(release: Release, kind: str, domain: str, split: Split, example: int) -> list[tuple[str, bool]]:
    """An example as runs of text, each with whether it carries labels."""
    shard, encoder = release.shard(kind, domain, split), load_encoder(release.tokenizer_path, fast=False)
    ids = shard[example]
    mask = (
        shard.mask[shard.span(example)] if MASK in release.contents.shards[kind].columns else np.zeros(len(ids), bool)
    )
    cuts = [0, *(np.flatnonzero(np.diff(mask)) + 1).tolist(), len(ids)]
    ranges = release.contents.speech.vocabulary.ranges if release.contents.speech else {}

    def stream_of(token: int) -> str | None:
        return next((stream for stream, (first, end) in ranges.items() if first <= token < end), None)

    def spell(run: np.ndarray) -> str:
        groups = ((stream, list(tokens)) for stream, tokens in groupby(run.tolist(), stream_of))
        return "".join(
            f"({len(tokens)} {stream} codes)" if stream else encoder.decode(tokens) for stream, tokens in groups
        )

    return [(spell(ids[start:end]), bool(mask[start])) for start, end in pairwise(cuts)]
