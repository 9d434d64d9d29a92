"""What a teacher's reply to a document holds: prompts, or only a refusal."""

import json
import re

BULLET = re.compile(r"\s*[-*•]\s+")
NUMBER = re.compile(
    r"[#\s]*\**(?:Q|Question ?|问题)?[(（]?(?:\d{1,3}|[一二三四五六七八九十]{1,3})"
    r"(?:[.):]\**\s+|[.．](?!\d)|[、）：]\**\s*)"
)
ANSWER = re.compile(r"(?im)(?:^[-*•\s]*|(?<=[?？])[ *]*)(?:(?:correct )?answer|A|solution|(?:参考|正确)?答案?)\**[:：]")
NO_PROMPT = re.compile(r"\s*(?:#+ .*|.*[:：!！]\W*|```.*|[\W_]*)")  # a heading, a greeting or a rule
FENCED = re.compile(r"(?s)```\w*\n(.*?)```")
APOLOGY = re.compile(r"(?i)(?:(?:I(?:['’]m| am) )?sorry|I apologi[sz]e|I can(?:['’]t|not)\b|很?抱歉|对不起|我无法)")
LONGEST_REFUSAL = 300


def is_a_refusal(reply: str) -> bool:
    return len(reply) <= LONGEST_REFUSAL and APOLOGY.match(reply) is not None


def prompts_in(reply: str) -> list[str]:
    """The items of its list, in JSON or with numbers or bullets. If it has none, each line that is not a heading."""
    lines = reply.splitlines()
    items = _json_items(reply) or _items(lines, NUMBER) or _items(lines, BULLET)
    prompts = [ANSWER.split(item)[0].strip() for item in items or lines]
    return [prompt for prompt in prompts if (prompt if items else not NO_PROMPT.fullmatch(prompt))]


def _json_items(reply: str) -> list[str]:
    fenced = FENCED.search(reply)
    try:
        items = json.loads(fenced[1] if fenced else reply)
    except (ValueError, RecursionError):
        return []
    if isinstance(items, dict) and len(items) == 1:
        (items,) = items.values()
    if not isinstance(items, list):
        return []
    texts = [item.get("question") or item.get("prompt") if isinstance(item, dict) else item for item in items]
    return [text for text in texts if isinstance(text, str)]


def _items(lines: list[str], mark: re.Pattern[str]) -> list[str]:
    """An item goes on to the next, or to a paragraph that is neither indented nor code. So it keeps its options."""
    items: list[list[str]] = []
    is_open = is_code = False
    for before, line in zip(["", *lines], lines, strict=False):
        is_fence = line.lstrip().startswith("```")
        if not is_code and (found := mark.match(line)):
            items.append([line[found.end() :]])
            is_open = True
            continue
        if line[:1].strip() and not (is_code or is_fence):
            is_open &= bool(before.strip()) and not line.startswith("#")
        is_code ^= is_fence and is_open
        if is_open:
            items[-1].append(line)
    return ["\n".join(item).removesuffix("```") if is_code else "\n".join(item) for item in items]
