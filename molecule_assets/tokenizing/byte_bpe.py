"""Train a byte-level BPE with rustbpe, and express it as a `tokenizers` pipeline."""

from collections.abc import Iterable, Sequence
from heapq import heappop, heappush

import rustbpe
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from molecule_assets.core.errors import MoleculeError

# Qwen2's pattern. It must stay a stock one: fastokens has a fast path only for those.
SPLIT_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# An answer that is stuck on one character gives pieces of many thousand bytes, which fastokens takes seconds to load.
LONGEST_PIECE, SPARE_MERGES = 1024, 256
# Byte-level vocabularies spell each unprintable byte as a character from U+0100 up.
_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
BYTE_SPELLING = {byte: 0x100 + number for number, byte in enumerate(_UNPRINTABLE)}


def train_byte_bpe(texts: Iterable[str], vocab_size: int, special: Sequence[str]) -> Tokenizer:
    if vocab_size < (least := 256 + len(special)):
        raise MoleculeError(
            f"molecule.toml: tokenizer.vocab_size is {vocab_size}, too small for 256 bytes and "
            f"{len(special)} special tokens. Set it to at least {least}."
        )
    trainer, wanted = rustbpe.Tokenizer(), vocab_size - len(special)
    trainer.train_from_iterator(iter(texts), wanted + SPARE_MERGES, buffer_size=1024, pattern=SPLIT_PATTERN)
    ranked = sorted(trainer.get_mergeable_ranks(), key=lambda entry: entry[1])
    ranked = [entry for entry in ranked if len(entry[0]) <= LONGEST_PIECE][:wanted]
    pieces = list(dict.fromkeys(bytes(piece).decode("latin-1").translate(BYTE_SPELLING) for piece, _ in ranked))
    ranks = {piece: rank for rank, piece in enumerate(pieces)}
    merges = [merge for piece in pieces[256:] if (merge := _last_merge(piece, ranks))]

    if clash := next((token for token in special if token in ranks), None):
        raise MoleculeError(
            f'molecule.toml: the special token "{clash}" is also ordinary text. Spell it as in "<|{clash}|>".'
        )

    vocabulary = {token: number for number, token in enumerate([*special, *pieces])}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(SPLIT_PATTERN), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(special))
    return tokenizer


def _last_merge(piece: str, ranks: dict[str, int]) -> tuple[str, str] | None:
    """rustbpe gives only ranks. Replaying the earlier merges on a piece leaves the two parts that made it."""
    ends, starts, size = list(range(1, len(piece) + 1)), list(range(-1, len(piece))), len(piece)
    # A part is known by where it starts. `ends` has 0 for one that is gone, and `starts` has each one's neighbour's.
    due: list[tuple[int, int, int]] = []  # a heap of neighbouring pairs: their rank, start and end

    def offer(left: int) -> None:
        if left >= 0 and ends[left] < len(piece):
            end = ends[ends[left]]
            heappush(due, (ranks.get(piece[left:end], len(ranks)), left, end))

    for left in range(size):
        offer(left)
    while size > 2:
        rank, left, end = heappop(due)
        if not 0 < (right := ends[left]) < len(piece) or ends[right] != end:
            continue
        if rank >= ranks[piece]:
            return None
        ends[left], ends[right], starts[end], size = end, 0, left, size - 1
        offer(starts[left])
        offer(left)
    return piece[: ends[0]], piece[ends[0] :]
