"""`speech_shards`: each utterance's codes and text, laid out as its task's sequence."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from molecule_assets.errors import MoleculeError
from molecule_assets.pipeline.build import BUILD_EVERYTHING, Build, Built
from molecule_assets.pipeline.shards import Encoded, Encoding, Shards, build_shards
from molecule_assets.pipeline.speech.codec import current_codec, has_speech
from molecule_assets.pipeline.speech.codes import ClipCodes, clip_key, codes_key
from molecule_assets.pipeline.tokenizer import current_tokenizer
from molecule_assets.records import Record, Utterance
from molecule_assets.release.manifest import SpeechEntry, SpeechVocabulary
from molecule_assets.sources.shapes.values import Dropped
from molecule_assets.speech.layouts import LAYOUTS, lay_out, plan_vocabulary, streams_of
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store
from molecule_assets.tokenizing.bundle import TOKENIZER_FILE, parse_tokenizer
from molecule_assets.tokenizing.encoder import load_encoder

LARGEST_ID = np.iinfo(np.int32).max


def speech_entry(build: Build) -> SpeechEntry:
    store, settings, codec, tokenizer = (
        build.store,
        build.project.recipe.speech,
        current_codec(build),
        current_tokenizer(build),
    )
    key = key_of("speech vocabulary 1", tokenizer.digest, tokenizer.eos_id, codec.sizes, settings.offsets)
    if (vocabulary := store.find(key, SpeechVocabulary)) is None:
        offsets = msgspec.to_builtins(settings.offsets)
        vocabulary = plan_vocabulary(
            parse_tokenizer(store.path(tokenizer.key) / TOKENIZER_FILE), codec.sizes, offsets, tokenizer.eos_id
        )
        if vocabulary.embedding_size > LARGEST_ID:
            raise MoleculeError(f"molecule.toml: speech ids would pass {LARGEST_ID:,}. Lower speech.offsets.")
        store.put(key, vocabulary)
    store.set_ref("speech_vocabulary", key)
    return SpeechEntry(codec, vocabulary, settings.max_seconds, settings.max_length)


def speech_encoding(build: Build) -> Encoding:
    speech = speech_entry(build)
    return Encoding(
        "speech_shards",
        key_of("speech 1", current_tokenizer(build).digest, speech.codec.key, speech.vocabulary, speech.max_length),
        partial(_encode, build.store, speech),
        lambda chunk: chunk.rows > sum(chunk.dropped.values()),
        has_mask=True,
        merge="speech_manifest",
        dtype="int32",
    )


def build_speech(build: Build, domains: Sequence[str]) -> dict[str, Built[Shards]]:
    if not has_speech(build):
        return {}
    if stale := [domain for domain in domains if build.upstream("speech_codes", domain) != codes_key(build, domain)]:
        raise MoleculeError(f"speech_codes is out of date for {', '.join(stale)}. {BUILD_EVERYTHING}")
    results = build_shards(build, speech_encoding(build), current_tokenizer(build), domains)
    for domain, built in results.items():
        build.notice_drops(domain, "speech", built.summary.entry.dropped)
    return results


def _encode(store: Store, speech: SpeechEntry, tokenizer: Path, records: list[Record], fast: bool) -> Encoded:
    ids, sizes = load_encoder(tokenizer, fast=fast).encode(
        [r.text if isinstance(r, Utterance) else "" for r in records]
    )
    sequences, masks = [np.empty(0, np.int64)], [np.empty(0, bool)]
    lengths, drops = np.zeros(len(records), np.int64), {}
    for row, (record, text) in enumerate(zip(records, np.split(ids, np.cumsum(sizes)[:-1]), strict=True)):
        if isinstance(record, Utterance):
            try:
                prompt, answer = _example(store, speech, record, text)
            except Dropped as dropped:
                drops[row] = dropped.drop
                continue
            sequences += [prompt, answer]
            masks += [np.zeros(len(prompt), bool), np.ones(len(answer), bool)]
            lengths[row] = len(prompt) + len(answer)
    return Encoded(np.concatenate(sequences), lengths, drops, np.concatenate(masks))


def _example(
    store: Store, speech: SpeechEntry, utterance: Utterance, text: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Too long is dropped whole: cutting the text would leave audio that it does not describe."""
    codes = {}
    for role, streams in streams_of(utterance.task).items():
        clip = utterance.clips[role]
        for stream in streams:
            stored = store.summary(clip_key(speech.codec.key, clip, stream), ClipCodes)
            if stored.drop:
                raise Dropped(stored.drop.reason, clip.file + stored.drop.detail)
            codes[role, stream] = np.array(stored.codes)
    if any(((text >= start) & (text < end)).any() for start, end in speech.vocabulary.ranges.values()):
        raise Dropped("code_in_text", "the text spells one of the tokenizer's speech codes")
    prompt, answer = (lay_out(parts, speech.vocabulary, text, codes) for parts in LAYOUTS[utterance.task])
    if len(prompt) + len(answer) > speech.max_length:
        raise Dropped(
            "too_long", f"{len(prompt) + len(answer):,} tokens, over speech.max_length of {speech.max_length:,}"
        )
    return prompt, answer
