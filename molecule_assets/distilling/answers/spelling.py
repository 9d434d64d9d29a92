"""One spelling for a result that may be written in LaTeX, with Unicode signs or as plain text."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from molecule_assets.distilling.answers.numbers import NUMBER, as_number

FUNCTIONS = "sqrt|arcsin|arccos|arctan|sin|cos|tan|cot|sec|csc|log|ln|exp|pi|alpha|beta|theta|lambda"
UNITS = "[mcdk]?m|[mk]?g|m[lL]|L|m?s|min|h|ft|yd|mi|lb|oz|[aApP][mM]"  # which differ from one another
JOINER = r"(?:\b(?:and|or)\b|[和与、]|或者?)"
Replacement = str | Callable[[re.Match[str]], str]


def _compiled(*rules: tuple[str, Replacement]) -> list[tuple[re.Pattern[str], Replacement]]:
    return [(re.compile(pattern), replacement) for pattern, replacement in rules]


# What prose says in words, which would otherwise part a number from its sign or its scale.
WORDS_AS_SIGNS = _compiled(
    (r"(?:负|\b(?:negative|is minus) )(?=[\d根])", "-"),
    (r"根号下?|\b(?:the )?square root of ", "√"),
    (r"(\d+)分之(\d+)", r"\2/\1"),
    (r"百分之([\d.]+)|(?<=\d) ?percent\b", r"\1%"),
    *(
        (rf"(?<=\d) ?{word}", f"e{power}")
        for word, power in (("万", 4), ("亿", 8), ("thousand", 3), ("million", 6), ("billion", 9))
    ),
    (r"(?i)(?<![a-z])([ap])\.m\b\.?", r" \1m"),
)
SIGNS_AS_LATEX = _compiled(
    (r"^(?!.*\\begin).*\\\\[a-z]{2}.*", lambda escaped: escaped[0].replace("\\\\", "\\")),  # as in JSON
    (r"\\(?:left|right|[bB]ig[lr]?|displaystyle)(?![a-zA-Z])|\\?\$|[¥€£]|\*\*(?![\d(])|^\*\*|(?<!\\)\\[!()\[\]]", ""),
    (r"(?<!\\)\\[,;: ]|\\q?quad|~", " "),
    (r"\\[dtc]frac", r"\\frac"),
    (r"\{,\}", ","),
    (r"\\(?:text(?:bf|rm|it)?|mbox|math(?:rm|bf)|operatorname) ?\{([^{}]*)\}", r" \1 "),
    (r"(?:\^ ?\{? ?\\circ ?\}?|°|\\degree)(?: *[CF]\b)?", ""),
    (r"\\%", "%"),
    (rf"(?<![\\a-zA-Z])({FUNCTIONS})(?![a-z]{{2}})", r"\\\1 "),
    *(
        (sign, rf"\\{name} ")
        for sign, name in zip("√π×÷·∞≤≥≠±∪∈", "sqrt pi times div cdot infty le ge ne pm cup in".split(), strict=True)
    ),
    *[(r"\\sqrt ?(?:\(([^()]*)\)|(\d+(?:\.\d+)?))", r"\\sqrt{\1\2}")] * 2,  # one may hold another
    (r"(?<=\d)(?:\^\{? ?)?(?:st|nd|rd|th)\b(?: ?\})?", ""),
    (r"\^\(([^()]*)\)|\^(-\d+|\d\d+)", r"^{\1\2}"),
    (r"(?<![\d/.])(\d+) (\d+)/(\d+)\b", r"\1\\frac{\2}{\3}"),
    (r"(?<=\d) (?=\d{3}\b)", ""),
    (r"(?<=\d) ?x ?(?=10\^)", r"\\times "),
    (r"\\approx|≈", "="),
    (rf"[ ,]*{JOINER} *|;", ", "),
)
# What follows a quantity and is no part of it: a unit's symbol, or words, with any power.
UNIT = re.compile(
    rf"(?<=[\d}})i]) +({UNITS})(?: ?(?:\^\{{?[23]\}}?|/ ?[a-z]+))*$"
    r"|(?<=\d)([mcdk]m|[mk]g|m[lL]|ft|[aApP][mM])(?:\^\{?[23]\}?|/[a-z]+)*$"
    r"|(?:(?<=[\d})%])|(?<=\\pi))(?: +[a-zA-Z]{2}[a-zA-Z ./-]*| *[\u4e00-\u9fff/]*[\u4e00-\u9fff] *)(?:\^\{?[23]\}?)?$"
)


class Spelt(NamedTuple):
    formula: str
    unit: str  # its symbol, if it is one of UNITS


def with_signs(text: str) -> str:
    return _applied(WORDS_AS_SIGNS, text)


@lru_cache(maxsize=4096)
def spelt(result: str) -> Spelt:
    if NUMBER.fullmatch(result):
        return Spelt(result.removesuffix("."), "")
    text = " ".join(_applied(SIGNS_AS_LATEX, with_signs(result)).split())
    text = text.strip(' ,。"*').removesuffix(".").strip()
    unit = UNIT.search(text)
    if not unit:
        return Spelt(text, "")
    return Spelt(text[: unit.start()], (unit[1] or unit[2] or "").lower())


def canonical(result: str) -> str:
    """One text for results that are plainly the same, so that they can be counted as votes."""
    formula, unit = spelt(result)
    number = as_number(formula)
    return re.sub(r"(?<!\d,) | (?!\d{3})", "", formula) + unit if number is None else str(number)


def _applied(rules: list[tuple[re.Pattern[str], Replacement]], text: str) -> str:
    for pattern, replacement in rules:
        text = pattern.sub(replacement, text)
    return text
