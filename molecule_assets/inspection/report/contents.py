"""All that the report says, as data. `report --json` prints it."""

from dataclasses import dataclass

from molecule_assets.inspection.report.answers import Checking, checking_of
from molecule_assets.inspection.report.drops import DropGroup, FunnelStep, drop_groups, funnel_of
from molecule_assets.inspection.report.excerpts import Room
from molecule_assets.inspection.report.lengths import Lengths, document_lengths, lengths_of
from molecule_assets.inspection.report.mix import Mix, mix_of
from molecule_assets.inspection.report.pairs import Pair, pairs_of
from molecule_assets.inspection.report.samples import Sample, samples_of
from molecule_assets.inspection.report.stored import StoredDomain, stored_domains
from molecule_assets.inspection.report.thresholds import ThresholdReport, thresholds_of
from molecule_assets.release.manifest import DomainEntry
from molecule_assets.release.reader import Release
from molecule_assets.release.totals import RECORD_KINDS, ledger_of, totals_by_domain, totals_of


@dataclass(frozen=True)
class DomainReport:
    name: str
    entry: DomainEntry
    totals: dict[str, int]
    funnel: list[FunnelStep]
    drops: list[DropGroup]
    checking: Checking | None
    pairs: list[Pair]
    thresholds: list[ThresholdReport]
    examples: list[Lengths]
    lengths: dict[int, int]  # of its documents
    samples: list[Sample]


@dataclass(frozen=True)
class Report:
    totals: dict[str, int]
    funnel: list[FunnelStep]
    mix: Mix | None
    domains: list[DomainReport]
    has_the_store: bool  # without which it quotes no dropped record


def report_of(release: Release, tokens: int | None = None) -> Report:
    """`tokens` is the length of the run whose epochs it gives."""
    stored = stored_domains(release)
    by_domain = totals_by_domain(release.contents)
    sharing = max(1, sum(bool(totals["read"]) for totals in by_domain.values()))
    return Report(
        totals_of(release.contents),
        funnel_of(ledger_of(release.contents.domains.values(), *RECORD_KINDS)),
        mix_of(release, tokens),
        [_domain(release, name, totals, stored.get(name), Room(sharing)) for name, totals in by_domain.items()],
        has_the_store=bool(stored),
    )


def _domain(
    release: Release, name: str, totals: dict[str, int], stored: StoredDomain | None, room: Room
) -> DomainReport:
    entry = release.domain(name)
    return DomainReport(
        name,
        entry,
        totals,
        funnel=funnel_of(ledger_of([entry], *RECORD_KINDS)),
        drops=drop_groups(release, name, stored, room.examples),
        pairs=pairs_of(release, name, stored, room),  # first, since they must be whole
        checking=checking_of(release, name, stored, room) if stored else None,
        thresholds=thresholds_of(release, name, stored, room),
        examples=lengths_of(release, name),
        lengths=document_lengths(release, name),
        samples=samples_of(release, name, room.examples),
    )
