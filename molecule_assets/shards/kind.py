"""The stage that every kind of shard is: encode a merge's chunks, assemble them, check them and release them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar

import numpy as np

from molecule_assets.cleaning.deciding.verdicts import VERDICTS_FILE, Merge
from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.terminal import size
from molecule_assets.distilling.merge.stage import drop_examples, notice_drops
from molecule_assets.engine.inputs import Stored, StoredFile
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.contents import Contents
from molecule_assets.engine.stages.stage import Findings, Metadata, Stage, drop_metadata
from molecule_assets.engine.tasks import Result
from molecule_assets.reading.chunks import RecordType
from molecule_assets.release.manifest import (
    MASK,
    SPLITS,
    ShardEntry,
    ShardFormat,
    ledger_name,
    segment_name,
    shard_stem,
)
from molecule_assets.release.shard import DTYPES
from molecule_assets.shards.assemble import ChunkToWrite, Shards, WriteShards, open_shard
from molecule_assets.shards.checks import EXAMPLES_ARE_SOUND, Check, Limits, Subject, TokenCheck, plan_checks
from molecule_assets.shards.encode import EncodeChunk, ExampleEncoder
from molecule_assets.shards.segments import ListSegments
from molecule_assets.tokenizing.encoder import FastEncoderUnfit
from molecule_assets.tokenizing.stages.prepare import current_tokenizer, tokenizer_file

IDS_SHOWN = 24
LARGE_BYTES = 1 << 30


@dataclass(frozen=True, kw_only=True)
class ShardKind(Stage[Shards]):
    """A subclass gives `kind`, `accepts` and `encoder`. Its files and its ledger in a release are named by `kind`."""

    deps: tuple[str, ...] = ("teacher_merge", "tokenizer")

    kind: ClassVar[str]
    accepts: ClassVar[tuple[RecordType, ...]]
    format: ClassVar[ShardFormat] = ShardFormat()  # it names any loss mask, or other values for each token
    merge: ClassVar[str] = "teacher_merge"  # the stage that decides which records are kept

    def encoder(self, build: Build) -> ExampleEncoder:
        raise NotImplementedError

    def id_limit(self, build: Build) -> int:
        """Every id is below this."""
        return current_tokenizer(build).vocab_size

    @property
    def checks(self) -> Sequence[Check | TokenCheck]:
        return [EXAMPLES_ARE_SOUND]

    def plan(self, build: Build, domain: str) -> WriteShards | ListSegments:
        """With the fast encoder, unless these very shards had to be made without it."""
        fast = self._in_layout(build, domain, fast=True)
        if not build.store.has(fast.key) and build.store.has((slow := self._in_layout(build, domain, fast=False)).key):
            return slow
        return fast

    def make(self, build: Build, domains: Sequence[str]) -> list[Result[Shards]]:
        """If one chunk shows the fast encoder to be wrong, none of its chunks is trusted."""
        tasks = [self.plan(build, domain) for domain in domains]
        try:
            return build.runner.make(tasks)
        except FastEncoderUnfit as unfit:
            build.notice(f"Encoded with the slower tokenizers library: {unfit}.")
            slow = [self._in_layout(build, domain, fast=False) for domain in domains]
            return build.runner.make([a if build.store.has(a.key) else b for a, b in zip(tasks, slow, strict=True)])

    def announce(self, build: Build, domain: str, summary: Shards) -> None:
        notice_drops(build, domain, self.kind, summary.entry.dropped)
        if summary.segments is None and (count := summary.entry.tokens * DTYPES[summary.dtype].itemsize) > LARGE_BYTES:
            build.notice(
                f"{domain}: every change to it writes {size(count)} of tokens again. To write only what changes, set "
                'layout = "segments" under [release].'
            )

    def ledger(self, build: Build, domain: str, shards: Shards) -> ShardEntry:
        return shards.entry

    def describe(self, build: Build, domain: str, result: Result[Shards]) -> Metadata:
        entry = self.ledger(build, domain, result.summary)
        return {
            "tokens": entry.tokens,
            "val_tokens": entry.val_tokens,
            "documents": entry.documents,
            **drop_metadata(entry.dropped),
            **({"truncated": entry.truncated} if entry.truncated else {}),
            **drop_examples(build, result.key, result.summary.entry.dropped, ledger_name(domain, self.kind)),
            "chunks_encoded": result.parts_made,
            "encoder": "tokenizers" if result.summary.is_slow else "fastokens",
            "preview": " ".join(map(str, open_shard(build.store, result.key, "train").tokens[:IDS_SHOWN])),
        }

    def check(self, build: Build, domains: Sequence[str]) -> dict[str, Findings]:
        shards = {domain: build.latest(self, domain).summary for domain in domains}
        plans = {domain: plan_checks(self.checks, self._subject(build, domain), shards[domain]) for domain in domains}
        results = iter(build.runner.make([task for tasks in plans.values() for task in tasks]))
        findings: dict[str, Findings] = {}
        for domain, tasks in plans.items():
            found = [result.summary for result in islice(results, len(tasks))]
            findings[domain] = {
                check.name: list(dict.fromkeys(problem for own in found for problem in own.get(check.name, ())))
                for check in self.checks
            }
        return findings

    def contribute(self, build: Build, domain: str, result: Result[Shards], contents: Contents) -> None:
        contents.add_ledger(domain, self.kind, result.summary.entry, result.key)
        for split in SPLITS:
            stem = shard_stem(domain, split, self.kind)
            if result.summary.segments is None:
                for suffix in ("bin", "index", *self.format.columns):
                    contents.link(f"{stem}.{suffix}", result.key, f"{split}.{suffix}")
            else:
                contents.segments[stem] = [one.entry for one in result.summary.segments[split]]
                for one in result.summary.segments[split]:
                    contents.link(segment_name(one.entry.digest), one.key, split)

    def _in_layout(self, build: Build, domain: str, *, fast: bool) -> WriteShards | ListSegments:
        flat = self._plan(build, domain, fast=fast)
        return flat if build.recipe.release.layout == "flat" else ListSegments.in_place_of(flat, build.store)

    def _plan(self, build: Build, domain: str, *, fast: bool) -> WriteShards:
        limit, dtype = self.id_limit(build), self.format.dtype or build.recipe.dtype
        if limit - 1 > np.iinfo(dtype).max:
            raise MoleculeError(
                f'molecule.toml: dtype is "{dtype}", but the tokenizer has ids up to {limit - 1:,}. '
                'Set dtype = "int32".'
            )
        merge, encoder = build.result(self.merge, Merge, domain), self.encoder(build)
        accepts, cached_as = tuple(map(int, self.accepts)), "uint16" if limit <= 1 << 16 else "uint32"
        chunks, first_record, number = [], 0, 0
        for file, chunk in merge.summary.chunks:
            if chunk.count(*self.accepts):
                encoded = EncodeChunk(encoder, accepts, chunk.records, cached_as, self.format.columns, fast)
                chunks.append(ChunkToWrite(number, first_record, file, chunk, encoded))
            first_record, number = first_record + chunk.rows, number + (len(chunk.files) or 1)
        return WriteShards(StoredFile.of(build.store, merge.key, VERDICTS_FILE), chunks, dtype, self.format.columns)

    def _subject(self, build: Build, domain: str) -> Subject:
        shards = build.latest(self, domain)
        return Subject(
            merge=Stored(build.result(self.merge, Merge, domain).key),
            shards=Stored(shards.key),
            files=build.store.files(shards.key),
            ledger=self.ledger(build, domain, shards.summary),
            tokenizer=tokenizer_file(build),
            limits=Limits(self.id_limit(build), current_tokenizer(build).eos_id, MASK in self.format.columns),
        )


def shard_formats(stages: Mapping[str, object]) -> dict[str, ShardFormat]:
    return {stage.kind: stage.format for stage in stages.values() if isinstance(stage, ShardKind)}
