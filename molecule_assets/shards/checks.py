"""Checks of a domain's shards. Each is an asset check, and a blocking one that fails stops the release."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import msgspec

from molecule_assets.core.errors import MoleculeError
from molecule_assets.engine.grouping import stable_groups
from molecule_assets.engine.inputs import Stored, StoredFile
from molecule_assets.engine.stages.stage import CheckSpec, Findings
from molecule_assets.engine.tasks import Task
from molecule_assets.release.manifest import SPLITS, ShardEntry
from molecule_assets.release.segments import Segment
from molecule_assets.release.shard import Shard
from molecule_assets.release.verify import example_problems
from molecule_assets.shards.assemble import Shards, open_shard
from molecule_assets.store.atomic import Draft
from molecule_assets.store.digests import FileDigest
from molecule_assets.store.objects import DamagedObject, Store

SEGMENTS_IN_A_TASK = 16  # on average


class Limits(msgspec.Struct, frozen=True):
    id_limit: int
    eos_id: int
    has_mask: bool


class Subject(msgspec.Struct, frozen=True):
    merge: Stored
    shards: Stored
    files: dict[str, FileDigest]  # so that a check passes for these bytes, and not for the shards' name
    ledger: ShardEntry
    tokenizer: StoredFile
    limits: Limits

    def open(self, store: Store) -> list[Shard]:
        return [open_shard(store, self.shards.key, split) for split in SPLITS]


class Check(CheckSpec, frozen=True):
    """Of a domain as a whole."""

    problems: Callable[[Store, Subject], Iterable[str]]


class TokenCheck(CheckSpec, frozen=True):
    """One that a shard passes if each of its segments does, so that a segment is checked only once."""

    problems: Callable[[Shard, Limits], Iterable[str]]


class _Checking(Task[Findings], frozen=True):
    activity = "Checking"
    checks: Sequence[Check | TokenCheck]

    def problems_of(self, store: Store, check: Check | TokenCheck) -> Iterable[str]:
        raise NotImplementedError

    def run(self, store: Store, draft: Draft) -> Findings:
        findings: Findings = {}
        for check in self.checks:
            try:
                findings[check.name] = list(self.problems_of(store, check))
            except DamagedObject:
                raise
            except MoleculeError as error:
                findings[check.name] = [str(error).rstrip(".")]
        return findings

    def is_worth_storing(self, summary: Findings) -> bool:
        """A failure is looked at afresh each time."""
        return not any(summary[check.name] for check in self.checks if check.blocking)


class CheckShards(_Checking, frozen=True):
    step, version = "checks", 5
    subject: Subject

    def problems_of(self, store: Store, check: Check | TokenCheck) -> Iterable[str]:
        if isinstance(check, Check):
            return check.problems(store, self.subject)
        return (one for shard in self.subject.open(store) for one in check.problems(shard, self.subject.limits))


class CheckSegments(_Checking, frozen=True):
    step, version = "check segments", 1
    segments: list[tuple[StoredFile, int, int]]  # with their tokens and documents
    dtype: str
    columns: dict[str, str]
    limits: Limits

    def problems_of(self, store: Store, check: Check | TokenCheck) -> Iterator[str]:
        assert isinstance(check, TokenCheck)
        for file, tokens, documents in self.segments:
            path = store.path(file.holder) / file.name
            segment = Segment(path, self.dtype, tokens, documents, path, columns=self.columns)
            yield from check.problems(segment, self.limits)


def plan_checks(checks: Sequence[Check | TokenCheck], subject: Subject, shards: Shards) -> list[_Checking]:
    if shards.segments is None:
        return [CheckShards(checks, subject)]
    segments = [
        (StoredFile(one.key, split, one.entry.digest), one.entry.tokens, one.entry.documents)
        for split, own in shards.segments.items()
        for one in own
    ]
    groups = stable_groups(segments, lambda one: one[0].digest, lambda one: 1 / SEGMENTS_IN_A_TASK)
    of_tokens, of_whole = ([one for one in checks if isinstance(one, kind)] for kind in (TokenCheck, Check))
    tasks: list[_Checking] = [CheckShards(of_whole, subject)] if of_whole else []
    return tasks + [CheckSegments(of_tokens, own, shards.dtype, shards.columns, subject.limits) for own in groups]


def _example_problems(shard: Shard, limits: Limits) -> Iterator[str]:
    return example_problems(shard, limits.id_limit, limits.has_mask)


EXAMPLES_ARE_SOUND = TokenCheck(
    "examples_are_sound",
    "Sizes agree with the index, ids are in range, and every example has a label.",
    blocking=True,
    problems=_example_problems,
)
