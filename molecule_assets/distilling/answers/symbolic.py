"""Whether two formulae are the same. math-verify parses them, and compares what is no plain value, list or equation.

It takes any two tiny values for equal, and an equation for its right side. So those are compared here.
"""

import logging
import random
import re
import resource
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from molecule_assets.distilling.answers.limited import TookTooLong, time_limit
from molecule_assets.distilling.answers.numbers import tolerance

PROCESSOR_SECONDS, MEMORY_BYTES = 5, 2 << 30
MOST_DIGITS = 3000  # to which two irrational values are compared
TEST_POINTS = 8
NOT_COMPARABLE = (ArithmeticError, AttributeError, NotImplementedError, TypeError, ValueError)  # as SymPy says it


def same_formulae(result: str, gold: str) -> bool | None:
    """None if they cannot be parsed or compared. It limits its process, so call it through `in_own_process`."""
    _library()
    with time_limit(PROCESSOR_SECONDS, of_processor=True), suppress(MemoryError, RecursionError):
        ours, theirs = (_parsed(_for_the_parser(formula, (result, gold))) for formula in (result, gold))
        if ours is None or theirs is None:
            return None
        if (_is_a_set(ours, result) and gold.startswith("(")) or (_is_a_set(theirs, gold) and result.startswith("(")):
            return False
        with suppress(*NOT_COMPARABLE):
            return _same(ours, theirs)
        return None
    raise TookTooLong


def _is_a_set(formula: Any, text: str) -> bool:
    """The parser gives a set for a bare list too, which may stand for a point."""
    import sympy

    return "\\{" in text and isinstance(formula, sympy.FiniteSet)


@cache
def _library() -> Any:
    import math_verify

    logging.disable()  # it warns that its own timeouts are off, and quotes the answers that it cannot parse
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    return math_verify


def _for_the_parser(formula: str, both: tuple[str, str]) -> str:
    """The parser knows no 3e-5, and takes R for r. So a capital gets a subscript if its small letter is used too."""
    formula = re.sub(r"(?<=\d)[eE]([-+]?\d+)(?![\d^a-z])", r"\\times10^{\1}", formula)
    for text in both:
        letters = set(re.sub(r"\\[a-zA-Z]+(?:\{[a-z]{4,}\})?", "", text))
        for capital in sorted(letter for letter in letters if letter.isupper() and letter.lower() in letters):
            formula = re.sub(rf"(?<!\\){capital}(?!_)", f"{capital}_{{0}}", formula)
    return formula


@lru_cache(maxsize=1024)
def _parsed(formula: str) -> Any:
    """Only as LaTeX: the library's other parser hands text to Python's `eval`."""
    latex = _library().LatexExtractionConfig()
    latex = replace(latex, normalization_config=replace(latex.normalization_config, units=False))  # 2m is not 2
    found = _library().parse(f"\\boxed{{{formula}}}", [latex], "no_fallback", "first_match", parsing_timeout=None)
    return found[0] if found else None


def _same(ours: Any, theirs: Any) -> bool:
    import sympy

    is_a_list = isinstance(ours, sympy.FiniteSet) and len(ours.args) > 1
    if is_a_list and not isinstance(theirs, sympy.Set | sympy.Tuple | sympy.Or):
        return _same_in_any_order(ours.args, [theirs])  # as in "0.6, or 60%"
    our_sides, their_sides = _sides(ours), _sides(theirs)
    if our_sides and their_sides:
        return _same_equations(our_sides, their_sides)
    if our_sides:  # as in `x = 7` or `3 + 4 = 7`, but not an equation such as `x^2 + y^2 = 7`
        name, value = our_sides[::-1] if our_sides[1].is_Symbol and our_sides[0].is_number else our_sides
        if name.is_number and value.is_Float:  # which is only its approximation
            return _same(name, theirs) or (theirs.is_Float and _same(value, theirs))
        return not (name.is_Add and name.free_symbols) and _same(value, theirs)
    if their_sides:  # a gold such as `y^2 = 4x` is the whole equation
        name, value = their_sides
        only_names_it = name.is_Symbol or name.is_Function or name.is_number or isinstance(name, sympy.Tuple)
        return bool(only_names_it) and _same(ours, value)
    ours, theirs = _as_intervals(ours), _as_intervals(theirs)
    if isinstance(ours, sympy.FiniteSet):
        if isinstance(theirs, sympy.Tuple):
            return _same_in_order(_args_as_written(ours), theirs.args)
        if isinstance(theirs, sympy.Interval) and theirs.is_open is True:  # as the point (1, 2) is parsed
            return _same_in_order(_args_as_written(ours), theirs.args[:2])
    if isinstance(ours, sympy.MatrixBase) and isinstance(theirs, sympy.MatrixBase):
        return ours.shape == theirs.shape and _same_in_order(list(ours), list(theirs))
    if isinstance(ours, sympy.Tuple) and isinstance(theirs, sympy.Tuple):
        return _same_in_order(ours.args, theirs.args)
    if isinstance(ours, sympy.Interval) and isinstance(theirs, sympy.Interval):
        return ours.args[2:] == theirs.args[2:] and _same_in_order(ours.args[:2], theirs.args[:2])
    for unordered in (sympy.FiniteSet, sympy.Union, sympy.And):
        if isinstance(ours, unordered) and isinstance(theirs, unordered):
            return _same_in_any_order(ours.args, theirs.args)
    if hasattr(ours, "gts") and hasattr(theirs, "gts"):
        return _same_inequalities(ours, theirs)
    if isinstance(ours, sympy.Expr) and isinstance(theirs, sympy.Expr):
        with suppress(NoValue):
            return _same_values(ours, theirs)
    verify = _library().verify
    return bool(verify(_exact(theirs), _exact(ours), allow_set_relation_comp=True, timeout_seconds=None))


