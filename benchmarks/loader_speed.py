"""Batches of 32 by 1,024 int64 ids from the reference corpus's bins, several ways, in one run."""

import random
import time
from statistics import median

import numpy as np
import torch
from measure import COMMAND, fixed_settings, measure, parts_of, project, reference_corpus

from molecule_assets import open_release
from molecule_assets.loaders import MixedTokenDataset

BATCH, LENGTH, STEPS, ROUNDS = 32, 1024, 1024, 41


def main() -> None:
    measure(COMMAND, "build", root := project(parts_of(reference_corpus()), fixed_settings()))
    release = open_release(root)
    bins = [np.memmap(release.path / f"{domain}.bin", release.dtype, "r") for domain in release.domains]
    weights, mix = list(release.weights.values()), MixedTokenDataset(release, LENGTH)
    settings = fixed_settings('[release]\nlayout = "segments"')
    measure(COMMAND, "build", other := project(parts_of(reference_corpus()), settings, "segments"))
    segmented = MixedTokenDataset(other, LENGTH)
    batches, batches_of_segments = iter(mix.loader(BATCH)), iter(segmented.loader(BATCH))
    largest = np.asarray(max(bins, key=len))
    windows = largest[: len(largest) // LENGTH * LENGTH].reshape(-1, LENGTH)
    picks = np.random.default_rng(0).integers(len(windows), size=(STEPS * ROUNDS, BATCH))

    def row_by_row(step: int) -> torch.Tensor:
        rows = []
        for _ in range(BATCH):
            (ids,) = random.choices(bins, weights)
            start = random.randrange(len(ids) - LENGTH)
            rows.append(torch.from_numpy(ids[start : start + LENGTH].astype(np.int64)))
        return torch.stack(rows)

    ways = {
        "row by row": row_by_row,
        "bare gather, one bin, rows chosen beforehand": lambda step: torch.from_numpy(
            windows[picks[step]].astype(np.int64)
        ),
        "mix.batch": lambda step: mix.batch(step, BATCH),
        "mix.loader, which adds labels": lambda step: next(batches),
        "mix.batch, from segments": lambda step: segmented.batch(step, BATCH),
        "mix.loader, from segments": lambda step: next(batches_of_segments),
    }
    rates = {name: [] for name in ways}
    for first in range(0, STEPS * ROUNDS, STEPS):
        for name, way in ways.items():
            start = time.perf_counter()
            for step in range(first, first + STEPS):
                way(step)
            rates[name].append(STEPS / (time.perf_counter() - start))
    slow, bare = (median(own) for own in list(rates.values())[:2])
    for name, own in rates.items():
        print(
            f"  {name:<46}{median(own):8,.0f} batches/s {median(own) / slow:5.1f} times the loop "
            f"{median(own) / bare:5.0%} of the gather"
        )
    for flat in ("mix.batch", "mix.loader, which adds labels"):
        name = f"{flat.partition(',')[0]}, from segments"
        print(f"  {name}: {median(np.divide(rates[name], rates[flat])):.0%} of its speed on flat bins")


if __name__ == "__main__":
    main()
