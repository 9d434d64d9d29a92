"""The stage that decides: which of a domain's records are kept, and in which split, by that domain alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from molecule_assets.cleaning.apply_rules import AnnotatedChunk
from molecule_assets.cleaning.deciding.verdicts import LOST_PAIRS_FILE, Merge, kept_records
from molecule_assets.cleaning.stages.columns import annotated_chunks, forgetting_failures
from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.records import text_of
from molecule_assets.distilling.gold import borrowed_gold
from molecule_assets.distilling.merge.task import MergeDomain
from molecule_assets.distilling.pass_rates import RATES_FILE
from molecule_assets.engine.inputs import Stored, StoredFile
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.drops import drop_examples, drop_metadata
from molecule_assets.engine.stages.stage import Metadata, Stage, at_most
from molecule_assets.engine.tasks import Result
from molecule_assets.release.manifest import BIN, ledger_name
from molecule_assets.release.teachers import grouped, teachers_as_shown

TEACHERS_SHOWN = 50


@dataclass(frozen=True, kw_only=True)
class DomainMergeStage(Stage[Merge]):
    """Merges each domain alone, as text and speech both are."""

    ledger: ClassVar[str]  # the kind of shard whose ledger lists what this drops
    headline = ("read", "kept", "dropped", "val_records", "pairs", "unanswered", "dropped_by_reason")

    def chunks(self, build: Build, domain: str) -> list[AnnotatedChunk]:
        return annotated_chunks(build, self, domain)

    def lost_pairs(self, build: Build, domain: str) -> StoredFile:
        """The file that lists the records whose own rejected answer a filter drops."""
        return StoredFile.of(build.store, build.result(self, domain).key, LOST_PAIRS_FILE)

    def rates(self, build: Build, domain: str) -> StoredFile | None:
        """The file with each record's prompt's samples, where answers are checked."""
        return None

    def describe(self, build: Build, domain: str, result: Result[Merge]) -> Metadata:
        merge = result.summary
        teachers = grouped(merge.teachers)
        rows = zip(teachers, teachers_as_shown(list(teachers.values())), strict=True)
        figures: Metadata = {}
        if teachers:
            figures["teachers"] = at_most([{"teacher": name, **row} for name, row in rows], TEACHERS_SHOWN)
        if merge.unanswered is not None:
            figures |= {"pairs": merge.pairs, "unanswered": merge.unanswered}
        return {
            "read": merge.read,
            "kept": merge.kept,
            **drop_metadata(merge.dropped),
            "val_records": merge.val_records,
            **figures,
            **drop_examples(build, {result.key: merge.dropped}, ledger_name(domain, self.ledger)),
            "preview": build.preview(text_of(next(kept_records(build.store, Stored(result.key)), ""))),
        }


class TeacherMergeStage(DomainMergeStage):
    """The merge of teacher and raw data, to which `[select]` and `[dedup]` apply."""

    ledger = BIN

    def plan(self, build: Build, domain: str) -> MergeDomain:
        recipe = build.recipe
        _require_a_check_for_pass_rates(build, domain)
        threshold = recipe.dedup.threshold if recipe.dedup.near else None
        chunks, select = self.chunks(build, domain), recipe.select_of(domain)
        return MergeDomain(chunks, select, threshold, recipe.val_fraction, borrowed_gold(build, domain))

    def make(self, build: Build, domains: Sequence[str]) -> list[Result[Merge]]:
        tasks = [self.plan(build, domain) for domain in domains]
        with forgetting_failures(build, [chunk for task in tasks for chunk in task.chunks]):
            return build.runner.make(tasks)

    def rates(self, build: Build, domain: str) -> StoredFile | None:
        select = build.recipe.select_of(domain)
        if not (select and select.verify):
            return None
        return StoredFile.of(build.store, build.result(self, domain).key, RATES_FILE)


def _require_a_check_for_pass_rates(build: Build, domain: str) -> None:
    """The project's `pass_rate` leaves alone a domain with no `verify`, if it serves another."""
    select = build.recipe.select_of(domain)
    if select is None or select.pass_rate is None or select.verify:
        return
    is_inherited = build.recipe.select and build.recipe.select.pass_rate == select.pass_rate
    others = map(build.recipe.select_of, build.project.domains)
    if not is_inherited or not any(other and other.verify for other in others):
        raise MoleculeError(
            f"molecule.toml: {domain} has a pass_rate, but nothing checks its answers. Set verify under [select]."
        )
