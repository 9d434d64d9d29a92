"""The built-in chat templates. Each lays a conversation out as pieces, and so decides ids and labels together."""

from collections.abc import Callable, Sequence

import numpy as np

from molecule_assets.records import Conversation, Turn
from molecule_assets.tokenizing.encoder import Encoder
from molecule_assets.tokenizing.special import IM_END, IM_START

# Text, or a control token's id; and whether it carries labels. Text is never searched for control tokens.
Piece = tuple[str | int, bool]
Examples = tuple[np.ndarray, np.ndarray, np.ndarray]  # ids, mask, and each example's length

# For apply_chat_template on a tokenizer that we train.
CHATML_JINJA = (
    "{% for message in messages %}{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
SPEAKERS = {"system": "System", "user": "Human", "tool": "Tool"}


def turns_with_tools(conversation: Conversation) -> Sequence[Turn]:
    """For a template with no place for tool definitions, they join the system prompt."""
    if conversation.tools is None:
        return conversation.turns
    tools, (first, *rest) = f"<tools>\n{conversation.tools}\n</tools>", conversation.turns
    return (
        [Turn("system", f"{first.content}\n\n{tools}"), *rest]
        if first.role == "system"
        else [Turn("system", tools), first, *rest]
    )


def chatml(conversation: Conversation, special: dict[str, int], eos_id: int) -> list[Piece]:
    """An answer is encoded apart from its header, as a model meets it when it generates."""
    start, end = (special[IM_START], False), special[IM_END]
    pieces: list[Piece] = []
    for turn in turns_with_tools(conversation):
        if turn.role == "assistant":
            pieces += (start, ("assistant\n", False), (turn.text, turn.train), (end, turn.train), ("\n", False))
        else:
            pieces += (start, (f"{turn.role}\n{turn.text}", False), (end, False), ("\n", False))
    return pieces


def human_assistant(conversation: Conversation, special: dict[str, int], eos_id: int) -> list[Piece]:
    pieces: list[Piece] = []
    prompt = ""
    for turn in turns_with_tools(conversation):
        if turn.role == "assistant":
            pieces += ((f"{prompt}Assistant: ", False), (eos_id, False), (turn.text, turn.train), (eos_id, turn.train))
            prompt = ""
        else:
            prompt += f"{SPEAKERS[turn.role]}: {turn.text}\n"
    return pieces


TEMPLATES: dict[str, Callable[[Conversation, dict[str, int], int], list[Piece]]] = {
    "chatml": chatml,
    "human-assistant": human_assistant,
}


def encode_pieces(encoder: Encoder, examples: Sequence[Sequence[Piece]]) -> Examples:
    """Encode each distinct text once, then lay all the examples out with one gather."""
    pieces = [piece for example in examples for piece in example]
    distinct = dict.fromkeys([content for content, _ in pieces])
    texts = [content for content in distinct if isinstance(content, str)]
    controls = [content for content in distinct if isinstance(content, int)]
    ids, lengths = encoder.encode(texts)
    ids, lengths = np.append(ids, np.array(controls, ids.dtype)), np.append(lengths, np.ones(len(controls), np.int64))
    place = {content: number for number, content in enumerate([*texts, *controls])}
    places = np.array([place[content] for content, _ in pieces], np.int64)

    sizes = lengths[places]
    bounds = np.concatenate([[0], np.cumsum(sizes)])
    sources = np.repeat((np.cumsum(lengths) - lengths)[places] - bounds[:-1], sizes) + np.arange(bounds[-1])
    mask = np.repeat(np.array([labelled for _, labelled in pieces], bool), sizes)
    return ids[sources], mask, np.diff(bounds[np.cumsum([0, *map(len, examples)])])
