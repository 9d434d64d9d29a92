"""The tables that describe a release."""

from collections.abc import Sequence
from typing import Any

from molecule_assets.core.terminal import counts, table
from molecule_assets.reading.files.layout import describe_format
from molecule_assets.release.manifest import ShardEntry, SourceEntry
from molecule_assets.release.reader import Release

MOST_FILES = 12


def domains_table(release: Release) -> str:
    """A domain's speech has a row of its own, with its hours."""
    entries = release.contents.domains
    kinds = [
        kind
        for kind in release.contents.example_kinds
        if kind == "sft" or (kind != "speech" and any(entry.ledger(kind).read for entry in entries.values()))
    ]
    cut_kinds = [kind for kind in kinds if any(entry.ledger(kind).truncated for entry in entries.values())]
    rows: list[list[Any]] = []
    for name, entry in entries.items():
        speech = entry.ledger("speech")
        examples = [entry.ledger(kind).kept for kind in kinds] + [entry.ledger(kind).truncated for kind in cut_kinds]
        if entry.read or not speech.read:
            rows.append([name, *_figures(entry), *examples, "", counts(entry.dropped)])
        if speech.read:
            hours = _hours(entry.speech_seconds)
            rows.append([f"{name} speech", *_figures(speech), *[0] * len(examples), hours, counts(speech.dropped)])
    totals = map(sum, zip(*(row[1:-2] for row in rows), strict=True))
    rows.append(["total", *totals, _hours(sum(entry.speech_seconds for entry in entries.values())), ""])
    headings = ["domain", "read", "kept", "dropped", "tokens", "val tokens", *kinds]
    headings += [*(f"{kind} truncated" for kind in cut_kinds), "hours", "why dropped"]
    if not any(row[-2] for row in rows):
        return table(headings[:-2] + headings[-1:], [row[:-2] + row[-1:] for row in rows])
    return table(headings, rows)


def _figures(entry: ShardEntry) -> list[int]:
    return [entry.read, entry.kept, entry.read - entry.kept, entry.tokens, entry.val_tokens]


def _hours(seconds: float) -> str:
    """Empty also for a release from before they were recorded."""
    return f"{seconds / 3600:,.{1 if seconds >= 3600 else 4}f}" if seconds else ""


def teachers_table(release: Release) -> str:
    """Of the domains that select among answers or have several teachers. Empty if there are none."""
    rows = []
    for domain, entry in release.contents.domains.items():
        if len(entry.teachers) > 1 or entry.unanswered is not None:
            most_answers = sorted(entry.teachers.items(), key=lambda teacher: -teacher[1].answers)[:MOST_FILES]
            rows += [{"domain": domain, "teacher": name, **teacher.as_shown()} for name, teacher in most_answers]
    return f"{table(list(rows[0]), [list(row.values()) for row in rows])}\n\n" if rows else ""


def files_table(sources: Sequence[SourceEntry]) -> str:
    """One row for each file or, when they are many, for each way in which files were read."""
    groups: dict[tuple[str, ...], list[SourceEntry]] = {}
    for source in sources:
        how = (describe_format(source.format, source.compression, source.encoding), ", ".join(source.shapes))
        groups.setdefault((*how, source.file if len(sources) <= MOST_FILES else ""), []).append(source)
    rows = [
        [
            files[0].file + (f" and {len(files) - 1:,} more" if files[1:] else ""),
            sum(file.read for file in files),
            *how[:2],
        ]
        for how, files in groups.items()
    ]
    return table(["file", "records", "format", "shapes"], rows)


def headline(release: Release) -> str:
    tokenizer = release.contents.tokenizer
    return f"Release {release.id}: {tokenizer.vocab_size:,} ids ({tokenizer.origin}) as {release.dtype}"


def tokenizer_table(release: Release) -> str:
    reports = {name: domain.tokenizer_report for name, domain in release.contents.domains.items()}
    rows = [
        [
            name,
            f"{r.bytes_per_token:.2f}",
            f"{r.unknown_rate:.2%}",
            f"{r.round_trip:.0%}",
            "validation" if r.held_out else "training",
        ]
        for name, r in reports.items()
        if r.documents
    ]
    return table(["domain", "bytes a token", "unknown", "round trip", "measured on"], rows)
