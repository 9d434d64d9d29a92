"""A page as a small tree, in which each element knows how much text and how many links it holds."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

NEVER_TEXT = frozenset("script style noscript template iframe svg select textarea rt rp del".split())
ORNAMENTS = frozenset({"headerlink", "copiable-anchor", "mw-editsection", "katex-html", "MathJax_Preview"})
DEEPEST = 150  # below this an element is taken as its plain text
NOT_LETTERS = re.compile(r"[\W_]+")
SENTENCE_END = re.compile(r"[。！？]|(?<![\d.])[.!?](?:\s|$)")


@dataclass(slots=True)
class HtmlElement:
    tag: str
    attributes: dict[str, str]
    children: list["HtmlElement | str"] = field(default_factory=list)
    letters: int = 0
    link_letters: int = 0
    links: int = 0
    has_sentence: bool = False  # outside its links
    tags: set[str] = field(default_factory=set)  # its own and those within it, and "step" for a link to the next page

    @property
    def prose(self) -> int:
        return self.letters - self.link_letters

    def add(self, child: "HtmlElement | str") -> None:
        self.children.append(child)
        if isinstance(child, str):
            self.letters += len(NOT_LETTERS.sub("", child))
            self.has_sentence = self.has_sentence or bool(SENTENCE_END.search(child))
        else:
            self.letters += child.letters
            self.link_letters += child.link_letters
            self.links += child.links
            self.has_sentence |= child.has_sentence
            self.tags |= child.tags

    def descendants(self) -> Iterator["HtmlElement"]:
        pending = [self]
        while pending:
            yield (element := pending.pop())
            pending += [child for child in reversed(element.children) if not isinstance(child, str)]


def body_of(html: str) -> HtmlElement:
    from resiliparse.parse.html import HTMLTree

    tree = HTMLTree.parse(html)
    return _element(tree.body, _attributes(tree.body), 0) if tree.body is not None else HtmlElement("body", {})


def _element(node: Any, attributes: dict[str, str], depth: int) -> HtmlElement:
    element = HtmlElement(node.tag, attributes, tags={node.tag})
    for child in _children(node):
        if (tag := child.tag) == "#text":
            element.add(child.text)
        elif not tag.startswith("#"):
            own = _attributes(child)
            if formula := _formula(child, own):
                element.add(f"${formula}$")
            elif tag not in NEVER_TEXT and ORNAMENTS.isdisjoint(own.get("class", "").split()):
                element.add(_element(child, own, depth + 1) if depth < DEEPEST else child.text)
    if element.tag == "a" and "href" in attributes:
        element.link_letters, element.links, element.has_sentence = element.letters, 1, False
        if "accesskey" in attributes or attributes.get("rel") in ("next", "prev", "previous", "up"):
            element.tags.add("step")
    return element


def _children(node: Any) -> Iterator[Any]:
    """A loop over `child_nodes` is quadratic in their number."""
    child = node.first_child
    while child is not None:
        yield child
        child = child.next


def _attributes(node: Any) -> dict[str, str]:
    return {name: node.getattr(name) or "" for name in node.attrs}


def _formula(node: Any, attributes: dict[str, str]) -> str | None:
    """As TeX, where the page has that beside what it draws. Wikipedia hides its MathML, and shows a picture."""
    classes = attributes.get("class", "")
    if node.tag == "math" or "mwe-math-element" in classes or "mwe-math-mathml" in classes:
        source = node.query_selector('annotation[encoding="application/x-tex"]')
        return source.text.strip() if source else attributes.get("alttext")
    if node.tag == "script" and attributes.get("type", "").startswith("math/tex"):
        return node.text.strip()
    if node.tag == "img" and re.search(r"math|tex\b|equation|formula", classes + attributes.get("src", "")):
        return attributes.get("alt", "").strip("$ ")
    return None
