"""Bring the merges up to date, and find from them what is still to be asked."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO

import msgspec

from molecule_assets.cleaning.annotators.where import plan_annotated
from molecule_assets.core.errors import MoleculeError
from molecule_assets.distilling.answers.check import METHODS
from molecule_assets.distilling.asking.judges import judges_of
from molecule_assets.distilling.asking.requests import TeacherModel, Wanted
from molecule_assets.distilling.asking.wanted import FindWanted, Tally
from molecule_assets.distilling.gold import borrowed_gold, has_golds
from molecule_assets.distilling.merge.final import TextMergeStage
from molecule_assets.distilling.merge.stage import TeacherMergeStage
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.tasks import Task
from molecule_assets.reading.discovery.build_sources import sources_of
from molecule_assets.recipe.project import Project
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store
from molecule_assets.store.refs import Ref, write_ref

WANTED_REF = "wanted"  # so that gc keeps the lists, and an `ask` with nothing new makes none


@dataclass(frozen=True)
class Plan:
    """Each Tally's list is open, so that it can be read while other builds have the store."""

    project: Project
    lists: list[tuple[Tally, IO[bytes]]]

    @property
    def tallies(self) -> list[Tally]:
        return [tally for tally, _ in self.lists]

    def wanted(self, teacher: str) -> Iterator[tuple[str, Wanted]]:
        """Each request with its domain, in the order in which a cap is best spent.

        Scores come first, since they let what is paid for be used, and last come requests that have failed before.
        """
        decode = msgspec.json.Decoder(Wanted).decode
        lists = sorted((pair for pair in self.lists if pair[0].teacher == teacher), key=lambda pair: not pair[0].judge)
        for has_failed in (False, True):
            for tally, file in lists:
                if tally.failed or not has_failed:
                    file.seek(0)
                    yield from (
                        (tally.domain, wanted) for wanted in map(decode, file) if wanted.has_failed == has_failed
                    )

    def journals(self) -> list[tuple[str, str]]:
        """Each domain and teacher for which there is something to send."""
        return list(dict.fromkeys((tally.domain, tally.teacher) for tally in self.tallies if tally.requests))


class KeepWanted(Task[int], frozen=True):
    step, version, activity, is_quick = "keep wanted", 1, "Finding what to ask", True
    tasks: list[FindWanted]

    def run(self, store: Store, draft: Draft) -> int:
        return len(self.tasks)


def make_plan(build: Build, domains: Sequence[str], closing: ExitStack) -> Plan:
    """Every domain is merged, even if only some are asked for, since any may hold out a prompt."""
    last = build.stage(TextMergeStage)
    for stage in [*build.text_stages_before(last), last]:
        build.run(stage.name)
    tasks = [task for domain in domains if (task := _task_for(build, domain))]
    with build.removing_damage():
        results = build.runner.make(tasks)
        write_ref(build.store, WANTED_REF, Ref(build.runner.make_one(KeepWanted(tasks)).key))
        lists: list[tuple[Tally, IO[bytes]]] = []
        for result in results:
            for number, tally in enumerate(result.summary):
                lists.append(
                    (tally, closing.enter_context(build.store.checked_path(result.key, str(number)).open("rb")))
                )
    return Plan(build.project, lists)


def _task_for(build: Build, domain: str) -> FindWanted | None:
    recipe = build.recipe
    entries, judges, select = recipe.domains[domain].ask, judges_of(recipe, domain), recipe.select_of(domain)
    _require_something_to_ask(build, domain)
    chunks = build.stage(TeacherMergeStage).chunks(build, domain)
    if not chunks or not (entries or judges):
        return None
    revise = build.stage(TextMergeStage).plan(build, domain)
    needs_golds = select and select.verify in METHODS and select.unchecked == "drop" and has_golds(build, domain)
    if needs_golds and any(entry.makes == "prompts" for entry in entries):
        raise MoleculeError(
            f'molecule.toml: domains.{domain}.ask has makes = "prompts", but such prompts have no gold, so their '
            'answers would be dropped as unchecked. Give them a domain of their own, or set select.unchecked = "keep".'
        )
    return FindWanted(
        domain,
        chunks,
        revise.merge,
        revise.changes,
        [(entry, TeacherModel.of(recipe, entry.teacher)) for entry in entries],
        judges,
        by_majority=bool(select and select.verify == "majority"),
        borrowed=borrowed_gold(build, domain),
        needs_golds=bool(needs_golds),
    )


def _require_something_to_ask(build: Build, domain: str) -> None:
    entries = build.recipe.domains[domain].ask
    has_prompts = any(source.is_prompts for source in sources_of(build).of(domain, "teacher"))
    has_prompts |= any(entry.makes == "prompts" for entry in entries)
    if any(entry.over == "prompts" for entry in entries) and not has_prompts:
        raise MoleculeError(
            f"molecule.toml: domains.{domain}.ask has no prompts to send. "
            f'Put them in data/prompts_{domain}.jsonl, or name their files, as in prompts = ["questions.jsonl"].'
        )
    for annotation in plan_annotated(build, domain, ["teacher"]):
        assert annotation.rule
        for row, _ in annotation.rule.drops({"teacher": [entry.teacher for entry in entries]}):
            raise MoleculeError(
                f"molecule.toml: domains.{domain} asks {entries[row].teacher}, but its where on teacher would drop "
                "every answer. Change one of them."
            )
    if any(entry.over == "raw" for entry in entries) and not sources_of(build).of(domain, "raw"):
        raise MoleculeError(
            f'molecule.toml: domains.{domain}.ask has over = "raw", but no documents. Put them in data/raw/{domain}/.'
        )
