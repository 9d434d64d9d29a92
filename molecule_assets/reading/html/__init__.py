"""A web page's main text. Resiliparse parses the page, and the rest is done here.

trafilatura and Resiliparse's own extraction lose formulae, and write 10⁶ as 106 (see docs/performance.md).
"""

from molecule_assets.reading.html.layout import plain_text
from molecule_assets.reading.html.navigation import without_navigation
from molecule_assets.reading.html.tree import body_of


def main_text(html: str) -> str:
    return plain_text(without_navigation(body_of(html)))


def whole_text(html: str) -> str:
    """The text of a document that has no navigation to take out, such as a book's chapter."""
    return plain_text(body_of(html))
