"""What a server's reply means: an answer, a fault that may pass, a refusal of this prompt, or a reason to stop."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import msgspec

ABOUT_THE_PROMPT = re.compile(
    r"(?i)context.(?:length|size|window)|maximum context|too.long|input.length|range of input|reduce the length"
    r"|content.(?:filter|policy|management|exists)|inspection|moderation|flagged|inappropriate|safety|sensitive"
)
ABOUT_THE_ACCOUNT = re.compile(r"(?i)account|organi[sz]ation|suspend|banned")
NO_BALANCE = re.compile(r"(?i)insufficient.(?:quota|balance|credits?|funds)|arrearage|billing|current quota")
IS_ONLY_A_RATE = re.compile(r"(?i)token.limit|rate.limit|per minute")  # DashScope words that as a spent quota
NO_MODEL = re.compile(r"(?i)model.{0,200}(?:not.(?:found|exist)|does not exist)|(?:not a valid|invalid|unknown).model")
WRONG_KEY = re.compile(r"(?i)(?:invalid|incorrect).api.?key|api.?key.{0,20}(?:invalid|not valid)")
BROKEN_OFF = ("error", "abort", "insufficient_system_resource")  # as a finish_reason
TEXTS_OF_A_DELTA = ("content", "reasoning", "reasoning_content", "refusal")


class Kind(Enum):
    ANSWER = auto()
    THROTTLED = auto()  # this and the next two are tried again
    UNREACHED = auto()
    PASSING = auto()
    REJECTED = auto()  # for a cause that we do not know, so a later run tries again
    REFUSED = auto()
    WRONG_KEY = auto()  # these stop the run
    NO_BALANCE = auto()
    NO_MODEL = auto()
    MOVED = auto()


@dataclass(frozen=True)
class Reply:
    kind: Kind
    response: dict[str, Any] | None = None
    status: int | None = None
    message: str = ""
    is_free: bool = False  # whether it is certain that nothing was billed
    wait: float | None = None  # the seconds that the server asks for

    @property
    def in_words(self) -> str:
        return f"status {self.status}: {self.message}" if self.status else self.message


def has_a_message(choice: dict[str, Any]) -> bool:
    return bool(choice["message"]) and isinstance(choice["message"].get("content"), str | list | None)


def read_reply(status: int, data: bytes, is_answer: Callable[[dict[str, Any]], bool] = has_a_message) -> Reply:
    """`is_answer` is given the first choice."""
    if status != 200:
        return _fault(status, _message_in(data), is_free=status < 500 or status == 503)
    try:
        response = msgspec.json.decode(data) if data.lstrip().startswith(b"{") else _assembled(data)
        choice = (response.get("choices") or [{}])[0]
        error = response.get("error") or choice.get("error")
        if error:  # as OpenRouter sends one
            code = str(error.get("code")) if isinstance(error, dict) else ""
            return _fault(int(code) if re.fullmatch(r"[45]\d\d", code) else 500, _message_of(error), is_free=False)
        if choice.get("finish_reason") in BROKEN_OFF:
            return Reply(Kind.PASSING, message=f"it broke off with {choice['finish_reason']}")
        if is_answer(choice):
            return Reply(Kind.ANSWER, response)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):  # however it differs from an answer
        if _is_whole_but_not_unicode(data):
            return Reply(Kind.REJECTED, message="its reply holds half of a character")
    return Reply(Kind.PASSING, message="its reply was not a whole completion")


def _is_whole_but_not_unicode(data: bytes) -> bool:
    """The same request may well give the same reply, so it is not paid for again in this run."""
    try:
        text = json.dumps(json.loads(data.decode(errors="surrogateescape"))["choices"], ensure_ascii=False)
    except (ValueError, LookupError, TypeError, RecursionError):
        return False
    return re.search("[\ud800-\udfff]", text) is not None


def _fault(status: int, message: str, *, is_free: bool) -> Reply:
    if 300 <= status < 400:
        kind = Kind.MOVED
    elif status == 402 or (status < 500 and NO_BALANCE.search(message) and not IS_ONLY_A_RATE.search(message)):
        kind = Kind.NO_BALANCE
    elif status == 413 or (status in (400, 403, 422) and _is_about_the_prompt(message)):
        kind = Kind.REFUSED
    elif status in (401, 403) or (status == 400 and WRONG_KEY.search(message)):
        kind = Kind.WRONG_KEY
    elif status in (404, 405) or (status == 400 and NO_MODEL.search(message)):
        kind = Kind.NO_MODEL
    elif status in (429, 503, 529):
        kind = Kind.THROTTLED
    else:
        kind = Kind.PASSING if status >= 500 or status in (408, 409) else Kind.REJECTED
    return Reply(kind, None, status, message, is_free)


def _is_about_the_prompt(message: str) -> bool:
    """Whether it was turned down for its length or its content, so that no other try would do better."""
    return bool(ABOUT_THE_PROMPT.search(message)) and not ABOUT_THE_ACCOUNT.search(message)


def _message_in(data: bytes) -> str:
    try:
        return _message_of(msgspec.json.decode(data))
    except (ValueError, RecursionError):
        return data[:2000].decode(errors="replace")


def _message_of(error: Any) -> str:
    """Its message, with its code or type, which is often all that names the cause."""
    while isinstance(error, dict) and error.get("error"):
        error = error["error"]
    if not isinstance(error, dict) or not (error.get("message") or error.get("detail")):
        return str(error)
    names = [name for name in (error.get("code"), error.get("type")) if name and isinstance(name, str)]
    return str(error.get("message") or error["detail"]) + (f" ({names[0]})" if names else "")


def _assembled(stream: bytes) -> dict[str, Any]:
    """The events of a streamed reply, as the response that it would have been. Raises if it has no end."""
    response: dict[str, Any] = {}
    texts: dict[str, list[str]] = {}
    calls: dict[int, dict[str, Any]] = {}
    finish_reason = None
    for line in stream.splitlines():
        data = line.removeprefix(b"data:").strip()
        if not line.startswith(b"data:") or data == b"[DONE]":
            continue
        event = msgspec.json.decode(data)
        response |= {key: value for key, value in event.items() if value and key not in ("choices", "object")}
        for choice in (event.get("choices") or [])[:1]:
            finish_reason = choice.get("finish_reason") or finish_reason
            delta = choice.get("delta") or {}
            for name in TEXTS_OF_A_DELTA:
                if delta.get(name):
                    texts.setdefault(name, []).append(delta[name])
            for call in delta.get("tool_calls") or ():
                _add_to_call(calls, call)
    if not (finish_reason or response.get("error")):
        raise ValueError("the stream was cut")
    message: dict[str, Any] = {"role": "assistant", "content": ""} | {name: "".join(texts[name]) for name in texts}
    if calls:
        message["tool_calls"] = list(calls.values())
    return response | {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]}


def _add_to_call(calls: dict[int, dict[str, Any]], piece: dict[str, Any]) -> None:
    call = calls.setdefault(piece.get("index", 0), {"type": "function", "function": {"name": "", "arguments": ""}})
    call["id"] = piece.get("id") or call.get("id")
    for name, text in (piece.get("function") or {}).items():
        if name in call["function"] and text:
            call["function"][name] += text
