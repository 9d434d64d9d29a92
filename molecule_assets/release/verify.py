"""Recheck every digest and count of a release."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import product

import numpy as np

from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.records import Record
from molecule_assets.release.leaks import HashedShard, document_hashes, leaks
from molecule_assets.release.ledger import DroppedRecord
from molecule_assets.release.manifest import (
    BIN,
    MASK,
    PAIR_PARTS,
    PART,
    SPLITS,
    ShardEntry,
    Split,
    records_name,
    shard_stem,
)
from molecule_assets.release.reader import Release
from molecule_assets.release.shard import Shard
from molecule_assets.store.digests import damaged_files

HOW_TO_REPAIR = (
    "To rebuild the current release from its sources, run: molecule-assets build --repair\n"
    "An older release, or a copy, needs the damaged files copied from a good one, as pull --repair does."
)
HOW_TO_PART = "A validation loss from it is too low. Build again with this version, which keeps the splits apart."


def require_whole(release: Release) -> None:
    """Raise, listing every fault, if the release is damaged."""
    problems = verify_release(release)
    if problems:
        listed = [f"  {problem}" for problem in problems]
        raise MoleculeError("\n".join([f"{release.path} is damaged:", *listed, HOW_TO_REPAIR]))


def require_disjoint(release: Release) -> None:
    """Raise if a release that is whole trains on its validation data, as one from an earlier version may."""
    leaked = [f"  {problem}" for problem in leak_problems(release)]
    if leaked:
        raise MoleculeError("\n".join([f"{release.path} is whole, but its splits overlap:", *leaked, HOW_TO_PART]))


def leak_problems(release: Release) -> Iterator[str]:
    """One line for each training shard that has a record of some validation shard."""
    for kind in release.contents.shards:
        domains = {name: {split: _hashed(release, kind, name, split) for split in SPLITS} for name in release.domains}
        yield from (f"{shard_stem(name, kind=kind)}: {problem}" for name, problem in leaks(domains))


def _hashed(release: Release, kind: str, domain: str, split: Split) -> HashedShard:
    shard, chunks = release.shard(kind, domain, split), release.chunks(domain, kind)

    def source_of(entry: np.void) -> tuple[str, Record | None]:
        chunk = chunks[entry["chunk"]]
        is_left_out = release.is_left_out(records_name(chunk.records))
        return chunk.file, None if is_left_out else release.records(chunk)[entry["row"]]

    hashes = (block for piece in shard.pieces() for block in document_hashes(piece, range(len(piece))))
    return HashedShard(shard, hashes, source_of)


def verify_release(release: Release) -> list[str]:
    """One line for each fault. An empty list means that the release is whole."""
    files = {name: digest for name, digest in release.contents.files.items() if not release.is_left_out(name)}
    problems = [f"{name} {fault}" for name, fault in damaged_files(release.path, files).items()]
    if problems:
        return problems
    for domain, entry in release.contents.domains.items():
        problems += ledger_problems(domain, entry, release.dropped(domain))
        for shard in _pieces(release, BIN, domain):
            problems += list(size_problems(shard)) or id_problems(shard, release.vocab_size, release.eos_id)
        for kind in release.contents.example_kinds:
            columns = release.contents.shards[kind].columns
            problems += ledger_problems(f"{kind}/{domain}", entry.ledger(kind), release.dropped(domain, kind))
            for shard in _pieces(release, kind, domain):
                problems += example_problems(shard, release.embedding_size, MASK in columns)
                if PART in columns:
                    problems += pair_problems(shard)
        for kind, split in product(release.contents.shards, SPLITS):
            problems += _origin_problems(release.shard(kind, domain, split), len(release.chunks(domain, kind)))
            if release.has_logprobs(kind):
                problems += _logprob_problems(release, kind, domain, split)
    return problems


def _pieces(release: Release, kind: str, domain: str) -> Iterator[Shard]:
    return (piece for split in SPLITS for piece in release.shard(kind, domain, split).pieces())


def _logprob_problems(release: Release, kind: str, domain: str, split: Split) -> Iterator[str]:
    shard = release.shard(kind, domain, split)
    wanted = [np.empty(0, np.int64)]
    for piece in shard.pieces() if len(shard) else ():
        lengths = piece.lengths()
        has_mask = MASK in shard.columns
        wanted.append(np.add.reduceat(piece.mask, piece.ends() - lengths, dtype=np.int64) if has_mask else lengths)
    if not np.array_equal(release.logprobs(kind, domain, split).row_counts(), np.concatenate(wanted)):
        yield f"{shard_stem(domain, split, kind)} does not have one row of log-probabilities for each scored token"


def _origin_problems(shard: Shard, chunk_count: int) -> Iterator[str]:
    if any(block["chunk"].max(initial=0) >= chunk_count for block in shard.index_blocks()):
        yield f"{shard.file('index').name} points to a chunk that the manifest does not list"


def ledger_problems(name: str, entry: ShardEntry, dropped: Iterable[DroppedRecord]) -> Iterator[str]:
    """Where a ledger's counts do not add up, or disagree with its list of dropped records."""
    if entry.read != entry.kept + sum(entry.dropped.values()):
        yield f"{name}: {entry.read:,} read, but {entry.kept:,} kept and {sum(entry.dropped.values()):,} dropped"
    if entry.kept + entry.extra_examples != entry.documents + entry.val_documents:
        yield f"{name}: {entry.kept:,} kept, but {entry.documents + entry.val_documents:,} written"
    listed = dict(Counter(drop.reason for drop in dropped))
    if listed != entry.dropped:
        yield f"{name}.dropped.jsonl lists {listed}, where the ledger has {entry.dropped}"


