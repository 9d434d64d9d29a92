"""How well the tokenizer serves each domain, measured on held-out text."""

from collections.abc import Sequence
from functools import partial
from itertools import zip_longest

import numpy as np

from molecule_assets.pipeline.build import Build
from molecule_assets.pipeline.merge import TRAIN, VAL, Merge, kept_records
from molecule_assets.pipeline.tokenizer import current_tokenizer
from molecule_assets.records import text_of
from molecule_assets.release.manifest import TokenizerEntry, TokenizerReport
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store
from molecule_assets.tokenizing.encoder import load_encoder

SAMPLE_CHARACTERS, DOCUMENT_CHARACTERS = 40_000, 2000
EXAMPLE_CHARACTERS = 12


def report_tokenizer(build: Build, domains: Sequence[str]) -> dict[str, TokenizerReport]:
    """For those of `domains` that have been merged."""
    tokenizer = current_tokenizer(build)
    merges = {d: key for d in domains if (key := build.store.ref(f"teacher_merge/{d}")) and build.store.has(key)}
    keys = {
        domain: key_of("tokenizer report 1", tokenizer.digest, tokenizer.unk_id, merge)
        for domain, merge in merges.items()
    }
    makers = {key: partial(_measure, build.store, key, tokenizer, merges[domain]) for domain, key in keys.items()}
    built = build.make("Measuring the tokenizer", TokenizerReport, makers)
    reports = {
        d: one.summary
        for d, one in build.record("tokenizer_report", {d: built[key] for d, key in keys.items()}).items()
    }
    if lossy := {domain: report for domain, report in reports.items() if report.example}:
        domain = min(lossy, key=lambda name: lossy[name].round_trip)
        before, after = lossy[domain].example or ("", "")
        build.notice(
            f"The tokenizer is lossy: {lossy[domain].round_trip:.0%} of {domain}'s documents come back exactly. "
            f"For example, {before!r} comes back as {after!r}."
        )
    return reports


def _measure(store: Store, key: str, tokenizer: TokenizerEntry, merge: str) -> TokenizerReport:
    held_out = store.summary(merge, Merge).val_records > 0
    texts, room = [], SAMPLE_CHARACTERS
    for record in kept_records(store, merge, [VAL if held_out else TRAIN]):
        texts.append(text_of(record)[:DOCUMENT_CHARACTERS])
        if (room := room - len(texts[-1])) <= 0:
            break
    if not texts:
        return store.put(key, TokenizerReport())
    encoder = load_encoder(store.path(tokenizer.key), fast=False)
    ids, lengths = encoder.encode(texts)
    decoded = map(encoder.decode, np.split(ids, np.cumsum(lengths)[:-1]))
    changed = [(text, back) for text, back in zip(texts, decoded, strict=True) if text != back]
    report = TokenizerReport(
        documents=len(texts),
        held_out=held_out,
        bytes_per_token=round(sum(len(text.encode()) for text in texts) / max(1, len(ids)), 3),
        unknown_rate=round(int(np.count_nonzero(ids == tokenizer.unk_id)) / max(1, len(ids)), 6),
        round_trip=round(1 - len(changed) / len(texts), 4),
        example=_around_first_difference(*changed[0]) if changed else None,
    )
    return store.put(key, report)


def _around_first_difference(text: str, back: str) -> tuple[str, str]:
    at = next(n for n, (ours, theirs) in enumerate(zip_longest(text, back)) if ours != theirs)
    window = slice(max(0, at - EXAMPLE_CHARACTERS), at + EXAMPLE_CHARACTERS)
    return text[window], back[window]
