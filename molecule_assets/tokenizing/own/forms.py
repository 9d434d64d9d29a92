"""Fill a conversation's texts into a form that the template rendered once, where it cannot tell them from other texts.

Rendering is most of the cost of a short conversation. A template's source shows what it looks for in a text, and a
stand-in shows whether it changes one. Any conversation with such a thing in it, or with tools, is rendered.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from jinja2 import nodes

from molecule_assets.core.records import Conversation, Role, Turn
from molecule_assets.tokenizing.own.examples import OUTLINES_KEPT
from molecule_assets.tokenizing.own.rendering import Refused
from molecule_assets.tokenizing.pieces import Piece

PiecedExamples = tuple[list[list[Piece]], tuple[str, ...]]  # and the names of what had to be changed
Margins = tuple[str, str | None]  # the spaces before a text and after it. A blank text is all "before", with None
FormKey = tuple[tuple[Role, bool, Margins, Margins | None], ...]

SEARCHES = frozenset(
    "startswith endswith split rsplit partition rpartition find rfind index rindex count replace removeprefix "
    "removesuffix".split()
)
STRIPS = frozenset({"strip", "lstrip", "rstrip", "trim"})
LARGEST_COUNT = 20  # a larger number in a template may be a limit on a text's length
# Every kind of character that a template might escape, fold or wrap.
AWKWARD = "Aa \"b' \\ \n\n  c\t\r\n<é中&>{}"
OPEN, CLOSE = "\ue000", "\ue001"
SLOT = re.compile(f"{OPEN}(\\d+){re.escape(AWKWARD)}{CLOSE}")


class Slotted(NamedTuple):
    """A piece of a form that has some of the conversation's texts in it."""

    place: int
    format: str  # for str.format, with the texts as its arguments
    is_labelled: bool


class Forms:
    def __init__(self, tree: nodes.Template, render: Callable[[Conversation], PiecedExamples]) -> None:
        searched = _searched_for(tree)
        self._is_usable = searched is not None
        self._searched = sorted({text.lower() for text in searched or () if text})
        self._constants = {one.value.lower() for one in tree.find_all(nodes.Const) if isinstance(one.value, str)}
        self._render, self._form_for = render, lru_cache(OUTLINES_KEPT)(self._form)

    def filled(self, conversation: Conversation) -> PiecedExamples | None:
        if conversation.tools or not self._is_usable:
            return None
        key, texts = [], list[str]()
        for turn in conversation.turns:
            if turn.tool_calls or turn.role == "tool":
                return None
            reasoning = None if turn.reasoning is None else _take(turn.reasoning, texts)
            key.append((turn.role, turn.train, _take(turn.content, texts), reasoning))
        folded = {text.lower() for text in texts}
        whole = "\0".join(folded)
        if len(folded) < len(texts) or not self._constants.isdisjoint(folded):
            return None
        if any(searched in whole for searched in self._searched) or (form := self._form_for(tuple(key))) is None:
            return None
        examples = []
        for pieces, slotted in form[0]:
            examples.append(own := pieces.copy())
            for place, pattern, is_labelled in slotted:
                own[place] = pattern.format(*texts), is_labelled
        return examples, form[1]

    def _form(self, key: FormKey) -> tuple[list[tuple[list[Piece], list[Slotted]]], tuple[str, ...]] | None:
        slots: list[str] = []

        def stand_in(margins: Margins) -> str:
            if margins[1] is None:
                return margins[0]
            slots.append(f"{OPEN}{len(slots)}{AWKWARD}{CLOSE}")
            return margins[0] + slots[-1] + margins[1]

        turns = []
        for role, train, margins, reasoning in key:
            thought = None if reasoning is None else stand_in(reasoning)
            turns.append(Turn(role, stand_in(margins), thought, train=train))
        try:
            examples, changes = self._render(Conversation(tuple(turns)))
        except Refused:
            return None
        form = []
        for pieces in examples:
            slotted: list[Slotted] = []
            for place, (content, is_labelled) in enumerate(pieces):
                if isinstance(content, str) and (OPEN in content or CLOSE in content):
                    parts = SLOT.split(content)
                    if any(OPEN in fixed or CLOSE in fixed for fixed in parts[::2]):
                        return None
                    parts[::2] = [fixed.replace("{", "{{").replace("}", "}}") for fixed in parts[::2]]
                    parts[1::2] = [f"{{{number}}}" for number in parts[1::2]]
                    slotted.append(Slotted(place, "".join(parts), is_labelled))
            form.append((pieces, slotted))
        return form, changes


def _take(text: str, texts: list[str]) -> Margins:
    """Add a text to `texts` without its margins, which are part of the form since templates trim them."""
    if not (core := text.strip()):
        return text, None
    texts.append(core)
    if len(core) == len(text):
        return "", ""
    start = len(text) - len(text.lstrip())
    return text[:start], text[start + len(core) :]


def _searched_for(tree: nodes.Template) -> set[str] | None:
    """The texts that a template looks for within others. None if it looks in some way that cannot be told."""
    if any(type(one.value) is int and one.value > LARGEST_COUNT for one in tree.find_all(nodes.Const)):
        return None
    wanted: list[nodes.Node] = []
    for compare in tree.find_all(nodes.Compare):
        for left, operand in zip([compare.expr, *(one.expr for one in compare.ops)], compare.ops, strict=False):
            if operand.op in ("in", "notin") and not isinstance(operand.expr, nodes.List | nodes.Tuple):
                wanted.append(left)
    calls = [(call.node.attr, call.args) for call in tree.find_all(nodes.Call) if isinstance(call.node, nodes.Getattr)]
    for name, arguments in calls + [(one.name, one.args) for one in tree.find_all(nodes.Filter)]:
        if name in SEARCHES:
            wanted += arguments[:1]
        elif name.startswith("is") or (name in STRIPS and not all(map(_is_spaces, arguments))):
            return None
    wanted = [item for one in wanted for item in (one.items if isinstance(one, nodes.Tuple | nodes.List) else [one])]
    texts = [one.value for one in wanted if isinstance(one, nodes.Const)]
    return {text for text in texts if isinstance(text, str)} if len(texts) == len(wanted) else None


def _is_spaces(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Const) and isinstance(node.value, str) and not node.value.strip()
