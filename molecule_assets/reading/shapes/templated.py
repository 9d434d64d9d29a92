"""Turns that were already written into one string, by a chat template or as a transcript. Never wrap them again."""

import re

from molecule_assets.core.records import Turn
from molecule_assets.reading.shapes.messages import ROLES
from molecule_assets.reading.shapes.values import Unusable, answer_turn, is_blank

BOS = re.compile(r"\s*(?:<s>|<bos>|<\|begin_of_text\|>|<\|startoftext\|>|<｜begin▁of▁sentence｜>|\[gMASK\]<sop>)*")
SPEAKER = "(system|user|assistant|model|tool|ipython)"
# Each template's header, which captures the speaker, and what closes a turn.
TEMPLATES = [
    (re.compile(header), re.compile(rf"(?:{closer})\s*\Z"))
    for header, closer in (
        (rf"<\|im_start\|>{SPEAKER}(?:\n|<\|im_sep\|>|\Z)", r"<\|im_end\|>"),
        (rf"<\|start_header_id\|>{SPEAKER}<\|end_header_id\|>\n{{0,2}}", r"<\|eot_id\|>"),
        (rf"<start_of_turn>{SPEAKER}(?:\n|\Z)", "<end_of_turn>"),
        (rf"<\|{SPEAKER}\|>\n?", r"<\|end\|>|</s>|<\|endoftext\|>"),
        ("<｜(User|Assistant)｜>", "<｜end▁of▁sentence｜>"),
    )
]
OPENS_AN_ANSWER = re.compile(
    r"(?i)(?:<[|｜][^<>]{0,30}(?:assistant|chatbot)[^<>]{0,30}>|<[|｜][^<>]{1,30}>assistant(?:<[|｜][^<>]{1,30}>)?|\[/INST\])"
    r"\s*(?:<think>\s*(?:</think>\s*)?)?\Z"
)
HH_SPEAKER = re.compile(r"(?:^|\n\n)(Human|Assistant): ?")
BELLE_SPEAKER = re.compile(r"(?:^|\n)(Human|Assistant): ?")
MARKERS = re.compile(
    rf"(?:Human|Assistant):|<[|｜][^<>]{{1,40}}>{SPEAKER}?|</?think>|</?s>|<bos>|<(?:start|end)_of_turn>{SPEAKER}?"
)


def take_prompt_apart(text: str, key: str) -> tuple[list[Turn], str] | None:
    """The turns of a prompt that ends by opening the answer, and any start of that answer. None for ordinary text."""
    if text.lstrip().startswith("Human:"):
        is_belle = key == "instruction" and text.startswith("Human:")  # whose turns may follow a single newline
        pattern = BELLE_SPEAKER if is_belle or "\n\nAssistant:" not in text else HH_SPEAKER
        turns = _transcript(text, pattern)
        is_open = len(turns) > 1 and turns[-1].role == "assistant" and is_blank(turns[-1].text)
        return (turns[:-1], "") if is_open else None
    if "<" not in text and "[/INST]" not in text:
        return None
    start = BOS.match(text).end()  # type: ignore[union-attr]
    for header, closer in TEMPLATES:
        before, *rest = header.split(text[start:])
        has_bare_system_prompt = before and text[:start].strip()
        if rest[2:] and ROLES[rest[-2].lower()] == "assistant" and (not before or has_bare_system_prompt):
            if not closer.search(rest[-1]):
                pairs = zip(rest[:-2:2], rest[1:-2:2], strict=True)
                turns = [_turn(speaker, closer.sub("", content)) for speaker, content in pairs]
                prefill = re.sub(r"\A<think>\s*(?:</think>\s*)?\Z", "", rest[-1])
                return [Turn("system", before)] * bool(before) + turns, prefill
    if text.lstrip().startswith(("<", "[")) and OPENS_AN_ANSWER.search(text[-200:]):
        raise Unusable("templated_prompt", "the prompt is already in a chat template that cannot be taken apart")
    return None


def take_transcript_apart(text: str) -> list[Turn] | None:
    """A whole conversation as hh-rlhf writes it."""
    is_transcript = text.lstrip().startswith("Human:") and "\n\nAssistant:" in text
    return _transcript(text, HH_SPEAKER) if is_transcript else None


def _transcript(text: str, speaker: re.Pattern[str]) -> list[Turn]:
    pieces = speaker.split(text.lstrip())[1:]
    return [_turn(name, content) for name, content in zip(pieces[::2], pieces[1::2], strict=True)]


def _turn(speaker: str, content: str) -> Turn:
    role = ROLES[speaker.lower()]
    return answer_turn(content) if role == "assistant" else Turn(role, content)
