"""Hide credentials in what we print or publish about a user's files. This does not depend on `rewrite.pii`.

The functions go from the most sparing to the most wary. `without_keys` may be given text that will be trained on, and
`without_credentials` any text that is only shown. `excerpt` and `quotation` are for a value that was not read.
"""

import re
from collections.abc import Iterable, Iterator

from molecule_assets.core.api_keys import api_keys

HIDDEN = "[hidden]"
LOOKAHEAD = 10_000  # characters past a cut that are searched, so that no key or PEM block is cut before it is known

# Only a credential has a name of the first kind. Code and prose use the second kind for much else.
SURE_NAME = (
    "authorization|cookie|passw(?:or)?d|pwd|secret|credentials?|密码|密钥|令牌|口令"
    "|(?:api|access|secret|private|subscription|account)[ _-]?key|(?:access|auth|refresh|session|api)[ _-]?token"
)
VAGUE_NAME = "(?<![a-z])(?:key|token|auth|sig|signature)"
IS = r"""(?: provided)?(?:\\?["'])? ?[:=：] ?(?:\\?["'])?(?:(?:bearer|basic|token) )?"""
CHARACTER = r"[\w+/=.~%!@#$^*-]"
VALUE = rf"({CHARACTER}{{4,}}+)(?![(\[])"  # and not a call or an item in code

AFTER_A_SURE_NAME = re.compile(rf"(?ia)(?:(?:{SURE_NAME}){IS}|\bbearer ){VALUE}")
AFTER_A_VAGUE_NAME = re.compile(rf"(?ia)(?:{VAGUE_NAME}{IS}|\bbasic ){VALUE}")
IN_A_HEADER = re.compile(rf"(?ia)\bbearer ({CHARACTER}{{12,}})")
IN_A_QUERY = re.compile(rf"(?ia)[?&][\w-]{{0,30}}(?:{SURE_NAME}|{VAGUE_NAME})=([^\s&#\"']+)")
SPEAKS_OF_CREDENTIALS = re.compile(
    rf"(?ia){SURE_NAME}|(?<![a-z])(?:key|token|bearer|curl|(?:un)?auth(?!or\b)\w*|40[137])\b"
)
PASSWORD_IN_A_URL = re.compile(r"://[^\s/:@]{0,200}:([^\s/]{1,500})@")
HOLDS_CREDENTIALS = re.compile(rf"(?i)(?:{SURE_NAME}|headers|(?<![a-z])env)(?![a-z])")
LONG_WORD = re.compile(rf"(?a){CHARACTER}{{12,}}")


def without_keys(text: str) -> str:
    """Hides what can only be a credential: a key in its issuer's form, a bearer token, or a password in a URL."""
    return _hide(text, _keys(text))


def without_credentials(text: str) -> str:
    """Hides keys, and also a secret-looking value after a name such as password."""
    return _hide(text, _credentials(text))


def excerpt(text: str, most: int) -> str:
    """The start of a name or a short value, without credentials or any other random-looking word."""
    text = text[: most + LOOKAHEAD]
    random = (found.span() for found in LONG_WORD.finditer(text) if _looks_random(found[0]))
    return _hide(text, [*_credentials(text), *random])[:most]


def quotation(text: str, most: int) -> str:
    """The start of a message or an unread value. One that speaks of credentials may give them in any form."""
    return HIDDEN if speaks_of_credentials(text[: most + LOOKAHEAD]) else excerpt(text, most)


def speaks_of_credentials(text: str) -> bool:
    return SPEAKS_OF_CREDENTIALS.search(text) is not None


def start_of(text: str, most: int) -> str:
    """The start of a record's text, as a sample. It ends in an ellipsis if there is more."""
    shown = without_credentials(text[: most + LOOKAHEAD])
    return shown[:most] + "…" * (len(shown) > most or len(text) > most + LOOKAHEAD)


def names_a_credential(key: str) -> bool:
    """Whether a key of a row, such as `request.headers.Authorization`, says that its value is not to be shown."""
    return HOLDS_CREDENTIALS.search(key) is not None


def _keys(text: str) -> Iterator[tuple[int, int]]:
    yield from api_keys(text)
    yield from (found.span(1) for found in PASSWORD_IN_A_URL.finditer(text))
    yield from (found.span(1) for found in IN_A_HEADER.finditer(text) if _looks_random(found[1]))


def _credentials(text: str) -> Iterator[tuple[int, int]]:
    yield from _keys(text)
    yield from (found.span(1) for found in IN_A_QUERY.finditer(text))
    yield from (found.span(1) for found in AFTER_A_SURE_NAME.finditer(text) if _is_no_word(found[1]))
    yield from (found.span(1) for found in AFTER_A_VAGUE_NAME.finditer(text) if _looks_random(found[1]))


def _is_no_word(value: str) -> bool:
    """Code and prose put words, numbers and names such as `API_KEY` where a secret would stand."""
    return (len(value) >= 6 and _has_letters_and_digits(value)) or _looks_random(value)


def _looks_random(word: str) -> bool:
    """It is as long as a UUID, or has a long run that keeps changing between digits, small letters and capitals."""
    if len(word) >= 32 and _has_letters_and_digits(word):
        return True
    return any(
        len(re.findall("[0-9]+", run)) >= 2 or 3 * len(re.findall("[0-9]+|[A-Z]?[a-z]+|[A-Z]+", run)) > len(run)
        for run in re.findall("[A-Za-z0-9]{12,}", word)
    )


def _has_letters_and_digits(text: str) -> bool:
    return bool(re.search("[A-Za-z]", text) and re.search("[0-9]", text))


def _hide(text: str, spans: Iterable[tuple[int, int]]) -> str:
    pieces, at = [], 0
    for start, end in sorted(spans):
        if start >= at:
            pieces += [text[at:start], HIDDEN]
        at = max(at, end)
    return "".join([*pieces, text[at:]])
