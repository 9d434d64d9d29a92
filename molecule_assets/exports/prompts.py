"""A release's prompts, each once, for RL and on-policy distillation: those with a kept answer, then the unanswered."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

import pyarrow as pa
from xxhash import xxh3_64_intdigest

from molecule_assets.core.records import Conversation, Turn, pack_records
from molecule_assets.core.redaction import HIDDEN
from molecule_assets.distilling.pass_rates import BORROWED_GOLD
from molecule_assets.exports.messages import JSON_TYPE, MESSAGES, MessageColumns
from molecule_assets.exports.request import SPLIT_NAMES
from molecule_assets.exports.rows import runs_by_chunk
from molecule_assets.release.manifest import BIN, Split
from molecule_assets.release.reader import Release
from molecule_assets.release.unanswered import read_unanswered

BUILD_AGAIN = "was built by an earlier version, and does not list its prompts. Build it again, and export that."
ROWS_IN_A_BATCH = 4096
SCHEMA = pa.schema(
    [
        ("prompt", MESSAGES),
        pa.field("tools", pa.string(), metadata=JSON_TYPE),
        ("question", pa.string()),
        ("gold", pa.string()),
        ("method", pa.string()),
        ("samples", pa.int64()),
        ("pass_rate", pa.float64()),
        ("split", pa.string()),
        ("domain", pa.string()),
        ("file", pa.string()),
        ("line", pa.int64()),
    ]
)


class Prompt(NamedTuple):
    conversation: Conversation  # with no answer
    gold: str | None
    samples: int | None  # these two are counted only under `verify`
    pass_rate: float | None
    split: Split
    domain: str
    file: str
    line: int

    @property
    def question(self) -> str:
        return self.conversation.turns[-1].content


class Prompts:
    """Lists a release's prompts by split. Only their hashes are held in memory."""

    def __init__(self, release: Release) -> None:
        self._release = release
        entries = release.contents.domains.items()
        self._domains = {domain for domain, entry in entries if entry.ledger("sft").read}

    def of(self, split: Split) -> Iterator[Prompt]:
        """Of several rows with one prompt, the first that has a gold stands for it."""
        others = self._answered("train") if split == "val" else chain(self._answered("val"), self._unanswered("val"))
        elsewhere = set(map(_question_hash, others))
        seen: set[int] = set()
        for needs_gold in (True, False):
            # A question is on the side of its kept answers, whichever domain lists it as unanswered.
            unanswered = (found for found in self._unanswered(split) if _question_hash(found) not in elsewhere)
            for prompt in chain(self._answered(split), unanswered):
                if bool(prompt.gold) == needs_gold:
                    whole = _hash_of(prompt.conversation.turns, prompt.conversation.tools)
                    if whole not in seen:
                        seen.add(whole)
                        yield prompt

    def _answered(self, split: Split) -> Iterator[Prompt]:
        for domain, chunk, entries, _ in runs_by_chunk(self._release, BIN, split):
            if domain not in self._domains:
                continue
            records, columns = self._release.records(chunk), self._release.columns(chunk)
            is_checked = self._release.domain(domain).verify is not None
            for row, line in zip(entries["row"].tolist(), entries["line"].tolist(), strict=True):
                record = records[row]
                if isinstance(record, Conversation) and record.prompt_length:
                    found: dict[str, Any] = columns.of(row) if is_checked else {}
                    gold = _unless_hidden(record.gold or found.get(BORROWED_GOLD))
                    figures = found.get("samples"), found.get("pass_rate")
                    yield Prompt(self._prompt_of(record), gold, *figures, split, domain, chunk.file, line)

    def _unanswered(self, split: Split) -> Iterator[Prompt]:
        for domain in self._release.domains:
            for found in read_unanswered(self._release, domain):
                if found.split == split:
                    figures = found.samples, found.pass_rate
                    prompt = self._prompt_of(found.conversation)
                    gold = _unless_hidden(found.conversation.gold)
                    yield Prompt(prompt, gold, *figures, split, domain, found.file, found.line)

    def _prompt_of(self, record: Conversation) -> Conversation:
        return self._release.as_trained(Conversation(record.turns[: record.prompt_length], record.tools))


def _unless_hidden(gold: str | None) -> str | None:
    """No answer would match a gold in which a credential was hidden, so it counts as none."""
    return None if gold and HIDDEN in gold else gold


def lists_its_prompts(release: Release) -> bool:
    """One from before `prompts` was added lacks their splits, and does not say how they were checked."""
    return all("verify" in domain for domain in release.manifest["domains"].values())


def method_of(release: Release, domain: str) -> str:
    """What `check_answer` is to be given for a domain's prompts."""
    verify = release.domain(domain).verify
    return verify if verify in ("choice", "exact") else "math"


def prompt_batches(release: Release, prompts: Iterable[Prompt]) -> Iterator[pa.RecordBatch]:
    columns = MessageColumns()
    rows = (
        {
            **prompt._asdict(),
            **columns.prompt_of(prompt.conversation),
            "question": prompt.question,
            "method": method_of(release, prompt.domain),
            "split": SPLIT_NAMES[prompt.split],
        }
        for prompt in prompts
    )
    return in_batches(rows, SCHEMA)


def in_batches(rows: Iterator[dict[str, Any]], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    while batch := list(islice(rows, ROWS_IN_A_BATCH)):
        yield pa.RecordBatch.from_pylist(batch, schema)


def _question_hash(prompt: Prompt) -> int:
    """Of a prompt without its system prompt."""
    conversation = prompt.conversation
    return _hash_of([turn for turn in conversation.turns if turn.role != "system"], conversation.tools)


def _hash_of(turns: Iterable[Turn], tools: str | None) -> int:
    parts = [(turn.role, turn.content.strip(), turn.tool_calls) for turn in turns]
    return xxh3_64_intdigest(pack_records((parts, tools and json.loads(tools))))
