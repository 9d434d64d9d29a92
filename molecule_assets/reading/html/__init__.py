"""A web page's main text. Resiliparse parses the page, and the rest is done here.

Resiliparse's own extraction loses lists of instructions, keeps the navigation of DocBook and Texinfo, and writes 10⁶
as 106.
"""

from molecule_assets.reading.html.layout import laid_out
from molecule_assets.reading.html.navigation import without_navigation
from molecule_assets.reading.html.tree import body_of


def main_text(html: str) -> str:
    return laid_out(without_navigation(body_of(html)))
