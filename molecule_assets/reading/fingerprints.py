"""The hashes by which records are kept in one split or share a gold, beside those of a chunk's table.

Most records need none, since the table's own say the same. A chunk stores a column only if some row does, with 0 in the
others.
"""

import numpy as np
from xxhash import xxh3_128_digest

from molecule_assets.core.columns import unpack_columns
from molecule_assets.core.records import Clip, Conversation, pack_records
from molecule_assets.engine.exchange import Table
from molecule_assets.reading.chunks import FINGERPRINTS_FILE, Chunk, RecordType
from molecule_assets.store.objects import Store

TEXT = "text"  # of its text in a bin, without the space around it
TEXT_AS_READ = "text_as_read"  # the same before it was rewritten, if it was
REJECTED_TEXT = "rejected_text"  # the same with its rejected answer, if it has one
OPENING = "rewritten_opening"  # the table's `opening`, but after any rewriting
FOLLOW_UP = "follow_up"  # of its second question, if it has one
SYSTEM = "system"  # of its system prompt, if it has one
OPENS_BRIEFLY = "opens_briefly"  # 1 if it has a second question, and its first could be a greeting
QUESTIONS = "questions"  # of all its questions, if it has several
REFERENCE = "reference"  # the `opening` that an utterance's reference voice would have as a row of its own
BARE_PROMPT = "bare_prompt"  # the table's `prompt`, without any system prompt or tools
ASKED = "asked"  # 1 for a record of the journal
# These two are 1 for an answer whose prompt, when it was asked, had a gold, or was in a validation file. Each comes of
# a lookup of the same name, and the first of those is that gold.
GOLD_AS_ASKED, ASKED_AS_VAL = "ask.gold", "ask.is_val"
MADE_FROM = "made_from"  # the id of the document that a teacher made it from. It is a column in a release too
NAMES = (
    ASKED,
    GOLD_AS_ASKED,
    ASKED_AS_VAL,
    MADE_FROM,
    BARE_PROMPT,
    TEXT,
    TEXT_AS_READ,
    REJECTED_TEXT,
    OPENING,
    FOLLOW_UP,
    QUESTIONS,
    SYSTEM,
    OPENS_BRIEFLY,
    REFERENCE,
)
AS_ASKED = ("split", "opening", "prompt", BARE_PROMPT)  # which an answer in the journal takes from its prompt's row
GREETING_BYTES = 12


def short_hash(value: object) -> int:
    """The second half of a value's hash, as the table has it."""
    return int.from_bytes(xxh3_128_digest(pack_records(value))[8:], "little")


def clip_hash(clip: Clip) -> int:
    return short_hash(clip.identity)


def prompt_hash(conversation: Conversation) -> int:
    """The table's `prompt` for a conversation. For a prompt that is one question, it equals its `opening`."""
    if conversation.prompt_length == 1 and not conversation.tools:
        return short_hash(conversation.first_prompt.strip())
    return short_hash([part and part.strip() for part in conversation.whole_prompt])


def fingerprints_of(conversation: Conversation) -> dict[str, int]:
    """Those of a conversation that is more than one plain question and its answer."""
    found = {TEXT: short_hash(conversation.text.strip())}
    if conversation.rejected:
        found[REJECTED_TEXT] = short_hash(conversation.as_rejected().text.strip())
    questions = [turn.content.strip() for turn in conversation.turns if turn.role == "user"]
    first = conversation.turns[0]
    if len(questions) > 1:
        found |= {FOLLOW_UP: short_hash(questions[1]), QUESTIONS: short_hash(questions)}
        is_brief = len(questions[0].encode()) <= GREETING_BYTES and not any(map(str.isdigit, questions[0]))
        found[OPENS_BRIEFLY] = int(is_brief)
    if questions and first.role == "system":
        found[SYSTEM] = short_hash(first.content.strip())
    if questions and (first.role == "system" or conversation.tools):
        turns = tuple(turn for turn in conversation.turns if turn.role != "system")
        found[BARE_PROMPT] = prompt_hash(Conversation(turns))
    return found


def with_defaults(table: np.ndarray, stored: Table) -> Table:
    """Every column, from a chunk's table and the columns that it stores. A value that a row lacks is 0."""
    columns = {name: stored.get(name, np.zeros(len(table), np.uint64)) for name in NAMES}
    columns[OPENING] = np.where(columns[OPENING], columns[OPENING], table["opening"])
    columns[BARE_PROMPT] = np.where(columns[BARE_PROMPT], columns[BARE_PROMPT], table["prompt"])
    plain = np.where(table["type"] == RecordType.DOCUMENT, columns[OPENING], table["hash"][:, 1])
    columns[TEXT] = np.where(columns[TEXT], columns[TEXT], plain)
    return columns


def load_fingerprints(store: Store, chunk: Chunk, table: np.ndarray) -> Table:
    stored = unpack_columns(store.read(chunk.key, FINGERPRINTS_FILE)) if chunk.fingerprints else {}
    return with_defaults(table, {name: np.asarray(column) for name, column in stored.items()})
