"""An answer's final result, in Chinese or English wording. It is looked for in the answer, never in its reasoning."""

import re
import unicodedata
from fractions import Fraction

TAIL_CHARACTERS = 2000  # a result stands near the end, and no pattern is then run on pages of text
LONGEST_RESULT = 300
NUMBER = (
    r"(?:(?<![a-zA-Z\d)}])-)?(?:\d{1,3}(?:(?:,|\{,\})\d{3})+(?!\d)|\d+)"
    r"(?:\.\d+)?(?:/\d+|[eE][-+]?\d{1,3}\b)?|(?<![a-zA-Z\d.])-?\.\d+"
)
# Words after which the result follows, from the most certain to the least.
MARKERS = [
    re.compile(pattern)
    for pattern in (
        r"(?m)^\W{0,4}#### ?(?=[^a-zA-Z\u4e00-\u9fff\n]{1,40}$)|^A: ?|<answer>",
        r"(?i)(?:final answer|answer)\W{0,3}(?: is| would be|:|=)[\s:*]*"
        r"|(?:答案|故选|应选|答)[*\]】]{0,2}(?:应该?|就)?[是为选:][\s:*]*"
        r"|故选|应选|【答案】",
        r"(?i)(?:结果|得数)[是为:][\s:]*|(?:result|choice|option) is[\s:]*",
    )
]
SENTENCE_END = re.compile(r"[。\n;!?]|(?<!\b(?:St|Mt|Mr|Ms|Dr))\.(?:\s|$)|</answer>")
HEDGED = re.compile(
    r"(?i)^(?:not\b|不是)|^[^,]{1,20}?(?:\bor\b(?! \D*$)|或者?)\s*\$?(?:[-\d]|[A-J]\b)|^[A-J] or [A-J]\b"
)
ALTERNATIVES = re.compile(r",? ?(?:\bor\b|或者?) ?")
RETRACTION = re.compile(
    r"(?i)\b(?:(?:that|this)(?:'s| is| was) (?:wrong|incorrect|not (?:right|correct))|I (?:made an? (?:mistake|error)"
    r"|was wrong|miscalculated)|my mistake|scratch that|correction:)"
    r"|算错了|我错了|更正|(?:^|[。\n]|等等, ?|哦, ?)不对[,。!]"
)
# Quantities as prose writes them, and the same for a formula.
SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=[\d ])(?:[ckmd]?m|ft|in)\^\{[23]\}", ""),
        (r"(?<=\d) k?m/[sh]\b", ""),
        (r"负(?=\d)", "-"),
        (r"(\d+(?:\.\d+)?) ?[×x*] ?10\^\{?(-?\d{1,3})\}?", r"\1e\2"),
        *((rf"(\d) ?{word}", rf"\1e{power}") for word, power in (("万", 4), ("亿", 8), ("million", 6), ("billion", 9))),
        (r"(?<![\d/.])(\d{1,6}) (\d{1,3})/(\d{1,3})\b", lambda of: f"{int(of[1]) * int(of[3]) + int(of[2])}/{of[3]}"),
        (r"√(\d+)", r"\\sqrt{\1}"),
        ("π", r"\\pi "),
        (r"(?im)^(\W*(?:final answer|最终答案))\W*?\n+", r"\1: "),
    )
]
IRRATIONAL = r"-?[\d.]*(?:\\sqrt\{\d+\}|\\pi )(?:/\d+)?"
QUANTITY = re.compile(f"{IRRATIONAL}|{NUMBER}")
MATH = re.compile(
    r"\$\$(.+?)\$\$|\$(?!\d[\d,.]*\s+[a-zA-Z]{2})([^$\n]+)\$(?!\d)|\\\((.+?)\\\)|\\\[(.+?)\\\]", re.DOTALL
)
BOLD_QUANTITY = re.compile(rf"\*\*[$¥]?({QUANTITY.pattern})[^*\d]{{0,20}}\*\*")
BOXES, MOST_BOXES = ("\\boxed{", "\\fbox{"), 10
BETWEEN_BOXES = re.compile(r"(?:[\s$,、]|\\[()]|\\quad|\\text\{|\}|and|or|和|或者?|与){1,12}(?:[a-z](?:_\d)? ?= ?)?")
WORDS = re.compile(r"(?<![\\a-zA-Z])(?!sqrt|sin|cos|tan|log|exp)[a-zA-Z]{3,}|[\u4e00-\u9fff]")
SHORT_WORD_OR_NOTHING = re.compile(r"\d [a-zA-Z]{2}\b|(?<!\\)\b(?!ln|lg|pi)[a-zA-Z]{2} [-$\d]|^\W*$")
LETTERS = r"[A-J](?:[\s,、和与]{0,2}(?:and )?[A-J]){0,9}(?![a-zA-Z0-9])"
DIGITS = dict(zip("零一二三四五六七八九两", [*range(10), 2], strict=True))
UNITS = {"十": 10, "百": 100, "千": 1000}


