"""Plain numbers, in figures or in words. Most results are such, and need no computer algebra."""

import re
from fractions import Fraction
from functools import lru_cache

NUMBER = re.compile(r"[-+]?(?:(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:/\d+|[eE][-+]?\d{1,3})?")
DECIMAL = re.compile(r"[-+]?[\d,]*\.(\d+)")
LONGEST_NUMBER = 200
FLOAT_DIGITS = 14  # any after these may be a float's noise
CHINESE_DIGITS = dict(zip("零一二三四五六七八九两", [*range(10), 2], strict=True))
CHINESE_UNITS = {"十": 10, "百": 100, "千": 1000}
# Not the 一 of 一共 or 一样, nor the 十 of 十分.
CHINESE_NUMBER = (
    r"[零一二两三四五六七八九十][零一二两三四五六七八九十百千万]*+(?![点些样般共定致起直下步]|分(?![之钟]))"
)
ENGLISH_NUMBERS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen twenty"
).split()
ENGLISH_NUMBER = re.compile(
    rf"(?i)(?<![\w-])(?:{'|'.join(ENGLISH_NUMBERS)})"
    r"(?![\w-]| (?:hundred|thousand|of|halves|quarters?|thirds?|(?:four|fif|six|seven|eigh|nin|ten)ths?)\b)"
)


@lru_cache(maxsize=4096)
def as_number(formula: str) -> Fraction | None:
    text = re.sub(r"^(-?)\\frac\{(-?\d+)\}\{(\d+)\}$", r"\1\2/\3", formula)
    if len(text) > LONGEST_NUMBER or not NUMBER.fullmatch(text):
        return None
    try:
        return Fraction(text.replace(",", ""))
    except (ValueError, ZeroDivisionError):
        return None


def tolerance(formula: str) -> Fraction | None:
    """How far a decimal may be from an exact value: half of its last place. None for what is no decimal.

    One with too few digits to tell values apart, such as 0.3 or 1.4, gets none.
    """
    decimal = DECIMAL.fullmatch(formula)
    if not decimal:
        return None
    digits = len(re.sub(r"\D", "", formula).lstrip("0"))
    is_below_one = digits <= len(decimal[1])
    if digits < (2 if is_below_one else 3):
        return Fraction(0)
    places = len(decimal[1]) - max(0, digits - FLOAT_DIGITS)
    return Fraction(1, 2 * 10**places) if places > 0 else Fraction(0)


def allowed_difference(first: str, second: str) -> Fraction:
    """Between two formulae. It is 0 unless one is a decimal and the other is not."""
    tolerances = [found for found in map(tolerance, (first, second)) if found is not None]
    return tolerances[0] if len(tolerances) == 1 else Fraction(0)


def in_figures(text: str) -> str:
    """The text, with figures for Chinese numerals and for the English words up to twenty."""
    text = ENGLISH_NUMBER.sub(lambda word: str(ENGLISH_NUMBERS.index(word[0].lower())), text)
    text = re.sub(CHINESE_NUMBER, lambda numerals: str(_chinese_number(numerals[0])), text)
    return re.sub(r"(\d+)分之(\d+)", r"\2/\1", text)


def _chinese_number(numerals: str) -> int:
    total = section = digit = 0
    for character in numerals[:LONGEST_NUMBER]:
        if character == "万":
            total, section, digit = (total + section + digit) * 10_000, 0, 0
        elif character in CHINESE_UNITS:
            section, digit = section + (digit or 1) * CHINESE_UNITS[character], 0
        else:
            digit = digit * 10 + CHINESE_DIGITS[character]
    last_place = {"百": 10, "千": 100, "万": 1000}.get(numerals[-2:-1], 1)  # 一百二 is 120
    return total + section + digit * last_place
