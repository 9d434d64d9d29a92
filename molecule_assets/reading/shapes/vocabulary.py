"""The one vocabulary of key names: which part of a record each may hold."""

import re
from functools import lru_cache
from string import ascii_lowercase
from typing import NamedTuple

from molecule_assets.reading.shapes.reasoning import REASONING_KEYS
from molecule_assets.reading.shapes.values import clean_key


class Names(NamedTuple):
    read: tuple[str, ...]  # keys that are read with no settings. Of several, the first is taken
    hints: tuple[str, ...] = ()  # words that only suggest the part, for advice and for doubts


def _names(read: str, hints: str = "") -> Names:
    return Names(tuple(read.split()), tuple(hints.split()))


VOCABULARY = {
    "system": _names("system system_prompt system_message systeminstruction system_instruction"),
    "tools": _names("tools functions toolconfig"),
    "history": _names("history"),
    "messages": _names("messages conversations conversation contents"),
    "prompt": _names(
        "instruction prompt question query problem input",
        "q ask questions queries prompts instructions inputs user human 问 问题 提问 题目 指令 输入",
    ),
    "context": _names("input context", "contexts code sentence"),  # what follows the question
    "text": _names("text content completion output", "paragraphs document doc poem lines markdown 正文 内容 文本"),
    "passage": _names("body passage article story paragraph background"),  # what comes before it
    "options": _names("options choices answer_choices", "option choice candidates endings 选项"),
    "reasoning": Names(REASONING_KEYS, ("思考",)),
    "chosen": _names("chosen chosen_response response_chosen chosen_messages preferred_output"),
    "rejected": _names(
        "rejected rejected_response response_rejected rejected_messages non_preferred_output",
        "reject wrong bad incorrect negative worse loser lose distractor",
    ),
    "response": _names(
        "generation output response completion content model_output model_response model_answer "
        "generated_solution generated_text",
        "a ans answers solutions summary reply targets assistant bot gpt 答 答案 回答 回复 输出",
    ),
    "samples": _names("outputs generations responses completions"),
    "working": _names("solution rationale analysis explanation"),
    # A result is the response, unless one of the three above stands beside it.
    "result": _names("answer target answerkey answer_key"),
    "gold": _names(
        "gold gold_answer ground_truth ground_truth_answer gt gt_answer expected_answer reference_answer "
        "correct_answer standard_answer std_answer final_answer"
    ),
}
OPTION_COLUMNS = (
    *([f"{start}{letter}" for letter in ascii_lowercase] for start in ("", "option_", "option", "choice_", "op")),
    *([f"{start}{place}" for place in range(len(ascii_lowercase))] for start in ("choice", "answer")),
    [f"option{place + 1}" for place in range(len(ascii_lowercase))],
)
# What a word suggests, where the vocabulary has it twice or divides an answer more finely than `fields` does.
SUGGESTED = {
    **{word: part for part, names in VOCABULARY.items() for word in (*names.read, *names.hints)},
    **dict.fromkeys(VOCABULARY["result"].read + VOCABULARY["samples"].read + ("solution",), "response"),
    "input": "prompt",
    "content": "text",
    "contents": "text",
}


def keys_of(*parts: str) -> tuple[str, ...]:
    """The keys that are read as these parts, in order."""
    return tuple(key for part in parts for key in VOCABULARY[part].read)


@lru_cache(maxsize=4096)
def words_of(key: str) -> tuple[str, ...]:
    """A key's words: `modelName`, `model_name` and `Model Name` all give model, name."""
    return tuple(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", key).lower()))


@lru_cache(maxsize=4096)
def suggested_part(key: str) -> str | None:
    """The part that a key's name points to, by the whole of it or else by its last word."""
    if clean_key(key) in SUGGESTED:
        return SUGGESTED[clean_key(key)]
    words = words_of(key)
    for word in words:
        if SUGGESTED.get(word) in ("system", "rejected"):  # as in wrong_answer
            return SUGGESTED[word]
    if len(words) > 1 and words[-1] in ("text", "content", "a"):  # as in question_text, or response_a
        if words[-2] in SUGGESTED:
            return SUGGESTED[words[-2]]
        if words[-1] == "a":
            return None
    return SUGGESTED.get(words[-1]) if words else None
