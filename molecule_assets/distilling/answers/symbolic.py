"""Whether two formulae are the same. math-verify parses them, and compares what is no plain value, list or equation.

It takes any two tiny values for equal, and an equation for its right side. So those are compared here.
"""

import logging
import resource
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

from molecule_assets.distilling.answers.limited import TookTooLong, time_limit
from molecule_assets.distilling.answers.numbers import tolerance

PROCESSOR_SECONDS, MEMORY_BYTES = 5, 2 << 30
MOST_DIGITS = 3000  # to which two irrational values are compared
# The values that the unknowns are given in turn. No formula that people write is special at them.
POINTS = (Fraction(7919, 10007), Fraction(32749, 12011), Fraction(-15373, 11003))


def same_formulae(result: str, gold: str) -> bool | None:
    """None if either cannot be parsed. Call it through `in_own_process`, since it sets the process's limits."""
    _library()
    with time_limit(PROCESSOR_SECONDS, of_processor=True), suppress(MemoryError, RecursionError):
        ours, theirs = _parsed(result), _parsed(gold)
        if ours is None or theirs is None:
            return None
        if ("\\{" in result or "\\{" in gold) and any(text.startswith("(") for text in (result, gold)):
            return False if ours.is_FiniteSet or theirs.is_FiniteSet else _same(ours, theirs)
        return _same(ours, theirs)
    raise TookTooLong


@cache
def _library() -> Any:
    import math_verify

    logging.disable()  # it warns that its own timeouts are off, and quotes the answers that it cannot parse
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    return math_verify


@lru_cache(maxsize=1024)
def _parsed(formula: str) -> Any:
    """Only as LaTeX: the library's other parser hands text to Python's `eval`."""
    latex = _library().LatexExtractionConfig()
    latex = replace(latex, normalization_config=replace(latex.normalization_config, units=False))  # 2m is not 2
    found = _library().parse(f"\\boxed{{{formula}}}", [latex], "no_fallback", "first_match", parsing_timeout=None)
    return found[0] if found else None


def _same(ours: Any, theirs: Any) -> bool:
    import sympy

    if (
        isinstance(ours, sympy.FiniteSet)
        and len(ours.args) > 1
        and not isinstance(theirs, sympy.Set | sympy.Tuple | sympy.Or)
    ):
        return _is_within(ours.args, [theirs])  # as in "0.6, or 60%"
    our_sides, their_sides = _sides(ours), _sides(theirs)
    if our_sides and their_sides:
        return _same_equations(our_sides, their_sides)
    if our_sides or their_sides:
        (name, value), other = (our_sides, theirs) if our_sides else (their_sides, ours)
        return _names_a_value(name, value) and _same(value, other)
    if isinstance(ours, sympy.MatrixBase) and isinstance(theirs, sympy.MatrixBase):
        return ours.shape == theirs.shape and _in_order(list(ours), list(theirs))
    if isinstance(ours, sympy.Tuple) and isinstance(theirs, sympy.Tuple):
        return _in_order(ours.args, theirs.args)
    if isinstance(ours, sympy.Interval) and isinstance(theirs, sympy.Interval):
        return ours.args[2:] == theirs.args[2:] and _in_order(ours.args[:2], theirs.args[:2])
    for unordered in (sympy.FiniteSet, sympy.Union, sympy.And):
        if isinstance(ours, unordered) and isinstance(theirs, unordered):
            return _is_within(ours.args, theirs.args) and _is_within(theirs.args, ours.args)
    if hasattr(ours, "gts") and hasattr(theirs, "gts"):
        return _same_inequalities(ours, theirs)
    if isinstance(ours, sympy.Expr) and isinstance(theirs, sympy.Expr):
        with suppress(NoValue):
            return _same_values(ours, theirs)
    verify = _library().verify
    return bool(verify(_exact(theirs), _exact(ours), allow_set_relation_comp=True, timeout_seconds=None))


def _in_order(ours: Sequence[Any], theirs: Sequence[Any]) -> bool:
    return len(ours) == len(theirs) and all(map(_same, ours, theirs))


