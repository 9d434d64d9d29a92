"""The score in a judge's reply. A number that is not plainly given as the score is none."""

import re
import unicodedata

NUMBER = r"(-?\d{1,9}(?:\.\d{1,9})?)(?![\d,]\d|\.\d| ?(?:[-–~到至或]|or|to) ?\d)"  # and not a range
OUT_OF = r"(?: ?(?:/|out of) ?\d+| ?分| points?| stars?)?"
FORMS = [
    re.compile(pattern)
    for pattern in (
        rf"\A[\W_]*?{NUMBER}{OUT_OF}[\W_]*\Z",  # the whole reply
        rf"\[\[ ?{NUMBER} ?\]\]|\\boxed\{{{NUMBER}\}}|<score>\s*{NUMBER}\s*</score>",
        rf"(?i)(?:\b(?:score|rating|grade)|评分|得分|分数|打分)[\s*\"']*(?:is|of|[:=为是])[\s*\"':]*{NUMBER}",
        rf"(?<![\d./-]){NUMBER}\**(?: ?/ ?| out of )(?:5|10|100)\b",
        rf"\A[ *#]*{NUMBER}{OUT_OF}[ *.]*\n|\n[ *#]*{NUMBER}{OUT_OF}[ *.]*\Z",  # a line of its own, first or last
    )
]


def score_in(reply: str) -> float | None:
    """By the first form that the reply has. If that gives two scores that differ, there is none."""
    text = unicodedata.normalize("NFKC", reply).strip()
    for form in FORMS:
        scores = {float(found[found.lastindex or 0]) for found in form.finditer(text)}
        if scores:
            return scores.pop() if len(scores) == 1 else None
    return None
