"""What every record becomes: a document, a conversation, an utterance, or a drop with its reason.

These types are also the stored form of a release's records, so fields may only be added, at the end.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Literal

import lz4.frame
import msgspec
from msgspec.structs import astuple, replace

Role = Literal["system", "user", "assistant", "tool"]
SHARED_SOUND = 0.2  # of the shorter of two clips. Neighbours that are cut with some margin share less


class ToolCall(msgspec.Struct, frozen=True, array_like=True, gc=False):
    name: str
    arguments: str  # JSON text
    id: str | None = None

    @property
    def text(self) -> str:
        name = json.dumps(self.name, ensure_ascii=False)
        return f'<tool_call>\n{{"name": {name}, "arguments": {self.arguments}}}\n</tool_call>'


class Turn(msgspec.Struct, frozen=True, array_like=True, gc=False):
    role: Role
    content: str
    reasoning: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    train: bool = True  # only an assistant's turn is ever trained on
    tool_call_id: str | None = None

    @property
    def is_trained_on(self) -> bool:
        return self.train and self.role == "assistant"

    @property
    def text(self) -> str:
        text = self.content
        if self.tool_calls:
            text = "\n".join(filter(None, [text, *(call.text for call in self.tool_calls)]))
        return text if self.reasoning is None else f"<think>{self.reasoning}</think>{text}"

    def with_texts(self, change: Callable[[str], str]) -> "Turn":
        calls = [
            ToolCall(change(call.name), change(call.arguments), call.id and change(call.id)) for call in self.tool_calls
        ]
        return Turn(
            self.role,
            change(self.content),
            self.reasoning and change(self.reasoning),
            tuple(calls),
            self.train,
            self.tool_call_id and change(self.tool_call_id),
        )


class Drop(msgspec.Struct, frozen=True, array_like=True, gc=False, tag="drop"):
    reason: str
    detail: str


class Conversation(msgspec.Struct, frozen=True, array_like=True, gc=False, tag="conversation"):
    turns: tuple[Turn, ...]
    tools: str | None = None  # a JSON list of tool definitions
    # None of these is trained on, or is part of the record's identity.
    rejected: tuple[Turn, ...] = ()  # a worse answer to the same prompt
    gold: str | None = None  # the right result, to check the answer against
    fault: Drop | None = None  # why it is dropped, where its prompt or its bad answer still has a use

    @property
    def text(self) -> str:
        return "\n".join([turn.text for turn in self.turns])

    @property
    def whole_prompt(self) -> list[str | None]:
        """The tools, and each turn's role and text up to the last question. Records that share it answer one prompt."""
        parts = [self.tools]
        for turn in self.turns[: self.prompt_length]:
            parts += (turn.role, turn.text)
        return parts

    @property
    def prompt_length(self) -> int:
        """The number of turns up to and including the user's last, or of all turns if the user has none."""
        questions = [index for index, turn in enumerate(self.turns) if turn.role == "user"]
        return questions[-1] + 1 if questions else len(self.turns)

    @property
    def answer_start(self) -> int:
        """The index of the first turn that `rejected` replaces.

        That is the prompt's end, unless an untrained answer follows the prompt or `rejected` has a user's turn.
        Then it is the first answer after all the untrained ones, if there is one.
        """
        answers = [index for index, turn in enumerate(self.turns) if turn.role == "assistant"]
        untrained = [index for index in answers if not self.turns[index].train]
        context_end = untrained[-1] + 1 if untrained else 0
        if context_end > self.prompt_length or any(turn.role == "user" for turn in self.rejected):
            return next((index for index in answers if index >= context_end), self.prompt_length)
        return self.prompt_length

    @property
    def last_answer(self) -> Turn:
        return next((turn for turn in reversed(self.turns) if turn.role == "assistant"), Turn("assistant", ""))

    def as_rejected(self) -> "Conversation":
        """The same prompt, with the rejected answer."""
        return Conversation((*self.turns[: self.answer_start], *self.rejected), self.tools)

    def with_texts(self, change: Callable[[str], str]) -> "Conversation":
        """A copy with `change` applied to every string that came from the user's file, always in the same order."""
        return Conversation(
            tuple([turn.with_texts(change) for turn in self.turns]),
            self.tools and change(self.tools),
            tuple([turn.with_texts(change) for turn in self.rejected]),
            self.gold and change(self.gold),
            self.fault and Drop(self.fault.reason, change(self.fault.detail)),
        )

    def without_reasoning(self) -> "Conversation":
        turns = [replace(turn, reasoning=None) for turn in self.turns]
        rejected = [replace(turn, reasoning=None) for turn in self.rejected]
        return replace(self, turns=tuple(turns), rejected=tuple(rejected))

    @property
    def first_prompt(self) -> str:
        for turn in self.turns:
            if turn.role == "user":
                return turn.content
        return self.text


class BatchRequest(msgspec.Struct, frozen=True, array_like=True, gc=False, tag="request"):
    """The prompt half of a batch job's record. It never reaches a release unjoined."""

    custom_id: str
    api: str
    prompt: Conversation | Drop
    prefill: str = ""  # the start of the answer, where the API goes on from it
    is_templated: bool = False  # whether the prompt was sent in a chat template


