"""The steps in which lengths are counted against a limit: four to a doubling, with the limit as one of them."""

from functools import cache

import numpy as np

STEPS_IN_A_DOUBLING = 4
DOUBLINGS = 24  # on each side of the limit


@cache
def steps_around(limit: int) -> np.ndarray:
    exponents = np.arange(-DOUBLINGS * STEPS_IN_A_DOUBLING, DOUBLINGS * STEPS_IN_A_DOUBLING) / STEPS_IN_A_DOUBLING
    return np.unique(np.floor(limit * 2.0**exponents).astype(np.int64))


def rounded_up(length: int, limit: int) -> int:
    steps = steps_around(limit)
    return int(steps[min(len(steps) - 1, int(np.searchsorted(steps, length)))])
