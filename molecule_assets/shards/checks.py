"""Checks of a domain's shards. Each is an asset check, and a blocking one that fails stops the release."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import msgspec

from molecule_assets.core.errors import MoleculeError
from molecule_assets.engine.grouping import stable_groups
from molecule_assets.engine.inputs import Stored, StoredFile
from molecule_assets.engine.stages.stage import CheckSpec, Findings
from molecule_assets.engine.tasks import Task
from molecule_assets.release.manifest import SPLITS, ShardEntry
from molecule_assets.release.shard import Shard
from molecule_assets.release.verify import example_problems
from molecule_assets.shards.layouts import Shards, StoredPiece
from molecule_assets.store.atomic import Draft
from molecule_assets.store.digests import FileDigest
from molecule_assets.store.objects import DamagedObject, Store

PIECES_IN_A_TASK = 16  # on average


class Limits(msgspec.Struct, frozen=True):
    id_limit: int
    eos_id: int
    has_mask: bool


class CheckedDomain(msgspec.Struct, frozen=True):
    """What a check of a whole domain is given."""

    merge: Stored
    shards: Stored
    files: dict[str, FileDigest]  # so that a check passes for these bytes, and not for the shards' name
    ledger: ShardEntry
    ledger_holders: list[Stored]  # whose files list its drops, one after another
    rows: str  # what the ledger counts, such as "records"
    tokenizer: StoredFile
    limits: Limits

    def open(self, store: Store) -> list[Shard]:
        """Its shard of each split."""
        shards = store.summary(self.shards.key, Shards)
        return [shards.open(store, split) for split in SPLITS]


class Check(CheckSpec, frozen=True):
    """A check of a domain as a whole."""

    problems: Callable[[Store, CheckedDomain], Iterable[str]]


class TokenCheck(CheckSpec, frozen=True):
    """A check that a shard passes if each of its pieces does, so that an unchanged piece is not checked again."""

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
        """Whether every blocking check passed. A failure is looked at afresh each time."""
        return not any(summary[check.name] for check in self.checks if check.blocking)


class CheckDomain(_Checking, frozen=True):
    step, version = "checks", 7
    domain: CheckedDomain

    def problems_of(self, store: Store, check: Check | TokenCheck) -> Iterable[str]:
        assert isinstance(check, Check)
        return check.problems(store, self.domain)


class CheckPieces(_Checking, frozen=True):
    step, version = "check pieces", 1
    pieces: list[StoredPiece]
    dtype: str
    columns: dict[str, str]
    limits: Limits

    def problems_of(self, store: Store, check: Check | TokenCheck) -> Iterator[str]:
        assert isinstance(check, TokenCheck)
        for piece in self.pieces:
            yield from check.problems(piece.open(store, self.dtype, self.columns), self.limits)


def plan_checks(
    store: Store, checks: Sequence[Check | TokenCheck], domain: CheckedDomain, shards: Shards
) -> list[_Checking]:
    """A task for the checks of the whole domain, and one for each group of its pieces."""
    domain_checks = [check for check in checks if isinstance(check, Check)]
    token_checks = [check for check in checks if isinstance(check, TokenCheck)]
    tasks: list[_Checking] = [CheckDomain(domain_checks, domain)] if domain_checks else []
    for pieces in stable_groups(shards.pieces(store), lambda piece: piece.digests[0], _chance_to_end_a_task):
        tasks.append(CheckPieces(token_checks, pieces, shards.dtype, shards.columns, domain.limits))
    return tasks


def _chance_to_end_a_task(piece: StoredPiece) -> float:
    """A flat domain's two shards always share one."""
    return 1 / PIECES_IN_A_TASK if piece.is_segment else 0


def _example_problems(shard: Shard, limits: Limits) -> Iterator[str]:
    return example_problems(shard, limits.id_limit, limits.has_mask)


EXAMPLES_ARE_SOUND = TokenCheck(
    "examples_are_sound",
    "Sizes agree with the index, ids are in range, and every example has a label.",
    blocking=True,
    problems=_example_problems,
)
