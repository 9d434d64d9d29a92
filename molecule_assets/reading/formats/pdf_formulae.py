"""Formulae on a PDF page, told by where its text stands. Scripts are written out, and stacked formulae are refused.

Distances are in ems: multiples of the text's size.
"""

import unicodedata
from collections.abc import Iterator
from itertools import groupby, pairwise

from molecule_assets.reading.formats.pdf_bars import has_formula_bar
from molecule_assets.reading.formats.pdf_page import (
    BRACKETS,
    LINE_END_HYPHEN,
    Box,
    Phrase,
    TextRun,
    Word,
    is_sign,
    part_of,
)
from molecule_assets.reading.html.layout import plain_text
from molecule_assets.reading.html.tree import HtmlElement

SPACE = 0.15  # the least gap between words
SCRIPT_GAP = 0.5  # the widest between a script and what it follows
PHRASE_GAP = 1.2  # the widest within a phrase
CELL_GAP = 0.85  # the least between two cells that no rule parts
NEXT_LINE = 0.9  # the least distance between two lines' baselines
RAISED_NEXT_LINE = 0.65  # and to a footnote's mark at the start of the next
SMALL = 0.87  # text under this size is smaller than its neighbour
SMALL_SHIFT, FULL_SHIFT = 0.07, 0.25  # the least by which smaller and full-sized text counts as off the baseline
TALL = 1.3  # a sign or bracket over this height spans more than a line
NEAR = 8  # runs in the reading order, among which a run's neighbours are looked for


class StackedFormula(Exception):
    """The page has a formula that would say something else if its characters were written in a row."""


def page_phrases(runs: list[TextRun], rules: list[Box]) -> list[Phrase]:
    """A page's phrases, with superscripts and subscripts spelt as a web page's are. Raises StackedFormula."""
    if has_formula_bar(runs, rules):
        raise StackedFormula("a fraction, a root or an overline")
    for index, run in enumerate(runs):
        if run.sign_height:
            _check_sign(run, [other for other in runs[max(0, index - NEAR) : index + NEAR] if _has_letters(other)])
    phrases = list(_runs_by_phrase(runs, rules))
    if any(_is_limit(following, phrase[-1]) for phrase, following in pairwise(phrases)):
        raise StackedFormula("a limit")
    written = []
    for phrase in phrases:
        whole = _as_phrase(phrase)  # which also looks for a stacked formula that reaches over a gap
        cells = _parted_into_cells(phrase, rules)
        written += [_as_phrase(cell) for cell in cells] if len(cells) > 1 else [whole]
    return written


def _as_phrase(runs: list[TextRun]) -> Phrase:
    base = _base(runs) if len(runs) > 1 else runs[0]
    left, right = min(run.left for run in runs), max(run.right for run in runs)
    text = _phrase_text(runs, is_script=False)
    is_hyphenated = runs[-1].words[-1].text.endswith(LINE_END_HYPHEN)
    return Phrase(runs[0].before, text, left, right, base.baseline, base.size, base.angle, is_hyphenated)


def _parted_into_cells(runs: list[TextRun], rules: list[Box]) -> list[list[TextRun]]:
    """A phrase, parted at each wide gap and upright rule. TeX draws a table's whole row as one run."""
    first = runs[0]
    turned = (rule.upright(first.angle) for rule in rules)
    uprights = [rule.left for rule in turned if rule.bottom < first.baseline < rule.top - first.size / 2]
    least_gap = CELL_GAP * max(run.size for run in runs)
    cells: list[list[TextRun]] = [[]]
    end = float("inf")  # of the words so far
    for run in runs:
        words: list[Word] = []
        for word in run.words:
            if word.left - end > least_gap or any(end < upright < word.left for upright in uprights):
                cells[-1] += [part_of(run, words)] if words else []
                cells.append([])
                words = []
            words.append(word)
            end = word.right if word is first.words[0] else max(end, word.right)
        cells[-1].append(run if len(words) == len(run.words) else part_of(run, words))
    return cells


