"""From domain weights to a block: the smallest whole numbers of draws in the same ratio."""

import math
from collections.abc import Collection, Mapping
from fractions import Fraction
from numbers import Real

import numpy as np

from molecule_assets.core.errors import MoleculeError, did_you_mean

Weights = Mapping[str, float]
LARGEST_BLOCK = 100_000
ROUNDING = 0.002


def block_of(weights: Weights, domains: Collection[str]) -> dict[str, int]:
    """Draws per block for each domain with a weight above 0, by name. 40:20:20:10:10 gives 4, 2, 2, 1, 1."""
    if not isinstance(weights, Mapping):
        raise MoleculeError('Weights must map domains to numbers, as in {"math": 2, "code": 1}.')
    for domain, weight in weights.items():
        if domain not in domains:
            raise MoleculeError(
                f'A weight is given for "{domain}", which is not a domain. {did_you_mean(str(domain), domains)}'
            )
        if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            raise MoleculeError(f"The weight of {domain} is {weight!r}. Give a finite number, 0 or more.")
    exact = {domain: _simplest_fraction(float(weights[domain])) for domain in sorted(weights) if weights[domain]}
    if not exact:
        raise MoleculeError("Every weight is 0. Give at least one domain a weight above 0.")
    shares = {domain: weight / sum(exact.values()) for domain, weight in exact.items()}
    size = min(math.lcm(*(share.denominator for share in shares.values())), LARGEST_BLOCK)
    return {domain: max(1, round(share * size)) for domain, share in shares.items()}  # no weight is rounded away


def nearest_block(weights: Weights) -> dict[str, int]:
    """The fewest draws that give each share to within ROUNDING of itself, so that even a short run is well mixed."""
    shares = np.array(list(weights.values()), float) / sum(weights.values())
    size = len(shares)
    while True:
        counts = np.maximum(1, np.rint(shares * size))
        if size >= LARGEST_BLOCK or np.allclose(counts / counts.sum(), shares, rtol=ROUNDING, atol=0):
            return dict(zip(weights, counts.astype(int).tolist(), strict=True))
        size += 1 + size // 100


def recipe_weights(weights: Weights, counts: Mapping[str, int], what: str) -> tuple[Weights, str | None]:
    """The recipe's weights of the domains that have some of what is counted, and a note that names the others."""
    having = {domain: weights[domain] for domain, count in counts.items() if count}
    lacking = [domain for domain in counts if weights[domain] and domain not in having]
    if not lacking or not any(having.values()):
        return {domain: weights[domain] for domain in counts}, None
    return having, f"The mix leaves out these domains, which have no {what}: {', '.join(lacking)}."


def _simplest_fraction(weight: float) -> Fraction:
    """The fraction that a weight stands for: 0.1 is a tenth and 1 / 3 a third, though neither float is exactly that."""
    near = Fraction(weight).limit_denominator(10**6)
    return near if math.isclose(near, weight, rel_tol=1e-12) else Fraction(repr(weight))
