"""Phone numbers, Chinese identity numbers, bank cards and IPv4 addresses, told from the other numbers in a text."""

import re
import string
from collections.abc import Callable, Iterator
from typing import NamedTuple

from molecule_assets.cleaning.pii.addresses import is_ipv4_address

CONTEXT = 40  # characters on either side
# With every digit as 0 the search is for a literal, which is many times as fast. It finds 7 digits, or 4 with dots.
AS_ZEROS = bytes.maketrans(b"123456789()-", b"000000000   ")
MAY_BE_LONG_ENOUGH = re.compile(rb"0(?:(?:[ .]{0,2}+0){6}|0*+(?:\.0++){3})(?:[ .]{0,2}+0)*+")
GROUP_START = re.compile(r"[+(]|(?<![0-9])[0-9]")
NAMED_AS_PHONE = re.compile(
    r"(?i)(?:(?<![a-z])(?:tel|(?:tele|cell)?phone|mobile|cell|fax|whatsapp|hotline|dial|(?:call|text|reach) (?:me|us))"
    r"(?:[\W_]{0,2}(?:numbers?|no|is|at|on))*"
    r"|(?:电话|電話|手机|手機|座机|传真|热线|致电|拨打|联系方式)(?:号码?|號碼?)?[是为為]?)[\s\"'.:：=#*]{0,4}$"
)
NAMED_AS_PERSONAL = re.compile(
    r"(?i)(?:card|account|contact|call|身份证|证件|卡|账|微信|联系)(?:[ _]?(?:number|no|号码?))?(?: is|[是为])?\W{0,4}$"
)
SUM_BEFORE = re.compile(
    r"(?i)(?:[0-9)]\s*[+×*÷=^]|[0-9)] [-/x]|(?<![\w?&])[a-z]\s*[+×*÷=]|[$¥￥€£≈]|\\(?:times|cdot|div)"
    r"|\\(?:boxed|frac)\{|#### |<<|(?:answer|total|sum|product|result|population)(?: is| of|:)|equals"
    r"|(?:答案|结果|总数|总和|乘积|金额)[是为：:]?|等于|总计|合计|共计?|[乘除]以|加上|减去)\s*$"
)
SUM_AFTER = re.compile(
    r"\s*[×*÷=^]\s*[-0-9(]|\s*\+\s[0-9]|\+[0-9]{1,9}(?![0-9 -])| [-/x] [0-9]{1,9}(?![0-9])|\s*\\(?:times|cdot|div)|%"
    r"|\s?(?:元(?!旦)|美元|万|亿|人(?![工事力])|个(?!人)|次|字节|毫秒|秒|公里|米|吨|(?:dollars|yuan|people|bytes|years|ms|km|Hz)\b)"
)
ALPHANUMERIC = string.ascii_letters + string.digits
HASH = re.compile("[0-9a-f]{3,}|[0-9A-F]{3,}|0x.*|.*[0-9].*[0-9].*")  # what is left of one round a run of digits
PROVINCES = "(?:1[1-5]|2[1-3]|3[1-7]|4[1-6]|5[0-4]|6[1-5]|71|8[1-3])"
BIRTHDAY = "(?:19|20)[0-9]{2}(?:0[1-9]|1[0-2])(?:0[1-9]|[12][0-9]|3[01])"
CARD_DIGITS = re.compile(
    r"4\d{15}(?:\d{3})?|(?:5[1-5]|2[2-7]|35)\d{14}|3[47]\d{13}|3[068]\d{12}|(?:6[0245]|955)\d{13,17}(?<=\d{16})"
)
CHINA = r"(?:(?:\(\+?86\)|\+86|0086|86)[ -]?)?"


def _has_id_checksum(written: str) -> bool:
    """ISO 7064 MOD 11-2, as GB 11643 uses it."""
    values = [10 if char in "Xx" else int(char) for char in written if char not in " -"]
    return sum(value << place for place, value in enumerate(reversed(values))) % 11 == 1


def _is_card(written: str) -> bool:
    digits = _digits(written)
    doubled = (sum(divmod(int(digit) << place % 2, 10)) for place, digit in enumerate(reversed(digits)))
    return bool(CARD_DIGITS.fullmatch(digits)) and sum(doubled) % 10 == 0


def _has_phone_length(written: str) -> bool:
    """With a country code. `+12345678` and `+37.774929` are signed numbers."""
    return (9 if written[1:] != _digits(written) else 10) <= len(_digits(written)) <= 15 and written.count(".") != 1


def _is_no_date(written: str) -> bool:
    return 7 <= len(_digits(written)) <= 15 and not re.fullmatch(r"(?:19|20)\d\d[.-]\d\d?[.-]\d\d?.*|\d+\.\d+", written)


class Form(NamedTuple):
    kind: str
    pattern: re.Pattern[str]
    check: Callable[[str], bool] = bool
    only_if_named: bool = False  # by a word such as "phone" just before it


