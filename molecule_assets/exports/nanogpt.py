"""nanoGPT: `train.bin` and `val.bin` as bare uint16, and `meta.pkl`.

nanoGPT reads at uniformly random offsets, so the weights must be in the file itself. Whole documents are
interleaved, and smaller domains repeat, until every document has been written once or `--tokens` is reached.
"""

import math
import pickle
from collections.abc import Iterator

import numpy as np

from molecule_assets.core.errors import MoleculeError
from molecule_assets.exports.held_out import Documents, hold_out
from molecule_assets.exports.request import ExportRequest
from molecule_assets.mixing.planning import repetition_warnings
from molecule_assets.release.manifest import Split
from molecule_assets.release.reader import Release
from molecule_assets.tokenizing.encoder import load_encoder

BATCH_TOKENS = 1 << 21  # about how many are put in order and written at a time
DEFAULT_BLOCK_SIZE = 1024
PART_OF_A_CHARACTER = "\ufffd"

Mix = dict[str, tuple[Documents, float]]  # each domain's documents and share


def write_nanogpt(request: ExportRequest) -> None:
    if not request.fits_16_bits:
        raise MoleculeError(
            f"nanogpt holds 16-bit ids, and this tokenizer's go up to {request.release.vocab_size - 1:,}. "
            "Use --format megatron or nanotron, or a vocabulary of at most 65,536."
        )
    train = _mix(request, "train")
    val = _mix(request, "val")
    if not val:  # train.py maps val.bin before its first step, and an empty file cannot be mapped
        train, val = _split(request, train)
    total = request.tokens or _tokens_for_all(train)
    epochs = {domain: total * share / documents.token_count for domain, (documents, share) in train.items()}
    request.notes.extend(repetition_warnings(epochs))
    _write_bin(request, "train.bin", train, total)
    _write_bin(request, "val.bin", val, _tokens_for_all(val))
    request.draft.write("meta.pkl", pickle.dumps(_meta(request.release), protocol=4))


def _mix(request: ExportRequest, split: Split) -> Mix:
    return {
        domain: (Documents.all_of(request.release.documents(domain, split)), share)
        for domain, share in request.shares(split).items()
    }


def _split(request: ExportRequest, whole: Mix) -> tuple[Mix, Mix]:
    """A training mix, and a validation mix of what was taken out of it."""
    shares = {domain: share for domain, (_, share) in whole.items()}
    train, val = hold_out(request.release, list(whole), least_tokens=DEFAULT_BLOCK_SIZE + 1)
    held = sum(documents.token_count for documents in val.values())
    request.notes.append(
        f"There is no validation data, and nanoGPT cannot start without, so {held:,} tokens are in val.bin and not in "
        "train.bin. To choose the split, set val_fraction in molecule.toml and build again."
    )
    val_share = sum(shares[domain] for domain in val)
    return (
        {domain: (documents, shares[domain]) for domain, documents in train.items()},
        {domain: (documents, shares[domain] / val_share) for domain, documents in val.items()},
    )


def _tokens_for_all(mix: Mix) -> float:
    """The number of tokens at which every document is in."""
    return max(documents.token_count / share for documents, share in mix.values())


def _write_bin(request: ExportRequest, name: str, mix: Mix, total: float) -> None:
    written = 0
    with request.draft.open(name) as file:
        for tokens in _interleave(list(mix.values()), total):
            file.write(tokens)
            written += len(tokens)
    if written <= DEFAULT_BLOCK_SIZE:
        request.notes.append(
            f"{name} has {written:,} tokens, too few for nanoGPT's default block_size of {DEFAULT_BLOCK_SIZE:,}. "
            f"Give train.py a --block_size below {written:,}, or add data."
        )


def _meta(release: Release) -> dict[str, object]:
    """The content of `meta.pkl`.

    sample.py looks its prompt up in `stoi` a character at a time, and joins the `itos` of what it draws.
    """
    encoder = load_encoder(release.tokenizer_path, fast=False)
    # Each token is decoded after another, since some decoders strip the space from the start of a text.
    skip = len(encoder.decode([release.eos_id]))
    itos = {token: encoder.decode([release.eos_id, token])[skip:] for token in range(release.vocab_size)}
    stoi = {text: token for token, text in itos.items() if len(text) == 1 and text != PART_OF_A_CHARACTER}
    return {"vocab_size": release.vocab_size, "stoi": stoi, "itos": itos}


def _interleave(domains: list[tuple[Documents, float]], total: float) -> Iterator[np.ndarray]:
    """The tokens of a mixed file of about `total` tokens, in batches of whole documents.

    A document is due when its domain's tokens so far fall short of that domain's share of the file.
    """
    starts = [np.cumsum(documents.lengths()) - documents.lengths() for documents, _ in domains]
    sizes = [documents.token_count for documents, _ in domains]
    written = [0] * len(domains)  # in documents, counting on through repeats
    for reached in range(BATCH_TOKENS, math.ceil(total) + BATCH_TOKENS, BATCH_TOKENS):
        due: list[tuple[float, int, int]] = []  # the offset at which it is due, its domain's number, and its own
        for number, (documents, share) in enumerate(domains):
            epochs, rest = divmod(round(min(reached, total) * share), sizes[number])
            last = epochs * len(documents) + int(np.searchsorted(starts[number], rest))
            epoch, document = np.divmod(np.arange(written[number], last), len(documents))
            due_at = (epoch * sizes[number] + starts[number][document]) / share
            due += zip(due_at.tolist(), [number] * len(due_at), document.tolist(), strict=True)
            written[number] = last
        if due:
            in_order = [domains[number][0][document] for _, number, document in sorted(due)]
            yield np.concatenate(in_order, dtype="<u2", casting="unsafe")
