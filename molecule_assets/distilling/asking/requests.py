"""A request to a teacher: its body, the hash that names it in the journal, and the most tokens that it can take."""

import json
from functools import cached_property
from typing import Any, Self

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from molecule_assets.core.records import Conversation, Document
from molecule_assets.distilling.asking.templates import cut_to_fit, defused, filled
from molecule_assets.distilling.unanswered import as_message
from molecule_assets.reading.shapes.journal import Ask
from molecule_assets.recipe.asking import AskEntry
from molecule_assets.recipe.settings import Recipe

HOW_IT_TRAVELS = ("stream", "stream_options")  # params that do not change what is asked
BYTES_IN_A_TOKEN = 4  # about, in English and in Chinese
ADDED_BY_A_SERVER = 128  # tokens at most, such as a default system prompt
Message = dict[str, Any]
Content = dict[str, Any]  # the `messages` of a request, and any `tools`


class TeacherModel(msgspec.Struct, frozen=True, dict=True):
    """Those of a teacher's settings that decide its requests. Its address, key, price and limits do not."""

    name: str
    model: str
    params: dict[str, Any]

    @classmethod
    def of(cls, recipe: Recipe, name: str) -> Self:
        settings = recipe.teacher(name)
        return cls(name, settings.model, settings.params or {})

    def body(self, content: Content) -> bytes:
        with_usage = {"stream_options": {"include_usage": True}} if self.params.get("stream") else {}
        return msgspec.json.encode({"model": self.model, **content, **with_usage, **self.params})

    def request_hash(self, content: Content, purpose: str = "") -> int:
        """Journals hold these, so the same request must give the same hash in every later version."""
        return xxh3_64_intdigest(self._settings + msgspec.json.encode([content, purpose], order="sorted"))

    @cached_property
    def _settings(self) -> bytes:
        params = {
            name: int(value) if isinstance(value, float) and value.is_integer() else value
            for name, value in self.params.items()
            if name not in HOW_IT_TRAVELS
        }
        return msgspec.json.encode([self.model, params], order="sorted")


class Wanted(msgspec.Struct, frozen=True, array_like=True):
    """A request, and the samples of it that the journal lacks."""

    body: msgspec.Raw
    ask: Ask  # with any `sample`
    samples: list[int]
    has_failed: bool  # in an earlier run


def most_input_tokens(body_bytes: int, requests: int = 1) -> int:
    """No token is shorter than a byte, and a message's JSON is longer than a template's markers round it."""
    return body_bytes + ADDED_BY_A_SERVER * requests


def body_of_sample(body: bytes, sample: int) -> bytes:
    """Each sample has a seed of its own, or a server that heeds seeds would give one answer many times."""
    if not sample or b'"seed":' not in body:
        return body
    request = msgspec.json.decode(body)
    if type(request.get("seed")) is int and request["seed"] >= 0:
        request["seed"] += sample
    return msgspec.json.encode(request)


def messages_if_not_as_sent(prompt: Conversation) -> list[Message] | None:
    """The student's prompt, where the teacher's differs by more than an instruction."""
    is_as_sent = all(turn.reasoning is None and turn.content == defused(turn.content) for turn in prompt.turns)
    return None if is_as_sent else list(map(as_message, prompt.turns))


def content_for_prompt(prompt: Conversation, instruction: str | None) -> Content:
    """Earlier turns go without their reasoning, which some servers refuse."""
    messages = [as_message(replace(turn, content=defused(turn.content), reasoning=None)) for turn in prompt.turns]
    if instruction:
        messages[-1]["content"] = f"{messages[-1]['content']}{as_suffix(instruction)}"
    return {"messages": messages, "tools": json.loads(prompt.tools)} if prompt.tools else {"messages": messages}


def as_suffix(instruction: str) -> str:
    return f"\n\n{instruction}"


def content_for_document(document: Document, entry: AskEntry) -> Content:
    return _from_the_user(filled(entry.template or "", {"text": cut_to_fit(document, entry.max_chars)}))


def content_for_judge(record: Document | Conversation, template: str) -> Content:
    if isinstance(record, str):
        return _from_the_user(filled(template, {"text": record}))
    turns = record.turns[: record.prompt_length]
    with_roles = "\n\n".join(f"{turn.role}: {turn.text}" for turn in turns)
    values = {
        "text": record.text,
        "prompt": turns[0].content if len(turns) == 1 else with_roles,
        "answer": replace(record.last_answer, reasoning=None).text,
        "reasoning": record.last_answer.reasoning or "",
    }
    return _from_the_user(filled(template, values))


def _from_the_user(text: str) -> Content:
    return {"messages": [{"role": "user", "content": text}]}