def _form(kind: str, pattern: str, check: Callable[[str], bool] = bool, *, only_if_named: bool = False) -> Form:
    return Form(kind, re.compile(rf"(?:{pattern})(?![0-9])", re.ASCII), check, only_if_named)


# The first that fits where a group of digits starts is taken.
FORMS = (
    _form("ip_address", r"\d{1,3}(?:\.\d{1,3}){3}"),
    _form("id_number", rf"{PROVINCES}\d{{4}}[ -]?{BIRTHDAY}[ -]?\d{{3}}[\dXx]", _has_id_checksum),
    _form("bank_card", r"\d{14,19}|\d{4}([ -])\d{4}\1\d{4}\1\d{4}\1\d{1,3}|\d{4}([ -])\d{6}\2\d{4,5}", _is_card),
    _form("bank_card", r"\d{4}([ -])\d{4}\1\d{4}\1\d{4}", _is_card),
    _form("phone", CHINA + r"1[3-9]\d(?:\d{8}|[ -]\d{8}|([ .-])\d{4}\1\d{4})"),  # a Chinese mobile
    _form("phone", r"(?:\+?1[ .-]?)?(?:\([2-9]\d\d\) ?\d{3}[ .-]|[2-9]\d\d([.-])\d{3}\1)\d{4}"),  # North America
    _form(
        "phone",
        r"(?:\+[1-9]\d{0,2}|\(\+[1-9]\d{0,2}\))(?:[ .-]?(?:\(\d{1,4}\)|\d{2,12}+|\d(?=[ .-]\d))){1,6}",
        _has_phone_length,
    ),
    _form("phone", CHINA + r"(?:\(0[1-9]\d{1,3}\) ?|0[1-9]\d{1,3}[ -])(?:[2-9]\d{2,3}[ -]?\d{4}|[2-9]\d\d ?\d{3})"),
    _form("phone", r"07\d{3} \d{6}|0[789]0-\d{4}-\d{4}|010-\d{4}-\d{4}|09\d\d-\d{3}-\d{3}"),  # other countries' mobiles
    _form("phone", r"(?:\(\d{2,5}\) ?)?\d{2,15}+(?:[ .-]\d{2,8}+){0,4}", _is_no_date, only_if_named=True),
)


def personal_numbers(text: str) -> Iterator[tuple[int, int, str]]:
    """Each one's start, end and kind."""
    done = 0
    for run in MAY_BE_LONG_ENOUGH.finditer(text.encode("ascii", "replace").translate(AS_ZEROS)):
        for group in GROUP_START.finditer(text, max(0, run.start() - 2), run.end() - 6):
            if group.start() >= done and (found := _number_at(text, group.start())):
                done = found[1]
                yield found


def _number_at(text: str, start: int) -> tuple[int, int, str] | None:
    before = text[max(0, start - CONTEXT) : start]
    for form in FORMS:
        if form.only_if_named and (before[-2:].strip(" .-").isdigit() or not NAMED_AS_PHONE.search(before)):
            continue
        if end := _end_of(form, text, start):
            written, after = text[start:end], text[end : end + CONTEXT]
            stands_alone = _is_address if form.kind == "ip_address" else _stands_for_itself
            if not _has_decimals(before, after) and stands_alone(written, before, after):
                return start, end, form.kind
    return None


def _end_of(form: Form, text: str, start: int) -> int | None:
    """If it passes the form's check. A date or a count may follow a phone number as one more group."""
    found = form.pattern.match(text, start)
    while found and not form.check(found[0]):
        cut = found[0].rfind(" ")
        found = form.pattern.match(text, start, start + cut) if cut > 0 else None
    return found.end() if found else None


def _has_decimals(before: str, after: str) -> bool:
    """`1.` at the start of a line numbers an item."""
    is_item = re.search(r"(?:^|\n)\s*[1-9][0-9]?\.$", before)
    return bool((re.search(r"[0-9]\.$", before) and not is_item) or re.match(r"\.[0-9]", after))


def _is_address(written: str, before: str, after: str) -> bool:
    return not re.search(r"[0-9]\.$", before) and is_ipv4_address(written, before, after)


def _stands_for_itself(written: str, before: str, after: str) -> bool:
    """Whether it is no part of an identifier or a sum."""
    if NAMED_AS_PHONE.search(before) or NAMED_AS_PERSONAL.search(before):
        return True
    if written[0] == "+" and written[1:].isdigit() and re.search(r"(?:[0-9)]|(?<!\w)[A-Za-z]) ?$", before):
        return False
    beside = before[len(before.rstrip(ALPHANUMERIC)) :] + after[: len(after) - len(after.lstrip(ALPHANUMERIC))]
    if written.isalnum() and HASH.fullmatch(beside):
        return False
    if re.search(r"(?<![0-9])[0-9]{3,6}-$", before) or re.match(r"-[0-9]{1,4}-[0-9]", after):
        return False  # a serial number
    if SUM_AFTER.match(after):
        return False
    return not (SUM_BEFORE.search(before) and written.replace("-", "").isdigit())


def _digits(written: str) -> str:
    return "".join(filter(str.isdigit, written))
