"""The answers in a plain value or in a provider's response, which may hold several."""

from collections.abc import Iterable
from functools import partial

from msgspec.structs import replace

from molecule_assets.core.records import Turn
from molecule_assets.core.redaction import excerpt
from molecule_assets.reading.shapes.answers import Answer, attempt, with_verdict
from molecule_assets.reading.shapes.messages import is_parts, message_turns, turns_of
from molecule_assets.reading.shapes.outcome import (
    STOP_KEYS,
    http_error,
    message_of,
    require_finished,
    stop_reason_of,
    verdict_against,
)
from molecule_assets.reading.shapes.reasoning import answer_turn, reasoning_of
from molecule_assets.reading.shapes.requests import item_turns, missing_context, require_whole_prompt
from molecule_assets.reading.shapes.values import (
    Row,
    Unusable,
    as_list,
    as_row,
    as_text,
    first_filled,
    from_cell,
    is_message,
    to_json_text,
)

BATCH_FAULTS = {"batch_expired": "expired", "batch_cancelled": "canceled"}
SAMPLE_LISTS = ("choices", "candidates", "outputs", "results", "generations", "completions")
SAMPLE_TEXTS = ("text", "outputtext", "generated_text", "response", "completion", "generation", "output", "solution")
BARE_MESSAGE_KEYS = frozenset({"content", "reasoning_content", "reasoning", "thinking", "tool_calls", *STOP_KEYS})
ANY_ANSWER_FIELD = ("message", "content", *SAMPLE_TEXTS)  # for the samples in a user's list, which have no schema
# The keys of a response that are read, or that are declared and safe to leave.
RESPONSE_KEYS = frozenset(
    [
        *(*SAMPLE_LISTS, *ANY_ANSWER_FIELD, *STOP_KEYS),
        *"body code error request_id status status_code".split(),
        # OpenAI
        *"""access_programs background completed_at conversation created created_at id image incomplete_details
        input_transformations instructions max_output_tokens max_tool_calls metadata model moderation object
        output_text parallel_tool_calls previous_response_id prompt prompt_cache_diagnostics prompt_cache_key
        prompt_cache_options prompt_cache_retention reasoning safety_identifier service_tier store system_fingerprint
        temperature tool_choice tool_usage tools top_logprobs top_p truncation usage user billing""".split(),
        # Anthropic and Bedrock
        *"""container context_management diagnostics role stop_details stop_sequence type additionalmodelresponsefields
        metrics performanceconfig responsemetadata servicetier trace stop""".split(),
        # Gemini, as its SDK and as REST spell them
        *(
            spelling
            for key in """automatic_function_calling_history create_time model_status model_version parsed
            prompt_feedback response_id sdk_http_response usage_metadata""".split()
            for spelling in (key, key.replace("_", ""))
        ),
        # Ollama
        *"""completed context done eval_count eval_duration load_duration logprobs prompt_eval_count
        prompt_eval_duration thinking total total_duration""".split(),
        # vLLM, SGLang and OpenRouter
        *"finished kv_transfer_params prompt_logprobs prompt_token_ids meta_info output_ids provider".split(),
    ]
)
PART_TYPES = ("text", "output_text", "thinking", "reasoning", "tool_use", "tool_call", "redacted_thinking", "message")


def answers_from(value: object, key: str, reasoning: str | None = None) -> list[Answer]:
    """A text, messages, content parts, or a provider's response. Any other object is the answer, as JSON."""
    response = from_cell(value) if isinstance(value, str) and value.startswith("{") else value
    if isinstance(response, dict) and is_response(as_row(response, key)):
        return answers_of_response(as_row(response, key))
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str):
        value = value[0]
    if isinstance(value, list) and value and isinstance(value[0], dict) and "generated_text" in value[0]:
        return samples_in(value, key)  # as a transformers pipeline gives them
    if isinstance(value, dict) and (is_message(value) or ("content" in value and value.keys() <= BARE_MESSAGE_KEYS)):
        message = as_row(value, key)
        turns = message_turns(message if is_message(value) else {"role": "assistant", **message})
    elif isinstance(value, list) and _are_output_items(value):
        turns = _output_turns(value)
    elif isinstance(value, list) and value and is_message(value[0]):
        turns = turns_of(value, key)
    elif isinstance(value, list) and value and is_parts(value) and value[0]["type"] in PART_TYPES:
        turns = message_turns({"role": "assistant", "content": value})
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
    if "status_code" in value or _gemini_field(value, "prompt_feedback") or (value.get("error") and len(value) == 1):
        return True
    output = value.get("output")
    if isinstance(output, dict):
        return is_response(as_row(output, "output")) or is_message(output.get("message"))
    key = first_filled(value, SAMPLE_LISTS)
    samples = value[key] if key else None
    first = as_row(samples[0], "a sample") if isinstance(samples, list) and isinstance(samples[0], dict) else {}
    has_message = is_message(value.get("message")) or is_message(first.get("message") or first.get("content"))
    return has_message or not first.keys().isdisjoint(STOP_KEYS)