def _is_within(some: Sequence[Any], others: Sequence[Any]) -> bool:
    return all(any(_same(item, other) for other in others) for item in some)


def _sides(formula: Any) -> list[Any]:
    """An equation's two sides, or the ends of a chain such as `x = 3 + 4 = 7`. Anything else has none."""
    import sympy

    links = getattr(formula, "_unsorted_args", formula.args) if isinstance(formula, sympy.And) else [formula]
    return [links[0].lhs, links[-1].rhs] if all(isinstance(link, sympy.Eq) for link in links) else []


def _names_a_value(name: Any, value: Any) -> bool:
    """As in `x = 7`, `f(2) = 7`, `3 + 4 = 7` and `a + b = 7`, but not in the equation of a line, `x + y - 7 = 0`."""
    return not (name.is_Add and name.free_symbols and value == 0)


def _same_equations(ours: list[Any], theirs: list[Any]) -> bool:
    """Whether they have the same sides or, with all terms on one side, one is a multiple of the other."""
    import sympy

    if _in_order(ours, theirs):
        return True
    if not all(isinstance(side, sympy.Expr) for side in (*ours, *theirs)):
        return False
    our_terms, their_terms = (_exact(left) - _exact(right) for left, right in (ours, theirs))
    if not their_terms.free_symbols:
        return _same(ours[1], theirs[1])
    return _factor(our_terms, their_terms) is not None


def _same_inequalities(ours: Any, theirs: Any) -> bool:
    if ("=" in ours.rel_op) != ("=" in theirs.rel_op):
        return False
    if _in_order([ours.gts, ours.lts], [theirs.gts, theirs.lts]):
        return True
    factor = _factor(*(_exact(relation.gts - relation.lts) for relation in (ours, theirs)))
    return factor is not None and bool(factor.is_positive)


def _factor(ours: Any, theirs: Any) -> Any:
    """The number by which one formula is a multiple of the other, if there is one."""
    with suppress(NoValue):
        factor = _at(ours.doit() / theirs.doit(), POINTS[0] / 3)
        if not _is_zero(factor) and _same_values(ours, factor * theirs):
            return factor
    return None


class NoValue(Exception):
    """A formula gives no number, as with an unknown function or infinity."""


def _same_values(ours: Any, theirs: Any) -> bool:
    difference = _exact(ours).doit() - _exact(theirs).doit()
    if ours.is_Float != theirs.is_Float and difference.is_number and difference.is_real:
        return bool(abs(difference) <= tolerance(_as_written(ours if ours.is_Float else theirs)))
    return all(_is_zero(_at(difference, point)) for point in (POINTS if difference.free_symbols else POINTS[:1]))


def _at(formula: Any, point: Fraction) -> Any:
    """The formula with a number for each unknown. Only the first is ever negative, so that roots can be multiplied."""
    import sympy

    unknowns = sorted(formula.free_symbols, key=str)
    values = [point, *(abs(point) + Fraction(place**2, 17) for place in range(1, len(unknowns)))]
    numbers = {unknown: sympy.Rational(value) for unknown, value in zip(unknowns, values, strict=False)}
    return formula.subs({unknown: sympy.I if unknown.name == "i" else numbers[unknown] for unknown in unknowns})


def _is_zero(value: Any) -> bool:
    from sympy.core.evalf import PrecisionExhausted

    if value.is_Rational:
        return bool(value == 0)
    try:
        approximate = value.evalf(5, maxn=MOST_DIGITS, strict=True)
    except PrecisionExhausted:  # no digit of it could be told from zero
        return True
    if not (approximate.is_number and approximate.is_finite):
        raise NoValue
    return bool(approximate.is_zero)


def _exact(formula: Any) -> Any:
    """The formula with each decimal as the fraction that it spells."""
    import sympy

    return formula.xreplace({number: sympy.Rational(_as_written(number)) for number in formula.atoms(sympy.Float)})


def _as_written(decimal: Any) -> str:
    import sympy

    return str(sympy.sstr(decimal, full_prec=False, min=-MOST_DIGITS, max=MOST_DIGITS))
