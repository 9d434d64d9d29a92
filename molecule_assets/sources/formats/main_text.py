"""A web page's main text. Resiliparse parses and renders it, and what counts as navigation is decided here.

Resiliparse's own `main_content` loses lists of instructions, and keeps the navigation of DocBook and Texinfo.
"""

import re
from typing import Any

NEVER_TEXT = (
    "script, style, noscript, template, iframe, svg, button, select, textarea, dialog, nav, rt, rp, [hidden], "
    "[aria-hidden=true], [role=navigation], [role=search], [role=dialog], .headerlink, .copiable-anchor, "
    '.mw-editsection, [style*="display:none"], [style*="display: none"]'
)
ROUND_THE_TEXT = "header, footer, aside, [role=banner], [role=contentinfo], [role=complementary]"
STEPPING_LINKS = "a[rel~=next], a[rel~=prev], a[rel~=previous], a[rel~=up], a[accesskey]"
FURNITURE = re.compile(
    r"(?i)(?:^|[\s_-])(?:nav\w*|\w*nav|(?:top|main|side|sub)?menus?|\w*sidebar\w*|foot(?:er)?|masthead|top_?bar|toolbar"
    r"|\w*crumbs?|toc|pagination|pager|cookies?|consent|share|social|related|recommend\w*|comments?|ads?|advert\w*"
    r"|copyright|skip)(?:$|[\s_-])"
)
BLOCKS = frozenset("div section article main aside header footer ul ol dl table tbody tr td p form center".split())
MOSTLY_LINKS = 0.6  # of a block's letters
LONGEST_BAR = 400  # letters in a bar of links to the pages before and after
DEEPEST = 60
NOT_LETTERS = re.compile(r"[\W_]+")
PREFORMATTED = re.compile(r"(?is)(<pre\b.*?(?:</pre>|\Z))")
WRAPPED_CHINESE = re.compile(r"(?<=[\u3001-\u9fff\uff01-\uff60])[ \t]*\r?\n\s*(?=[\u3001-\u9fff\uff01-\uff60])")


def main_text(html: str) -> str:
    from resiliparse.extract.html2text import extract_plain_text
    from resiliparse.parse.html import HTMLTree

    parts = PREFORMATTED.split(html)
    parts[::2] = [WRAPPED_CHINESE.sub("", part) for part in parts[::2]]  # a browser shows no space there
    tree = HTMLTree.parse("".join(parts))
    if (body := tree.body) is None:
        return ""
    _keep_formulae(tree, body)
    _remove(list(body.query_selector_all(NEVER_TEXT)))
    root = _main_element(body)
    whole = _letters(root)
    round_it = [one for one in root.query_selector_all(ROUND_THE_TEXT) if _is_round_the_text(one, root is not body)]
    _remove([one for one in round_it if 2 * _letters(one) < whole])
    _remove(_furniture(root, _letters(root) - _link_letters(root), 0))
    text = extract_plain_text(tree if root is body else root.html, alt_texts=False, list_bullets=False)
    return re.sub(r"\n{3,}", "\n\n", "\n".join(map(str.rstrip, text.split("\n")))).strip()


def _keep_formulae(tree: Any, body: Any) -> None:
    """As TeX, where the page has that beside what it draws."""
    for source in list(body.query_selector_all('script[type^="math/tex"], annotation[encoding="application/x-tex"]')):
        formula = source
        while source.tag == "annotation" and formula.tag != "math" and formula.parent:
            formula = formula.parent
        if formula.parent and formula.tag in ("math", "script"):
            formula.parent.replace_child(tree.create_text_node(f"${source.text.strip()}$"), formula)


def _main_element(body: Any) -> Any:
    marked = body.query_selector("main, [role=main]")
    return marked if marked and 5 * _letters(marked) >= _letters(body) - _link_letters(body) else body


def _is_round_the_text(element: Any, is_in_main: bool) -> bool:
    """An article's own header has its title, and an aside within it is a note."""
    if element.tag == "footer" or "role" in element.attrs:
        return True
    parent = element.parent
    for _ in range(DEEPEST):
        if is_in_main or parent is None:
            break
        is_in_main, parent = parent.tag == "article", parent.parent
    return not is_in_main


def _furniture(element: Any, prose: int, depth: int) -> list[Any]:
    """The blocks below `element` that are named as navigation, or are mostly links. None holds most of the prose."""
    found = []
    for child in element.child_nodes if depth < DEEPEST else ():
        if child.tag in BLOCKS:
            letters, links = _letters(child), _link_letters(child)
            if _is_furniture(child, letters, links) and 2 * (letters - links) <= prose:
                found.append(child)
                continue
        if not child.tag.startswith("#") and child.tag not in ("p", "pre"):
            found += _furniture(child, prose, depth + 1)
    return found


def _is_furniture(block: Any, letters: int, links: int) -> bool:
    names = block.class_name or ""
    if block.tag != "section" and "section" not in names:  # whose id is made from its heading
        names += f" {block.id or ''}"
    if FURNITURE.search(names) and not block.query_selector("h1, pre"):
        return True
    if not links or block.tag in ("td", "tr", "tbody"):
        return False
    if letters <= LONGEST_BAR and block.query_selector(STEPPING_LINKS) and not block.query_selector("h1, h2, h3, h4"):
        return True
    is_sentence = block.tag == "p" and block.text.rstrip()[-1:] in ".。!！?？:："
    is_list = len(block.query_selector_all("a[href]")) > 1
    return links >= MOSTLY_LINKS * letters and is_list and not is_sentence and not block.query_selector("h1, pre")


def _letters(element: Any) -> int:
    return len(NOT_LETTERS.sub("", element.text))


def _link_letters(element: Any) -> int:
    return len(NOT_LETTERS.sub("", "".join([link.text for link in element.query_selector_all("a[href]")])))


def _remove(elements: list[Any]) -> None:
    for element in elements:
        if element.parent:
            element.parent.remove_child(element)