def answers_of_response(response: Row) -> list[Answer]:
    """The samples in a provider's response. The field that holds them tells the schemas apart."""
    if isinstance(response.get("body"), dict):  # a batch result's envelope
        response = {"status_code": response.get("status_code"), **as_row(response["body"], "body")}
    require_finished(response)
    _require_no_error(response)
    output = response.get("output")
    if response.get("object") == "response" or _are_output_items(output):  # OpenAI's Responses API
        require_whole_prompt(response)
        return [_output_turns(as_list(output or [], "output"))]
    if response.get("choices"):  # OpenAI's chat and completions, and every server that copies them
        return [attempt(partial(_choice, choice)) for choice in as_list(response["choices"], "choices")]
    if response.get("candidates") or _gemini_field(response, "prompt_feedback"):
        return _gemini_answers(response)
    key = first_filled(response, SAMPLE_LISTS)
    if key:  # vLLM offline, and Titan, Mistral and Cohere on Bedrock
        return samples_in(as_list(response[key], key), key)
    if isinstance(output, dict):  # Bedrock's Converse and DashScope
        return answers_of_response(as_row(output, "output"))
    return [_turns_under(response, ANY_ANSWER_FIELD)]  # Anthropic, Ollama and SGLang: the response is the one sample


def samples_in(samples: Iterable[object], key: str) -> list[Answer]:
    return [attempt(partial(_sample, sample, key, ANY_ANSWER_FIELD)) for sample in samples]


def answers_beside_error(row: Row) -> list[Answer]:
    response, error, status = row.get("response"), row.get("error"), row.get("status")
    if isinstance(response, dict) and response.get("status_code") not in (None, 200):
        inner = response.get("body") if isinstance(response.get("body"), dict) else response
        raise http_error(response["status_code"], error or inner)
    if error or (status and not response):  # Google's APIs put the error under status
        code = error.get("code") if isinstance(error, dict) else None
        raise Unusable(BATCH_FAULTS.get(str(code), "failed"), message_of(error or status, status))
    require_finished(row)
    if isinstance(response, dict) and ("role" not in response or is_response(as_row(response, "response"))):
        return answers_of_response(as_row(response, "response"))
    return answers_from(response, "response")


def anthropic_answers(row: Row) -> list[Answer]:
    result = as_row(row["result"], "result")
    outcome = result.get("type")
    if outcome in ("canceled", "expired"):
        raise Unusable(str(outcome), f"the request was {outcome} before it was answered")
    if outcome != "succeeded":
        raise Unusable("failed", message_of(result.get("error")))
    return answers_of_response(as_row(result.get("message"), "message"))


def _choice(choice: object) -> Answer:
    if isinstance(choice, dict):
        _require_no_error(choice)  # OpenRouter reports here a failure that came after the answer began
    return _sample(choice, "choices", ("message", "text"))


def _gemini_answers(response: Row) -> list[Answer]:
    feedback = as_row(_gemini_field(response, "prompt_feedback") or {}, "promptFeedback")
    block_reason = _gemini_field(feedback, "block_reason")
    if block_reason:
        raise Unusable("filtered", f"the provider blocked the prompt: {excerpt(str(block_reason), 60)}")
    history = _gemini_field(response, "automatic_function_calling_history")
    if history and any(turn.tool_calls for turn in item_turns(as_list(history, "the history"), "the history")):
        raise missing_context("automatic_function_calling_history")
    return samples_in(as_list(response.get("candidates") or [{}], "candidates"), "candidates")


def _gemini_field(holder: Row, name: str) -> object:
    """The SDK writes in snake case what REST writes in camel case."""
    return holder.get(name) or holder.get(name.replace("_", ""))


def _are_output_items(items: object) -> bool:
    return isinstance(items, list) and any(
        isinstance(item, dict) and item.get("type") in ("message", "function_call") for item in items
    )


def _output_turns(items: list[object]) -> list[Turn]:
    turns = item_turns(items, "output")
    phases = [item.get("phase") for item in items if isinstance(item, dict)]
    if "commentary" in phases and "final_answer" not in phases and not turns[-1].tool_calls:
        raise Unusable("truncated", "the teacher wrote commentary, and no final answer")
    return turns


def _sample(sample: object, key: str, fields: tuple[str, ...]) -> Answer:
    if sample is None:
        raise Unusable("failed", "this sample is null")
    if not isinstance(sample, dict):
        return [answer_turn(as_text(sample, f"an item of {key}"))]
    holder = as_row(sample, f"an item of {key}")
    require_finished(holder)
    return with_verdict(_turns_under(holder, fields), verdict_against(holder))


def _turns_under(sample: Row, fields: tuple[str, ...]) -> list[Turn]:
    """The first of `fields` with a value holds a message, output items, content parts or text."""
    value = sample.get(first_filled(sample, fields) or "")
    if isinstance(value, dict):
        return message_turns({**as_row(value, "message"), "role": "assistant"})
    if isinstance(value, list) and _are_output_items(value):
        return _output_turns(value)
    return message_turns({"role": "assistant", "content": value, "reasoning": reasoning_of(sample)})


def _require_no_error(holder: Row) -> None:
    if holder.get("error"):
        raise Unusable("failed", message_of(holder["error"], holder.get("status")))
