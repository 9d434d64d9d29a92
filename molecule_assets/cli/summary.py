"""The tables that describe a release."""

from collections.abc import Sequence

from molecule_assets.release.manifest import VERSION_1_SHARDS, SourceEntry
from molecule_assets.release.reader import Release
from molecule_assets.sources.layout import describe_format
from molecule_assets.terminal import counts, table

MOST_FILES = 12


def domains_table(release: Release) -> str:
    entries = release.contents.domains
    kinds = [
        kind
        for kind in release.contents.example_kinds
        if kind in VERSION_1_SHARDS or any(entry.ledger(kind).read for entry in entries.values())
    ]
    numbers = [
        [d.read, d.kept, d.read - d.kept, d.tokens, d.val_tokens, *(d.ledger(kind).kept for kind in kinds)]
        for d in entries.values()
    ]
    rows: list[list[object]] = [
        [name, *own, counts(d.dropped)] for (name, d), own in zip(entries.items(), numbers, strict=True)
    ]
    rows.append(["total", *map(sum, zip(*numbers, strict=True)), ""])
    return table(["domain", "read", "kept", "dropped", "tokens", "val tokens", *kinds, "why dropped"], rows)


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
