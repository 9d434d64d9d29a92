"""`held_out`: gather the project's held-out records, and find what they and the other domains change in each domain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from molecule_assets.cleaning.deciding.verdicts import HELD_OUT, Merge
from molecule_assets.cleaning.holding_out.held import HELD_FILE, CollectHeld, GatherHeld
from molecule_assets.cleaning.holding_out.match import CHANGES_FILE, MatchHeld
from molecule_assets.cleaning.holding_out.overlap import ComparedDomain, CompareDomains
from molecule_assets.core.errors import place_in_words
from molecule_assets.engine.inputs import Stored, StoredFile
from molecule_assets.engine.stages.build import WHOLE_PROJECT, Build, ref_name
from molecule_assets.engine.stages.contents import Contents
from molecule_assets.engine.stages.drops import DROPS_SHOWN
from molecule_assets.engine.stages.stage import Metadata, Stage
from molecule_assets.engine.tasks import Result, Task
from molecule_assets.release.ledger import LEDGER_FILE, some_drops
from molecule_assets.store.atomic import Draft
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store

# A record that joins validation is held out in its turn. In the last round, what matches one is dropped.
ROUNDS = 3


class HoldOuts(msgspec.Struct, frozen=True):
    fingerprint: str  # a digest of the merges and the settings that it was made from
    merges: dict[str, str]  # the key of each, by the name of its ref
    changes: dict[str, list[StoredFile]]  # likewise
    holders: list[Stored]  # of those files
    held_records: int
    shared: dict[str, dict[str, int]]  # as in Overlap


class ListHoldOuts(Task[HoldOuts], frozen=True):
    step, version, activity, is_quick = "hold-outs", 1, "Holding out", True
    hold_outs: HoldOuts

    def run(self, store: Store, draft: Draft) -> HoldOuts:
        return self.hold_outs


@dataclass(frozen=True, kw_only=True)
class HeldOutStage(Stage[HoldOuts]):
    """Its deps are the stages that merge each domain alone. Each round is planned from the last one's results."""

    per_domain = False
    runs_when_needed = True

    def make(self, build: Build, domains: Sequence[str]) -> list[Result[HoldOuts]]:
        changes: dict[str, list[StoredFile]] = {}
        held_records = 0
        shared: dict[str, dict[str, int]] = {}
        for stage, merges in self._merges(build):
            is_speech = stage.only_with == "speech"
            found: dict[str, list[StoredFile]] = {domain: [] for domain in merges}
            held_records += _hold_out(build, merges, found, is_speech=is_speech)
            if not is_speech:
                shared = _compare(build, merges, found)
            changes |= {ref_name(stage.name, domain): files for domain, files in found.items() if files}
        holders = [Stored(key) for key in sorted({file.holder for files in changes.values() for file in files})]
        hold_outs = HoldOuts(self._fingerprint(build), self._keys(build), changes, holders, held_records, shared)
        return build.runner.make([ListHoldOuts(hold_outs)])

    def is_current(self, build: Build, domain: str, result: Result[HoldOuts]) -> bool:
        return result.summary.fingerprint == self._fingerprint(build)

    def is_behind(self, build: Build) -> bool:
        result = build.result_if_built(self)
        if result is None or not self.is_current(build, WHOLE_PROJECT, result):
            return True
        for stage in self._revising(build):
            for domain in build.results_built(stage.deps[0]):
                revised = build.result_if_built(stage, domain)
                if revised is None or not stage.is_current(build, domain, revised):
                    return True
        return False

    def describe(self, build: Build, domain: str, result: Result[HoldOuts]) -> Metadata:
        order = build.project.domains.index
        overlap = [
            {"domain": first, "other domain": second, "shared texts": count}
            for first, others in result.summary.shared.items()
            for second, count in others.items()
            if order(first) < order(second)
        ]
        revising = self._revising(build)
        merges = [(stage.group, *built) for stage in revising for built in build.results_built(stage).items()]
        drops = [
            {"domain": name, "where": place_in_words(drop.file, drop.line, drop.sample), "detail": drop.detail}
            for _, name, merge in merges
            if HELD_OUT in merge.summary.dropped
            for drop in some_drops(build.store.path(merge.key) / LEDGER_FILE, HELD_OUT, DROPS_SHOWN)
        ]
        return {
            "held_out_records": result.summary.held_records,
            "domains": [{"domain": name, "data": group, **_figures(merge.summary)} for group, name, merge in merges],
            "first_drops": drops,
            "shared_texts": sum(sum(others.values()) for others in result.summary.shared.values()) // 2,
            "overlap": overlap,
        }

    def contribute(self, build: Build, domain: str, result: Result[HoldOuts], contents: Contents) -> None:
        contents.shared_texts = result.summary.shared

    def _merges(self, build: Build) -> list[tuple[Stage[Any], dict[str, Result[Merge]]]]:
        """Those that have been built. A release needs them all, and then this stage is out of date without one."""
        return [(stage, build.results_built(stage)) for stage in build.upstream(self, Stage)]

    def _revising(self, build: Build) -> list[Stage[Any]]:
        """Its parts, which apply the changes to each domain. The first dep of each is the merge that it revises."""
        return [stage for stage in build.stages_of(Stage) if stage.part_of is type(self)]

    def _keys(self, build: Build) -> dict[str, str]:
        return {
            ref_name(stage.name, domain): merge.key
            for stage, merges in self._merges(build)
            for domain, merge in merges.items()
        }

    def _fingerprint(self, build: Build) -> str:
        return key_of(list(self._keys(build).items()), build.recipe.dedup.across_domains)


