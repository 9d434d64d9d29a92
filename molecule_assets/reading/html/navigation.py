"""Take a page's menus, sidebars, footers and lists of links out of its tree."""

import re

from molecule_assets.reading.html.layout import BLOCKS, HEADINGS
from molecule_assets.reading.html.tree import HtmlElement

NAVIGATION_TAGS = frozenset({"nav", "footer", "dialog"})
NAVIGATION_ROLES = frozenset("navigation search dialog banner contentinfo complementary menu menubar toolbar".split())
NAVIGATION_WORDS = (
    "nav(?:igation)?|menu|sidebar|foot(?:er)?|masthead|topbar|toolbar|(?:bread)?crumb|toc|pagination|pager|cookie"
    "|consent|share|social|related|recommend|ad|advert(?:isement)?|copyright|skip"
)
PLACE_WORDS = (
    "site|page|main|top|bottom|left|right|side|sub|global|primary|header|bar|wrap(?:per)?|container|inner|area|box"
    "|list|link|post|article|news|button|banner|notice|sphinx|s"
)
# A whole class or id must be made of these, so that neither `related-work` nor `tag-cookies` is one.
NAVIGATION_NAME = re.compile(rf"(?:{PLACE_WORDS})*?(?:{NAVIGATION_WORDS})(?:{NAVIGATION_WORDS}|{PLACE_WORDS})*")
MOSTLY_LINKS = 0.6  # of a block's letters
LONGEST_BAR = 400  # letters in a bar of links to the pages before and after
LEAST_BODY = 100  # letters


def without_navigation(body: HtmlElement) -> HtmlElement:
    marked = (one for one in body.descendants() if one.tag == "main" or one.attributes.get("role") == "main")
    root = next((one for one in marked if 5 * one.letters >= body.prose), body)
    _prune(root, root.prose, is_in_article=root is not body)
    return root


def _prune(element: HtmlElement, page_prose: int, *, is_in_article: bool) -> None:
    """Whatever it is called, an element that holds most of the page's prose stays."""
    kept = []
    for child in element.children:
        if not isinstance(child, str):
            is_body = child.prose >= LEAST_BODY and 2 * child.prose > page_prose
            if not is_body and _is_navigation(child, element, is_in_article):
                continue
            if child.tag != "pre":
                _prune(child, page_prose, is_in_article=is_in_article or child.tag == "article")
        kept.append(child)
    element.children = kept


def _is_navigation(element: HtmlElement, parent: HtmlElement, is_in_article: bool) -> bool:
    tag, attributes = element.tag, element.attributes
    if tag in NAVIGATION_TAGS or attributes.get("role") in NAVIGATION_ROLES or _is_hidden(element):
        return True
    if tag == "button":
        return parent.tag not in HEADINGS  # where it is a question that opens its answer
    if tag not in BLOCKS or tag in HEADINGS or not element.tags.isdisjoint(("h1", "pre")):
        return False
    if (tag in ("header", "aside") and not is_in_article) or _is_named_as_navigation(element):
        return True
    if tag in ("td", "th", "tr", "tbody", "li", "dt", "dd"):
        return False
    if "step" in element.tags and element.letters <= LONGEST_BAR and element.tags.isdisjoint(HEADINGS):
        return True
    return element.links > 1 and element.link_letters >= MOSTLY_LINKS * element.letters and not element.has_sentence


def _is_hidden(element: HtmlElement) -> bool:
    """Hidden MathML is the only text that a pictured formula has."""
    attributes = element.attributes
    style = attributes.get("style", "").replace(" ", "")
    is_hidden = "hidden" in attributes or attributes.get("aria-hidden") == "true" or "display:none" in style
    first = element.children[0] if len(element.children) == 1 else None
    return is_hidden and not (isinstance(first, str) and first.startswith("$") and first.endswith("$"))


def _is_named_as_navigation(element: HtmlElement) -> bool:
    """A section's id is made from its heading, so it says nothing."""
    names = element.attributes.get("class", "").split()
    if element.tag != "section" and "section" not in names:
        names.append(element.attributes.get("id", ""))
    return any(NAVIGATION_NAME.fullmatch(re.sub(r"[\d_-]", "", name[:40].lower())) for name in names)
