"""An answer's result as mathematics, and whether that is the gold."""

import re
from functools import lru_cache

from molecule_assets.distilling.answers.limited import in_own_process
from molecule_assets.distilling.answers.numbers import allowed_difference, as_number, in_figures
from molecule_assets.distilling.answers.results import Result
from molecule_assets.distilling.answers.spelling import canonical, spelt
from molecule_assets.distilling.answers.statements import BOX, Place, plain, stated, statements
from molecule_assets.distilling.answers.symbolic import same_formulae
from molecule_assets.distilling.answers.values import value_of

LONGEST_FORMULA = 600
CLOCK_TIME = re.compile(r"\d\d?:[0-5]\d(?::[0-5]\d)?")
DEGREES = re.compile(r"^\W*[\d.]+ ?(?:°|\^\{?\\circ)\W*$")
IN_A_BASE = re.compile(r"(?<![\w\\])\(?[\dA-F.]*\d[\dA-F]*\)?_[{(]*\d")
WORKED_TO_A_NUMBER = re.compile(r"(?:[a-zA-Z]|[-+*/\d. ()]+) ?= ?([-\d.,/%]+)")


def maths_result(text: str, question: str = "") -> Result | None:
    """`text` is the answer proper."""
    for statement in statements(text):
        value = value_of(statement, question)
        if value and statement.place is Place.CLOSING and BOX.search(value):  # which was never closed
            return None
        if value:
            value = _without_what_was_asked_for(value, question)
            is_all_of_it = len(text) <= len(value) + len("$$$$.") or WORKED_TO_A_NUMBER.fullmatch(text)
            return Result(value, is_guess=statement.place is Place.CLOSING and not is_all_of_it)
    return None


def _without_what_was_asked_for(value: str, question: str) -> str:
    """`a + b = 7` gives 7 if the question asks for `a + b`. Otherwise it is an equation."""
    left, equals, right = value.partition("=")
    if not equals or "=" in right or not re.search(r"\w.*[-+]", left):
        return value
    asked_for = re.escape(re.sub(r"[\s${}]", "", left))
    is_asked_for = re.search(rf"(?<![-+=^\\]){asked_for}(?![-+^]|=[-\w\\])", re.sub(r"[\s${}]", "", plain(question)))
    return right.strip() if is_asked_for else value


@lru_cache(maxsize=4096)
def maths_gold(gold: str) -> str:
    """A gold is a result, and is taken whole, unless it is a worked solution that states its result."""
    text = plain(gold)
    values = (value_of(statement, "") or statement.text for statement in stated(text))
    return next(filter(None, values), text)


@lru_cache(maxsize=4096)
def same_in_maths(result: str, gold: str) -> bool | None:
    """None if they are spelt differently, and one is no formula. Raises TookTooLong or Crashed."""
    (ours, our_unit), (theirs, their_unit) = spelt(result), spelt(gold)
    if our_unit and their_unit and our_unit != their_unit:
        return False
    if canonical(ours) == canonical(theirs):
        return True
    ours, theirs = _as_figures(ours), _as_figures(theirs)
    if DEGREES.search(gold) and "\\pi" in ours:
        theirs = f"({theirs})\\pi/180"
    elif DEGREES.search(result) and "\\pi" in theirs:
        ours = f"({ours})\\pi/180"
    if re.search(r"(?<!\\);", gold):  # it fills several blanks, in order
        theirs = f"({theirs})"
    is_same = _same(ours, theirs)
    if is_same is None and "=" in ours and "=" not in theirs:  # what it names cannot be parsed
        return _same(ours.rpartition("=")[2].strip(), theirs)
    return is_same


def _same(ours: str, theirs: str) -> bool | None:
    as_numbers = _same_numbers(ours, theirs)
    if as_numbers is not None:
        return as_numbers
    if CLOCK_TIME.fullmatch(ours) and CLOCK_TIME.fullmatch(theirs):  # math-verify would divide them
        return ours.removeprefix("0") == theirs.removeprefix("0")
    if IN_A_BASE.search(ours) or IN_A_BASE.search(theirs):  # and it would pass over a base
        return re.sub(r"[{}() ]", "", ours) == re.sub(r"[{}() ]", "", theirs)
    if max(len(ours), len(theirs)) > LONGEST_FORMULA or " and " in ours + theirs:  # it would take that for "or"
        return None
    return in_own_process(same_formulae, ours, theirs)


def _as_figures(formula: str) -> str:
    """A number that is written in words, as figures."""
    figures = spelt(in_figures(formula)).formula
    return figures if as_number(figures) is not None else formula


def _same_numbers(ours: str, theirs: str) -> bool | None:
    """None unless both are plain numbers. A percentage is the same as its fraction, and as its bare number."""
    if "=" in ours and "=" not in theirs:
        worked = WORKED_TO_A_NUMBER.fullmatch(ours)
        ours = worked[1] if worked else ours
    if theirs.endswith("%"):
        ours, theirs = theirs, ours
    our_figures, their_figures = ours.removesuffix("%").rstrip(), theirs.removesuffix("%").rstrip()
    our_number, their_number = as_number(our_figures), as_number(their_figures)
    if our_number is None or their_number is None:
        return None
    allowed = allowed_difference(our_figures, their_figures)
    if abs(our_number - their_number) <= allowed:
        return True
    if not ours.endswith("%") or theirs.endswith("%"):
        return False
    is_rounded = "." not in their_figures
    return abs(our_number - 100 * their_number) <= (allowed if is_rounded else 0)
