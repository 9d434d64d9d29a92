"""The score in a judge's reply. A number that is not plainly given as the score is none."""

import re
import unicodedata
from typing import NamedTuple

NUMBER = r"(-?\d{1,9}(?:\.\d{1,9})?)(?![\d,]?\d|\.\d| ?(?:[-–~到至或]|or|to) ?\d)"  # and not a range
OUT_OF = r"(?:\** ?分? ?(?:/|out of|[(,] ?满分) ?(\d{1,9})(?:分?\))?)?"
ALONE = rf"[ *#`$\"]*(?:\\boxed\{{)?{NUMBER}{OUT_OF}(?: ?分| points?| stars?)?[ *.。!`$\"}}]*"
FORMS = [
    re.compile(pattern)
    for pattern in (
        rf"\A{ALONE}(?:\n|\Z)",  # a line of its own, first or last
        rf"\n{ALONE}\Z",
        rf"\A[ *#]*[^\W\d]+\**:{ALONE}\Z",  # the whole reply, after the name of what is rated
        rf"\A\**{NUMBER}{OUT_OF}\** [-–—] [^\W\d]",  # and then its reason
        rf"(?:\[\[|<score>)\s*{NUMBER}{OUT_OF}\s*(?:\]\]|</score>)",
        rf"(?i)(?:\b(?:score|rating|grade)|评分|得分|打分)[\s*\"']*(?:is|of|[:=为是])[\s*\"':]*{NUMBER}{OUT_OF}",
        rf"(?i)\b(?:give|rate) (?:it|this|the \w+|this \w+)(?: as)?(?: an?)? \**{NUMBER}\** ?(?:/|out of) ?(\d{{1,9}})",
    )
]


class Score(NamedTuple):
    value: float
    out_of: float | None  # where the judge says


def score_in(reply: str) -> Score | None:
    """If the reply gives two scores that differ, in whatever forms, there is none."""
    text = unicodedata.normalize("NFKC", reply).strip()
    found = [match for form in FORMS for match in form.finditer(text)]
    values, tops = {float(match[1]) for match in found}, {float(match[2]) for match in found if match[2]}
    return Score(values.pop(), min(tops, default=None)) if len(values) == 1 and len(tops) <= 1 else None
