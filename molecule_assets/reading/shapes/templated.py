"""Turns that were already written into one string, by a chat template or as a transcript. Never wrap them again."""

import re

from molecule_assets.core.records import Turn
from molecule_assets.reading.shapes.markers import BARRED_TOKEN, tokens_in
from molecule_assets.reading.shapes.messages import ROLES
from molecule_assets.reading.shapes.reasoning import answer_turn, markers_of
from molecule_assets.reading.shapes.values import Unusable, is_blank

# How a template is recognised. These name no model.
CONTROL_TOKEN = rf"(?:{BARRED_TOKEN}|</?s>|<(?:\w+:)?[be]os>|<(?:start|begin|end)_of_\w+>|\[/?g?[A-Z_]{{4,30}}\])"
OPENS_AN_ANSWER = (
    rf"(?:\[/INST\]|(?={BARRED_TOKEN})\S{{2,30}}?(?i:assistant|chatbot|model)\w*[|｜]?[>\]〉]"
    rf"|(?!\[[A-Z/]){CONTROL_TOKEN}\s?(?:assistant\b|model\b|[\w ]{{0,16}}Assistant:))"
)
STARTS_WITH_A_TOKEN = re.compile(rf"\s*(?:{CONTROL_TOKEN}|<<SYS>>|<system>|<user>)")
ENDS_WITH_A_TOKEN = re.compile(rf"{BARRED_TOKEN}\s*\Z")
HAS_AN_ANSWER = re.compile(rf"(?<!`){OPENS_AN_ANSWER}(?! [a-z]|[`?,.])")  # with no sentence going on after the token
ENDS_AT_THE_ANSWER = re.compile(rf"(?:{OPENS_AN_ANSWER}|<assistant>)(?:\s|</?think>)*\Z")
# Some templates have plain tags. Unlike markup, they leave the first unclosed, and end in a numbered one or a speaker.
FIRST_TAG = re.compile(r"\s*<(\w{1,30})>")
LAST_TAG = re.compile(r"(?i)(?<! )<(?:\w+_\d+|assistant|ai|bot)>\s?(?:assistant)?:?(?:\s|</?think>)*\Z")
MARKS_THE_USER = re.compile(r"\bUser:|\S<[|｜]\w*(?i:user)")
ENDS_IN_REASONING = re.compile(r"(?:\n|Assistant: ?)<think>\s*\Z")
TAIL = 200  # characters, which hold the end of any template

# The templates that can be taken apart: each one's header, which captures the speaker, and what closes a turn.
BOS = re.compile(r"\s*(?:<s>|<bos>|<\|(?:begin_of_|startof|endof)text\|>|<｜begin▁of▁sentence｜>|\[gMASK\]<sop>)*")
SPEAKER = "(system|developer|user|assistant|model|tool|ipython)"
TEMPLATES = [
    (re.compile(header), re.compile(rf"(?:{closer})\s*\Z"))
    for header, closer in (
        (rf"<\|im_start\|>{SPEAKER}(?:\n|<\|im_sep\|>|\Z)", r"<\|im_end\|>"),
        (rf"<\|start_header_id\|>{SPEAKER}<\|end_header_id\|>\n{{0,2}}", r"<\|eot_id\|>"),
        (rf"<start_of_turn>{SPEAKER}(?:\n|\Z)", "<end_of_turn>"),
        (rf"<\|turn>{SPEAKER}(?:\n|\Z)(?:<\|think\|>\n?)?", r"<turn\|>"),
        (rf"<\|{SPEAKER}\|>\n?", r"<\|end\|>|</s>|<\|endoftext\|>|/nothink"),
        ("<｜(System|User|Assistant)｜>", "<｜end▁of▁sentence｜>"),
    )
]
HH_SPEAKER = re.compile(r"(?:^|\n\n)(Human|Assistant): ?")
BELLE_SPEAKER = re.compile(r"(?:^|\n)(Human|Assistant): ?")
TEMPLATE_TOKENS = re.compile(
    rf"(?:Human|Assistant):|<[|｜][^<>]{{1,40}}>{SPEAKER}?|</?think>|</?s>|<bos>|<(?:start|end)_of_turn>{SPEAKER}?"
)