def maths_result(answer: str, question: str = "") -> str | None:
    """What is boxed; else what follows words such as "the answer is"; else the last formula or number.

    Several results that stand together, such as two roots, are one list. What the answer takes back does not count.
    """
    text = _plain(answer)
    if (corrected := _after_retraction(text)) and (result := maths_result(corrected, question)):
        return result
    if boxed := _last_boxes(text):
        return boxed[:LONGEST_RESULT]
    tail = text[-TAIL_CHARACTERS:]
    for pattern, replacement in SPELLINGS:
        tail = pattern.sub(replacement, tail)  # type: ignore[call-overload]
    for statement in _statements(tail):
        if HEDGED.search(statement):
            parts = list(map(_first_quantity, ALTERNATIVES.split(statement)))
            return ", ".join(filter(None, parts))[:LONGEST_RESULT] if len(parts) > 1 and all(parts) else None
        if result := _first_quantity(statement) or _chinese_number(statement):
            return result[:LONGEST_RESULT]
    if len(tail) <= LONGEST_RESULT and "\n" not in tail and all(map(_is_formula, ALTERNATIVES.split(tail))):
        return ", ".join(map(_right_side, ALTERNATIVES.split(tail)))
    formula, number = _last(MATH, tail), _last(QUANTITY, tail)
    if formula and (not number or number.start() < formula.end()):
        return _right_side(formula[formula.lastindex or 0])[:LONGEST_RESULT]
    if number:
        return _concluded(tail, number, question)[:LONGEST_RESULT]
    return _chinese_number(tail) if len(tail) < 12 else None


def choice_result(answer: str, *, only_if_stated: bool = False) -> str | None:
    """The chosen letters, in order."""
    text = _plain(answer)
    if (corrected := _after_retraction(text)) and (letters := choice_result(corrected, only_if_stated=True)):
        return letters
    tail, box = text[-TAIL_CHARACTERS:], _last_boxes(text)
    for statement in [*([box] if box else []), *_statements(tail)]:
        if HEDGED.search(statement):
            return None
        if found := re.match(rf"(?:\\text\w*|[Oo]ption|选项|\W){{0,8}}({LETTERS}|[a-j]\W*$)", statement):
            is_a_word = re.match(r"[AI] (?!is|and|because|since|as|which|for)[a-z]{2}", statement[found.start(1) :])
            if not is_a_word:
                return _letters(found[1].replace("and", "").upper())
    if found := re.fullmatch(rf"\W{{0,3}}({LETTERS}|[a-j])\W{{0,3}}", tail):
        return _letters(found[1].upper())
    if only_if_stated:
        return None
    if found := _last(
        re.compile(rf"(?<!不)(?<!不[能应该可])选择?\W{{0,2}}({LETTERS})|({LETTERS})\W{{0,2}}项?(?:正确|is correct)"),
        tail,
    ):
        return _letters(found[1] or found[2])
    opening = re.match(r"\W{0,3}([A-J])[.):、]", text)
    if opening and len(re.findall(r"(?m)^\W{0,3}[A-J][.):、]", tail)) <= 1:
        return opening[1]
    if len(named := set(re.findall(r"\(([A-J])\)", tail))) == 1 and not re.search(r"\bnot\b|不", tail[-60:]):
        return str(named.pop())
    closing = re.search(rf"(?<![a-zA-Z])({LETTERS})\W{{0,4}}\Z", tail[-60:])
    is_denied = closing and re.search(r"(?:\bnot|\bunlike|不\w{0,2})\W{0,2}\Z", tail[-60:][: closing.start()])
    return _letters(closing[1]) if closing and not is_denied else None


def exact_results(answer: str) -> list[str]:
    """The whole answer and any result that it states, without differences of case, width, spacing or a last stop."""
    text = _plain(answer)
    stated = [_last_boxes(text), *list(_statements(text[-TAIL_CHARACTERS:]))[:1]]
    return [" ".join(one.casefold().split()).strip(" .。*\"'“”《》「」") for one in [*filter(None, stated), text]]


def as_number(result: str) -> Fraction | None:
    text = re.sub(r"\\[,!; ]|\\?\$|\{,\}|\s|\\text\{[^{}]*\}$", "", result).rstrip(".")
    if ", " in result:  # a list, such as 2, 300
        return None
    text = re.sub(r"^(-?)\\[dt]?frac\{(\d+)\}\{(\d+)\}$", r"\1\2/\3", text)
    if len(text) > 100 or not re.fullmatch(NUMBER, text):
        return None
    try:
        return Fraction(text.replace(",", ""))
    except (ValueError, ZeroDivisionError):
        return None


def canonical(result: str) -> str:
    """One spelling for results that are plainly the same, so that they can be counted as votes."""
    if (number := as_number(result)) is not None:
        return str(number)
    return re.sub(r"\s|\\left|\\right|\\[,!]|(?<=\\)[dt](?=frac)", "", result).rstrip(".")


