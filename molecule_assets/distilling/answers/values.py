"""The value that a statement gives as its result: a number or a formula, or several that "and" or "or" joins."""

import re
from typing import NamedTuple

from molecule_assets.distilling.answers.numbers import NUMBER, in_figures
from molecule_assets.distilling.answers.spelling import FUNCTIONS, JOINER, POWER_AND_RATE, SYMBOLS, UNITS, with_signs
from molecule_assets.distilling.answers.statements import FORMULA, Place, Statement, plain

# What stands between two formulae in a sentence: a word, with the power of a unit such as cm^2.
WORD = re.compile(
    rf"(?:(?<![\\a-zA-Z])(?!(?:{FUNCTIONS})[a-z]?\b)[a-zA-Z][a-zA-Z']+(?:/[a-z]+)?|(?<= )[aI](?= [a-z]{{2}}| [$\d]))"
    r"(?:\^\{?[23]\}?)?|[\u4e00-\u9fff]+|:(?!\d)|(?<!\d):|[\"“”]|\*\*(?![\d(])|(?<![\w)])\*\*"
)
BLANK = "\0"
LATEX_TEXT = re.compile(r"\\(?:text\w*|mbox|math\w+|begin|end) ?\{[^{}]*\}")
HAS_A_VALUE = re.compile(r"[\d\\π∞]|[a-z] ?[-+=/^<>] ?[a-z]")
JOINED = re.compile(rf"[\s,*]*(?:{JOINER}|,)[\s*]*")
UNIT_AFTER = re.compile(rf" ?((?:{UNITS}|(?:{'|'.join(SYMBOLS)})s?)\b)({POWER_AND_RATE})")
DENIED = re.compile(r"(?:\bnot(?: be| equal to)?|n't(?: be)?|\b(?:greater|less) than|不[是为等能]于?是?)[\s*]*$")
ASIDE = re.compile(r"\([^()\\$]*(?:[a-zA-Z]{2} |[\0\u4e00-\u9fff])[^()]*\)|(?<=[\d%] )\([^()]*\)$")
REASON = re.compile(r"(?<=\S),? (?:because|since|which)\b|, ?因为")
EQUALS = re.compile(r"(?:\b(?:is|are|equals|be)(?: about| approximately)?|[是为]|等于|共有)[\s:*]*$")
OPENING_WORDS = re.compile(r"(?i)[\s*\"]*(?:(?:about|approximately|exactly|roughly|therefore|大?约为?)[\s*]*)?")


class Value(NamedTuple):
    text: str
    start: int
    end: int


def value_of(statement: Statement, question: str) -> str | None:
    """All of a box. The value that follows a marker. In a sentence, its last value that the question did not give."""
    if statement.place is Place.BOX:
        return statement.text
    if NUMBER.fullmatch(statement.text):
        return statement.text
    sentence = with_signs(statement.text)
    values = _values(sentence)
    if not values:
        sentence = in_figures(sentence)
        values = _values(sentence)
        if statement.place is Place.CLOSING:  # where most numbers in words are no result: "between two people"
            values = [value for value in values if not value.start or _follows(EQUALS, value, sentence)]
    values = [value for value in values if not _follows(DENIED, value, sentence)]
    if not values:
        return None
    if statement.place is Place.MARKER and OPENING_WORDS.fullmatch(sentence, 0, values[0].start):
        return values[0].text
    return _concluded(sentence, values, question).text


def _concluded(sentence: str, values: list[Value], question: str) -> Value:
    """Each preference is passed over if it would leave no value."""
    if len(values) == 1:
        return values[0]
    reason = REASON.search(sentence, values[0].end)
    given = set(NUMBER.findall(in_figures(plain(question))))
    preferences = (
        lambda value: sentence.count("**", 0, value.start) % 2,
        lambda value: not reason or value.start < reason.start(),
        lambda value: _follows(EQUALS, value, sentence),
        lambda value: value.text not in given,
    )
    for is_preferred in preferences:
        values = list(filter(is_preferred, values)) or values
    return values[-1]


def _follows(words: re.Pattern[str], value: Value, sentence: str) -> bool:
    return bool(words.search(sentence[max(0, value.start - 20) : value.start]))


def _values(sentence: str) -> list[Value]:
    joined: list[Value] = []
    for value in _formulae(sentence):
        unit = UNIT_AFTER.match(sentence, value.end)
        if joined and JOINED.fullmatch(sentence, joined[-1].end, value.start):
            joined[-1] = Value(f"{joined[-1].text}, {value.text}", joined[-1].start, value.end)
        else:
            joined.append(value._replace(text=f"{value.text} \\text{{{unit[1]}}}{unit[2]}") if unit else value)
    return joined


def _formulae(sentence: str) -> list[Value]:
    """What is marked as a formula, and each stretch between words that has a figure or a sign.

    The stretches are found in a copy of the same length, in which all that is no part of one is blanked out.
    """
    marked = [Value(found[found.lastindex or 0].strip(), *found.span()) for found in FORMULA.finditer(sentence)]
    masked = FORMULA.sub(lambda found: BLANK * len(found[0]), sentence)
    masked = LATEX_TEXT.sub(lambda found: "0" * len(found[0]), masked)  # its words are part of the formula
    for words in (ASIDE, WORD):
        masked = words.sub(lambda found: BLANK * len(found[0]), masked)
    bare = []
    for stretch in re.finditer(r"[^\0\s,;、=*#](?:[^\0]*[^\0\s,;、(=*-])?", masked):
        if HAS_A_VALUE.search(stretch[0]):
            bare.append(Value(sentence[stretch.start() : stretch.end()], *stretch.span()))
    return sorted(marked + bare, key=lambda value: value.start)