def _check_sign(sign: TextRun, neighbours: list[TextRun]) -> None:
    if neighbours and sign.sign_height > TALL * max(run.size for run in neighbours):
        raise StackedFormula("a tall sign or bracket")
    if _has_letters(sign) or sign.text in BRACKETS:
        return
    for run in neighbours:  # MathType draws all the letters with gaps between them, and then all the signs
        is_within = run.left < sign.left and sign.right < run.right
        if is_within and " " in run.text and abs(run.baseline - sign.baseline) < SMALL_SHIFT * run.size:
            raise StackedFormula("signs out of order")


def _is_limit(phrase: list[TextRun], operator: TextRun) -> bool:
    """Whether a phrase is small, and centred under or over an operator such as a sum or `lim`."""
    em = operator.size
    off_centre = (phrase[0].left + phrase[-1].right - operator.left - operator.right) / 2
    is_stacked = abs(off_centre) < SPACE * em and abs(phrase[0].baseline - operator.baseline) < TALL * em
    has_sign = _has_sign(phrase) or (_has_sign([operator]) and not _has_letters(operator))
    return is_stacked and has_sign and all(_is_small(run, operator) for run in phrase)


def _runs_by_phrase(runs: list[TextRun], rules: list[Box]) -> Iterator[list[TextRun]]:
    """The runs, parted at each new line and between a table's cells."""
    phrase: list[TextRun] = []
    for run in runs:
        goes_on = any(_is_beside(run, earlier) for earlier in reversed(phrase[-NEAR:]))
        if phrase and (not goes_on or _is_ruled_off(phrase[-1], run, rules)):
            yield phrase
            phrase = []
        phrase.append(run)
    if phrase:
        yield phrase


def _is_beside(run: TextRun, earlier: TextRun) -> bool:
    em = max(run.size, earlier.size)
    shift = abs(run.baseline - earlier.baseline)
    reach = NEXT_LINE if run.left > earlier.right - em else RAISED_NEXT_LINE
    is_level = shift < min(reach * em, 1.1 * min(run.size, earlier.size))  # a drop cap and its first line are not
    return is_level and run.angle == earlier.angle and _gap(earlier, run) < PHRASE_GAP * em


def _is_ruled_off(earlier: TextRun, run: TextRun, rules: list[Box]) -> bool:
    """Whether a table's rule parts two runs. On one baseline that makes no difference."""
    if abs(run.baseline - earlier.baseline) < SMALL_SHIFT * run.size:
        return False
    turned = (rule.upright(run.angle) for rule in rules)
    return any(
        earlier.left < rule.left and rule.right < run.left and rule.bottom < run.baseline < rule.top - run.size / 2
        for rule in turned
    )


def _phrase_text(runs: list[TextRun], *, is_script: bool) -> str:
    if len(runs) == 1:
        return runs[0].text
    base = _base(runs)
    groups = [list(group) for _, group in groupby(runs, lambda run: _is_shifted(run, base))]
    text, follows_script = "", False
    for previous, group, following in zip([[], *groups[:-1]], groups, [*groups[1:], []], strict=True):
        is_shifted = _is_shifted(group[0], base)
        are_scripts = is_shifted and _are_scripts(group, base, previous, following)
        if is_shifted and not are_scripts and _is_step(group, base, previous) and (is_script or _has_sign(runs)):
            raise StackedFormula("a part that is off the baseline")
        if are_scripts and _is_out_of_order(group[0], previous, following):
            raise StackedFormula("a script out of order")
        if previous and (are_scripts or follows_script):  # PDFium may take a script for a new line
            text += " " if _least_gap(previous, group) > SPACE * base.size else ""
        elif previous:
            text += group[0].before
        text += _scripts_text(group, base, text) if are_scripts else _joined(group)
        follows_script = are_scripts
    return text


def _base(runs: list[TextRun]) -> TextRun:
    """The run that sets a phrase's baseline: the first with full-sized letters, or a sign that has only scripts."""
    lettered = [run for run in runs if _has_letters(run)] or runs
    largest = max(lettered, key=lambda run: run.size)
    if _is_small(largest, runs[0]) and _gap(runs[0], runs[1]) < SPACE * runs[0].size:
        return runs[0]
    return next(run for run in lettered if not _is_small(run, largest))


