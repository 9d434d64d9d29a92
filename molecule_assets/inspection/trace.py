"""From a token, a row or a training step to its source line, and from a source line to where it went."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from molecule_assets.core.columns import Value
from molecule_assets.core.errors import MoleculeError, did_you_mean
from molecule_assets.core.records import Conversation, Record, Utterance, text_of
from molecule_assets.reading.fingerprints import MADE_FROM
from molecule_assets.recipe.cleaning import REWRITTEN
from molecule_assets.release.manifest import BIN, PREFERENCE, SPLITS, SourceEntry, Split
from molecule_assets.release.reader import Release

LINE_SPANNING = ("text", "document", "csv", "tsv", "html")  # the formats in which a line may continue a record


@dataclass(frozen=True)
class Origin:
    """One record, where it came from, and where its tokens are."""

    file: str
    line: int
    text: str
    domain: str
    shard: str  # its kind, such as bin or sft
    split: Split
    row: int
    start: int
    end: int
    position: int | None = None  # in the training stream; `start` and `end` are then those of its part in that window
    id: str = ""  # for `filter.blocked`
    sample: int = 0
    columns: dict[str, Value] = field(default_factory=dict)
    window_ids: list[int] | None = None  # with a `position`: the tokens from `start` to `end`
    window_text: str | None = None  # and those tokens decoded, where `text` is the whole record
    made_from: "Origin | None" = None  # as `document_behind` finds it


@dataclass(frozen=True)
class Omission:
    """A record that one kind of shard left out."""

    file: str
    line: int
    domain: str
    shard: str
    reason: str
    detail: str
    sample: int = 0
    id: str = ""  # for `filter.blocked`; empty in a release that lists none


def describe(record: Record) -> str:
    if isinstance(record, Utterance):
        clips = ", ".join(f"{role} {clip.file}" for role, clip in record.clips.items())
        return f"{record.task} ({clips}) {record.text}".rstrip()
    return text_of(record)


def origin_of(release: Release, kind: str, domain: str, split: Split, row: int) -> Origin:
    """The record behind one row of a shard."""
    shard = release.shard(kind, domain, split)
    entry = shard.entry(row)
    span = shard.span(row)
    chunk = release.chunks(domain, kind)[entry["chunk"]]
    chunk_row = int(entry["row"])
    record = release.records(chunk)[chunk_row]
    columns = release.columns(chunk)
    text = describe(record)
    if kind == PREFERENCE and isinstance(record, Conversation):
        text += "\n(rejected:) " + "\n".join(turn.text for turn in record.rejected)
    origin = Origin(chunk.file, int(entry["line"]), text, domain, kind, split, row, span.start, span.stop)
    return replace(
        origin, id=f"{entry['hash'][0]:016x}", sample=columns.sample(chunk_row), columns=columns.of(chunk_row)
    )


def document_behind(release: Release, origin: Origin) -> Origin | None:
    """The document that a teacher made a record from. It is in another domain if that one has its only copy."""
    made_from = origin.columns.get(MADE_FROM)
    if not isinstance(made_from, str) or not re.fullmatch("[0-9a-f]{16}", made_from):
        return None
    for domain in dict.fromkeys([origin.domain, *release.domains]):
        for split in SPLITS:
            rows = np.flatnonzero(release.documents(domain, split).index["hash"][:, 0] == np.uint64(int(made_from, 16)))
            if len(rows):
                return origin_of(release, BIN, domain, split, int(rows[0]))
    return None


def trace_offset(release: Release, domain: str, split: Split, offset: int) -> Origin:
    """The record that holds the token at `offset` of a domain's bin."""
    shard = release.documents(domain, split)
    if not 0 <= offset < shard.token_count:
        raise MoleculeError(
            f"{shard.file('bin').name} has {shard.token_count:,} tokens, so no offset {offset:,}. Offsets count from 0."
        )
    return origin_of(release, BIN, domain, split, bisect_right(shard.index["end"], offset))


