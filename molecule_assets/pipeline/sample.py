"""The text that a tokenizer is trained on: a budgeted sample of the training split, balanced by domain weight."""

from collections.abc import Iterator, Sequence

import numpy as np

from molecule_assets.pipeline.chunks import load_records, load_rows
from molecule_assets.pipeline.merge import TRAIN, Merge, merged_chunks
from molecule_assets.records import text_of
from molecule_assets.store.objects import Store

LONGEST_SHARE = 0.05  # of the budget, for one record: a single book must not be the whole sample


def share_budget(budget: int, sizes: Sequence[int], weights: Sequence[float]) -> list[int]:
    """Divide by weight. What a small domain cannot use goes to the others."""
    if not any(size and weight for size, weight in zip(sizes, weights, strict=True)):
        weights = [1.0] * len(sizes)
    shares = [0] * len(sizes)
    waiting = sorted((n for n in range(len(sizes)) if weights[n]), key=lambda n: sizes[n] / weights[n])
    for place, n in enumerate(waiting):
        shares[n] = min(sizes[n], int(budget * weights[n] / sum(weights[other] for other in waiting[place:])))
        budget -= shares[n]
    return shares


def sample_texts(store: Store, merges: Sequence[tuple[str, float]], budget: int) -> Iterator[str]:
    """Records are taken in the order of their hashes, so the sample does not depend on how files are cut or named."""
    sizes = [store.summary(key, Merge).train_bytes for key, _ in merges]
    shares = share_budget(budget, sizes, [weight for _, weight in merges])
    for (key, _), size, share in zip(merges, sizes, shares, strict=True):
        if share:
            yield from _sample_domain(store, key, share, size if share == size else int(budget * LONGEST_SHARE) + 1)


def _sample_domain(store: Store, key: str, share: int, longest: int) -> Iterator[str]:
    parts = merged_chunks(store, key)
    hashes, sizes = [], []
    for part in parts:
        rows = load_rows(store, part.chunk)
        hashes.append(rows["hash"][:, 0].copy())
        sizes.append(np.where(part.verdicts == TRAIN, np.minimum(rows["bytes"].astype(np.int64), longest), 0))
    order, size = np.argsort(np.concatenate(hashes)), np.concatenate(sizes)
    chosen = np.zeros(len(order), bool)
    chosen[order] = (np.cumsum(size[order]) - size[order] < share) & (size[order] > 0)
    start = 0
    for part in parts:
        if len(wanted := np.flatnonzero(chosen[start : start + part.chunk.rows])):
            records = load_records(store, part.chunk.key)
            yield from (text_of(records[row]).encode()[:longest].decode(errors="ignore") for row in wanted)
        start += part.chunk.rows
