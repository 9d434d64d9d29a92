"""Stored tokens as something a person can read."""

from itertools import groupby, pairwise

import numpy as np

from molecule_assets.core.speech_tasks import FRAMES, has_codebooks
from molecule_assets.release.manifest import MASK, PART, REJECTED, Split
from molecule_assets.release.reader import Release
from molecule_assets.tokenizing.encoder import load_encoder


def labelled_runs(release: Release, kind: str, domain: str, split: Split, example: int) -> list[tuple[str, bool]]:
    """An example as runs of text, each with whether it carries labels."""
    shard = release.shard(kind, domain, split)
    encoder = load_encoder(release.tokenizer_path, fast=False)
    columns = release.contents.shards[kind].columns
    span = shard.span(example)
    ids = shard.tokens[span]
    mask = shard.mask[span] if MASK in columns else np.zeros(len(ids), bool)
    is_rejected = shard.column(PART)[span] == REJECTED if PART in columns else np.zeros(len(ids), bool)
    cuts = [0, *(np.flatnonzero(np.diff(mask) | np.diff(is_rejected)) + 1).tolist(), len(ids)]
    ranges = release.contents.speech.vocabulary.ranges if release.contents.speech else {}

    def stream_of(token: int) -> str | None:
        found = next((stream for stream, (first, end) in ranges.items() if first <= token < end), None)
        return FRAMES if found and has_codebooks(ranges) else found

    def spell(run: np.ndarray) -> str:
        """A run as text, with a count in place of each group of speech codes."""
        texts = []
        for stream, group in groupby(run.tolist(), stream_of):
            tokens = list(group)
            if stream == FRAMES:
                texts.append(f"({len(tokens) // len(ranges)} frames of {len(ranges)} codes)")
            else:
                texts.append(f"({len(tokens)} {stream} codes)" if stream else encoder.decode(tokens))
        return "".join(texts)

    runs = []
    for start, end in pairwise(cuts):
        if is_rejected[start] and not is_rejected[start - 1]:
            runs.append(("(rejected:) ", False))
        runs.append((spell(ids[start:end]), bool(mask[start])))
    return runs