def _hold_out(
    build: Build, merges: dict[str, Result[Merge]], changes: dict[str, list[StoredFile]], *, is_speech: bool
) -> int:
    """Add each domain's files to `changes`. Returns how many records are held out."""
    store, dedup = build.store, build.recipe.dedup
    holding = [merge for merge in merges.values() if merge.summary.val_records or merge.summary.declares_held_out]
    gathered = build.runner.make([GatherHeld(Stored(merge.key), is_speech) for merge in holding])
    counts = {result.key: result.summary for result in gathered}
    domains = [domain for domain, merge in merges.items() if merge.summary.read]
    # A lone domain's near dedup has left no near copy of a record that it keeps.
    needs_near = dedup.near and (len(domains) > 1 or any(merge.summary.declares_held_out for merge in holding))
    threshold = dedup.threshold if needs_near else None
    total = 0
    for number in range(1, ROUNDS + 1):
        files = [StoredFile.of(store, key, HELD_FILE) for key, count in counts.items() if count]
        if not files:
            break
        collected = build.runner.make_one(CollectHeld(files))
        total += collected.summary
        held = StoredFile.of(store, collected.key, HELD_FILE)
        tasks = [
            MatchHeld(Stored(merges[domain].key), is_speech, held, threshold, list(changes[domain]), number < ROUNDS)
            for domain in domains
        ]
        results = build.runner.make(tasks)
        for domain, result in zip(domains, results, strict=True):
            if result.summary.changes:
                changes[domain].append(StoredFile.of(store, result.key, CHANGES_FILE))
        counts = {result.key: result.summary.joined for result in results}
    return total


def _compare(
    build: Build, merges: dict[str, Result[Merge]], changes: dict[str, list[StoredFile]]
) -> dict[str, dict[str, int]]:
    """Count the texts that the domains share, and add to `changes` the copies that go."""
    domains = [
        ComparedDomain(domain, Stored(merge.key), list(changes[domain]))
        for domain, merge in merges.items()
        if merge.summary.kept
    ]
    if len(domains) < 2:
        return {}
    compared = build.runner.make_one(CompareDomains(domains, build.recipe.dedup.across_domains))
    for domain in compared.summary.with_copies:
        changes[domain].append(StoredFile.of(build.store, compared.key, domain))
    return compared.summary.shared


def _figures(merge: Merge) -> dict[str, int]:
    return {
        "kept": merge.kept,
        "in validation": merge.val_records,
        "dropped as held_out": merge.dropped.get(HELD_OUT, 0),
    }
