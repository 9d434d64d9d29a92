"""Each domain's merge once the project's held-out records are out of it, and what a release takes from that."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from molecule_assets.cleaning.deciding.verdicts import CHECK_TIMEOUT, UNJUDGED, Merge, load_lost_pairs
from molecule_assets.cleaning.holding_out.revise import ReviseMerge
from molecule_assets.cleaning.holding_out.stage import HeldOutStage
from molecule_assets.cleaning.stages.rewrite import rewritten_corpora
from molecule_assets.core.errors import MoleculeError, counted
from molecule_assets.distilling.gold import borrowed_gold
from molecule_assets.distilling.merge.dropped_ids import add_ledger
from molecule_assets.distilling.merge.released_records import release_chunks
from molecule_assets.distilling.merge.stage import DomainMergeStage
from molecule_assets.engine.inputs import Stored
from molecule_assets.engine.stages.build import Build, ref_name
from molecule_assets.engine.stages.contents import Contents
from molecule_assets.engine.stages.stage import Stage
from molecule_assets.engine.tasks import Result
from molecule_assets.reading.discovery.build_sources import sources_of
from molecule_assets.release.ledger import UNANSWERED_INDEX_FILE
from molecule_assets.release.manifest import ReadingEntry, SourceEntry, unanswered_index_name
from molecule_assets.store.public_names import is_outside

FILES_NAMED = 5
WHAT_MAKES_A_PAIR = (
    "A prompt needs a kept answer, and another that passes the filters and states a wrong result, is marked bad, or "
    "is left out by keep for a worse number in the first column of by."
)


@dataclass(frozen=True, kw_only=True)
class MergeStage(Stage[Merge]):
    """A domain's merge as every later stage sees it: with what `held_out` changes, which is usually nothing."""

    def alone(self, build: Build) -> DomainMergeStage:
        (stage,) = build.upstream(self, DomainMergeStage)
        return stage

    def applies(self, build: Build, domain: str) -> bool:
        return self.alone(build).applies(build, domain)

    def run(self, build: Build, domains: Sequence[str]) -> dict[str, Result[Merge]]:
        """Run for those domains that have been merged, since a run may cover only some."""
        merged = build.result(HeldOutStage).summary.merges
        return super().run(build, [name for name in domains if ref_name(self.alone(build).name, name) in merged])

    def make(self, build: Build, domains: Sequence[str]) -> list[Result[Merge]]:
        tasks = {domain: self.plan(build, domain) for domain in domains}
        changed = {domain: task for domain, task in tasks.items() if task.changes}
        revised = dict(zip(changed, build.runner.make(list(changed.values())), strict=True))
        return [revised.get(domain) or build.result(self.alone(build), domain) for domain in domains]

    def plan(self, build: Build, domain: str) -> ReviseMerge:
        alone = self.alone(build)
        changes = build.result(HeldOutStage).summary.changes.get(ref_name(alone.name, domain), [])
        return ReviseMerge(Stored(build.result(alone, domain).key), changes)

    def is_current(self, build: Build, domain: str, result: Result[Merge]) -> bool:
        task = self.plan(build, domain)
        return result.key == (task.key if task.changes else task.merge.key)

    def contribute(self, build: Build, domain: str, result: Result[Merge], contents: Contents) -> None:
        alone = self.alone(build)
        add_ledger(build, domain, alone.ledger, result, contents)
        corpora = rewritten_corpora(build, alone, domain)
        audio = (name for corpus in corpora if corpus.kind == "speech" for name in corpus.inputs)
        names = contents.names if any(map(is_outside, audio)) else None
        columns = [
            [step.annotated for step in chunk.steps if step.annotated and step.is_released]
            for chunk in alone.chunks(build, domain)
        ]
        lost_pairs = load_lost_pairs(build.store, alone.lost_pairs(build, domain))
        rates = alone.rates(build, domain)
        borrowed = borrowed_gold(build, domain) if rates else None
        released = iter(release_chunks(build, result, columns, contents, names, lost_pairs.keys(), rates, borrowed))
        for corpus in corpora:
            for file in corpus.files:
                digests = list(islice(released, len(file.chunks)))
                records = [chunk.records for chunk in digests]
                its_columns = [chunk.columns for chunk in digests] if any(chunk.columns for chunk in digests) else []
                for name, _, how, rows in file.members():
                    layout = how.layout.format, how.layout.compression, how.layout.encoding
                    readings = [ReadingEntry(reading.shape, reading.parts) for reading in how.readings]
                    source = SourceEntry(name, corpus.kind, *layout, how.shapes, rows, records, its_columns, readings)
                    contents.add_source(domain, alone.ledger, source)


