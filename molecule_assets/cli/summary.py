"""The tables that describe a release."""

from collections.abc import Sequence
from typing import Any

from molecule_assets.core.errors import counted
from molecule_assets.core.terminal import counts, table
from molecule_assets.reading.files.layout import describe_format
from molecule_assets.release.manifest import ShardEntry, SourceEntry
from molecule_assets.release.reader import Release
from molecule_assets.release.teachers import grouped, teachers_as_shown
from molecule_assets.release.totals import SPEECH, totals_by_domain, totals_of

MOST_ROWS = 12


def domains_table(release: Release) -> str:
    """Each domain's records, tokens and drops, and their totals. A domain's speech has a row of its own."""
    manifest = release.contents
    totals, by_domain = totals_of(manifest), totals_by_domain(manifest)
    rows: list[list[Any]] = []
    for name, entry in manifest.domains.items():
        speech = entry.ledger(SPEECH)
        examples = list(by_domain[name].values())[len(_figures(entry)) :]
        if entry.read or not speech.read:
            rows.append([name, *_figures(entry), *examples, "", counts(entry.dropped)])
        if speech.read:
            hours = _hours(entry.speech_seconds)
            rows.append([f"{name} speech", *_figures(speech), *[0] * len(examples), hours, counts(speech.dropped)])
    rows.append(
        ["total", *totals.values(), _hours(sum(entry.speech_seconds for entry in manifest.domains.values())), ""]
    )
    headings = ["domain", *totals, "hours", "why dropped"]
    if not any(row[-2] for row in rows):  # no speech, so no column of hours
        for row in [headings, *rows]:
            del row[-2]
    return table(headings, rows) + _overlap_table(release)


def _overlap_table(release: Release) -> str:
    """The domains that keep the same texts, after a blank line. Empty if none do."""
    rows: list[list[Any]] = [
        [name, other, count]
        for number, name in enumerate(release.domains)
        for other, count in release.domain(name).shared_texts.items()
        if other in release.domains[number + 1 :]
    ]
    if not rows:
        return ""
    most = sorted(rows, key=lambda row: -int(row[2]))[:MOST_ROWS]
    advice = "To keep each in the first domain that has it, set across_domains = true under [dedup]."
    return f"\n\n{table(['domain', 'other domain', 'shared texts'], most)}\n{advice}"


def _figures(entry: ShardEntry) -> list[int]:
    return [entry.read, entry.kept, entry.read - entry.kept, entry.tokens, entry.val_tokens]


def _hours(seconds: float) -> str:
    """Seconds as hours. Empty for 0, which is also what an older release gives."""
    if not seconds:
        return ""
    decimals = 1 if seconds >= 3600 else 4
    return f"{seconds / 3600:,.{decimals}f}"


def teachers_table(release: Release) -> str:
    """The teachers of the domains that select among answers or have several, and a blank line. Empty if none do."""
    shown = []
    left_out = 0
    for domain, entry in release.contents.domains.items():
        teachers = list(grouped(entry.teachers).items())
        were_asked = any(teacher.input_tokens for _, teacher in teachers)
        if len(teachers) > 1 or entry.unanswered is not None or were_asked:
            shown += [(domain, name, teacher) for name, teacher in teachers[:MOST_ROWS]]
            left_out += len(teachers[MOST_ROWS:])
    if not shown:
        return ""
    figures = teachers_as_shown([teacher for _, _, teacher in shown])
    rows = [{"domain": domain, "teacher": name, **row} for (domain, name, _), row in zip(shown, figures, strict=True)]
    more = f"\nThe report has {counted(left_out, 'more teacher')}." if left_out else ""
    return table(list(rows[0]), [list(row.values()) for row in rows]) + more + "\n\n"


def logprobs_table(release: Release) -> str:
    """How well the teacher of `[logprobs]` predicts each domain, and a blank line. Empty if there is none."""
    entry = release.contents.logprobs
    if not entry:
        return ""
    rows = [
        [domain, kind, fit.tokens, f"{fit.mean(fit.loss):.2f}"]
        for domain, fits in entry.fits.items()
        for kind, fit in fits.items()
        if fit.tokens
    ]
    return table(["domain", "shards", "scored tokens", f"loss of {entry.teacher}"], rows) + "\n\n"


def files_table(sources: Sequence[SourceEntry]) -> str:
    """One row for each file or, when they are many, for each way in which files were read."""
    groups: dict[tuple[str, ...], list[SourceEntry]] = {}
    for source in sources:
        file_format = describe_format(source.format, source.compression, source.encoding)
        name = source.file if len(sources) <= MOST_ROWS else ""
        groups.setdefault((file_format, ", ".join(source.shapes), name), []).append(source)
    rows = []
    for (file_format, shapes, _), files in groups.items():
        more = f" and {len(files) - 1:,} more" if len(files) > 1 else ""
        rows.append([files[0].file + more, sum(file.read for file in files), file_format, shapes])
    return table(["file", "records", "format", "shapes"], rows)


def headline(release: Release) -> str:
    tokenizer = release.contents.tokenizer
    return f"Release {release.id}: {tokenizer.vocab_size:,} ids ({tokenizer.origin}) as {release.dtype}"


def tokenizer_table(release: Release) -> str:
    rows = []
    for name, domain in release.contents.domains.items():
        report = domain.tokenizer_report
        if report.documents:
            figures = [f"{report.bytes_per_token:.2f}", f"{report.unknown_rate:.2%}", f"{report.round_trip:.0%}"]
            rows.append([name, *figures, "validation" if report.held_out else "training"])
    return table(["domain", "bytes a token", "unknown", "round trip", "measured on"], rows)
