"""nanoGPT: `train.bin` and `val.bin` as bare uint16, and `meta.pkl`.

nanoGPT reads at uniformly random offsets, so the weights must be in the file itself. Whole documents are
interleaved, and smaller domains repeat, until every document has been written once or `--tokens` is reached.
"""

import math
import pickle
from collections.abc import Iterator

import numpy as np

from molecule_assets.errors import MoleculeError
from molecule_assets.exports.request import ExportRequest
from molecule_assets.mixing.windows import repetition_warnings
from molecule_assets.release.manifest import SPLITS
from molecule_assets.release.shard import Shard

STRETCH_TOKENS = 1 << 21


def write_nanogpt(request: ExportRequest) -> None:
    if not request.fits_16_bits:
        raise MoleculeError(
            f"nanogpt holds 16-bit ids, and this tokenizer's go up to {request.release.vocab_size - 1:,}. "
            "Use --format megatron or nanotron, or a vocabulary of at most 65,536."
        )
    for split in SPLITS:
        shares = request.shares(split)
        shards = {domain: request.release.documents(domain, split) for domain in shares}
        total = max((shards[domain].token_count / share for domain, share in shares.items()), default=0)
        if split == "train":
            total = request.tokens or total
            request.notes.extend(
                repetition_warnings({d: total * share / shards[d].token_count for d, share in shares.items()})
            )
        with request.draft.open(f"{split}.bin") as file:
            for stretch in _interleave([(shards[domain], share) for domain, share in shares.items()], total):
                file.write(stretch)
    request.draft.write("meta.pkl", pickle.dumps({"vocab_size": request.release.vocab_size}, protocol=4))


def _interleave(domains: list[tuple[Shard, float]], total: float) -> Iterator[np.ndarray]:
    """A document is due when its domain's tokens so far fall short of that domain's share of the file."""
    starts = [np.cumsum(shard.lengths()) - shard.lengths() for shard, _ in domains]
    written = [0] * len(domains)  # in documents, counting on through repeats
    for reached in range(STRETCH_TOKENS, math.ceil(total) + STRETCH_TOKENS, STRETCH_TOKENS):
        due: list[tuple[float, int, int]] = []
        for place, (shard, share) in enumerate(domains):
            epochs, rest = divmod(round(min(reached, total) * share), shard.token_count)
            last = epochs * len(shard) + int(np.searchsorted(starts[place], rest))
            epoch, document = np.divmod(np.arange(written[place], last), len(shard))
            times = (epoch * shard.token_count + starts[place][document]) / share
            due += zip(times.tolist(), [place] * len(times), document.tolist(), strict=True)
            written[place] = last
        if due:
            documents = [domains[place][0][document] for _, place, document in sorted(due)]
            yield np.concatenate(documents, dtype="<u2", casting="unsafe")
