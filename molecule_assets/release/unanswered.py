"""`<domain>.unanswered.jsonl`, and the index beside it, which has what must not be sent to a teacher with a prompt."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from molecule_assets.core.records import Conversation, Role, ToolCall, Turn
from molecule_assets.release.manifest import Split, unanswered_index_name, unanswered_name
from molecule_assets.release.reader import Release

# `samples` is -1 where they are not counted, and `pass_rate` is NaN where there is none.
UNANSWERED_INDEX = np.dtype([("id", "<u8"), ("is_val", "?"), ("samples", "<i4"), ("pass_rate", "<f8")])


class Unanswered(NamedTuple):
    conversation: Conversation
    split: Split
    samples: int | None
    pass_rate: float | None
    file: str
    line: int


class _Function(msgspec.Struct):
    name: str
    arguments: str


class _Call(msgspec.Struct):
    id: str | None
    function: _Function


class _Message(msgspec.Struct):
    role: Role
    content: str
    reasoning_content: str | None = None
    tool_calls: list[_Call] = []
    tool_call_id: str | None = None

    def as_turn(self) -> Turn:
        calls = tuple(
            ToolCall(id=call.id, name=call.function.name, arguments=call.function.arguments) for call in self.tool_calls
        )
        return Turn(
            self.role, self.content, reasoning=self.reasoning_content, tool_calls=calls, tool_call_id=self.tool_call_id
        )


class _Request(msgspec.Struct):
    id: str
    messages: list[_Message]
    file: str
    line: int
    tools: msgspec.Raw = msgspec.Raw()
    gold: str | None = None


def read_unanswered(release: Release, domain: str) -> Iterator[Unanswered]:
    """Nothing for a release that has no index, since the split of its prompts is not known."""
    if unanswered_index_name(domain) not in release.contents.files:
        return
    index = {
        row[0]: row[1:] for row in np.fromfile(release.path / unanswered_index_name(domain), UNANSWERED_INDEX).tolist()
    }
    with (release.path / unanswered_name(domain)).open("rb") as file:
        for request in map(msgspec.json.Decoder(_Request).decode, file):
            is_val, samples, pass_rate = index[int(request.id, 16)]
            turns = tuple(message.as_turn() for message in request.messages)
            conversation = Conversation(turns, bytes(request.tools).decode() or None, gold=request.gold)
            figures = None if samples < 0 else samples, None if np.isnan(pass_rate) else pass_rate
            yield Unanswered(conversation, "val" if is_val else "train", *figures, request.file, request.line)
