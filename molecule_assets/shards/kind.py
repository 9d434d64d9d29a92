"""The stage that every kind of shard is: encode a merge's chunks, assemble them, check them and release them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, ClassVar

import numpy as np
from msgspec.structs import replace

from molecule_assets.cleaning.deciding.verdicts import VERDICTS_FILE, Merge
from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.terminal import size
from molecule_assets.distilling.merge.final import TextMergeStage
from molecule_assets.distilling.merge.stage import TeacherMergeStage
from molecule_assets.engine.inputs import Hint, Stored, StoredSlice
from molecule_assets.engine.stages.build import Build, Node
from molecule_assets.engine.stages.contents import Contents
from molecule_assets.engine.stages.drops import drop_examples, drop_metadata, notice_drops
from molecule_assets.engine.stages.stage import CheckSpec, Findings, Metadata, Stage
from molecule_assets.engine.tasks import Result, Task
from molecule_assets.reading.chunks import RecordType
from molecule_assets.release.manifest import (
    MASK,
    SPLITS,
    ShardEntry,
    ShardFormat,
    ledger_name,
    shard_stem,
)
from molecule_assets.shards.build_segments import Placing
from molecule_assets.shards.checks import EXAMPLES_ARE_SOUND, Check, CheckedDomain, Limits, TokenCheck, plan_checks
from molecule_assets.shards.chunk_to_write import ChunkToWrite
from molecule_assets.shards.encode import ExampleEncoder
from molecule_assets.shards.encode_chunk import EncodeChunk, SegmentSource
from molecule_assets.shards.fallback import make_falling_back, plan_as_built
from molecule_assets.shards.layouts import Shards, WriteShards, plan_layout
from molecule_assets.shards.ledger_checks import DROP_RATE, LEDGER_BALANCES
from molecule_assets.shards.split_check import SPLITS_ARE_DISJOINT, CheckSplits, HashedDomain
from molecule_assets.tokenizing.stages.prepare import TokenizerStage, current_tokenizer, tokenizer_file

IDS_SHOWN = 24
LARGE_BYTES = 1 << 30


@dataclass(frozen=True, kw_only=True)
class ShardKind(Stage[Shards]):
    """A subclass gives `kind`, `accepts` and `encoder`. Its files and its ledger in a release are named by `kind`."""

    deps: tuple[type[Node[Any]], ...] = (TeacherMergeStage, TextMergeStage, TokenizerStage)

    kind: ClassVar[str]
    accepts: ClassVar[tuple[RecordType, ...]]
    format: ClassVar[ShardFormat] = ShardFormat()  # it names any loss mask, or other values for each token
    merge: ClassVar[type[Stage[Merge]]] = TextMergeStage  # the stage that decides which records are kept
    answers_for_its_merge: ClassVar[bool] = False  # whether its ledger starts with that stage's drops
    rows: ClassVar[str] = "records"  # what its ledger counts
    headline = ("read", "kept", "dropped", "truncated", "tokens", "val_tokens", "dropped_by_reason")

    def encoder(self, build: Build) -> ExampleEncoder:
        raise NotImplementedError

    def encoder_for(self, build: Build, domain: str) -> ExampleEncoder:
        """One domain's encoder. Override it in a kind whose encoder differs between domains."""
        return self.encoder(build)

    def id_limit(self, build: Build) -> int:
        """The number that every id is below."""
        return current_tokenizer(build).vocab_size

    @property
    def domain_checks(self) -> Sequence[Check | TokenCheck]:
        """The checks that look at one domain's shards of this kind, beside those of the ledger that all kinds have."""
        return [EXAMPLES_ARE_SOUND]

    @property
    def _by_domain(self) -> Sequence[Check | TokenCheck]:
        return [LEDGER_BALANCES, *self.domain_checks, DROP_RATE]

    @property
    def checks(self) -> Sequence[CheckSpec]:
        return [*self._by_domain, SPLITS_ARE_DISJOINT]

    def plan(self, build: Build, domain: str) -> WriteShards:
        return plan_as_built(build, domain, self._plan)

    def make(self, build: Build, domains: Sequence[str]) -> list[Result[Shards]]:
        return make_falling_back(build, domains, self._plan)

    def plan_chunks(self, build: Build, domain: str, merge: Result[Merge], fast: bool) -> list[ChunkToWrite | None]:
        """For each of a merge's chunks that has records of this kind, its encoding and its place."""
        encoder = self.encoder_for(build, domain)
        accepts = tuple(map(int, self.accepts))
        dtype = self._dtype(build)
        is_flat = build.recipe.release.layout == "flat"
        cached_as = "uint16" if is_flat and self.id_limit(build) <= 1 << 16 else dtype
        verdicts = build.store.read(merge.key, VERDICTS_FILE)
        chunks: list[ChunkToWrite | None] = []
        start = 0  # the chunk's first row, counted through the domain
        number = 0  # and its first number in the index, which gives a chunk one for each of its files
        for chunk in merge.summary.chunks:
            if chunk.count(*self.accepts):
                its_verdicts = StoredSlice.of(merge.key, VERDICTS_FILE, start, verdicts[start : start + chunk.rows])
                placing = Placing(chunk.without_place(), its_verdicts, dtype)
                hint = Hint(replace(placing, dtype=cached_as))
                encoded = EncodeChunk(encoder, accepts, chunk.records, self.format.columns, fast, hint)
                chunks.append(ChunkToWrite(chunk, number, SegmentSource(encoded, placing)))
            else:
                chunks.append(None)
            start += chunk.rows
            number += len(chunk.files)
        return chunks

    def announce(self, build: Build, domain: str, summary: Shards) -> None:
        notice_drops(build, domain, self.kind, summary.entry.dropped)
        if summary.rewritten_bytes > LARGE_BYTES:
            build.notice(
                f"{domain}: every change to it writes {size(summary.rewritten_bytes)} of tokens again. "
                'To write only what changes, set layout = "segments" under [release].'
            )

    def ledger(self, build: Build, domain: str) -> ShardEntry:
        """As the manifest has it."""
        own = build.result(self, domain).summary.entry
        return build.result(self.merge, domain).summary.ledger.then(own) if self.answers_for_its_merge else own

    def describe(self, build: Build, domain: str, result: Result[Shards]) -> Metadata:
        entry = self.ledger(build, domain)
        return {
            "read": entry.read,
            "kept": entry.kept,
            **drop_metadata(entry.dropped),
            **({"truncated": entry.truncated} if entry.truncated else {}),
            "tokens": entry.tokens,
            "val_tokens": entry.val_tokens,
            "documents": entry.documents,
            **drop_examples(build, self._ledger_holders(build, domain), ledger_name(domain, self.kind)),
            "chunks_encoded": result.parts_made,
            "encoder": "tokenizers" if result.summary.is_slow else "fastokens",
            "preview": " ".join(map(str, result.summary.open(build.store, "train").tokens[:IDS_SHOWN])),
        }

    def check(self, build: Build, domains: Sequence[str]) -> dict[str, Findings]:
        plans = {domain: self._plan_checks(build, domain) for domain in domains}
        results = iter(build.runner.make([task for tasks in plans.values() for task in tasks]))
        findings: dict[str, Findings] = {}
        for domain, tasks in plans.items():
            by_task = [result.summary for result in islice(results, len(tasks))]
            findings[domain] = {}
            for check in self._by_domain:
                problems = (problem for found in by_task for problem in found.get(check.name, ()))
                findings[domain][check.name] = list(dict.fromkeys(problems))
        blocking = [check.name for check in self._by_domain if check.blocking]
        leaks = self._leaks(build, [domain for domain in domains if not any(map(findings[domain].get, blocking))])
        for domain in domains:
            findings[domain][SPLITS_ARE_DISJOINT.name] = [leaks[domain]] if domain in leaks else []
        return findings

    def contribute(self, build: Build, domain: str, result: Result[Shards], contents: Contents) -> None:
        contents.add_ledger(domain, self.kind, result.summary.entry, result.key)
        if result.summary.entry.dropped:
            contents.add_dropped_ids(domain, self.kind, result.key)
        for split in SPLITS:
            result.summary.add_to(contents, split, shard_stem(domain, split, self.kind))

    def _ledger_holders(self, build: Build, domain: str) -> dict[str, dict[str, int]]:
        """The objects that list its ledger's drops, with how many each has for each reason."""
        merge, own = build.result(self.merge, domain), build.result(self, domain)
        holders = {merge.key: merge.summary.dropped} if self.answers_for_its_merge else {}
        return {key: dropped for key, dropped in (holders | {own.key: own.summary.entry.dropped}).items() if dropped}

    def _plan(self, build: Build, domain: str, fast: bool) -> WriteShards:
        chunks = [chunk for chunk in self.plan_chunks(build, domain, build.result(self.merge, domain), fast) if chunk]
        return plan_layout(build.recipe.release.layout, chunks, self._dtype(build), self.format.columns)

    def _dtype(self, build: Build) -> str:
        limit = self.id_limit(build)
        dtype = self.format.dtype or build.recipe.dtype
        if limit - 1 > np.iinfo(dtype).max:
            raise MoleculeError(
                f'molecule.toml: dtype is "{dtype}", but the tokenizer has ids up to {limit - 1:,}. '
                'Set dtype = "int32".'
            )
        return dtype

    def _leaks(self, build: Build, domains: Sequence[str]) -> dict[str, str]:
        """The problem of each of these domains that trains on a validation record of any of them."""
        shards = {domain: build.result(self, domain).summary for domain in domains}
        if not any(summary.entry.val_documents for summary in shards.values()):
            return {}
        hashed = {
            domain: HashedDomain.plan(build.store, build.result(self.merge, domain).key, summary)
            for domain, summary in shards.items()
        }
        return build.runner.make_one(CheckSplits(hashed)).summary

    def _plan_checks(self, build: Build, domain: str) -> Sequence[Task[Findings]]:
        shards = build.result(self, domain)
        checked = CheckedDomain(
            merge=Stored(build.result(self.merge, domain).key),
            shards=Stored(shards.key),
            files=build.store.files(shards.key),
            ledger=self.ledger(build, domain),
            ledger_holders=list(map(Stored, self._ledger_holders(build, domain))),
            rows=self.rows,
            tokenizer=tokenizer_file(build),
            limits=Limits(self.id_limit(build), current_tokenizer(build).eos_id, MASK in self.format.columns),
        )
        return plan_checks(build.store, self._by_domain, checked, shards.summary)
