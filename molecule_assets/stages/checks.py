"""Checks of a domain's shards. Each is an asset check, and a blocking one that fails stops the release."""

from collections.abc import Callable, Iterable, Iterator

import msgspec

from molecule_assets.engine.inputs import Stored, StoredFile
from molecule_assets.engine.tasks import Task
from molecule_assets.errors import MoleculeError
from molecule_assets.release.manifest import MASK, SPLITS, ShardEntry
from molecule_assets.release.shard import Shard
from molecule_assets.release.verify import example_problems
from molecule_assets.stages.assemble import open_shard
from molecule_assets.stages.stage import CheckSpec, Findings
from molecule_assets.store.atomic import Draft
from molecule_assets.store.digests import FileDigest
from molecule_assets.store.objects import DamagedObject, Store


class Subject(msgspec.Struct, frozen=True):
    merge: Stored
    shards: Stored
    files: dict[str, FileDigest]  # so that a check passes for these bytes, and not for the shards' name
    ledger: ShardEntry
    tokenizer: StoredFile
    eos_id: int
    id_limit: int

    def open(self, store: Store) -> list[Shard]:
        return [open_shard(store, self.shards.key, split) for split in SPLITS]


class Check(CheckSpec, frozen=True):
    problems: Callable[[Store, Subject], Iterable[str]]


class CheckShards(Task[Findings], frozen=True):
    step, version, activity = "checks", 4, "Checking"
    checks: list[Check]
    subject: Subject

    def run(self, store: Store, draft: Draft) -> Findings:
        findings: Findings = {}
        for check in self.checks:
            try:
                findings[check.name] = list(check.problems(store, self.subject))
            except DamagedObject:
                raise
            except MoleculeError as error:
                findings[check.name] = [str(error).rstrip(".")]
        return findings

    def is_worth_storing(self, summary: Findings) -> bool:
        """A failure is looked at afresh each time."""
        return not any(summary[check.name] for check in self.checks if check.blocking)


def _example_problems(store: Store, subject: Subject) -> Iterator[str]:
    for shard in subject.open(store):
        yield from example_problems(shard, subject.id_limit, has_mask=f"train.{MASK}" in subject.files)


EXAMPLES_ARE_SOUND = Check(
    "examples_are_sound",
    "Sizes agree with the index, ids are in range, and every example has a label.",
    blocking=True,
    problems=_example_problems,
)
