"""What must hold of a domain's bins and shards before they are released."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from msgspec.structs import replace

from molecule_assets.errors import MoleculeError
from molecule_assets.pipeline.build import Build
from molecule_assets.pipeline.chunks import load_records
from molecule_assets.pipeline.merge import DROPPED_FILE, Merge
from molecule_assets.pipeline.shards import Shards, open_shard
from molecule_assets.pipeline.speech.shards import speech_entry
from molecule_assets.pipeline.tokenizer import current_tokenizer
from molecule_assets.records import text_of
from molecule_assets.release.ledger import read_drops
from molecule_assets.release.manifest import SPLITS, ShardEntry, TokenizerEntry
from molecule_assets.release.shard import Shard
from molecule_assets.release.verify import example_problems, id_problems, ledger_problems, size_problems
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store
from molecule_assets.tokenizing.encoder import load_encoder

HIGH_DROP_RATE = 0.2
SAMPLE_DOCUMENTS = 4

Findings = dict[str, list[str]]  # each check's problems; none means that it passed


@dataclass(frozen=True)
class Subject:
    store: Store
    merge: str
    bins: str
    tokenizer: TokenizerEntry

    @property
    def entry(self) -> ShardEntry:
        return domain_ledger(self.store.summary(self.merge, Merge), self.store.summary(self.bins, Shards))

    @property
    def shards(self) -> list[Shard]:
        return [open_shard(self.store, self.bins, split) for split in SPLITS]


@dataclass(frozen=True)
class Check:
    description: str
    problems: Callable[[Subject], Iterable[str]]
    blocking: bool = True


def domain_ledger(merge: Merge, bins: Shards) -> ShardEntry:
    """What the merge decided, beside what was written. They are counted apart, so a check can compare them."""
    return replace(bins.entry, read=merge.read, kept=merge.kept, dropped=merge.dropped)


def _ledger(subject: Subject) -> Iterator[str]:
    return ledger_problems("the ledger", subject.entry, read_drops(subject.store.path(subject.merge) / DROPPED_FILE))


def _ids(subject: Subject) -> Iterator[str]:
    for shard in subject.shards:
        yield from id_problems(shard, subject.tokenizer.vocab_size, subject.tokenizer.eos_id)


def _sizes(subject: Subject) -> Iterator[str]:
    for shard in subject.shards:
        yield from size_problems(shard)


def _decodes(subject: Subject) -> Iterator[str]:
    """A lossy tokenizer cannot give the text back, so there the ids must be those of `tokenizers`."""
    chunks = subject.store.summary(subject.merge, Merge).chunks
    for shard in subject.shards:
        for document in np.unique(
            np.linspace(0, len(shard) - 1, min(len(shard), SAMPLE_DOCUMENTS), dtype=int)
        ).tolist():
            encoder = load_encoder(subject.store.path(subject.tokenizer.key), fast=False)
            where = shard.index[document]
            file, chunk = chunks[where["chunk"]]
            text, ids = text_of(load_records(subject.store, chunk.key)[where["row"]]), shard[document][:-1]
            if (ids < 0).any() or (encoder.decode(ids) != text and encoder.encode_one(text) != ids.tolist()):
                yield f"{shard.file('bin').name}: document {document} does not decode to {file}:{where['line']}"


def _splits(subject: Subject) -> Iterator[str]:
    train, val = (shard.index["hash"] for shard in subject.shards)
    suspects = train[np.isin(train[:, 0], val[:, 0])]
    if both := set(map(bytes, suspects)) & set(map(bytes, val if len(suspects) else [])):
        yield f"{len(both):,} records are in both the training and the validation split"


def _has_data(subject: Subject) -> Iterator[str]:
    if not subject.entry.tokens:
        yield "has no training data, so its bin is empty"


def _drop_rate(subject: Subject) -> Iterator[str]:
    entry = subject.entry
    if (dropped := sum(entry.dropped.values())) > HIGH_DROP_RATE * entry.read:
        yield (
            f"dropped {dropped / entry.read:.0%} of its records, "
            f"mostly as {max(entry.dropped, key=entry.dropped.__getitem__)}"
        )


CHECKS = {
    "ledger_balances": Check("Read equals kept plus dropped, and every drop is listed.", _ledger),
    "ids_in_vocabulary": Check("Every id is in the vocabulary, and EOS stands only where a document ends.", _ids),
    "sizes_match_index": Check("Each bin is exactly as long as its index says.", _sizes),
    "sample_decodes": Check("A sample of documents decodes to its source text.", _decodes),
    "splits_are_disjoint": Check("No record is in both splits of a domain.", _splits),
    "has_data": Check("The domain has training data.", _has_data, blocking=False),
    "drop_rate": Check(f"At most {HIGH_DROP_RATE:.0%} of the records were dropped.", _drop_rate, blocking=False),
}


def check_domains(build: Build, domains: Sequence[str]) -> dict[str, Findings]:
    subjects = {
        domain: Subject(
            build.store,
            build.upstream("teacher_merge", domain),
            build.upstream("domain_bin", domain),
            current_tokenizer(build),
        )
        for domain in domains
    }
    keys = {
        domain: key_of("checks 1", subject.merge, subject.entry, build.store.files(subject.bins))
        for domain, subject in subjects.items()
    }
    built = build.make(
        "Checking",
        Findings,
        {keys[domain]: partial(_check, subject, keys[domain]) for domain, subject in subjects.items()},
    )
    return {
        domain: found.summary
        for domain, found in build.record("checks", {d: built[key] for d, key in keys.items()}).items()
    }


def problems_in(findings: dict[str, Findings], *, blocking: bool) -> list[str]:
    return [
        f"{domain}: {f'the check {name} failed: ' if blocking else ''}{problem}."
        for domain, found in findings.items()
        for name, problems in found.items()
        for problem in problems
        if CHECKS[name].blocking == blocking
    ]


def _check(subject: Subject, key: str) -> Findings:
    findings: Findings = {}
    for name, check in CHECKS.items():
        try:
            findings[name] = list(check.problems(subject))
        except MoleculeError as error:
            findings[name] = [str(error).rstrip(".")]
    is_sound = not any(findings[name] for name, check in CHECKS.items() if check.blocking)
    return subject.store.put(key, findings) if is_sound else findings  # a failure is looked at afresh each time


def check_examples(build: Build, asset: str, domains: Sequence[str]) -> dict[str, list[str]]:
    """For `sft_shards` or `speech_shards`: sizes agree, ids are in range, and every example has a label."""
    if not domains:
        return {}
    limit = (
        speech_entry(build).vocabulary.embedding_size
        if asset == "speech_shards"
        else current_tokenizer(build).vocab_size
    )
    shards = {domain: build.upstream(asset, domain) for domain in domains}
    keys = {domain: key_of("example checks 1", build.store.files(key), limit) for domain, key in shards.items()}
    makers = {
        keys[domain]: partial(_check_examples, build.store, keys[domain], key, limit) for domain, key in shards.items()
    }
    built = build.make("Checking", list[str], makers)
    return {
        domain: found.summary
        for domain, found in build.record(f"{asset}_checks", {d: built[key] for d, key in keys.items()}).items()
    }


def _check_examples(store: Store, key: str, shards: str, limit: int) -> list[str]:
    problems = [problem for split in SPLITS for problem in example_problems(open_shard(store, shards, split), limit)]
    return problems or store.put(key, problems)