def take_prompt_apart(text: str, key: str) -> tuple[list[Turn], str] | None:
    """The turns of a prompt that ends by opening the answer, and any start of that answer. None for ordinary text."""
    start = text.lstrip()
    if start.startswith("Human:"):
        is_belle = key == "instruction" and text.startswith("Human:")  # whose turns may follow a single newline
        pattern = BELLE_SPEAKER if is_belle or "\n\nAssistant:" not in text else HH_SPEAKER
        turns = _transcript(text, pattern)
        is_open = len(turns) > 1 and turns[-1].role == "assistant" and is_blank(turns[-1].text)
        return (turns[:-1], "") if is_open else None
    if "<" not in text and not start.startswith("["):
        return None
    if is_templated(text):
        return _template_turns(text)
    return ([Turn("user", text)], "<think>") if ENDS_IN_REASONING.search(text[-TAIL:]) else None


def is_templated(text: str) -> bool:
    """Whether control tokens frame the text: it starts with one and opens an answer or ends with another, or it
    marks the user's turn and ends where the answer starts."""
    tag = FIRST_TAG.match(text)
    if tag and f"</{tag[1]}>" not in text and LAST_TAG.search(text[tag.end() :][-TAIL:]):
        return True
    start = STARTS_WITH_A_TOKEN.match(text)
    if start and (HAS_AN_ANSWER.search(text) or ENDS_WITH_A_TOKEN.search(text[start.end() :][-TAIL:])):
        return True
    is_open = text.rstrip().endswith((">", "]", ":", "assistant", "model")) and ENDS_AT_THE_ANSWER.search(text[-TAIL:])
    return bool(is_open and (start or MARKS_THE_USER.search(text)))


def take_transcript_apart(text: str) -> list[Turn] | None:
    """A whole conversation as hh-rlhf writes it."""
    is_transcript = text.lstrip().startswith("Human:") and "\n\nAssistant:" in text
    return _transcript(text, HH_SPEAKER) if is_transcript else None


def _template_turns(text: str) -> tuple[list[Turn], str]:
    """A template fits if it ends in an open turn of the assistant's, and leaves no control token in any turn."""
    body = BOS.sub("", text, count=1)
    has_bos = not is_blank(text[: len(text) - len(body)])
    for header, closer in TEMPLATES:
        bare_system_prompt, *pieces = header.split(body)
        if len(pieces) < 4 or (bare_system_prompt and not has_bos):
            continue
        *earlier, (last_speaker, prefill) = zip(pieces[::2], pieces[1::2], strict=True)
        if ROLES[last_speaker.lower()] != "assistant" or closer.search(prefill):
            continue
        turns = [Turn("system", bare_system_prompt)] if bare_system_prompt else []
        turns += [_turn(speaker, closer.sub("", content)) for speaker, content in earlier]
        opener, closer_of_reasoning = markers_of(prefill) or ("<think>", "</think>")
        unmarked = prefill.replace(opener, "").replace(closer_of_reasoning, "")
        if tokens_in(unmarked) or any(tokens_in(turn.content) for turn in turns):
            continue
        if unmarked != prefill and is_blank(unmarked):  # the markers alone only switch thinking on or off
            prefill = "" if closer_of_reasoning in prefill else opener
        return turns, prefill
    raise Unusable("templated_prompt", "the prompt is already in a chat template that cannot be taken apart")


def _transcript(text: str, speaker: re.Pattern[str]) -> list[Turn]:
    pieces = speaker.split(text.lstrip())[1:]
    return [_turn(name, content) for name, content in zip(pieces[::2], pieces[1::2], strict=True)]


def _turn(speaker: str, content: str) -> Turn:
    role = ROLES[speaker.lower()]
    return answer_turn(content) if role == "assistant" else Turn(role, content)
