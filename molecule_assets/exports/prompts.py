"""A release's prompts, each once, for RL and on-policy distillation: those with a kept answer, then the unanswered."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
from xxhash import xxh3_64_intdigest

from molecule_assets.core.records import Conversation, Turn, pack_records
from molecule_assets.exports.messages import JSON_TYPE, MESSAGES, MessageColumns
from molecule_assets.exports.request import SPLIT_NAMES
from molecule_assets.exports.rows import runs_by_chunk
from molecule_assets.release.manifest import BIN, Split
from molecule_assets.release.reader import Release
from molecule_assets.release.unanswered import read_unanswered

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
    """It holds a hash of each prompt, and the golds."""

    def __init__(self, release: Release) -> None:
        self._release = release
        entries = release.contents.domains.items()
        with_prompts = [domain for domain, entry in entries if entry.ledger("sft").read or entry.unanswered]
        self._golds = {domain: _golds(release, domain) for domain in with_prompts}
        self._in_validation = {_hashes(prompt.conversation)[1] for prompt in self._answered("val")}

    def of(self, split: Split) -> Iterator[Prompt]:
        """A question is on the side of its kept answers, whichever domain lists it as unanswered."""
        trained = {_hashes(prompt.conversation)[1] for prompt in self._answered("train")} if split == "val" else set()
        held = self._in_validation | {_hashes(prompt.conversation)[1] for prompt in self._unanswered("val")}
        seen: set[int] = set()
        for prompts, elsewhere in (
            (self._answered(split), set()),
            (self._unanswered(split), trained if split == "val" else held),
        ):
            for prompt in prompts:
                whole, bare = _hashes(prompt.conversation)
                if whole not in seen and bare not in elsewhere:
                    seen.add(whole)
                    golds = self._golds[prompt.domain]
                    yield prompt._replace(gold=prompt.gold or golds.get(whole) or golds.get(bare))

    def _answered(self, split: Split) -> Iterator[Prompt]:
        for domain, chunk, entries, _ in runs_by_chunk(self._release, BIN, split):
            if domain not in self._golds:
                continue
            records, columns = self._release.records(chunk), self._release.columns(chunk)
            is_checked = self._release.domain(domain).verify is not None
            for row, line in zip(entries["row"].tolist(), entries["line"].tolist(), strict=True):
                record = records[row]
                if isinstance(record, Conversation) and record.prompt_length:
                    found: dict[str, Any] = columns.of(row) if is_checked else {}
                    figures = found.get("samples"), found.get("pass_rate")
                    yield Prompt(self._prompt_of(record), record.gold, *figures, split, domain, chunk.file, line)

    def _unanswered(self, split: Split) -> Iterator[Prompt]:
        for domain in self._release.domains:
            for found in read_unanswered(self._release, domain):
                if found.split == split:
                    figures = found.samples, found.pass_rate
                    prompt = self._prompt_of(found.conversation)
                    yield Prompt(prompt, found.conversation.gold, *figures, split, domain, found.file, found.line)

    def _prompt_of(self, record: Conversation) -> Conversation:
        return self._release.as_trained(Conversation(record.turns[: record.prompt_length], record.tools))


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


def _golds(release: Release, domain: str) -> dict[int, str | None]:
    """A domain's golds by the hash of their prompt and, unless they disagree, by that of their question."""
    by_prompt: dict[int, str | None] = {}
    by_question: dict[int, str | None] = {}
    for chunk in dict.fromkeys(chunk._replace(file="") for chunk in release.chunks(domain)):
        for record in release.records(chunk):
            if isinstance(record, Conversation) and record.gold:
                whole, bare = _hashes(Conversation(record.turns[: record.prompt_length], record.tools))
                if by_prompt.setdefault(whole, record.gold) == record.gold:
                    by_question[bare] = record.gold if by_question.get(bare, record.gold) == record.gold else None
    return by_question | by_prompt


def _hashes(prompt: Conversation) -> tuple[int, int]:
    """Of a whole prompt, and of the same without its system prompt."""

    def hash_of(turns: Iterable[Turn]) -> int:
        parts = [(turn.role, turn.content.strip(), turn.tool_calls) for turn in turns]
        return xxh3_64_intdigest(pack_records((parts, prompt.tools and json.loads(prompt.tools))))

    return hash_of(prompt.turns), hash_of(turn for turn in prompt.turns if turn.role != "system")
