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
from molecule_assets.release.manifest import Split
from molecule_assets.release.reader import Release
from molecule_assets.release.shard import Shard
from molecule_assets.tokenizing.encoder import load_encoder

STRETCH_TOKENS = 1 << 21
STAND_IN_TOKENS = 1 << 20
DEFAULT_BLOCK_SIZE = 1024
PART_OF_A_CHARACTER = "\ufffd"

Mix = dict[str, tuple[Shard, float]]  # each domain's documents and share


def write_nanogpt(request: ExportRequest) -> None:
    if not request.fits_16_bits:
        raise MoleculeError(
            f"nanogpt holds 16-bit ids, and this tokenizer's go up to {request.release.vocab_size - 1:,}. "
            "Use --format megatron or nanotron, or a vocabulary of at most 65,536."
        )
    train, total = _mix(request, "train")
    total = request.tokens or total
    epochs = {domain: total * share / shard.token_count for domain, (shard, share) in train.items()}
    request.notes.extend(repetition_warnings(epochs))
    _write_bin(request, "train.bin", train, total)
    val, val_total = _mix(request, "val")
    if not val:  # train.py maps val.bin before its first step, and an empty file cannot be mapped
        val, val_total = train, min(total, STAND_IN_TOKENS)
        request.notes.append(
            "There is no validation data, and nanoGPT cannot start without, so val.bin is the start of train.bin. "
            "Its val loss is then a training loss. For a real one, set val_fraction in molecule.toml and build again."
        )
    _write_bin(request, "val.bin", val, val_total)
    request.draft.write("meta.pkl", pickle.dumps(_meta(request.release), protocol=4))


def _mix(request: ExportRequest, split: Split) -> tuple[Mix, float]:
    """And the number of tokens at which every document is in."""
    mix = {domain: (request.release.documents(domain, split), share) for domain, share in request.shares(split).items()}
    return mix, max((shard.token_count / share for shard, share in mix.values()), default=0)


def _write_bin(request: ExportRequest, name: str, mix: Mix, total: float) -> None:
    written = 0
    with request.draft.open(name) as file:
        for stretch in _interleave(list(mix.values()), total):
            file.write(stretch)
            written += len(stretch)
    if written <= DEFAULT_BLOCK_SIZE:
        request.notes.append(
            f"{name} has {written:,} tokens, too few for nanoGPT's default block_size of {DEFAULT_BLOCK_SIZE:,}. "
            f"Give train.py a --block_size below {written:,}, or add data."
        )


def _meta(release: Release) -> dict[str, object]:
    """sample.py looks its prompt up in `stoi` a character at a time, and joins the `itos` of what it draws."""
    encoder = load_encoder(release.tokenizer_path, fast=False)
    # Each token is decoded after another, since some decoders strip the space from the start of a text.
    skip = len(encoder.decode([release.eos_id]))
    itos = {token: encoder.decode([release.eos_id, token])[skip:] for token in range(release.vocab_size)}
    stoi = {text: token for token, text in itos.items() if len(text) == 1 and text != PART_OF_A_CHARACTER}
    return {"vocab_size": release.vocab_size, "stoi": stoi, "itos": itos}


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
