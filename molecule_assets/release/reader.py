"""Open a release, and hold it against `gc` for as long as it is open."""

import os
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from molecule_assets.core.columns import NO_COLUMNS, RowColumns, unpack_row_columns
from molecule_assets.core.errors import MoleculeError, did_you_mean
from molecule_assets.core.records import Conversation, Record, unpack_records
from molecule_assets.release.hold import Hold
from molecule_assets.release.ledger import DROPPED_ID, DroppedRecord, read_drops
from molecule_assets.release.logprobs import ShardLogprobs
from molecule_assets.release.manifest import (
    BIN,
    INPUTS_FILE,
    NO_RECORDS_FILE,
    RECORDS_FOLDER,
    SPLITS,
    TOKENIZER_FOLDER,
    DomainEntry,
    SegmentEntry,
    ShardFormat,
    SourceEntry,
    Split,
    columns_name,
    dropped_ids_name,
    ledger_name,
    records_name,
    segment_name,
    shard_stem,
)
from molecule_assets.release.segments import SegmentedShard
from molecule_assets.release.shard import REPAIR, Shard
from molecule_assets.release.validation import read_manifest
from molecule_assets.store.digests import digest_bytes
from molecule_assets.store.objects import Store, is_hex
from molecule_assets.store.releases import MANIFEST_FILE, find_release, release_id, release_path, store_holding


class ReleasedChunk(NamedTuple):
    """One chunk of a source file, by the digests that name its files under `records/`."""

    file: str
    records: str
    columns: str | None


