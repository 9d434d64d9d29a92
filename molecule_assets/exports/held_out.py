"""A validation split for a trainer that cannot start without one, taken out of the training documents."""

from dataclasses import dataclass

import numpy as np

from molecule_assets.release.shard import Shard

MOST_TOKENS = 1 << 20


@dataclass(frozen=True)
class Documents:
    """Some of a bin's documents, as the offsets at which each starts and ends."""

    shard: Shard
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def all_of(cls, shard: Shard) -> "Documents":
        ends = shard.ends()
        return cls(shard, ends - shard.lengths(), ends)

    @property
    def token_count(self) -> int:
        return int(self.lengths().sum())

    def lengths(self) -> np.ndarray:
        return self.ends - self.starts

    def where(self, is_kept: np.ndarray) -> "Documents":
        return Documents(self.shard, self.starts[is_kept], self.ends[is_kept])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, number: int) -> np.ndarray:
        return self.shard.tokens[int(self.starts[number]) : int(self.ends[number])]


def hold_out(shards: dict[str, Shard], least_tokens: int) -> tuple[dict[str, Documents], dict[str, Documents]]:
    """Each domain's training documents, and the validation documents of each domain that has some.

    It holds out 1% of the tokens, but at least `least_tokens` and at most MOST_TOKENS. Where `least_tokens` is over a
    third of them, it holds out a tenth. Whole documents go, unless all are too long; then the end of each does.
    """
    domains = {domain: Documents.all_of(shard) for domain, shard in shards.items()}
    held_hashes = _hashes_to_hold_out(list(domains.values()), least_tokens)
    train, val = {}, {}
    for domain, documents in domains.items():
        if len(held_hashes):
            is_held = np.isin(_hashes(documents), held_hashes)
            train[domain], val[domain] = documents.where(~is_held), documents.where(is_held)
        else:
            cuts = documents.ends - np.maximum(1, documents.lengths() // 10)
            train[domain] = Documents(documents.shard, documents.starts, cuts)
            val[domain] = Documents(documents.shard, cuts, documents.ends)
    return train, {domain: documents for domain, documents in val.items() if len(documents)}


def _hashes_to_hold_out(domains: list[Documents], least_tokens: int) -> np.ndarray:
    """The lowest, so that the choice is spread over the files, and a document's copies in any domain go with it."""
    hashes = np.concatenate([_hashes(documents) for documents in domains])
    lengths = np.concatenate([documents.lengths() for documents in domains])
    total = int(lengths.sum())
    wanted = max(least_tokens, min(total // 100, MOST_TOKENS)) if total >= 3 * least_tokens else total // 10
    distinct, numbers = np.unique(hashes, return_inverse=True)
    tokens = np.bincount(numbers, lengths)
    one_of_each_domain = [_hashes(documents).max() for documents in domains]  # these stay, so that none is emptied
    can_go = (tokens <= max(total // 10, min(total // 3, least_tokens))) & ~np.isin(distinct, one_of_each_domain)
    return distinct[can_go][: np.searchsorted(np.cumsum(tokens[can_go]), wanted) + 1]


def _hashes(documents: Documents) -> np.ndarray:
    return documents.shard.index["hash"][:, 0]
