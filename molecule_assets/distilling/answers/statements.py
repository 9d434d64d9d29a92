"""Where an answer gives its result: in a box, after a marker such as "the answer is", or in its closing sentence.

This module only finds the words. What they say is read by maths.py and choices.py.
"""

import re
import unicodedata
from collections.abc import Iterator
from enum import Enum
from itertools import islice
from typing import NamedTuple

TAIL_CHARACTERS = 2000  # a result stands near the end, and no pattern is then run on pages of text
MOST_BOXES, MOST_MARKERS = 10, 3
MOST_BETWEEN_BOXES = 80  # characters
CLOSING_SENTENCES = 3  # the last ones may have no value

BOX = re.compile(r"\\(?:boxed|fbox) ?\{")
A_WORD = re.compile(r"(?<![\\a-zA-Z])(?!and\b|aligned)[a-zA-Z]{3}|[\u4e00-\u9fff]{3}")
MARKER = re.compile(
    r"""(?mx)
      (?: \#\#\#\# (?= [ ]?(?!\d+[.):、][ *]*[^\W\d])[-$\\(\[.\d].{0,40}$ | [ ]?\w+\W*\Z )  # and no Markdown heading
        | ^A:(?=.*\Z) | <answer> | 【答案】 | (?:故|(?<!不)应|因此|所以),?[ ]?选(?!项)择?
        | (?i: (?<!that[ ])(?<!this[ ])(?<!whether[ ]the[ ])(?<!if[ ]the[ ])(?<!wrong[ ])(?<!incorrect[ ])
               \b (?:answer|correct[ ](?:option|choice))s?
               (?:[ ]to[ ](?:the|this|your)[ ](?:question|problem))? [*"}]{0,2}
               (?: [ ](?:is|are|would[ ]be|should[ ]be)\b | [ ]?[:=] | [ ]*$ ) )
        | (?:答案|正确的?选项) [*\]]{0,2} (?: (?:应该?|就)?[是为选:] | [ ]*$ )
        | (?P<in_a_sentence> 答: )
      ) [\s:*]*
    """
)
NEXT_QUESTION = re.compile(r"(?m)^\W{0,4}(?:Question|Q|Problem|User|Human|问题|题目|问)\W{0,2}:[\s*]*")
RETRACTION = re.compile(
    r"(?i)\b(?:(?:wait|actually|oh|no)\W{1,3}(?:that|this)(?:'s| is| was) (?:wrong|incorrect|not (?:right|correct))"
    r"|I (?:made an? (?:mistake|error)|was wrong|miscalculated)|my mistake|scratch that)|(?:^|[.!\n])\W*correction:"
    r"|(?:我|刚才|[上前]面)算?错了|(?:^|[。\n]|等等, ?|哦, ?)(?:不对[,。!]|算错了|更正:)"
)
FORMULA = re.compile(
    r"\$\$(.+?)\$\$|(?<!\\)\$(?!\d[\d,.]*\s+[a-zA-Z]{2})([^$\n]+)(?<!\\)\$(?!\d)|\\\((.+?)\\\)|\\\[(.+?)\\\]", re.DOTALL
)
SENTENCE_END = re.compile(r"[。\n?]|!(?=[\s*]|$)|(?<!\b(?:St|Mt|Mr|Ms|Dr))\.(?=\s|$)|</?[a-z]+>")
SIGN_OFF = re.compile(
    r"(?i)\W*(?:would you|do you|let me know|if you|feel free|I hope|如果你|如有|需要我|希望)|.*(?:\bwhether\b|是否)"
)
SUPERSCRIPT = re.compile("[⁻⁰¹²³⁴-⁹]+")
CIRCLED = re.compile("[①-⑳]")
MIXED_FRACTION = re.compile(r"(?<=\d)(?=[¼½¾⅐-⅞])")


class Place(Enum):
    BOX = "box"
    MARKER = "marker"  # the result comes first
    ANSWER_SENTENCE = "答"  # the result is somewhere in it
    CLOSING = "closing"  # likewise, and it is only a guess that the sentence gives one


