"""One spelling for a result that may be written in LaTeX, with Unicode signs or as plain text."""

import re
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from molecule_assets.distilling.answers.numbers import NUMBER, as_number

FUNCTIONS = "sqrt|arcsin|arccos|arctan|sin|cos|tan|cot|sec|csc|log|ln|exp|pi|alpha|beta|theta|lambda"
UNITS = "[mcdk]?m|[mk]?g|m[lL]|L|m?s|min|h|ft|yd|mi|lb|oz|[aApP][mM]"
SYMBOLS = {
    name: symbol
    for symbol, names in {
        "h": "hr hour 小时",
        "min": "minute 分钟",
        "s": "sec second 秒",
        "km": "kilometer kilometre 千米 公里",
        "m": "meter metre 米",
        "cm": "centimeter centimetre 厘米",
        "kg": "kilogram 千克 公斤",
        "g": "gram 克",
    }.items()
    for name in names.split()
}
POWER_AND_RATE = r"(?: ?(?:\^\{?-?[123]\}?|/ ?[a-z]+))*"  # as in cm^2 and km/h
JOINER = r"(?:\b(?:and|or)\b|[和与且、]|或者?)"
SCALES = {"万": 4, "亿": 8, "thousand": 3, "million": 6, "billion": 9}  # powers of ten
SIGNS = dict(zip("√π×÷·∞≤≥≠±∪∈∅", "sqrt pi times div cdot infty le ge ne pm cup in emptyset".split(), strict=True))
TEXT = r"\\(?:text(?:bf|rm|it)?|mbox|math(?:rm|bf)|operatorname) ?\{([^{}]*)\}"
DEGREE = r"(?:\^ ?\{? ?\\circ ?\}?|°|\\degree)"
Substitute = str | Callable[[re.Match[str]], str]
Substitutions = list[tuple[re.Pattern[str], Substitute]]


def _in_turn(*substitutions: tuple[str, Substitute]) -> Substitutions:
    return [(re.compile(pattern), substitute) for pattern, substitute in substitutions]


def _repeating_decimal(found: re.Match[str]) -> str:
    start, period = found[1], found[2]
    places = len(start.partition(".")[2])
    value = Fraction(f"{start}0") + Fraction(int(period), 10**places * (10 ** len(period) - 1))
    return rf"\frac{{{value.numerator}}}{{{value.denominator}}}"


