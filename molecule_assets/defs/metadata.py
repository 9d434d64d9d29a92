"""What each materialization shows. Users' text goes only into text, JSON and table values, never Markdown."""

from collections.abc import Mapping, Sequence
from itertools import islice

import dagster as dg
from msgspec.structs import asdict

from molecule_assets.inspection.report import shares_of
from molecule_assets.pipeline.build import Build, Built
from molecule_assets.pipeline.checks import domain_ledger
from molecule_assets.pipeline.chunks import load_records
from molecule_assets.pipeline.merge import DROPPED_FILE, Merge, kept_records
from molecule_assets.pipeline.read import Corpus
from molecule_assets.pipeline.shards import Shards, open_shard
from molecule_assets.pipeline.speech.codes import DomainCodes
from molecule_assets.pipeline.tokenizer_report import report_tokenizer
from molecule_assets.records import text_of
from molecule_assets.release.ledger import read_drops
from molecule_assets.release.manifest import CodecEntry, Manifest, TokenizerEntry
from molecule_assets.store.releases import release_path

Metadata = dict[str, int | float | bool | str | dg.MetadataValue]
PREVIEW_CHARACTERS = 200
TABLE_ROWS = 20
PLOT_WIDTH = 24


def corpus_metadata(build: Build, domain: str, built: Built[Corpus]) -> Metadata:
    files = built.summary.files
    first = [chunk for file in files[:TABLE_ROWS] for chunk in file.chunks][:1]
    texts = (text_of(record) for chunk in first for record in load_records(build.store, chunk.key))
    rows = [
        {"file": file.name, "format": file.layout.describe(), "shapes": _counts(file.shapes), "records": file.rows}
        for file in files[:TABLE_ROWS]
    ]
    return {
        "records": sum(file.rows for file in files),
        **_drops(built.summary.dropped),
        "file_count": len(files),
        "files": _table(rows),
        "chunks_parsed": built.chunks_made,
        "preview": next(filter(None, texts), "")[:PREVIEW_CHARACTERS],
    }


def merge_metadata(build: Build, domain: str, built: Built[Merge]) -> Metadata:
    merge = built.summary
    drops = islice(read_drops(build.store.path(built.key) / DROPPED_FILE), 5)
    return {
        "read": merge.read,
        "kept": merge.kept,
        **_drops(merge.dropped),
        "val_records": merge.val_records,
        "first_drops": _table([{"where": f"{d.file}:{d.line}", "reason": d.reason, "detail": d.detail} for d in drops]),
        "preview": text_of(next(kept_records(build.store, built.key), ""))[:PREVIEW_CHARACTERS],
    }


def bin_metadata(build: Build, domain: str, built: Built[Shards]) -> Metadata:
    entry = domain_ledger(build.store.summary(build.upstream("teacher_merge", domain), Merge), built.summary)
    return shard_metadata(build, domain, built) | _drops(entry.dropped)


def shard_metadata(build: Build, domain: str, built: Built[Shards]) -> Metadata:
    entry = built.summary.entry
    return {
        "tokens": entry.tokens,
        "val_tokens": entry.val_tokens,
        "documents": entry.documents,
        **_drops(entry.dropped),
        "chunks_encoded": built.chunks_made,
        "encoder": "tokenizers" if built.summary.slow_because else "fastokens",
        "preview": " ".join(map(str, open_shard(build.store, built.key, "train").tokens[:24])),
    }


def tokenizer_metadata(build: Build, tokenizer: TokenizerEntry) -> Metadata:
    reports = report_tokenizer(build, build.project.domains)
    return {
        "origin": tokenizer.origin,
        "vocab_size": tokenizer.vocab_size,
        "eos_id": tokenizer.eos_id,
        "sample_bytes": tokenizer.sample_bytes,
        "report": _table([{"domain": domain, **asdict(report)} for domain, report in reports.items()]),
        "warnings": " ".join(tokenizer.warnings) or "none",
    }


def codec_metadata(codec: CodecEntry) -> Metadata:
    return {
        "codec": codec.name,
        "codes": _counts(codec.sizes),
        "fitted_to_seconds": min(codec.corpus_seconds, codec.budget_seconds),
    }


def codes_metadata(build: Build, domain: str, built: Built[DomainCodes]) -> Metadata:
    return {"clips": built.summary.clips, "seconds": built.summary.seconds, "clips_encoded": built.chunks_made}


def release_metadata(build: Build, built: Built[Manifest]) -> Metadata:
    domains = built.summary.domains
    rows = [
        {
            "domain": name,
            "weight": d.weight,
            "read": d.read,
            "kept": d.kept,
            "dropped": _counts(d.dropped),
            "tokens": d.tokens,
        }
        for name, d in domains.items()
    ]
    return {
        "path": dg.MetadataValue.path(release_path(build.store, built.key)),
        "tokens": sum(domain.tokens for domain in domains.values()),
        "dropped": sum(sum(domain.dropped.values()) for domain in domains.values()),
        "verified": build.repair,
        "domains": _table(rows),
        "mix": _mix_plot(built.summary),
        # Dagster plots a partitioned asset across its partitions. Here each domain gets a plot over time.
        **{f"tokens_{name}": domain.tokens for name, domain in domains.items()},
        **{f"dropped_{name}": domain.read - domain.kept for name, domain in domains.items()},
    }


def _mix_plot(manifest: Manifest) -> dg.MetadataValue:
    """The one Markdown value. Domain names are only letters, digits, _ and -, and stand in code spans."""
    lines = ["| domain | asked for | available |", "|---|---|---|"]
    for name, share in shares_of(manifest).items():
        bars = (f"{'█' * round(PLOT_WIDTH * value)} {value:.0%}" for value in (share.asked, share.available))
        lines.append(f"| `{name}` | {' | '.join(bars)} |")
    return dg.MetadataValue.md("\n".join(lines))


def _drops(dropped: dict[str, int]) -> Metadata:
    return {"dropped": sum(dropped.values()), "dropped_by_reason": _counts(dropped)}


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items()) or "none"


def _table(rows: Sequence[Mapping[str, object]]) -> dg.MetadataValue:
    records = [
        dg.TableRecord({name: v if isinstance(v, int | float) else str(v) for name, v in row.items()}) for row in rows
    ]
    return dg.MetadataValue.table(records) if records else dg.MetadataValue.text("none")
