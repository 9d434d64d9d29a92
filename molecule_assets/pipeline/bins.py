"""`domain_bin`: every kept record's text as ids, with one EOS after each."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from molecule_assets.pipeline.build import Build, Built
from molecule_assets.pipeline.shards import Encoded, Encoding, Shards, build_shards
from molecule_assets.pipeline.tokenizer import current_tokenizer
from molecule_assets.records import Record, text_of
from molecule_assets.store.digests import key_of
from molecule_assets.tokenizing.encoder import load_encoder

MANY_TOKENS_A_RECORD = 200


def bin_encoding(build: Build) -> Encoding:
    tokenizer = current_tokenizer(build)
    identity = key_of("bin 1", tokenizer.digest, tokenizer.eos_id)
    return Encoding(
        "domain_bin",
        identity,
        partial(_encode, tokenizer.eos_id),
        lambda chunk: chunk.rows > sum(chunk.dropped.values()),
    )


def build_bins(build: Build, domains: Sequence[str]) -> dict[str, Built[Shards]]:
    return build_shards(build, bin_encoding(build), current_tokenizer(build), domains)


def _encode(eos_id: int, tokenizer: Path, records: list[Record], fast: bool) -> Encoded:
    """Dropped records get their EOS too. No verdict ever selects them."""
    ids, lengths = load_encoder(tokenizer, fast=fast).encode([text_of(record) for record in records])
    ends = np.cumsum(lengths)
    if len(ids) < MANY_TOKENS_A_RECORD * len(records):
        return Encoded(np.insert(ids, ends, eos_id), lengths + 1, {})
    eos = np.array([eos_id], ids.dtype)  # for long records, copying slices is several times quicker than insert
    pieces = [piece for start, end in pairwise([0, *ends.tolist()]) for piece in (ids[start:end], eos)]
    return Encoded(np.concatenate(pieces), lengths + 1, {})