def _are_scripts(group: list[TextRun], base: TextRun, previous: list[TextRun], following: list[TextRun]) -> bool:
    """Whether runs that are off the baseline cling to the text on it, as scripts do."""
    em, first = base.size, group[0]
    before, after = _least_gap(previous, group) / em, _least_gap(group, following) / em
    if not all(_is_small(run, base) for run in group):  # text can be raised without being made smaller
        is_one_word = len(group) == 1 and _has_letters(first) and " " not in first.text
        return is_one_word and abs(before) < SPACE and abs(first.baseline - base.baseline) < RAISED_NEXT_LINE * em
    if first.baseline > base.baseline and min(before, after) < -0.4:  # it is over the text, as an arrow's label is
        return False
    if len(first.text) > 1 and first.text[:2].isalpha():  # a word that OCR has set askew is no script
        return before < SCRIPT_GAP / 2
    return before < SCRIPT_GAP or after < SPACE


def _is_step(group: list[TextRun], base: TextRun, previous: list[TextRun]) -> bool:
    """Whether the runs are well off the baseline, and are not the mark that starts a footnote."""
    if not previous and all(_is_small(run, base) and run.baseline == group[0].baseline for run in group):
        return False
    return any(abs(run.baseline - base.baseline) > FULL_SHIFT * base.size for run in group)


def _is_out_of_order(script: TextRun, previous: list[TextRun], following: list[TextRun]) -> bool:
    """Whether a script is drawn before its text, or into a gap that was left in the line."""
    is_early = any(run.left < script.left - FULL_SHIFT * run.size for run in following[:1])
    is_late = any(run.right > script.right and " " in run.text for run in previous)
    neighbours = "".join(run.text for run in previous + following)
    is_right_to_left = any(unicodedata.bidirectional(character) in ("R", "AL") for character in neighbours)
    return (is_early or is_late) and not is_right_to_left


def _scripts_text(runs: list[TextRun], base: TextRun, preceding: str) -> str:
    lowered = [run for run in runs if run.baseline < base.baseline]
    raised = [run for run in runs if run.baseline > base.baseline]
    if lowered and raised and preceding.rstrip().endswith(("(", "[", "{")):
        raise StackedFormula("a binomial coefficient")
    text = ""
    for tag, script in (("sub", lowered), ("sup", raised)):
        if script:
            element = HtmlElement(tag, {})
            element.add(_phrase_text(script, is_script=True))
            text += plain_text(element)
    return text


def _joined(runs: list[TextRun]) -> str:
    """The runs' text, without the line ends that PDFium puts between the characters of a browser's formula."""
    text = runs[0].text
    for previous, run in pairwise(runs):
        if "\n" in run.before and len(previous.text) == len(run.text) == 1 and run.baseline == previous.baseline:
            text += " " if _gap(previous, run) > SPACE * run.size else ""
        else:
            text += run.before
        text += run.text
    return text


def _is_shifted(run: TextRun, base: TextRun) -> bool:
    return abs(run.baseline - base.baseline) > (SMALL_SHIFT if _is_small(run, base) else FULL_SHIFT) * base.size


def _is_small(run: TextRun, base: TextRun) -> bool:
    return run.size < SMALL * base.size


def _has_letters(run: TextRun) -> bool:
    return any(map(str.isalnum, run.text))


def _has_sign(runs: list[TextRun]) -> bool:
    return any(is_sign(character) for run in runs for character in run.text)


def _gap(run: TextRun, other: TextRun) -> float:
    """The level distance between two runs, in points. It is negative if one is over the other."""
    return max(run.left - other.right, other.left - run.right)


def _least_gap(runs: list[TextRun], following: list[TextRun]) -> float:
    return min((_gap(run, other) for run in runs[-NEAR:] for other in following[:NEAR]), default=float("inf"))
