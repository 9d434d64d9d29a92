"""The answer's side of a record: from a plain value, or from any provider's response, which may hold several."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from molecule_assets.core.records import Conversation, Drop, Turn
from molecule_assets.core.redaction import excerpt
from molecule_assets.reading.shapes.messages import is_parts, message_turns, turns_of
from molecule_assets.reading.shapes.outcome import (
    STOP_KEYS,
    message_of,
    require_finished,
    stop_reason_of,
    verdict_against,
)
from molecule_assets.reading.shapes.prompts import Prompt, item_turns
from molecule_assets.reading.shapes.values import (
    Row,
    Unusable,
    answer_turn,
    as_list,
    as_row,
    as_text,
    first_filled,
    is_blank,
    is_message,
    reasoning_of,
    to_json_text,
)


class BadAnswer(NamedTuple):
    """One that its row marks as bad. It may yet be the rejected side of a pair."""

    turns: list[Turn]
    verdict: Drop


Answer = list[Turn] | BadAnswer | Drop  # one sample, or why it cannot be used
SAMPLE_LISTS = ("choices", "candidates", "outputs", "results", "generations", "completions")
SAMPLE_TEXTS = ("text", "outputtext", "generated_text", "response", "completion", "generation", "output", "solution")
MESSAGE_KEYS = frozenset({"content", "reasoning_content", "reasoning", "thinking", "tool_calls", *STOP_KEYS})
PART_TYPES = ("text", "output_text", "thinking", "reasoning", "tool_use", "tool_call", "redacted_thinking", "message")


def attempt(read: Callable[[], Answer]) -> Answer:
    """One sample's failure does not take the others with it."""
    try:
        return read()
    except Unusable as unusable:
        return unusable.drop


def judged(answer: Answer, verdict: Drop | None) -> Answer:
    return BadAnswer(answer, verdict) if verdict and isinstance(answer, list) else answer


def answers_from(value: object, key: str, reasoning: str | None = None) -> list[Answer]:
    """A text, messages, content parts, or a provider's response. Any other object is the answer, as JSON."""
    if isinstance(value, dict) and is_response(as_row(value, key)):
        return answers_of_response(as_row(value, key))
    if isinstance(value, dict) and (is_message(value) or ("content" in value and value.keys() <= MESSAGE_KEYS)):
        message = as_row(value, key)
        turns = message_turns(message if is_message(value) else {"role": "assistant", **message})
    elif isinstance(value, list) and value and is_message(value[0]):
        turns = turns_of(value, key)
    elif isinstance(value, list) and value and is_parts(value) and value[0]["type"] in PART_TYPES:
        turns = _output_turns(value)
    elif isinstance(value, list) and value and not isinstance(value[0], dict):
        raise Unusable("unknown_shape", f"{key} is a list, which could be lines, samples or one answer")
    else:
        text = "" if value == [] else to_json_text(value) if isinstance(value, dict | list) else as_text(value, key)
        return [[answer_turn(text, reasoning)]]
    if reasoning and turns and turns[-1].role == "assistant" and turns[-1].reasoning is None:
        turns[-1] = replace(turns[-1], reasoning=reasoning)
    return [turns]


def is_response(value: Row) -> bool:
    """Whether an object is what a provider returns, and not an answer that happens to be an object."""
    if stop_reason_of(value) or value.get("object") in ("response", "chat.completion", "text_completion"):
        return True
    if "status_code" in value or "promptfeedback" in value or (value.get("error") and len(value) == 1):
        return True
    if isinstance(output := value.get("output"), dict):
        return is_response(as_row(output, "output")) or is_message(output.get("message"))
    samples = value.get(first_filled(value, SAMPLE_LISTS) or "")
    first = as_row(samples[0], "a sample") if isinstance(samples, list) and isinstance(samples[0], dict) else {}
    has_message = is_message(value.get("message")) or is_message(first.get("message") or first.get("content"))
    return has_message or not first.keys().isdisjoint(STOP_KEYS)


def answers_of_response(response: Row) -> list[Answer]:
    """The samples in a response from OpenAI, its Responses API, Anthropic, Gemini, Bedrock, DashScope or Ollama."""
    if isinstance(response.get("body"), dict):  # a batch result's envelope
        inner = as_row(response["body"], "body")
        response = {"status_code": response.get("status_code"), **inner}
    require_finished(response)
    if error := response.get("error"):
        raise Unusable("failed", message_of(error, response.get("status")))
    feedback = response.get("promptfeedback") or response.get("prompt_feedback")
    if isinstance(feedback, dict) and (why := feedback.get("blockReason") or feedback.get("block_reason")):
        raise Unusable("filtered", f"the provider blocked the prompt: {excerpt(str(why), 60)}")
    if key := first_filled(response, SAMPLE_LISTS):
        return samples_in(as_list(response[key], key), key)
    if isinstance(output := response.get("output"), dict):
        return answers_of_response(as_row(output, "output"))
    return [_sample_turns(response)]


def samples_in(samples: Iterable[object], key: str) -> list[Answer]:
    return [attempt(partial(_one_sample, sample, key)) for sample in samples]


def complete(prompt: Prompt, answer: Sequence[Turn]) -> Conversation:
    """A prompt and one answer as a conversation, if it has something to learn from."""
    if prompt.prefill and answer:
        answer = [_continued(prompt.prefill, answer[0]), *answer[1:]]
    conversation = Conversation((*prompt.turns, *answer), prompt.tools)
    if not answer or not has_answer(answer):
        raise no_answer(conversation.turns)
    return conversation


def has_answer(turns: Sequence[Turn]) -> bool:
    for turn in reversed(turns):
        if turn.role == "assistant":
            return bool(turn.tool_calls) or not is_blank(turn.content)
    return False


def no_answer(turns: Sequence[Turn]) -> Unusable:
    if all(is_blank(turn.text) for turn in turns):
        return Unusable("empty", "has no text")
    return Unusable("no_answer", "the answer is missing or empty")


def _one_sample(sample: object, key: str) -> Answer:
    if sample is None:
        raise Unusable("failed", "this sample is null")
    if not isinstance(sample, dict):
        return [answer_turn(as_text(sample, f"an item of {key}"))]
    holder = as_row(sample, f"an item of {key}")
    require_finished(holder)
    return judged(_sample_turns(holder), verdict_against(holder))


def _sample_turns(sample: Row) -> list[Turn]:
    key = first_filled(sample, ("message", "content", *SAMPLE_TEXTS))
    value = sample.get(key or "")
    if isinstance(value, dict):
        return message_turns({**as_row(value, "message"), "role": "assistant"})
    if isinstance(value, list):
        return _output_turns(value)
    return message_turns({"role": "assistant", "content": value, "reasoning": reasoning_of(sample)})


def _output_turns(items: list[object]) -> list[Turn]:
    """Content parts, or the Responses API's output items."""
    kinds = [item.get("type") for item in items if isinstance(item, dict)]
    if "message" in kinds or "function_call" in kinds:
        return item_turns(items, "output")
    return message_turns({"role": "assistant", "content": items})


def _continued(prefill: str, turn: Turn) -> Turn:
    """Some APIs repeat the prefill in their answer, and some do not."""
    if prefill.lstrip().startswith("<think>") and "</think>" not in prefill and turn.reasoning is not None:
        thought = prefill.lstrip().removeprefix("<think>")
        return turn if turn.reasoning.startswith(thought) else replace(turn, reasoning=thought + turn.reasoning)
    content = turn.content if turn.content.startswith(prefill) else prefill + turn.content
    return answer_turn(content, turn.reasoning, turn.tool_calls)