class Release:
    """A release, whose bytes never change.

    Public: `id`, `path`, `manifest`, `domains`, `weights`, `dtype`, `eos_id`, `pad_id`, `vocab_size`,
    `embedding_size`, `tokenizer_path`, `tokens`, `documents`, `dropped` and `close`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._hold: Hold | None = Hold(path)
        self.manifest_bytes = (path / MANIFEST_FILE).read_bytes()  # fails if gc took it before we had the lock
        self.contents = read_manifest(self.manifest_bytes, str(path / MANIFEST_FILE), REPAIR)
        self.id = release_id(self.manifest_bytes)
        self._require_its_name()
        self.domains = list(self.contents.domains)
        self.weights = {name: domain.weight for name, domain in self.contents.domains.items()}
        self.dtype = self.contents.dtype
        self.eos_id = self.contents.eos_id
        self.pad_id = self.contents.pad_id
        self.vocab_size = self.contents.vocab_size
        speech = self.contents.speech
        self.embedding_size = speech.vocabulary.embedding_size if speech else self.vocab_size
        self.tokenizer_path = path / TOKENIZER_FOLDER
        self._segmented: dict[str, Shard] = {}

    def close(self) -> None:
        """Let `gc` have the release, once nothing that was taken from it is in use either."""
        self._hold = None
        self._segmented.clear()

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """`manifest.json`, as plain data."""
        return msgspec.json.decode(self.manifest_bytes, type=dict[str, Any])

    def tokens(self, domain: str, split: Split = "train") -> np.ndarray:
        """A domain's bin, memory-mapped and read-only. With segments it is a JoinedArray."""
        return self.documents(domain, split).tokens

    def documents(self, domain: str, split: Split = "train") -> Shard:
        """A domain's documents, as a sequence of token arrays that each end with EOS."""
        return self.shard(BIN, domain, split)

    def shard(self, kind: str, domain: str, split: Split = "train") -> Shard:
        """A domain's bin, or its shard of one kind of example."""
        if split not in SPLITS:
            raise MoleculeError(f'There is no split "{split}". Choose from: train, val.')
        shard_format = self.format_of(kind)
        dtype = shard_format.dtype or self.dtype
        columns = shard_format.columns
        counts = self.domain(domain).ledger(kind).counts(split)
        stem = shard_stem(domain, split, kind)
        if stem not in (self.contents.segments or ()):
            return Shard(self.path / stem, dtype, *counts, columns=columns, hold=self._held())
        if stem not in self._segmented:
            entries = tuple(self._segments_of(stem))
            paths = tuple(self.path / segment_name(entry.digest) for entry in entries)
            self._segmented[stem] = SegmentedShard(
                self.path / stem, dtype, *counts, entries, paths, columns=columns, hold=self._held()
            )
        return self._segmented[stem]

    def logprobs(self, kind: str, domain: str, split: Split = "train") -> ShardLogprobs:
        """A teacher's distributions for a shard. Raises if the release has none for that kind."""
        entry = self.contents.logprobs
        if not entry or kind not in entry.shards:
            listed = ", ".join(f'"{name}"' for name in [*(entry.shards if entry else ()), kind])
            raise MoleculeError(
                f"Release {self.id} has no log-probabilities for its {kind} shards. "
                f"Under [logprobs] in molecule.toml, set a model and shards = [{listed}], and build again."
            )
        self.shard(kind, domain, split)  # raises if there is no such shard
        return ShardLogprobs(self.path, entry.form, entry.parts[shard_stem(domain, split, kind)], self._held())

    def has_logprobs(self, kind: str) -> bool:
        return bool(self.contents.logprobs and kind in self.contents.logprobs.shards)

    def inputs(self) -> dict[str, str]:
        """The digest of every file that the release was built from, by name."""
        return msgspec.json.decode((self.path / INPUTS_FILE).read_bytes(), type=dict[str, str])

    def digest_of(self, shard: Shard) -> list[str]:
        """The digests of a shard's tokens and columns, or of its segments."""
        stem = str(shard.stem.relative_to(self.path))
        files = self.contents.files
        names = (f"{stem}.{suffix}" for suffix in ("bin", *shard.columns))
        digests = [files[name].xxh128 for name in names if name in files]
        return digests + [segment.digest for segment in self._segments_of(stem)]

    @property
    def filler_id(self) -> int:
        """The id to pad with. Masks come from lengths, so EOS serves where there is no pad token."""
        return self.eos_id if self.pad_id is None else self.pad_id

    def dropped(self, domain: str, kind: str | None = None) -> Iterator[DroppedRecord]:
        """What a domain's bins, or its shards of one kind, left out, by `file`, `line`, `reason` and `detail`."""
        self.domain(domain)  # raises if there is no such domain
        name = ledger_name(domain, kind or BIN)
        return self._held().during(read_drops(self.path / name)) if name in self.contents.files else iter(())

    def dropped_id(self, domain: str, kind: str, number: int) -> str:
        """The id of the record on one line of a ledger, counting from 0. It is empty if the release lists no ids."""
        name = dropped_ids_name(domain, kind)
        if name not in self.contents.files:
            return ""
        with (self.path / name).open("rb") as file:
            file.seek(number * DROPPED_ID.itemsize)
            return f"{int.from_bytes(file.read(DROPPED_ID.itemsize), 'little'):016x}"

    def domain(self, name: str) -> DomainEntry:
        if name not in self.contents.domains:
            raise MoleculeError(f'Release {self.id} has no domain "{name}". {did_you_mean(name, self.domains)}')
        return self.contents.domains[name]

    def sources(self) -> list[tuple[str, SourceEntry]]:
        """Every file that a domain read, with that domain's name."""
        return [
            (name, source)
            for name, domain in self.contents.domains.items()
            for source in domain.sources + domain.speech_sources
        ]

    def sources_of(self, domain: str, kind: str = BIN) -> list[SourceEntry]:
        """The files that one kind of shard is made from."""
        return getattr(self.domain(domain), self.format_of(kind).sources)

    def format_of(self, kind: str) -> ShardFormat:
        """How a kind of shard is stored. A release from before the kind was added gives the default format."""
        return self.contents.shards.get(kind) or ShardFormat()

    def chunks(self, domain: str, kind: str = BIN) -> list[ReleasedChunk]:
        """The chunks that one kind of shard is made from, in the order in which its index numbers them."""
        return [
            ReleasedChunk(source.file, *digests)
            for source in self.sources_of(domain, kind)
            for digests in zip_longest(source.chunks, source.columns)
        ]

    def records(self, chunk: ReleasedChunk) -> list[Record]:
        return self._checked(records_name(chunk.records), chunk.records, unpack_records)

    def as_trained(self, conversation: Conversation) -> Conversation:
        """A conversation as it was tokenized: without its reasoning, if the recipe drops that."""
        return conversation.without_reasoning() if self.contents.sft.reasoning == "drop" else conversation

    def columns(self, chunk: ReleasedChunk) -> RowColumns:
        if chunk.columns is None:
            return NO_COLUMNS
        return self._checked(columns_name(chunk.columns), chunk.columns, unpack_row_columns)

    def is_left_out(self, name: str) -> bool:
        """Whether a file is absent because this copy was pulled without its records."""
        is_record = name.startswith(f"{RECORDS_FOLDER}/")
        return is_record and (self.path / NO_RECORDS_FILE).exists() and not (self.path / name).exists()

    def remedy_for(self, name: str) -> str:
        """What to tell the user to do about a file that is missing or damaged."""
        if self.is_left_out(name):
            return "This copy was pulled with --no-records. Pull it again without that."
        return REPAIR

    def _held(self) -> Hold:
        """The lock against gc, for something that is taken from this release. After `close` it is a new one."""
        return self._hold or Hold(self.path)

    def _require_its_name(self) -> None:
        """Raise if the folder is named for a release's id, and the manifest no longer has that digest.

        This is the only sign of damage to a manifest with no checksum.
        """
        if self.path.name == self.id:
            return
        problem = f"{self.path / MANIFEST_FILE}: is damaged (it does not match the digest in its folder's name)."
        if store_holding(self.path):
            raise MoleculeError(f"{problem} {REPAIR}")
        if self.contents.checksum is None and is_hex(self.path.name, len(self.id)):
            raise MoleculeError(f"{problem} Copy the release again. If that name was never its id, rename the folder.")

    def _segments_of(self, stem: str) -> list[SegmentEntry]:
        return (self.contents.segments or {}).get(stem, [])

    def _checked(self, name: str, digest: str, unpack: Callable[[bytes], Any]) -> Any:
        try:
            return _load(self.path / name, digest, unpack)
        except FileNotFoundError:
            raise MoleculeError(f"{self.path / name}: is missing or damaged. {self.remedy_for(name)}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type["Release"], tuple[Path]]:
        return Release, (self.path,)

    def __repr__(self) -> str:
        return f"<Release {self.id} at {self.path}>"


ReleaseLike = str | os.PathLike[str] | Release


@lru_cache(maxsize=8)
def _load(path: Path, digest: str, unpack: Callable[[bytes], Any]) -> Any:
    data = path.read_bytes()
    if digest_bytes(data) != digest:
        raise MoleculeError(f"{path}: is missing or damaged. {REPAIR}")
    return unpack(data)


def open_release(path: ReleaseLike = ".", release: str | None = None) -> Release:
    """Open a release folder, or a project's current release, or the one whose id starts with `release`.

    `current` is resolved once, so later builds do not change what the result reads.
    """
    if isinstance(path, Release):
        return path
    folder = Path(path).expanduser().resolve()
    if not folder.is_dir():
        raise MoleculeError(f"{folder}: no such folder. Give a project's folder or a release's.")
    if release is None and (folder / MANIFEST_FILE).exists() and not Store.of(folder).root.is_dir():
        return Release(folder)
    store = Store.of(folder)
    while True:
        found = find_release(store, release)
        try:
            return Release(release_path(store, found))
        except FileNotFoundError:
            if find_release(store, release) == found:  # else a build replaced it this very moment
                raise MoleculeError(f"{release_path(store, found) / MANIFEST_FILE}: is missing. {REPAIR}") from None