def _same_in_order(ours: Sequence[Any], theirs: Sequence[Any]) -> bool:
    return len(ours) == len(theirs) and all(map(_same, ours, theirs))


def _same_in_any_order(ours: Sequence[Any], theirs: Sequence[Any]) -> bool:
    all_are_golds = all(any(_same(item, gold) for gold in theirs) for item in ours)
    return all_are_golds and all(any(_same(item, gold) for item in ours) for gold in theirs)


def _args_as_written(formula: Any) -> Any:
    """A set's items or a chain's links. SymPy sorts them, but the parser notes their order."""
    return getattr(formula, "_unsorted_args", formula.args)


def _sides(formula: Any) -> list[Any]:
    """An equation's two sides, or the ends of a chain such as `x = 3 + 4 = 7`. Anything else has none."""
    import sympy

    links = _args_as_written(formula) if isinstance(formula, sympy.And) else [formula]
    return [links[0].lhs, links[-1].rhs] if all(isinstance(link, sympy.Eq) for link in links) else []


def _as_intervals(formula: Any) -> Any:
    """A list of inequalities in one unknown, as in "x < 1 or x > 3", as the set in which any of them holds."""
    import sympy

    if not isinstance(formula, sympy.FiniteSet) or len(formula.free_symbols) != 1:
        return formula
    if not all(hasattr(item, "gts") or isinstance(item, sympy.And) for item in formula.args):
        return formula
    with suppress(NotImplementedError, TypeError, AttributeError):
        return sympy.Union(*(item.as_set() for item in formula.args))
    return formula


def _same_equations(ours: list[Any], theirs: list[Any]) -> bool:
    """Whether they have the same sides or, with all terms on one side, one is a multiple of the other."""
    import sympy

    if _same_in_order(ours, theirs):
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
    if _same_in_order([ours.gts, ours.lts], [theirs.gts, theirs.lts]):
        return True
    factor = _factor(*(_exact(relation.gts - relation.lts) for relation in (ours, theirs)))
    return factor is not None and bool(factor.is_positive)


def _factor(ours: Any, theirs: Any) -> Any:
    """The number by which one formula is a multiple of the other, if there is one."""
    with suppress(NoValue):
        factor = _at(ours.doit() / theirs.doit(), TEST_POINTS)
        if not _is_zero(factor) and _same_values(ours, factor * theirs):
            return factor
    return None


class NoValue(Exception):
    """A formula gives no number, as with an unknown function or infinity."""


def _same_values(ours: Any, theirs: Any) -> bool:
    difference = _exact(ours).doit() - _exact(theirs).doit()
    if ours.is_Float != theirs.is_Float and difference.is_number and difference.is_real:
        return bool(abs(difference) <= tolerance(_as_written(ours if ours.is_Float else theirs)))
    return all(_is_zero(_at(difference, point)) for point in range(TEST_POINTS if difference.free_symbols else 1))


def _at(formula: Any, point: int) -> Any:
    """The formula with a number for each unknown, drawn at random but the same each time.

    They are whole where the formula counts, and positive unless it has an absolute value, so that roots multiply.
    """
    import sympy

    chance = random.Random(point)
    has_a_sign = any(power.base == -1 and power.exp.free_symbols for power in formula.atoms(sympy.Pow))
    counts = has_a_sign or formula.has(sympy.floor, sympy.ceiling, sympy.Mod, sympy.factorial, sympy.binomial)
    signs = (1, -1) if formula.has(sympy.Abs) else (1,)
    numbers = {}
    for unknown in sorted(formula.free_symbols, key=str):
        fraction = sympy.Rational(chance.randint(1, 10 ** chance.choice((4, 5, 6))), 10_007)
        number = sympy.Integer(chance.randint(3, 40)) if counts else fraction * chance.choice(signs)
        numbers[unknown] = sympy.I if unknown.name == "i" else number
    return formula.subs(numbers)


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
