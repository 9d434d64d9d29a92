"""The labels of a numbered list's items, which an answer such as "B" may refer to."""

ROMAN_ONES = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")


def list_label(style: str, number: int) -> str:
    """Such as `3.`, `C.` or `iii.`. `style` is as in CSS, such as `upper-alpha`, and any other gives digits."""
    label = str(number)
    if style.endswith(("alpha", "latin")) and number >= 1:
        label = _in_letters(number)
    elif style.endswith("roman") and 1 <= number < 40:
        label = "x" * (number // 10) + ROMAN_ONES[number % 10]
    return (label.upper() if style.startswith("upper") else label) + "."


def _in_letters(number: int) -> str:
    """From a to z, and then aa, ab and so on."""
    before, last = divmod(number - 1, 26)
    return (_in_letters(before) if before else "") + chr(ord("a") + last)
