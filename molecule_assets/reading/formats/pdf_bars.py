"""Tell the bar of a fraction, a root or an overline from a PDF page's other ruled lines.

A formula's bar is as wide as its text, and touches no other line. Distances are in ems: multiples of the text's size.
"""

from bisect import bisect
from operator import attrgetter

from molecule_assets.reading.formats.pdf_page import Box, TextRun

TOLERANCE = 0.5  # points
FIT = 0.25  # how far a bar's end may be from that of its text
HIGHEST_NUMERATOR, LOWEST_DENOMINATOR = 0.8, 1.15  # their baselines, from the bar
UNDERLINE = 0.25  # text that is nearer than this sits on the line
LOWEST_OVERLINE, HIGHEST_OVERLINE = 0.45, 0.95  # over its baseline. A lower line strikes the text through
WIDEST_OVERLINE = 15  # a wider line is the rule of a table or a footer
BASELINE = attrgetter("baseline")


def has_formula_bar(runs: list[TextRun], rules: list[Box]) -> bool:
    for angle in {run.angle for run in runs if run.angle % 90 == 0}:
        level = sorted((run for run in runs if run.angle == angle and run.size), key=BASELINE)
        reach = LOWEST_DENOMINATOR * max((run.size for run in level), default=0)
        turned = [rule.upright(angle) for rule in rules]
        for bar in turned:
            if bar.width > 2 * bar.height:
                start, end = (bisect(level, height, key=BASELINE) for height in (bar.bottom - reach, bar.top + reach))
                if _fits_its_text(bar, level[start:end]) and not any(_touch(bar, rule) for rule in turned):
                    return True
    return False


def _fits_its_text(bar: Box, runs: list[TextRun]) -> bool:
    """The runs are given from the lowest to the highest."""
    over: list[TextRun] = []
    under: list[TextRun] = []
    beside: list[TextRun] = []
    for run in runs:
        overlap = min(bar.right - run.left, run.right - bar.left)
        if overlap < -run.size or not -LOWEST_DENOMINATOR < _rise(run, bar) < HIGHEST_NUMERATOR:
            continue
        if overlap > 0.15 * run.size:
            (over if _rise(run, bar) > 0 else under).append(run)
        else:
            beside.append(run)
    if not under:
        return False
    return _is_fraction(bar, over, under, beside) or _is_overline(bar, over, under, beside)


def _is_fraction(bar: Box, over: list[TextRun], under: list[TextRun], beside: list[TextRun]) -> bool:
    """Whether the bar parts two centred texts, which stand alone or beside text on neither one's baseline."""
    if not over:
        return False
    is_in_line = any(run.baseline < bar.bottom and abs(run.baseline - under[0].baseline) > TOLERANCE for run in beside)
    is_alone = not beside and _rise(over[0], bar) > UNDERLINE
    margins = [_margins(bar, over), _margins(bar, under)]
    is_centred = all(abs(left - right) < 2 * FIT for left, right in margins)
    is_filled = abs(min(left + right for left, right in margins)) < 2 * FIT
    return is_centred and is_filled and (is_in_line or is_alone)


def _is_overline(bar: Box, over: list[TextRun], under: list[TextRun], beside: list[TextRun]) -> bool:
    """Whether the bar belongs to the text under it, as a root's does, and is no underline of the text over it."""
    if over and (_rise(over[0], bar) < UNDERLINE or max(map(abs, _margins(bar, over))) < FIT):
        return False
    if bar.width > WIDEST_OVERLINE * under[0].size:
        return False
    left, right = _margins(bar, under)
    is_in_line = any(run.left < bar.left for run in beside)  # then the run may go on past the bar
    fits = abs(left) < FIT and right < FIT and (right > -FIT or is_in_line)
    return fits and LOWEST_OVERLINE < -_rise(under[0], bar) < HIGHEST_OVERLINE


def _rise(run: TextRun, bar: Box) -> float:
    """How far a run's baseline is over the bar."""
    return (run.baseline - (bar.top + bar.bottom) / 2) / run.size


def _margins(bar: Box, runs: list[TextRun]) -> tuple[float, float]:
    """How far the bar juts out to the left and right of the runs."""
    em = max(run.size for run in runs)
    return (min(run.left for run in runs) - bar.left) / em, (bar.right - max(run.right for run in runs)) / em


def _touch(bar: Box, rule: Box) -> bool:
    return rule != bar and bar.distance_to(rule) < TOLERANCE
