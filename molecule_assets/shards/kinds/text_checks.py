"""What must hold of a domain's bins before they are released."""

from collections.abc import Iterator

import numpy as np

from molecule_assets.cleaning.deciding.verdicts import Merge
from molecule_assets.core.records import text_of
from molecule_assets.reading.chunks import load_some_records
from molecule_assets.release.shard import Shard
from molecule_assets.release.verify import id_problems, size_problems
from molecule_assets.shards.checks import Check, CheckedDomain, Limits, TokenCheck
from molecule_assets.shards.ledger_checks import HAS_DATA, VALIDATION_SIZE
from molecule_assets.store.objects import Store
from molecule_assets.tokenizing.encoder import Encoder, load_encoder

SAMPLE_DOCUMENTS = 4
MOST_CHARACTERS_DECODED = 20_000


def _ids(shard: Shard, limits: Limits) -> Iterator[str]:
    return id_problems(shard, limits.id_limit, limits.eos_id)


def _sizes(shard: Shard, limits: Limits) -> Iterator[str]:
    return size_problems(shard)


def _decodes(store: Store, domain: CheckedDomain) -> Iterator[str]:
    """A problem for each sampled document whose ids do not stand for its source text."""
    merged = store.summary(domain.merge.key, Merge).chunks
    chunks = [(name, chunk) for chunk in merged for name in chunk.files]
    for shard in domain.open(store):
        spread_evenly = np.linspace(0, len(shard) - 1, min(len(shard), SAMPLE_DOCUMENTS), dtype=int)
        for document in np.unique(spread_evenly).tolist():
            encoder = load_encoder(store.path(domain.tokenizer.holder), fast=False)
            where = shard.entry(document)
            file, chunk = chunks[where["chunk"]]
            [text] = map(text_of, load_some_records(store, chunk.records, [where["row"]]))
            ids = shard[document][:-1]  # without its EOS
            if (ids < 0).any() or not _is_text_of(encoder, ids, text):
                yield f"{shard.file('bin').name}: document {document} does not decode to {file}:{where['line']}"


def _is_text_of(encoder: Encoder, ids: np.ndarray, text: str) -> bool:
    """Whether the ids decode to the text or, since a lossy tokenizer cannot give it back, are those of `tokenizers`.

    A long document is judged by its start, since `tokenizers` holds over 100 bytes for each token.
    """
    if len(text) <= MOST_CHARACTERS_DECODED:
        return encoder.decode(ids) == text or encoder.encode_one(text) == ids.tolist()
    start = encoder.encode_one(text[:MOST_CHARACTERS_DECODED])
    start = start[: len(start) // 2]  # the cut may change the tokens near it
    first_ids = ids[: len(start)]
    return first_ids.tolist() == start or text.startswith(encoder.decode(first_ids).rstrip("\ufffd"))


TEXT_CHECKS = (
    TokenCheck(
        "ids_in_vocabulary",
        "Every id is in the vocabulary, and EOS stands only where a document ends.",
        blocking=True,
        problems=_ids,
    ),
    TokenCheck("sizes_match_index", "Each bin is exactly as long as its index says.", blocking=True, problems=_sizes),
    Check("sample_decodes", "A sample of documents decodes to its source text.", blocking=True, problems=_decodes),
    HAS_DATA,
    VALIDATION_SIZE,
)