# What prose says in words, which would otherwise part a number from its sign or its scale.
WORDS_AS_SIGNS = _in_turn(
    (r"(?:负|零下|\b(?:negative|is minus) )(?=[\d根])", "-"),
    (r"根号下?|\b(?:the )?square root of ", "√"),
    (r"(\d+)分之(\d+)", r"\2/\1"),
    (r"(?<=\d)万(\d)千", r"\g<1>000"),
    (r"百分之([\d.]+)|(?<=\d) ?percent\b", r"\1%"),
    (rf"(?<=\d)[ \\,]*(\\text\{{ ?)?({'|'.join(SCALES)})(?!\d)", lambda scale: f"e{SCALES[scale[2]]}{scale[1] or ''}"),
    (r"(?i)(?<![a-z])([ap])\.m\b\.?", r" \1m"),
)
WITHOUT_LAYOUT = _in_turn(
    (r"^(?!.*\\begin).*\\\\[a-z]{2}.*", lambda escaped: escaped[0].replace("\\\\", "\\")),  # as within JSON
    (r"\\(?:left|right|[bB]ig[lr]?|displaystyle)(?![a-zA-Z])|(?<!\\)\\[!()\[\]]", ""),
    (r"\\?\$|[¥€£]|\*\*(?![\d(])|^\*\*", ""),  # delimiters, currencies and bold, but not the power in 2**3
    (r"(?<!\\)\\[,;: ]|\\q?quad|~", " "),
)
AS_LATEX = _in_turn(
    (r"\\[dtc]frac", r"\\frac"),
    (r"\\frac ?(\d) ?(\d)", r"\\frac{\1}{\2}"),
    (r"\*\*", "^"),
    (r"\\lg\b", r"\\log_{10}"),
    (r"\{,\}", ","),
    (r"\\%", "%"),
    (r"\\approx|≈", "="),
    (r"\\varnothing", r"\\emptyset"),
    (r"^\\mathbb ?\{R\}$", r"(-\\infty, \\infty)"),
    (r"\bC ?_\{?(\d+)\}? ?\^\{?(\d+)\}?", r"\\binom{\1}{\2}"),
    (r"(\d{1,20}\.\d{0,20})\\overline\{(\d{1,20})\}", _repeating_decimal),
    (rf"(?<![\\a-zA-Z])({FUNCTIONS})(?![a-z]{{2}})", r"\\\1 "),
    (f"[{''.join(SIGNS)}]", lambda sign: f"\\{SIGNS[sign[0]]} "),
    (rf"(\\(?:sin|cos|tan|cot|sec|csc)) *\(?([\d.]+) ?{DEGREE}\)?", r"\1(\\frac{\2\\pi}{180})"),
    (rf"{DEGREE}(?: *[CF]\b)?", ""),
    *[(r"\\sqrt ?(?:\(([^()]*)\)|(\d+(?:\.\d+)?))", r"\\sqrt{\1\2}")] * 2,  # one may hold another
    (r"(?<=\d)(?:\^\{? ?)?(?:st|nd|rd|th)\b(?: ?\})?", ""),
    (r"\^\(([^()]*)\)|\^(-\d+|\d\d+)", r"^{\1\2}"),
    (r"(?<![\d/.])(\d+) (\d+)/(\d+)\b", r"\1\\frac{\2}{\3}"),  # 2 1/2
    (r"(?<=\d) (?=\d{3}\b)", ""),  # 1 000
    (r"(?<=\d) ?x ?(?=10\^)", r"\\times "),
    (r"^\(?[A-E][).] +(?=[-\d\\])", ""),  # an option's label before its value
)
LIST_SEPARATOR = re.compile(rf"[ ,]*{JOINER} *|; *")
BOTH_INEQUALITIES = re.compile(r"(?:[<>]|\\[lg]e).*(?:\band\b|且).*(?:[<>]|\\[lg]e)")
# What follows a quantity and is no part of it.
UNIT_AS_TEXT = re.compile(  # 5 \text{ kg}/\mathrm{m}^3, but not the \mathrm{i} of a complex number
    rf"(?:(?<=[\d}})%])|(?<=\\pi)|(?<=π))(?! *\\\w+\{{ ?[ie] ?\}})((?: *(?:\\mu|\\cdot|/)? *{TEXT}{POWER_AND_RATE})+)$"
)
BARE_UNIT = re.compile(
    rf"(?<=\d) +(?:{UNITS}){POWER_AND_RATE}$"  # 5 m
    rf"|(?<=[\d}})i]) *(?:[cmk]m|kg|ft|[aApP][mM](?<=\d..)){POWER_AND_RATE}$"  # 5cm, which no one takes for a product
    rf"|(?:(?<=\d) +[a-zA-Z]{{3}}|(?<=[}})%i]) +[a-zA-Z]{{4}})[a-zA-Z ./-]*{POWER_AND_RATE}$"  # 5 red apples
    r"|(?<=[\d})%i]) *[\u4e00-\u9fff/]*[\u4e00-\u9fff]$"
)
SYMBOL = re.compile(rf"(?:\\mu)?(?:[a-zA-Z]{{1,2}}|min){POWER_AND_RATE}")


class Spelt(NamedTuple):
    formula: str
    unit: str  # if it is a symbol, such as km/h. Most words for units are left out


def with_signs(text: str) -> str:
    return _substituted(text, WORDS_AS_SIGNS)


def without_markup(text: str) -> str:
    """The text without LaTeX's fonts and spacing."""
    return " ".join(re.sub(TEXT, r" \1 ", _substituted(text, WITHOUT_LAYOUT)).split())


@lru_cache(maxsize=4096)
def spelt(result: str) -> Spelt:
    if NUMBER.fullmatch(result):
        return Spelt(result.removesuffix("."), "")
    text = _trimmed(_substituted(with_signs(result), WITHOUT_LAYOUT))
    marked = UNIT_AS_TEXT.search(text)
    text = _trimmed(_substituted(without_markup(text[: marked.start()] if marked else text), AS_LATEX))
    if not BOTH_INEQUALITIES.search(text):  # a list has those of which either holds
        text = LIST_SEPARATOR.sub(", ", text)
    if marked:
        return Spelt(text, _symbol(marked[1]))
    bare = BARE_UNIT.search(text)
    return Spelt(text[: bare.start()].rstrip(), _symbol(bare[0])) if bare else Spelt(text, "")


@lru_cache(maxsize=4096)
def canonical(result: str) -> str:
    """One text for results that are plainly the same, so that they can be counted as votes."""
    formula = spelt(result).formula
    number = as_number(formula)
    return re.sub(r"(?<!\d,) | (?!\d{3})", "", formula) if number is None else str(number)


def _symbol(unit: str) -> str:
    text = re.sub("[ {}]", "", without_markup(unit))
    text = SYMBOLS.get(text) or SYMBOLS.get(text.removesuffix("s"), text)
    if not SYMBOL.fullmatch(text):
        return ""
    return text.lower() if text.lower() in ("am", "pm", "ml", "l") else text


def _trimmed(text: str) -> str:
    return " ".join(text.split()).strip(' ,。"*').removesuffix(".").strip()


def _substituted(text: str, substitutions: Substitutions) -> str:
    for pattern, substitute in substitutions:
        text = pattern.sub(substitute, text)
    return text
