"""What needs attention, with which the report opens."""

from collections.abc import Iterator
from typing import NamedTuple

from molecule_assets.core.errors import counted
from molecule_assets.inspection.report.answers import UNCHECKED
from molecule_assets.inspection.report.contents import DomainReport, Report
from molecule_assets.inspection.report.mix import SEQ_LEN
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
    weight: float  # about the share of a domain that is at stake
    section: str | None = None  # the id of the part of the page that shows more


def findings_of(manifest: Manifest, report: Report) -> list[Finding]:
    findings = [finding for domain in report.domains for finding in _of_a_domain(domain)]
    if report.mix:
        run = "one pass over the text" if report.mix.is_one_pass else f"{report.mix.tokens:,} tokens"
        findings += [
            Finding(plan.domain, f"The mix repeats it {plan.epochs:,.1f} times in {run}.", 1 - 1 / plan.epochs, "mix")
            for plan in report.mix.plans
            if plan.epochs > HEAVY_EPOCHS
        ]
        findings += [
            Finding(plan.domain, f"It has no window of {SEQ_LEN:,} tokens, so a loader of that length refuses it.", 1)
            for plan in report.mix.plans
            if plan.available < SEQ_LEN
        ]
    findings += [Finding("", warning.in_words(), 0.5) for warning in manifest.warnings]
    small = [
        domain.name
        for domain in report.domains
        if any(lacks_validation(domain.entry.ledger(kind), manifest.val_fraction) for kind in RECORD_KINDS)
    ]
    if small:
        problem = f"The validation split is too small for a loss to mean anything in {', '.join(small)}"
        findings.append(Finding("", f"{problem}. Raise val_fraction.", 0))
    findings += [Finding("", warning, 0.5, "tokenizer") for warning in manifest.tokenizer.warnings]
    return sorted(findings, key=lambda finding: -finding.weight)


def _of_a_domain(domain: DomainReport) -> Iterator[Finding]:
    name, entry = domain.name, domain.entry
    if entry.weight and not domain.totals["tokens"]:
        yield Finding(name, "It has no training data.", 1, "drops" if domain.drops else None)
    too_long = {lengths.kind: lengths for lengths in domain.examples}
    for kind in (BIN, *entry.examples):
        ledger = entry.ledger(kind)
        loss = heavy_loss(ledger.read, ledger.dropped, ROWS.get(kind, f"{kind} examples"))
        if loss and not (kind in too_long and set(ledger.dropped) == {"too_long"}):
            yield Finding(name, f"It {loss}.", 1 - ledger.kept / ledger.read, "drops")
    for lengths in domain.examples:
        over, total = lengths.cut + lengths.dropped, lengths.whole + lengths.cut + lengths.dropped
        if over >= NOTABLE * total:
            lost = f"{over:,} of {total:,} examples are over {lengths.kind}.max_length of {lengths.limit:,}"
            stand_ins = f" A shorter answer stands in for {lengths.stand_ins:,}." if lengths.stand_ins else ""
            text = f"{lost}, and are {'cut' if lengths.cut else 'dropped'}.{stand_ins}"
            yield Finding(name, text, (over - lengths.stand_ins) / total, f"{lengths.kind}-lengths")
    for threshold in domain.thresholds:
        if threshold.alone and threshold.alone >= NOTABLE * threshold.judged:
            cost = f"{threshold.alone:,} of the {threshold.judged:,} records that pass every other filter"
            yield Finding(
                name, f"{threshold.name} alone drops {cost}.", threshold.alone / threshold.judged, "thresholds"
            )
    yield from _of_its_teachers(domain)


def _of_its_teachers(domain: DomainReport) -> Iterator[Finding]:
    name, checking = domain.name, domain.checking
    if checking and checking.never_right and checking.never_right >= MANY_NEVER_RIGHT * checking.prompts:
        prompts = f"{checking.never_right:,} of {checking.prompts:,} prompts"
        share = checking.never_right / checking.prompts
        yield Finding(name, f"No answer is right for {prompts}. Look at whether their golds are.", share, "checking")
    if not domain.entry.verify:
        return
    teachers = grouped(domain.entry.teachers)
    for teacher, entry in teachers.items():
        if entry.wrong >= LEAST_ANSWERS and not entry.correct:
            yield Finding(name, f"None of the {entry.wrong:,} checked answers of {teacher} is right.", 1, "checking")
    counts = {group.verdict: group.count for group in checking.verdicts} if checking else {}
    share = counts.get(UNCHECKED, 0) / max(1, sum(entry.answers for entry in teachers.values()))
    if share >= NOTABLE:
        yield Finding(name, f"{counted(counts[UNCHECKED], 'answer')} could not be checked.", share, "checking")
