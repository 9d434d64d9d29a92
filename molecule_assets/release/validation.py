"""Read a manifest, and refuse one that is damaged. Whatever opens, verifies or copies a release reads it here."""

import re
from collections.abc import Iterator
from itertools import chain, product

import msgspec
import numpy as np

from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.urls import is_plain
from molecule_assets.release.logprobs import part_name
from molecule_assets.release.manifest import (
    INPUTS_FILE,
    NEWEST_FORMAT,
    SPLITS,
    TOKENIZER_FOLDER,
    Manifest,
    SourceEntry,
    Split,
    columns_name,
    decode_manifest,
    has_its_checksum,
    ledger_name,
    records_name,
    segment_name,
    shard_stem,
)
from molecule_assets.release.shard import DTYPES, INDEX, token_bytes
from molecule_assets.store.objects import is_hex, require_known_format
from molecule_assets.store.releases import MANIFEST_FILE

COLUMN_DTYPE = re.compile(r"(\((\d{1,6},)+\))?(u?int(8|16|32|64)|float(16|32|64))")


def read_manifest(data: bytes, place: str, remedy: str) -> Manifest:
    """The manifest in `data`, if it is whole. `place` and `remedy` are for the error."""
    try:
        require_known_format(place, data, NEWEST_FORMAT)
        manifest = decode_manifest(data)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise MoleculeError(f"{place}: is damaged ({error}). {remedy}") from None
    for name in _unsafe_names(manifest):
        raise MoleculeError(
            f'{place}: names "{name[:200]}", which leads outside its folder or is no release\'s. Find out who wrote it.'
        )
    for contradiction in _contradictions(manifest):
        raise MoleculeError(f"{place}: is damaged ({contradiction}). {remedy}")
    if manifest.checksum is not None and not has_its_checksum(data, manifest.checksum):
        raise MoleculeError(f"{place}: is damaged (it does not match its checksum). {remedy}")
    return manifest


def _unsafe_names(manifest: Manifest) -> Iterator[str]:
    """The names in a manifest from which a reader would make a path that may leave the release's folder."""
    for name in manifest.files:
        if not is_plain(name) or "\\" in name or name == MANIFEST_FILE:
            yield name
    digests = {file.xxh128 for file in manifest.files.values()}
    for source in _sources(manifest):
        digests.update(digest for digest in (*source.chunks, *source.columns) if digest)
    for segments in (manifest.segments or {}).values():
        digests.update(segment.digest for segment in segments)
    for parts in manifest.logprobs.parts.values() if manifest.logprobs else ():
        digests.update(part.digest for part in parts)
    yield from (digest for digest in sorted(digests) if not is_hex(digest, 32))
    columns = (column for shard in manifest.shards.values() for column in shard.columns)
    for word in chain(manifest.domains, manifest.shards, columns):
        if not re.fullmatch(r"\w[\w-]*", word):
            yield word


def _contradictions(manifest: Manifest) -> Iterator[str]:
    """Where one part of the manifest disagrees with another."""
    if not manifest.domains:
        yield "it has no domain"
    tokenizer = manifest.tokenizer
    of_tokenizer = (tokenizer.eos_id, tokenizer.pad_id, tokenizer.vocab_size)
    if (manifest.eos_id, manifest.pad_id, manifest.vocab_size) != of_tokenizer:
        yield "its EOS, pad or vocabulary size is not its tokenizer's"
    needed = [INPUTS_FILE, f"{TOKENIZER_FOLDER}/tokenizer.json"]
    for source in _sources(manifest):
        needed += [records_name(digest) for digest in source.chunks]
        needed += [columns_name(digest) for digest in source.columns if digest]
        if len(source.columns) > len(source.chunks):
            yield f"{source.file} has more columns than chunks"
    for (domain, entry), kind in product(manifest.domains.items(), manifest.shards):
        if entry.ledger(kind).dropped:
            needed.append(ledger_name(domain, kind))
    yield from (f"it does not list {name}" for name in needed if name not in manifest.files)
    for domain, kind, split in product(manifest.domains, manifest.shards, SPLITS):
        yield from _shard_contradictions(manifest, domain, kind, split)
        yield from _logprob_contradictions(manifest, domain, kind, split)


def _shard_contradictions(manifest: Manifest, domain: str, kind: str, split: Split) -> Iterator[str]:
    """Where a shard's counts disagree with the sizes of its files, or a segment starts at no chunk of its sources."""
    shard = manifest.shards[kind]
    stem = shard_stem(domain, split, kind)
    tokens, documents = manifest.domains[domain].ledger(kind).counts(split)
    if not tokens and not documents:  # a release without speech has no speech files at all
        return
    dtype = DTYPES.get(shard.dtype or manifest.dtype)
    chunk_count = sum(len(source.chunks) for source in getattr(manifest.domains[domain], shard.sources))
    segments = (manifest.segments or {}).get(stem)
    if dtype is None or not all(map(COLUMN_DTYPE.fullmatch, shard.columns.values())) or not chunk_count:
        yield f"{stem} has no known dtype or no source"
        return
    if segments is None:
        sizes = {f"{stem}.bin": tokens * dtype.itemsize, f"{stem}.index": documents * INDEX.itemsize}
        sizes |= {f"{stem}.{name}": tokens * np.dtype(column).itemsize for name, column in shard.columns.items()}
    else:
        per_token = token_bytes(shard.dtype or manifest.dtype, shard.columns.values())
        sizes = {
            segment_name(segment.digest): segment.documents * INDEX.itemsize + segment.tokens * per_token
            for segment in segments
        }
        if sum(segment.tokens for segment in segments) != tokens:
            yield f"the segments of {stem} do not add up to its tokens"
        if sum(segment.documents for segment in segments) != documents:
            yield f"the segments of {stem} do not add up to its documents"
        if not all(0 <= segment.chunk < chunk_count and segment.first_line >= 0 for segment in segments):
            yield f"a segment of {stem} starts at a chunk or a line that its sources lack"
    for name, size in sizes.items():
        if name not in manifest.files or manifest.files[name].bytes != size:
            yield f"it does not list {name} with the {size:,} bytes that its counts need"


def _logprob_contradictions(manifest: Manifest, domain: str, kind: str, split: Split) -> Iterator[str]:
    if not manifest.logprobs or kind not in manifest.logprobs.shards:
        return
    stem = shard_stem(domain, split, kind)
    parts = manifest.logprobs.parts.get(stem)
    _, documents = manifest.domains[domain].ledger(kind).counts(split)
    if parts is None or sum(part.documents for part in parts) != documents:
        yield f"the log-probabilities of {stem} are not for its {documents:,} documents"
    for part in parts or ():
        file = manifest.files.get(part_name(part.digest))
        if file is None or file.bytes != part.bytes:
            yield f"it does not list {part_name(part.digest)} with {part.bytes:,} bytes"


def _sources(manifest: Manifest) -> Iterator[SourceEntry]:
    for domain in manifest.domains.values():
        yield from chain(domain.sources, domain.speech_sources, domain.preference_sources)