class Statement(NamedTuple):
    text: str
    place: Place
    rest: str = ""  # all that follows a marker


def answer_proper(text: str, question: str = "") -> str:
    """What counts of an answer: not its reasoning, what it takes back, or a next question that it invents."""
    text = plain(text.rpartition("</think>")[2].partition("<think>")[0])
    for heading in islice(NEXT_QUESTION.finditer(text), MOST_MARKERS):
        before = text[: heading.start()]
        if _is_a_new_question(before, text[heading.end() :], plain(question)):
            text = before.rstrip()
            break
    retractions = list(RETRACTION.finditer(text, max(0, len(text) - TAIL_CHARACTERS)))
    return text[retractions[-1].end() :] if retractions else text


def _is_a_new_question(before: str, after: str, prompt: str) -> bool:
    """Whether it is not the prompt, and follows a stated result or has new numbers after a sentence with a number."""
    asked = after.partition("\n")[0]
    if asked and asked[:20] in prompt:
        return False
    if any(statement.text for statement in stated(before)):
        return True
    if BOX.search(after):
        return False
    has_new_numbers = not set(re.findall(r"\d+", asked)) <= set(re.findall(r"\d+", f"{prompt} {before}"))
    return has_new_numbers and bool(re.search(r"\d[^\n]{0,60}[.。!]\s*\Z", before[-100:]))


def plain(text: str) -> str:
    """Full-width characters as their plain forms. Powers and fractions are set apart first, or x² would be x2."""
    if not text.isascii():
        text = MIXED_FRACTION.sub(" ", SUPERSCRIPT.sub(r"^{\g<0>}", text.replace("，", ", ")))
        text = CIRCLED.sub(r"(\g<0>)", text)
        text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("⁄", "/")
    return text.replace("`", "").strip()  # Markdown's marks for code


def statements(text: str) -> Iterator[Statement]:
    """The places in which to look for the result, from the most certain to the least."""
    yield from stated(text)
    sentences = [found for found in _sentences(text[-TAIL_CHARACTERS:]) if not SIGN_OFF.match(found)]
    for sentence in reversed(sentences[-CLOSING_SENTENCES:]):
        yield Statement(sentence, Place.CLOSING)


def stated(text: str) -> Iterator[Statement]:
    box = _last_boxes(text)
    if box:
        yield Statement(box, Place.BOX)
    for marker in reversed(list(MARKER.finditer(text, max(0, len(text) - TAIL_CHARACTERS)))[-MOST_MARKERS:]):
        rest = text[marker.end() :]
        place = Place.ANSWER_SENTENCE if marker["in_a_sentence"] else Place.MARKER
        yield Statement(next(_sentences(rest), ""), place, rest)


def boxes(text: str) -> Iterator[tuple[str, int, int]]:
    """What each box holds, with the box's start and end."""
    for opening in list(BOX.finditer(text))[-MOST_BOXES:]:
        depth = 1
        for brace in re.compile(r"\\.|[{}]").finditer(text, opening.end(), opening.end() + TAIL_CHARACTERS):
            depth += (brace[0] == "{") - (brace[0] == "}")
            if not depth:
                yield text[opening.end() : brace.start()].strip(), opening.start(), brace.end()
                break


def _last_boxes(text: str) -> str:
    """The last box, as one list with those that stand just before it with no words between."""
    together: list[str] = []
    previous_end = 0
    for content, start, end in boxes(text):
        if content:
            is_joined = 0 <= start - previous_end <= MOST_BETWEEN_BOXES and not A_WORD.search(text, previous_end, start)
            together = [*together, content] if is_joined else [content]
            previous_end = end
    return ", ".join(dict.fromkeys(together))


def _sentences(text: str) -> Iterator[str]:
    """A formula is never parted, though it may have full stops and line ends."""
    masked = FORMULA.sub(lambda formula: "0" * len(formula[0]), text)
    start = 0
    for end in (*SENTENCE_END.finditer(masked), None):
        sentence = text[start : end.start() if end else None].strip()
        if re.search(r"\w", sentence):
            yield sentence
        start = end.end() if end else start
