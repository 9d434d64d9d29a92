"""What needs attention, with which the report opens."""

from collections.abc import Iterator
from typing import NamedTuple

from molecule_assets.core.errors import counted
from molecule_assets.inspection.report.contents import DomainReport, Report
from molecule_assets.mixing.planning import HEAVY_EPOCHS
from molecule_assets.release.ledger import heavy_loss
from molecule_assets.release.manifest import BIN, PREFERENCE, Manifest
from molecule_assets.release.teachers import grouped
from molecule_assets.release.totals import RECORD_KINDS, SPEECH, lacks_validation

NOTABLE = 0.05  # the share from which a threshold's cost, or that of max_length, is pointed out
MANY_NEVER_RIGHT = 0.2
LEAST_ANSWERS = 10  # to judge a teacher by
ROWS = {BIN: "records", "sft": "conversations for SFT", PREFERENCE: "pairs", SPEECH: "speech rows"}


class Finding(NamedTuple):
    domain: str  # empty for one about the whole release
    text: str
    section: str | None = None  # the id of the part of the page that shows more


def findings_of(manifest: Manifest, report: Report) -> list[Finding]:
    findings = [finding for domain in report.domains for finding in _of_a_domain(domain)]
    if report.mix:
        run = "one pass over the text" if report.mix.is_one_pass else f"{report.mix.tokens:,} tokens"
        findings += [
            Finding(plan.domain, f"The mix repeats it {plan.epochs:,.1f} times in {run}.", "mix")
            for plan in report.mix.plans
            if plan.epochs > HEAVY_EPOCHS
        ]
    findings += [Finding("", warning.in_words()) for warning in manifest.warnings]
    small = [
        domain.name
        for domain in report.domains
        if any(lacks_validation(domain.entry.ledger(kind), manifest.val_fraction) for kind in RECORD_KINDS)
    ]
    if small:
        problem = f"The validation split is too small for a loss to mean anything in {', '.join(small)}"
        findings.append(Finding("", f"{problem}. Raise val_fraction."))
    return findings + [Finding("", warning, "tokenizer") for warning in manifest.tokenizer.warnings]


def _of_a_domain(domain: DomainReport) -> Iterator[Finding]:
    name, entry = domain.name, domain.entry
    if entry.weight and not domain.totals["tokens"]:
        yield Finding(name, "It has no training data.", "drops" if domain.drops else None)
    too_long = {lengths.kind: lengths for lengths in domain.examples}
    for kind in (BIN, *entry.examples):
        ledger = entry.ledger(kind)
        loss = heavy_loss(ledger.read, ledger.dropped, ROWS.get(kind, f"{kind} examples"))
        if loss and not (kind in too_long and set(ledger.dropped) == {"too_long"}):
            yield Finding(name, f"It {loss}.", "drops")
    for lengths in domain.examples:
        over, total = lengths.cut + lengths.dropped, lengths.whole + lengths.cut + lengths.dropped
        if over >= NOTABLE * total:
            fate = "cut" if lengths.cut else "dropped"
            section = f"{lengths.kind}-lengths"
            limit = f"{lengths.kind}.max_length of {lengths.limit:,}"
            yield Finding(name, f"{over:,} of {total:,} examples are over {limit}, and are {fate}.", section)
    for threshold in domain.thresholds:
        if threshold.alone and threshold.alone >= NOTABLE * threshold.judged:
            cost = f"{threshold.alone:,} of the {threshold.judged:,} records that pass every other filter"
            yield Finding(name, f"{threshold.name} alone drops {cost}.", "thresholds")
    yield from _of_its_teachers(domain)


def _of_its_teachers(domain: DomainReport) -> Iterator[Finding]:
    name, checking = domain.name, domain.checking
    if checking and checking.never_right and checking.never_right >= MANY_NEVER_RIGHT * checking.prompts:
        prompts = f"{checking.never_right:,} of {checking.prompts:,} prompts"
        yield Finding(name, f"No answer is right for {prompts}. Look at whether their golds are.", "checking")
    if not domain.entry.verify:
        return
    teachers = grouped(domain.entry.teachers)
    for teacher, entry in teachers.items():
        if entry.wrong >= LEAST_ANSWERS and not entry.correct:
            yield Finding(name, f"None of the {entry.wrong:,} checked answers of {teacher} is right.", "checking")
    unchecked = sum(entry.unchecked for entry in teachers.values())
    if unchecked and unchecked >= NOTABLE * sum(entry.answers for entry in teachers.values()):
        yield Finding(name, f"{counted(unchecked, 'answer')} could not be checked.", "checking")
