"""Histograms, laid out in percent so that they fit any width."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

MOST_TICKS = 5
LEAST_HEIGHT = 2.5  # so that one record among a million shows


@dataclass(frozen=True)
class Bar:
    x: float
    y: float
    width: float
    height: float
    series: str  # its class in the page's style
    title: str


@dataclass(frozen=True)
class Plot:
    bars: list[Bar]
    tallest: int
    ticks: list[tuple[float, str]]  # each one's x, and its label
    limits: list[tuple[float, str]]


def histogram(edges: Sequence[float], series: Mapping[str, Sequence[int]], limits: Sequence[float] = ()) -> Plot | None:
    """Bars of equal width between `edges`, over the stretch that has any records or a limit. None if none has."""
    filled = np.flatnonzero(np.sum(list(series.values()), axis=0))
    if not len(filled):
        return None
    at_limits = np.searchsorted(edges, limits, "right") - 1
    first = max(0, min([filled[0], *at_limits]) - 1)
    end = min(len(edges) - 1, max([filled[-1], *at_limits]) + 2)
    shown = list(edges[first : end + 1])
    xs = np.linspace(0, 100, len(shown))
    titles = [f"{plain(low)} to {plain(high)}" for low, high in pairwise(shown)]
    bars, tallest = _bars({name: counts[first:end] for name, counts in series.items()}, titles)
    step = -(-(len(shown) - 1) // (MOST_TICKS - 1))
    start = next((shown.index(limit) % step for limit in limits if limit in shown), 0)
    ticks = [(round(float(xs[tick]), 1), plain(shown[tick])) for tick in range(start, len(shown), step)]
    marks = [(round(float(np.interp(limit, shown, xs)), 1), plain(limit)) for limit in limits]
    return Plot(bars, tallest, ticks, marks)


def bar_chart(labels: Sequence[str], series: Mapping[str, Sequence[int]]) -> Plot:
    """A bar over each label."""
    bars, tallest = _bars(series, labels)
    step = 1 if len(labels) <= MOST_TICKS + 1 else 2
    ticks = [(round(100 * (number + 0.5) / len(labels), 1), labels[number]) for number in range(0, len(labels), step)]
    return Plot(bars, tallest, ticks, [])


def plain(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.4g}"


def _bars(series: Mapping[str, Sequence[int]], titles: Sequence[str]) -> tuple[list[Bar], int]:
    """The series are stacked in their order."""
    tallest = int(np.sum(list(series.values()), axis=0).max())
    width = 100 / len(titles)
    bars = []
    for number, title in enumerate(titles):
        top = 100.0
        for name, counts in series.items():
            if counts[number]:
                height = max(LEAST_HEIGHT, (100 - LEAST_HEIGHT * len(series)) * counts[number] / tallest)
                top -= height
                box = np.round([(number + 0.06) * width, top, 0.88 * width, height], 2).tolist()
                bars.append(Bar(box[0], box[1], box[2], box[3], name, f"{title}: {counts[number]:,} {name}"))
    return bars, tallest
