"""Pass a chunk's records through the rewriters."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field

import msgspec

from molecule_assets.cleaning.apply_rules import AS_READ
from molecule_assets.core.errors import MoleculeError, place_in_words
from molecule_assets.core.records import TO_ASK, Conversation, Drop, Record, Turn
from molecule_assets.engine.inputs import Hint, Versioned
from molecule_assets.engine.stages.stage import counts_in_words
from molecule_assets.engine.tasks import Task
from molecule_assets.reading.chunk_writer import ChunkWriter
from molecule_assets.reading.chunks import ID_AS_READ, REWRITTEN_BY, Chunk, Entry, load_entries, load_table
from molecule_assets.reading.fingerprints import ASKED, load_fingerprints
from molecule_assets.recipe.cleaning import REWRITTEN
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store

EMPTIED = Drop("empty", "rewriting left it, or one of its turns, with no text")
Rewrite = Callable[[Entry, Counter[str]], Entry]  # it adds what it changed to the counts, by kind


class CannotRewrite(Exception):
    """A rewriter failed on a record. The message gives the cause and the fix; the caller adds the record's place."""


class Rewriter(Versioned, frozen=True):
    """One way of changing records' text. Its fields are all that the result depends on, beside the record."""

    def load(self, store: Store) -> AbstractContextManager[Rewrite]:
        raise NotImplementedError

    def by_name(self) -> list[tuple[str | None, "Rewriter"]]:
        """Its rules, each alone. One that is not safe to apply twice has a name, which journals keep."""
        return [(None, self)]


@dataclass(frozen=True)
class Rewriting:
    """A rewrite that the recipe asks for, which gives each chunk's rewriter, or None if it leaves that one alone."""

    for_chunk: Callable[[Chunk], Rewriter | None]
    inputs: Mapping[str, str] = field(default_factory=dict)  # the digests of the user's files that it depends on


class Rewritten(msgspec.Struct, frozen=True):
    chunk: Chunk | None  # None where nothing changed
    records: int
    changes: dict[str, int]


class RewriteChunk(Task[Rewritten], frozen=True):
    """Rewrite one chunk. A record keeps its row, its split and its prompt's group, which the text as read decided."""

    step, version, activity = "rewrite", 6, "Rewriting"
    chunk: Chunk
    rewriters: list[Rewriter]
    place: Hint[Chunk]  # the same chunk with its place, for an error

    def run(self, store: Store, draft: Draft) -> Rewritten:
        entries = list(load_entries(store, [self.chunk]))
        table = load_table(store, self.chunk)
        changes = Counter[str]()
        records = 0
        with ExitStack() as loaded:
            rules: list[tuple[str | None, Rewriter]] = [(None, rewriter) for rewriter in self.rewriters]
            if self.chunk.has_prompts_to_ask or ASKED in self.chunk.fingerprints:
                rules = [rule for rewriter in self.rewriters for rule in rewriter.by_name()]
            rewrites = [(name, loaded.enter_context(rule.load(store))) for name, rule in rules]
            for row, before in enumerate(entries):
                after, row_changes = self._rewrite(row, before, rewrites)
                if row_changes:
                    entries[row] = _marked(before, after, row_changes, int(table["hash"][row, 0]))
                    records += 1
                    changes += row_changes
        if not records:
            return Rewritten(None, 0, {})
        writer = ChunkWriter()
        for entry in entries:
            writer.add(*entry)
        chunk = writer.pack(as_read=(table, load_fingerprints(store, self.chunk, table))).write(draft, self.key)
        return Rewritten(chunk, records, dict(changes))

    def _rewrite(
        self, row: int, entry: Entry, rewrites: list[tuple[str | None, Rewrite]]
    ) -> tuple[Entry, Counter[str]]:
        changes = Counter[str]()
        try:
            for name, rewrite in rewrites:
                entry = _only_once(name, entry, rewrite(entry, changes)) if name else rewrite(entry, changes)
        except CannotRewrite as error:
            chunk = self.place.value
            place = place_in_words(chunk.file_of(row), chunk.first_line + entry.line, entry.sample)
            raise MoleculeError(f"{place}: {error}") from None
        if changes:
            changes = +changes  # without the kinds that were counted as zero
        return entry, changes


def _only_once(name: str, before: Entry, after: Entry) -> Entry:
    """A prompt is rewritten before it is sent. It notes by which rules, and they leave it alone when it returns."""
    old, new = before.record, after.record
    if not (isinstance(old, Conversation) and isinstance(new, Conversation)):
        return after
    earlier = str((before.lookups or {}).get(REWRITTEN_BY) or "").split()
    if old.fault == TO_ASK and new != old:
        return after._replace(lookups={**(after.lookups or {}), REWRITTEN_BY: " ".join([*earlier, name])})
    if name in earlier:
        turns = old.turns[: old.prompt_length] + new.turns[old.prompt_length :]
        return after._replace(record=msgspec.structs.replace(new, turns=turns, tools=old.tools))
    return after


def _marked(before: Entry, after: Entry, changes: Counter[str], id_as_read: int) -> Entry:
    """`after`, marked as rewritten. Its lookups, which no release has, keep what was read for `blocked` and `where`."""
    columns = after.columns or {}
    lookups = {AS_READ + name: value for name, value in (before.columns or {}).items() if columns.get(name) != value}
    return after._replace(
        record=EMPTIED if _is_emptied(before.record, after.record) else after.record,
        columns={**columns, REWRITTEN: counts_in_words(changes)},
        lookups={ID_AS_READ: id_as_read, **(before.lookups or {}), **(after.lookups or {}), **lookups},
    )


def _is_emptied(before: Record, after: Record) -> bool:
    if isinstance(before, Conversation) and isinstance(after, Conversation):
        sides = zip((*before.turns, *before.rejected), (*after.turns, *after.rejected), strict=True)
        return not after.fault and any(_says_something(old) and not _says_something(new) for old, new in sides)
    return isinstance(after, str) and not after.strip()


def _says_something(turn: Turn) -> bool:
    return turn.role in ("system", "tool") or bool(turn.content.strip() or turn.tool_calls)