def size_problems(shard: Shard) -> Iterator[str]:
    lengths = shard.lengths()
    if (lengths <= 0).any() or lengths.sum() != len(shard.tokens):
        yield f"{shard.file('index').name} does not divide the {len(shard.tokens):,} tokens of its bin into documents"


def id_problems(shard: Shard, vocab_size: int, eos_id: int | None) -> Iterator[str]:
    """The first id outside the vocabulary, or misplaced EOS. With no `eos_id`, only the range is checked."""
    name = shard.file("bin").name
    ends = shard.ends()
    start = 0
    for block in shard.blocks():
        if block.view(f"<u{block.itemsize}").max() >= vocab_size:  # a negative id is a huge unsigned one
            yield f"{name} has an id outside the vocabulary of {vocab_size:,}"
            return
        first, last = np.searchsorted(ends, [start, start + len(block)], side="right")
        if eos_id is not None and not np.array_equal(np.flatnonzero(block == eos_id), ends[first:last] - start - 1):
            yield f"{name} does not have exactly one EOS at the end of each document"
            return
        start += len(block)


def example_problems(shard: Shard, vocab_size: int, has_mask: bool) -> Iterator[str]:
    wrong_sizes = list(size_problems(shard))
    yield from wrong_sizes
    if not wrong_sizes and len(shard):
        yield from id_problems(shard, vocab_size, None)
        starts = shard.ends() - shard.lengths()
        if has_mask and not np.logical_or.reduceat(shard.mask, starts).all():
            yield f"{shard.file('mask').name} has an example with no label"


def pair_problems(shard: Shard) -> Iterator[str]:
    """Faults of a preference shard, where each pair must be an unlabelled prompt and two labelled answers."""
    if not len(shard) or any(size_problems(shard)):
        return
    parts = shard.column(PART)
    starts = np.flatnonzero(np.diff(parts, prepend=np.uint8(255)))  # of each run of one part
    pair_starts = shard.ends() - shard.lengths()
    in_order = np.array_equal(parts[starts], np.tile(np.arange(len(PAIR_PARTS)), len(shard)))
    if not in_order or not np.array_equal(starts[:: len(PAIR_PARTS)], pair_starts):
        yield f"{shard.file(PART).name} does not divide each pair into a prompt and two answers"
    elif not np.array_equal(np.logical_or.reduceat(shard.mask, starts), parts[starts] > 0):
        yield f"{shard.file('mask').name} has a label in a prompt, or an answer with none"