class BatchResult(msgspec.Struct, frozen=True, array_like=True, gc=False, tag="result"):
    """The answer half of a batch job's record."""

    custom_id: str
    api: str
    answer: Conversation | Drop


BatchId = tuple[str, str]


def batch_id(record: BatchRequest | BatchResult) -> BatchId:
    """What joins a result to its request: the API, and the custom_id."""
    return record.api, record.custom_id


class Clip(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """An audio file, or a segment of it in seconds. `digest` and `seconds` are filled in once the audio is found."""

    file: str
    begin: float | None = None
    end: float | None = None
    digest: str = ""
    seconds: float = 0.0
    channel: int | None = None  # where the row names one
    place: str = ""  # of the audio within `file`, where that is a tar or a table

    @property
    def identity(self) -> tuple[object, ...]:
        whole = self.digest, self.begin or 0.0, self.end
        return whole if self.channel is None else (*whole, self.channel)

    def overlaps(self, other: "Clip") -> bool:
        """Whether two clips that have been measured are largely the same sound."""
        is_one_channel = self.channel == other.channel or None in (self.channel, other.channel)
        starts = self.begin or 0, other.begin or 0
        shared = min(starts[0] + self.seconds, starts[1] + other.seconds) - max(starts)
        is_much = shared > SHARED_SOUND * min(self.seconds, other.seconds)
        return self.digest == other.digest and is_one_channel and is_much


class Utterance(msgspec.Struct, frozen=True, array_like=True, gc=False, tag="utterance"):
    task: str
    text: str
    clips: dict[str, Clip]  # by the manifest's field: audio, ref_audio, vc_audio

    @property
    def identity(self) -> object:
        """What is hashed for its id. Clips leave out unused `channel` and `place`, to keep format version 1's ids."""
        clips = {}
        for role, clip in self.clips.items():
            fields = astuple(clip)
            clips[role] = fields if clip.place or clip.channel is not None else fields[:-2]
        return "utterance", self.task, self.text, clips


Document = str
Record = Document | Conversation | Utterance | Drop | BatchRequest | BatchResult

# Reasons that mean we could not make sense of a record. Too many in one file stop the build.
UNREADABLE = frozenset(
    {"bad_json", "bad_row", "bad_encoding", "bad_record", "unknown_shape", "too_large", "too_deep", "no_request"}
)

PREPARE_FAILED = "prepare_failed"  # one of these stops the build
GOLD_ONLY = "gold_only"  # a row of an answer key
NO_ANSWER_YET = Drop("unanswered", "it is a prompt with no answer")
TO_ASK = Drop("prompt", "it is a prompt to ask. Its answers are records of their own")
JUDGEMENT, NO_SCORE = "judgement", "no_score"  # a judge's reply, with a score and without one
WRITTEN_REQUEST = "request"  # a row of a batch that `ask` wrote
# The reasons of rows that serve other records.
NOT_FOR_TRAINING = (GOLD_ONLY, TO_ASK.reason, JUDGEMENT, WRITTEN_REQUEST)

pack_records = msgspec.msgpack.Encoder().encode
_decode_records = msgspec.msgpack.Decoder(list[Record]).decode
_decode_record = msgspec.msgpack.Decoder(Record).decode
LZ4_FRAME = b"\x04\x22\x4d\x18"


def compress_records(packed: bytes) -> bytes:
    """A chunk's file. LZ4 halves text at about 450 MB a second, and zstd takes half as long again for a tenth more."""
    return bytes(lz4.frame.compress(packed))


def decompress_records(data: bytes) -> bytes:
    """A chunk's file as MessagePack. Format version 1 did not compress it."""
    return bytes(lz4.frame.decompress(data)) if data.startswith(LZ4_FRAME) else data


def unpack_records(data: bytes) -> list[Record]:
    return _decode_records(decompress_records(data))


def unpack_some_records(data: bytes, rows: Iterable[int]) -> Iterator[Record]:
    """These rows' records, each decoded only when it is reached. For a few, that takes far less time and memory."""
    packed = msgspec.msgpack.decode(decompress_records(data), type=list[msgspec.Raw])
    return (_decode_record(packed[row]) for row in rows)


def text_of(record: Record) -> str:
    """The text that a record puts in a bin, or an utterance's transcript."""
    if isinstance(record, str):
        return record
    return record.text if isinstance(record, Conversation | Utterance) else ""


def drop_of(record: Record) -> Drop | None:
    """Why a record was dropped as it was read."""
    if isinstance(record, Drop):
        return record
    return record.fault if isinstance(record, Conversation) else None


def is_prompt_alone(record: Record) -> bool:
    """Whether a record is a prompt that no teacher has been asked, with or without a gold."""
    fault = record.fault if isinstance(record, Conversation) else None
    return fault is not None and (fault in (NO_ANSWER_YET, TO_ASK) or fault.reason == GOLD_ONLY)


def gold_text(items: list[str]) -> str:
    """The stored form of gold results: a single one as it is, and several as a JSON list."""
    return items[0] if len(items) == 1 else json.dumps(items, ensure_ascii=False)


def gold_items(gold: str | None) -> list[str]:
    """The results that `gold_text` stored."""
    if gold and gold.startswith('["'):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(gold, type=list[str])
    return [gold] if gold else []
