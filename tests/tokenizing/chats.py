"""Conversations of each kind that a chat template must handle, and a tokenizer folder to try a template on."""

import json

import numpy as np
from tokenizers import AddedToken, Tokenizer

from molecule_assets.tokenizing.byte_bpe import train_byte_bpe
from tests.support import sentences

PORT = {"type": "object", "properties": {"port": {"type": "string", "description": "Where."}}, "required": ["port"]}
TOOLS = [{"type": "function", "function": {"name": "tide", "description": "When the tide turns.", "parameters": PORT}}]


def user(text):
    return {"role": "user", "content": text}


def assistant(text, reasoning=None):
    return {"role": "assistant", "content": text} | ({"reasoning_content": reasoning} if reasoning else {})


def calling(*ports, reasoning=None):
    calls = [
        {"id": f"tide{port}", "type": "function", "function": {"name": "tide", "arguments": {"port": port}}}
        for port in ports
    ]
    return assistant("", reasoning) | {"tool_calls": calls}


def result(port):
    return {"role": "tool", "name": "tide", "tool_call_id": f"tide{port}", "content": f"ASKED high water at {port}"}


# Whatever must carry no label has ASKED in it.
SYSTEM = {"role": "system", "content": "ASKED Be brief."}
FIRST, SECOND = user("ASKED 三加四是几？"), user("ASKED And doubled?")
CHATS = {
    "plain": {"messages": [FIRST, assistant("是七。")]},
    "system": {"messages": [SYSTEM, FIRST, assistant("是七。")]},
    "multi-turn": {"messages": [FIRST, assistant("是七。"), SECOND, assistant("Fourteen.")]},
    "reasoning": {"messages": [FIRST, assistant("是七。", "数一数。")]},
    "reasoning twice": {
        "messages": [FIRST, assistant("是七。", "数一数。"), SECOND, assistant("Fourteen.", "Twice 7.")]
    },
    "tool": {"messages": [FIRST, calling("Dover"), result("Dover"), assistant("At six.")], "tools": TOOLS},
    "tool, then a question": {
        "messages": [
            SYSTEM,
            FIRST,
            calling("Dover"),
            result("Dover"),
            assistant("At six."),
            SECOND,
            assistant("Noon."),
        ],
        "tools": TOOLS,
    },
    "two calls in a row": {
        "messages": [FIRST, calling("Dover"), result("Dover"), calling("Brest"), result("Brest"), assistant("Both.")],
        "tools": TOOLS,
    },
    "two calls at once": {
        "messages": [FIRST, calling("Dover", "Brest"), result("Dover"), result("Brest"), assistant("Together.")],
        "tools": TOOLS,
    },
}


def write_tokenizer(site, template, special, plain=(), bos=None, eos="<|im_end|>", rstrip=False):
    """A small byte-level vocabulary with these added tokens, in the project's folder `tokenizer`."""
    tokenizer = train_byte_bpe(sentences(50), 320, [])
    tokenizer.add_special_tokens([AddedToken(t, rstrip=rstrip and t != eos) for t in dict.fromkeys([*special, eos])])
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in plain])
    site.write("tokenizer/tokenizer.json", tokenizer.to_str())
    site.write("tokenizer/tokenizer_config.json", json.dumps({"bos_token": bos, "eos_token": eos}))
    site.write("tokenizer/chat_template.jinja", template)


def examples_by_line(release):
    """Each conversation's examples, as texts that alternate between unlabelled and labelled."""
    tokenizer, shard = Tokenizer.from_file(str(release.tokenizer_path / "tokenizer.json")), release.shard("sft", "math")
    found = {}
    for number, line in enumerate(shard.index["line"].tolist()):
        runs = np.split(shard[number], np.flatnonzero(np.diff(shard.mask[shard.span(number)], prepend=False)))
        found.setdefault(line, []).append([tokenizer.decode(run.tolist(), skip_special_tokens=False) for run in runs])
    return found