class TextMergeStage(MergeStage):
    """The records that a domain's text shards are made from."""

    def announce(self, build: Build, domain: str, summary: Merge) -> None:
        select = build.recipe.select_of(domain)
        if summary.unanswered:
            prompts = counted(summary.unanswered, "prompt")
            build.notice(f"{domain}: no good answer is left for {prompts}. See {domain}.unanswered.jsonl.")
        if summary.gold_conflicts:
            build.notice(
                f"{domain}: the sources disagree on the gold for {counted(summary.gold_conflicts, 'prompt')}, as at "
                f"{' and '.join(summary.first_gold_conflict)}. Each row is checked against its own. Correct one."
            )
        unchecked = sum(teacher.unchecked for teacher in summary.teachers.values())
        if select and select.verify and unchecked:
            lack = "a majority" if select.verify == "majority" else f'a gold that verify = "{select.verify}" can use'
            fate = "went as" if "unchecked" in summary.dropped else "stayed"
            build.notice(f"{domain}: {counted(unchecked, 'answer')} {fate} unchecked, for lack of {lack}.")
        if UNJUDGED in summary.dropped:
            records = counted(summary.dropped[UNJUDGED], "record")
            build.notice(
                f"{domain}: {records} left out as unjudged. {domain}.dropped.jsonl says why each has no score."
            )
        if CHECK_TIMEOUT in summary.dropped:
            answers = counted(summary.dropped[CHECK_TIMEOUT], "answer")
            build.notice(
                f"{domain}: the check ran out of time on {answers}, dropped as {CHECK_TIMEOUT} "
                f"and in no pair. A later build tries again. See {domain}.dropped.jsonl."
            )
        if select and select.pairs and summary.teachers and not summary.pairs:
            build.notice(f"{domain}: pairs = true gave no pair. {WHAT_MAKES_A_PAIR}")

    def contribute(self, build: Build, domain: str, result: Result[Merge], contents: Contents) -> None:
        super().contribute(build, domain, result, contents)
        contents.teachers[domain] = result.summary.teachers
        if result.summary.unanswered is not None:
            contents.add_unanswered(domain, result.summary.unanswered, result.key)
        if result.summary.unanswered:
            alone = build.result(self.alone(build), domain)
            contents.link(unanswered_index_name(domain), alone.key, UNANSWERED_INDEX_FILE)


def require_records(build: Build) -> None:
    """Stop a build that would have nothing at all to train on."""
    merges = [build.result(TextMergeStage, domain).summary for domain in build.project.domains]
    manifests = [source.path for domain in build.project.domains for source in sources_of(build).of(domain, "speech")]
    if any(merge.kept or merge.prompts_alone for merge in merges) or any(path.stat().st_size for path in manifests):
        return
    reasons = ", ".join(sorted({reason for merge in merges for reason in merge.dropped}))
    files = sorted({file for merge in merges for chunk in merge.chunks for file in chunk.files})
    named = ", ".join(files[:FILES_NAMED])
    cause = f"every record of {named} was dropped ({reasons})" if reasons else "its files are empty"
    fix = "To have them judged, run: molecule-assets ask" if UNJUDGED in reasons else "Add records and build again."
    raise MoleculeError(f"{build.project.root}: has no data to build from: {cause}. {fix}")
