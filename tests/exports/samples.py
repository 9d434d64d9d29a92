"""Conversations with all that a message can hold, and the code that docs/trainers.md shows."""

import re

from tests.support import REPOSITORY

TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "parameters": {"type": "object", "properties": {key: {"type": kind}}}},
    }
    for name, key, kind in (("weather", "city", "string"), ("heat", "level", "number"))
]


def doc_blocks(heading, language):
    section = (REPOSITORY / "docs/trainers.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"(?s)```{language}\n(.*?)```", section)


def user(content):
    return {"role": "user", "content": content}


def answer(content, **more):
    return {"role": "assistant", "content": content, **more}


def call(name, call_id=None, **arguments):
    return {
        **({"id": call_id} if call_id else {}),
        "type": "function",
        "function": {"name": name, "arguments": arguments},
    }


def result(content, call_id=None):
    return {"role": "tool", "content": content, **({"tool_call_id": call_id} if call_id else {})}


PLAIN = {"messages": [{"role": "system", "content": "Be brief."}, user("你好"), answer("Hello.")]}
REASONED = {"messages": [user("2 + 2?"), answer("4", reasoning_content="Two and two.")]}
UNTRAINED = {"messages": [user("3 + 3?"), answer("7", train=False), user("Sure?"), answer("6")]}
ONE_CALL = {
    "messages": [
        user("Weather?"),
        answer("", tool_calls=[call("weather", city="北京")]),
        result("sun"),
        answer("Sunny."),
    ],
    "tools": TOOLS[:1],
}
TWO_CALLS = {
    "messages": [
        user("Cold?"),
        answer(
            "Let me see.",
            reasoning_content="Both tools.",
            tool_calls=[call("weather", "a", city="</tool_call>"), call("heat", "b", level=0.7, rooms=[1, None])],
        ),
        result("snow", "a"),
        result("on", "b"),
        answer("It is warm now."),
    ],
    "tools": TOOLS,
}
CONVERSATIONS = [PLAIN, REASONED, UNTRAINED, ONE_CALL, TWO_CALLS]
PAIR = {
    "prompt": [user("Warm it up.")],
    "chosen": [answer("", reasoning_content="Use the tool.", tool_calls=[call("heat", level=0.3)])],
    "rejected": [answer("No.")],
    "tools": TOOLS,
}
