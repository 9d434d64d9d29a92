"""A release's figures and samples, and one self-contained HTML page of them."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jinja2
import numpy as np

from molecule_assets.core.errors import place_in_words, printable
from molecule_assets.core.redaction import start_of, without_credentials
from molecule_assets.inspection.quality_plots import Plot, quality_plots
from molecule_assets.inspection.trace import origin_of
from molecule_assets.release.ledger import DroppedRecord
from molecule_assets.release.manifest import BIN, DomainEntry, Manifest, teachers_as_shown
from molecule_assets.release.reader import Release
from molecule_assets.tokenizing.display import labelled_runs

DROP_EXAMPLES = 3  # for each reason
SAMPLES = 2  # for each kind of shard
SAMPLE_CHARACTERS = 700


@dataclass(frozen=True)
class DomainShare:
    """A domain's share of the recipe's weights, and its share of the training tokens."""

    asked: float
    available: float


@dataclass(frozen=True)
class ReportSample:
    shard: str
    file: str
    line: int
    runs: list[tuple[str, bool]]  # text, and whether it carries labels


@dataclass(frozen=True)
class DropGroup:
    shard: str
    reason: str
    count: int
    examples: list[DroppedRecord]


@dataclass(frozen=True)
class DomainReport:
    name: str
    entry: DomainEntry
    share: DomainShare
    lengths: dict[int, int]  # how many documents have up to this many tokens, and more than half as many
    drops: list[DropGroup]
    samples: list[ReportSample]
    quality: list[Plot]


def shares_of(manifest: Manifest) -> dict[str, DomainShare]:
    weight = sum(domain.weight for domain in manifest.domains.values())
    tokens = sum(domain.tokens for domain in manifest.domains.values())
    return {
        name: DomainShare(domain.weight / weight, domain.tokens / max(1, tokens))
        for name, domain in manifest.domains.items()
    }


def report_domains(release: Release) -> list[DomainReport]:
    return [
        DomainReport(
            name,
            release.domain(name),
            share,
            _lengths(release, name),
            _drops(release, name),
            _samples(release, name),
            quality_plots(release, name),
        )
        for name, share in shares_of(release.contents).items()
    ]


def render_report(release: Release, domains: list[DomainReport]) -> str:
    """The report as one HTML page. Every value is escaped, and the page's own policy forbids scripts and requests."""
    environment = jinja2.Environment(
        autoescape=True, finalize=_shown, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"number": "{:,}".format, "percent": "{:.1%}".format}
    page = environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8"))
    ledgers = [ledger for domain in domains for ledger in domain.entry.examples.items()]
    figures_of = partial(_figures_of, cut_kinds=sorted({kind for kind, ledger in ledgers if ledger.truncated}))
    figures = [figures_of(domain.entry) for domain in domains]
    totals = {name: sum(domain_figures[name] for domain_figures in figures) for name in figures[0]}
    helpers = {"place": place_in_words, "figures_of": figures_of, "teachers_as_shown": teachers_as_shown}
    return printable(page.render(id=release.id, manifest=release.contents, domains=domains, totals=totals, **helpers))


def _shown(value: object) -> object:
    """A value without any credential. A release from an earlier version may quote one in a warning or a drop."""
    return without_credentials(value) if type(value) is str else value


def _figures_of(entry: DomainEntry, cut_kinds: list[str]) -> dict[str, int]:
    sizes = {"read": entry.read, "kept": entry.kept, "tokens": entry.tokens, "validation tokens": entry.val_tokens}
    examples = {kind: ledger.kept for kind, ledger in entry.examples.items()}
    return sizes | examples | {f"{kind} truncated": entry.ledger(kind).truncated for kind in cut_kinds}


def _lengths(release: Release, domain: str) -> dict[int, int]:
    powers = np.ceil(np.log2(release.documents(domain).lengths())).astype(int)
    return {2**power: count for power, count in enumerate(np.bincount(powers).tolist()) if power >= powers.min()}


def _drops(release: Release, domain: str) -> list[DropGroup]:
    groups = []
    for kind in release.contents.shards:
        examples: dict[str, list[DroppedRecord]] = defaultdict(list)
        for drop in release.dropped(domain, kind):
            if len(examples[drop.reason]) < DROP_EXAMPLES:
                examples[drop.reason].append(drop)
        counts = release.domain(domain).ledger(kind).dropped
        groups += [DropGroup(kind, reason, count, examples[reason]) for reason, count in counts.items()]
    return sorted(groups, key=lambda group: -group.count)


def _samples(release: Release, domain: str) -> list[ReportSample]:
    samples = []
    for kind in release.contents.shards:
        count = len(release.shard(kind, domain, "train"))
        for row in np.linspace(0, count - 1, min(count, SAMPLES), dtype=int).tolist():
            origin = origin_of(release, kind, domain, "train", row)
            runs = [(origin.text, False)] if kind == BIN else labelled_runs(release, kind, domain, "train", row)
            cut = [(start_of(text, SAMPLE_CHARACTERS), labelled) for text, labelled in runs]
            samples.append(ReportSample(origin.shard, origin.file, origin.line, cut))
    return samples
