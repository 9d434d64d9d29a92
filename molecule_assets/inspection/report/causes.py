"""The part of a text that shows why it has its value of a quality signal."""

import re
from collections import Counter

from molecule_assets.cleaning.text.quality_signals import BULLETS
from molecule_assets.core.redaction import start_of

Runs = list[tuple[str, bool]]  # text, and whether it is marked
SEARCHED_CHARACTERS = 60_000
SHOWN_CHARACTERS = 420
WORD = re.compile(r"[\u3400-\u9fff]|[^\W\u3400-\u9fff]+")
GRAM_SIGNAL = re.compile(r"(top|repeated)_(\d+)_grams?")
ELLIPSIS = r"…+|\.{3,}"
MARKS = {
    "hash_signs": "#+",
    "ellipses": ELLIPSIS,
    "ellipsis_lines": rf"(?m)(?:{ELLIPSIS})[ \t]*$",
    "bullet_lines": rf"(?m)^[ \t]*[{re.escape(BULLETS)}]",
    "letter_share": r"(?<![^\W\d])\d+(?![^\W\d])|[^\w\s\u3000-\u303f\uff00-\uffef]+",
    "word_length": r"[^\W\u3400-\u9fff]{15,}",
    "curly_brackets": r"\{",
    "lorem_ipsum": "(?i)lorem ipsum",
}


def showing_the_cause(signal: str, whole: str) -> Runs:
    """The stretch with the most of what the signal counts, and that marked. If it counts nothing, the start."""
    text = start_of(whole, SEARCHED_CHARACTERS)
    spans = _spans(signal, text)
    start = _start_of_densest([low for low, _ in spans])
    stop = start + SHOWN_CHARACTERS
    runs = [("…", False)] if start else []
    for low, high in spans:
        if start <= low < stop:
            runs += [(text[start:low], False), (text[low : min(high, stop)], True)]
            start = min(high, stop)
    runs.append((text[start:stop] + ("…" if stop < len(text) else ""), False))
    return [run for run in runs if run[0]]


def _start_of_densest(marks: list[int]) -> int:
    """Where to start a quotation, so that it holds the most of these sorted offsets, with a margin on each side."""
    first = most = start = 0
    for last, mark in enumerate(marks):
        while mark - marks[first] > SHOWN_CHARACTERS * 0.8:
            first += 1
        if last - first + 1 > most:
            most, start = last - first + 1, max(0, marks[first] - SHOWN_CHARACTERS // 10)
    return start


def _spans(signal: str, text: str) -> list[tuple[int, int]]:
    if signal in MARKS:
        return [match.span() for match in re.finditer(MARKS[signal], text)]
    if signal.startswith(("repeated_line", "repeated_paragraph")):
        lines = list(re.finditer(r"\S[^\n]*", text))
        times = Counter(line[0] for line in lines)
        return [line.span() for line in lines if times[line[0]] > 1]
    gram = GRAM_SIGNAL.fullmatch(signal)
    if gram:
        return _repeats(text, int(gram[2]), only_the_commonest=gram[1] == "top")
    return _repeats(text, 8, only_the_commonest=False) if signal == "max_repetition" else []


def _repeats(text: str, size: int, *, only_the_commonest: bool) -> list[tuple[int, int]]:
    """Where runs of `size` words recur. The spans do not overlap."""
    words = list(WORD.finditer(text))
    grams = [tuple(word[0] for word in words[start : start + size]) for start in range(len(words) - size + 1)]
    times = Counter(grams)
    wanted = {gram for gram, count in times.most_common(1 if only_the_commonest else None) if count > 1}
    spans: list[tuple[int, int]] = []
    for start, gram in enumerate(grams):
        if gram in wanted and (not spans or words[start].start() >= spans[-1][1]):
            spans.append((words[start].start(), words[start + size - 1].end()))
    return spans