def _plain(text: str) -> str:
    """Full-width characters as their plain forms. Powers and fractions are spelled out first, or x² would be x2."""
    text = re.sub("[⁰¹²³⁴-⁹]+", lambda power: f"^{{{power[0]}}}", text) if not text.isascii() else text
    return unicodedata.normalize("NFKC", text.replace("，", ", ")).replace("−", "-").replace("⁄", "/").strip()


def _after_retraction(text: str) -> str | None:
    found = _last(RETRACTION, tail := text[-TAIL_CHARACTERS:])
    return tail[found.end() :] if found else None


def _last_boxes(text: str) -> str | None:
    """The last box, with those before it from which only "and", "or" or a comma parts it."""
    boxes: list[str] = []
    following = len(text)
    while len(boxes) < MOST_BOXES and (start := max(text.rfind(box, 0, following) for box in BOXES)) >= 0:
        opening = text.index("{", start)
        end = _closing_brace(text, opening)
        if end is None or (boxes and not BETWEEN_BOXES.fullmatch(text, end + 1, following)):
            break
        boxes.insert(0, text[opening + 1 : end].strip())
        following = start
    return ", ".join(dict.fromkeys(filter(None, boxes))) or None


def _closing_brace(text: str, opening: int) -> int | None:
    depth = 0
    for end, character in enumerate(text[opening : opening + TAIL_CHARACTERS], opening):
        if not (depth := depth + (character == "{") - (character == "}")):
            return end
    return None


def _concluded(tail: str, last: re.Match[str], question: str) -> str:
    """Of the numbers in the closing sentence: one in bold, else the last that the question did not give."""
    sentence = SENTENCE_END.split(tail[: last.end()])[-1]
    if bold := _last(BOLD_QUANTITY, sentence + tail[last.end() :]):
        return bold[1]
    numbers = QUANTITY.findall(re.sub(r"\([^()]*(?:\)|$)", "", sentence).rpartition("=")[2]) or [last[0]]
    given = set(QUANTITY.findall(_plain(question))) if len(numbers) > 1 else set()
    return str(next((number for number in reversed(numbers) if number not in given), numbers[-1]))


def _statements(tail: str) -> list[str]:
    """The rest of the sentence after the last marker of each kind."""
    ends = [found.end() for marker in MARKERS if (found := _last(marker, tail))]
    return [statement for end in ends if (statement := SENTENCE_END.split(tail[end:].lstrip(), 1)[0].strip(" *:"))]


def _first_quantity(statement: str) -> str | None:
    formula = MATH.search(statement)
    if not formula and _is_formula(statement):
        return _right_side(statement)
    clause = re.split(r", |\(|because|since|因为", statement, maxsplit=1)[0]
    stated = re.split("=|一共有?|总共有?|共有|还剩", clause)[-1]
    number = QUANTITY.search(stated) or re.search(NUMBER, statement)
    if formula and (not number or statement.find(number[0]) >= formula.start()):
        return _right_side(formula[formula.lastindex or 0])
    return number[0] if number else None


def _is_formula(text: str) -> bool:
    return not WORDS.search(re.sub(r"\\text\w*\{[^{}]*\}", "", text)) and not SHORT_WORD_OR_NOTHING.search(text)


def _right_side(formula: str) -> str:
    """Of `x = 3 + 4 = 7`. An equation in unknowns, a list of them or an inequality is left whole."""
    formula = formula.strip(" $.*")
    is_whole = re.search(r"[<>]|\\[lg]e|,.*=|^[^=(]*(?<![a-zA-Z\\])[a-z](?:\^\S+?)? ?[-+][^=]*=[^=]*$", formula)
    return formula if is_whole else formula.rpartition("=")[2].strip()


def _chinese_number(text: str) -> str | None:
    """A whole number in Chinese numerals, at the start of `text`."""
    if len(sides := text.split("分之")) == 2 and all(numbers := list(map(_chinese_number, sides))):
        return f"{numbers[1]}/{numbers[0]}"
    numerals = (
        r"(?:一共有?|总共有?|共有)?([零一二两三四五六七八九十][零一二两三四五六七八九十百千万]*+)(?![分点些样般共定])"
    )
    if not (found := re.match(numerals, text)):
        return None
    total = section = digit = 0
    for character in (written := found[1]):
        if character == "万":
            total, section, digit = (total + section + digit) * 10_000, 0, 0
        elif character in UNITS:
            section, digit = section + (digit or 1) * UNITS[character], 0
        else:
            digit = digit * 10 + DIGITS[character]
    shortened = {"百": 10, "千": 100, "万": 1000}.get(written[-2:-1], 1)  # 一百二 is 120
    return str(total + section + digit * shortened)


def _letters(text: str) -> str:
    return "".join(sorted(set(re.findall("[A-J]", text))))


def _last(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    return next(reversed(list(pattern.finditer(text))), None)
