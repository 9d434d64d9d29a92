"""Put users' text into a request, so that it stays text: no server or model can take a part of it for our own."""

import re
from collections.abc import Mapping
from functools import lru_cache

from molecule_assets.recipe.asking import PLACEHOLDER

# A server lays a request out as one string, in which its tokenizer would take these for the ends of turns.
CONTROL_TOKEN = re.compile(
    r"<[|｜][^\s<>]{1,60}>|<\w{1,20}\|>|<(?:start|end)_of_\w+>|<[be]os>|<</?SYS>>|\[/?(?:INST|SYSTEM_PROMPT)\]"
    r"|</s>"
)
DELIMITER = re.compile(r"</?[\w-]+>|\[[^\[\]\n]{4,}\]|【[^【】\n]+】|([`\"'~=#*_-])\1{2,}")
SHORTEST_HEADING = 3
LAST_BREAK = re.compile(r"(?s).*(?:\n|[。！？]|[.!?] )")


def defused(text: str) -> str:
    """The text with a space inside each control token."""
    return CONTROL_TOKEN.sub(_broken, text)


def filled(template: str, values: Mapping[str, str]) -> str:
    """The template with its placeholders filled, in one pass. Its own delimiters and headings are broken in a value."""
    marks = _marks_of(template)
    return PLACEHOLDER.sub(lambda placeholder: marks.sub(_broken, defused(values[placeholder[1]])), template)


def cut_to_fit(text: str, most: int) -> str:
    """At most that many characters. It ends with a line or a sentence, if one ends in their last quarter."""
    if len(text) <= most:
        return text
    last = LAST_BREAK.match(text, most * 3 // 4, most)
    return text[: last.end() if last else most].rstrip()


def _broken(mark: re.Match[str]) -> str:
    is_a_fence = len(set(mark[0])) == 1
    return " ".join(mark[0]) if is_a_fence else f"{mark[0][0]} {mark[0][1:]}"


@lru_cache(maxsize=64)
def _marks_of(template: str) -> re.Pattern[str]:
    """What sets the values apart in a template: its tags and fences anywhere, and its own lines at a line's start."""
    patterns = []
    for found in DELIMITER.finditer(template):
        if found[1]:
            patterns.append(f"{re.escape(found[1])}{{{len(found[0])},}}")
        elif found[0].startswith("<"):
            patterns.append(rf"</?{re.escape(found[0].strip('</>'))}\s*>")
        else:
            patterns.append(re.escape(found[0]))
    for line in template.splitlines():
        heading = PLACEHOLDER.split(line)[0].strip()
        if len(heading) >= SHORTEST_HEADING:
            patterns.append(f"^{re.escape(heading)}")
    return re.compile("|".join(patterns) or "(?!)", re.IGNORECASE | re.MULTILINE)