def trace_row(release: Release, kind: str, domain: str | None, split: Split, row: int) -> Origin:
    """The record behind a row of one kind of shard.

    Without a domain, rows count through all of them, as in an unshuffled SFTDataset or SpeechDataset.
    """
    passed = 0
    for name in [domain] if domain else release.domains:
        count = len(release.shard(kind, name, split))
        if 0 <= row - passed < count:
            return origin_of(release, kind, name, split, row - passed)
        passed += count
    raise MoleculeError(f"There are {passed:,} {kind} rows in the {split} split, so no row {row:,}. Rows count from 0.")


def trace_line(release: Release, file: str, line: int) -> list[Origin | Omission]:
    """Every shard that holds the record on this line, and every ledger that lists it."""
    sources = release.sources()
    names = sorted({source.file for _, source in sources})
    matches = [file] if file in names else [name for name in names if _may_be_same_file(name, file)]
    if len(matches) != 1:
        raise MoleculeError(
            f'Release {release.id} read no single file "{file}". {did_you_mean(file, (matches or names)[:50])}'
        )
    readers = {(domain, source.kind): source for domain, source in sources if source.file == matches[0]}
    found = [outcome for (domain, _), source in readers.items() for outcome in _outcomes(release, domain, source, line)]
    if not found:
        raise MoleculeError(f"{matches[0]} had no record on line {line:,} when release {release.id} was built.")
    return found


def _may_be_same_file(name: str, given: str) -> bool:
    """Whether a source's name ends in the path that the user gave, or that path ends in the name.

    The first part of an outside source's name is its entry in the recipe and no folder, so the path need not have it.
    """
    path = re.sub(r"^[^/]+\[\d+\]/", "", name)
    return f"/{name}".endswith(f"/{given}") or given.endswith(f"/{path}")


def _outcomes(release: Release, domain: str, source: SourceEntry, line: int) -> list[Origin | Omission]:
    """What each shard and ledger made of the records that start on this line, or of the one that spans it."""
    outcomes: list[Origin | Omission] = []
    for kind in release.contents.shards:
        if any((other.file, other.kind) == (source.file, source.kind) for other in release.sources_of(domain, kind)):
            outcomes += _last_starting_by(release, domain, kind, source.file, line)
    start = max((outcome.line for outcome in outcomes), default=0)
    outcomes = [outcome for outcome in outcomes if outcome.line == start]
    if source.format not in LINE_SPANNING:
        return outcomes if line == start else []
    # The ledger does not say how long a dropped record was, so any later line may be part of it.
    # Nor does a page's text, or a rewritten one.
    as_read = [outcome for outcome in outcomes if isinstance(outcome, Origin) and REWRITTEN not in outcome.columns]
    length_is_known = len(as_read) == len(outcomes) and source.format != "html"
    if length_is_known and all(line > start + origin.text.count("\n") for origin in as_read):
        return []
    return outcomes


def _last_starting_by(release: Release, domain: str, kind: str, file: str, line: int) -> Iterator[Origin | Omission]:
    """In each split and in the ledger, the file's records with the last first line that is not after `line`."""
    file_chunks = [number for number, chunk in enumerate(release.chunks(domain, kind)) if chunk.file == file]
    for split in SPLITS:
        index = release.shard(kind, domain, split).index
        rows = np.flatnonzero(np.isin(index["chunk"], file_chunks) & (index["line"] <= line))
        lines = index["line"][rows]
        for row in rows[lines == lines.max(initial=0)].tolist():
            yield origin_of(release, kind, domain, split, row)
    ledger = enumerate(release.dropped(domain, kind))
    drops = {number: drop for number, drop in ledger if drop.file == file and drop.line <= line}
    last = max((drop.line for drop in drops.values()), default=0)
    for number, drop in drops.items():
        if drop.line == last:
            record_id = release.dropped_id(domain, kind, number)
            yield Omission(drop.file, drop.line, domain, kind, drop.reason, drop.detail, drop.sample, record_id)
