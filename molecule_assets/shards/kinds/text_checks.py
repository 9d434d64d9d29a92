"""What must hold of a domain's bins before they are released."""

from collections.abc import Callable, Iterator

import numpy as np

from molecule_assets.cleaning.deciding.verdicts import Merge
from molecule_assets.core.errors import counted
from molecule_assets.core.records import NOT_FOR_TRAINING, text_of
from molecule_assets.reading.chunks import load_records
from molecule_assets.release.ledger import LEDGER_FILE, read_drops
from molecule_assets.release.shard import Shard
from molecule_assets.release.verify import id_problems, ledger_problems, size_problems
from molecule_assets.shards.checks import Check, CheckedDomain, Limits, TokenCheck
from molecule_assets.store.objects import Store
from molecule_assets.tokenizing.encoder import Encoder, load_encoder

HIGH_DROP_RATE = 0.2
SAMPLE_DOCUMENTS = 4
MOST_CHARACTERS_DECODED = 20_000
LEAST_VAL_RECORDS = 10
LEAST_VAL_TOKENS = 10_000
LEAST_CORPUS_RECORDS = 20
NEVER_CANDIDATES = ("other_sample", "test_split", "unanswered", *NOT_FOR_TRAINING)
SET_ASIDE = (
    *NEVER_CANDIDATES,
    "wrong_answer",
    "not_chosen",
    "over_limit",
    "pass_rate",
)  # the recipe asks for these: none is lost


def _ledger(store: Store, domain: CheckedDomain) -> Iterator[str]:
    return ledger_problems("the ledger", domain.ledger, read_drops(store.path(domain.merge.key) / LEDGER_FILE))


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
            text = text_of(load_records(store, chunk.records)[where["row"]])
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


def _has_data(store: Store, domain: CheckedDomain) -> Iterator[str]:
    if not domain.ledger.tokens:
        yield "has no training data, so its bin is empty"


def _drop_rate(store: Store, domain: CheckedDomain) -> Iterator[str]:
    dropped, read = domain.ledger.dropped, domain.ledger.read
    reasons = {reason: count for reason, count in dropped.items() if reason not in SET_ASIDE}
    candidates = read - sum(dropped.get(reason, 0) for reason in NEVER_CANDIDATES)
    lost = sum(reasons.values())
    if lost > HIGH_DROP_RATE * candidates:
        mostly = f"mostly as {max(reasons, key=reasons.__getitem__)}"
        set_aside = sum(dropped.values()) - lost
        if set_aside:
            yield f"dropped {lost:,} of its {read:,} records, {mostly}, beside {set_aside:,} that the recipe sets aside"
        else:
            yield f"dropped {lost / read:.0%} of its records, {mostly}"


def _validation_size(store: Store, domain: CheckedDomain) -> Iterator[str]:
    """A problem if the validation split is too small. A trial corpus is too small in every way, and is not told."""
    merge = store.summary(domain.merge.key, Merge)
    entry = domain.ledger
    is_wanted = merge.declares_val or (merge.val_fraction > 0 and entry.kept >= LEAST_CORPUS_RECORDS)
    advice = (
        "Add to its validation files"
        if merge.declares_val
        else 'Raise val_fraction, or give it a source with use = "val"'
    )
    if is_wanted and entry.val_documents < LEAST_VAL_RECORDS and entry.val_tokens < LEAST_VAL_TOKENS:
        yield (
            f"its validation split has {counted(entry.val_documents, 'record')} and {entry.val_tokens:,} tokens, "
            f"too few for a loss to mean anything. {advice}"
        )


def _must(name: str, description: str, problems: Callable[[Store, CheckedDomain], Iterator[str]]) -> Check:
    return Check(name, description, blocking=True, problems=problems)


def _should(name: str, description: str, problems: Callable[[Store, CheckedDomain], Iterator[str]]) -> Check:
    return Check(name, description, blocking=False, problems=problems)


TEXT_CHECKS = (
    _must("ledger_balances", "Read equals kept plus dropped, and every drop is listed.", _ledger),
    TokenCheck(
        "ids_in_vocabulary", "Every id is in the vocabulary, and EOS stands only where a document ends.", True, _ids
    ),
    TokenCheck("sizes_match_index", "Each bin is exactly as long as its index says.", True, _sizes),
    _must("sample_decodes", "A sample of documents decodes to its source text.", _decodes),
    _should("has_data", "The domain has training data.", _has_data),
    _should("drop_rate", f"At most {HIGH_DROP_RATE:.0%} of the records were dropped.", _drop_rate),
    _should("validation_size", "The validation split is large enough to mean something.", _validation_size),
)
