"""What goes into a release: its files, each with its origin and digest, and the manifest that describes them."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec.structs import asdict, replace

from molecule_assets.pipeline.build import Build
from molecule_assets.pipeline.checks import domain_ledger
from molecule_assets.pipeline.chunks import RECORDS_FILE
from molecule_assets.pipeline.merge import DROPPED_FILE, Merge
from molecule_assets.pipeline.read import Corpus
from molecule_assets.pipeline.screens import Screens
from molecule_assets.pipeline.sft import sft_settings
from molecule_assets.pipeline.shards import Shards
from molecule_assets.pipeline.speech.codec import has_speech
from molecule_assets.pipeline.speech.shards import speech_entry
from molecule_assets.pipeline.tokenizer import current_tokenizer
from molecule_assets.pipeline.tokenizer_report import report_tokenizer
from molecule_assets.release.manifest import (
    CODEC_FOLDER,
    INPUTS_FILE,
    SPLITS,
    TOKENIZER_FOLDER,
    DomainEntry,
    Manifest,
    SftEntry,
    ShardEntry,
    SourceEntry,
    TokenizerReport,
    records_name,
    shard_stem,
)
from molecule_assets.sources.discover import TEXT_KINDS, Kind
from molecule_assets.store.atomic import Draft
from molecule_assets.store.digests import FileDigest, digest_bytes, key_of
from molecule_assets.store.objects import FORMAT_VERSION, Store


@dataclass
class Contents:
    store: Store
    digests: dict[str, FileDigest] = field(default_factory=dict)
    origins: dict[str, Path | bytes] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)

    def link(self, name: str, key: str, file: str) -> None:
        self.digests[name], self.origins[name] = self.store.files(key)[file], self.store.path(key) / file

    def write(self, name: str, data: bytes) -> None:
        self.digests[name], self.origins[name] = FileDigest(len(data), digest_bytes(data)), data

    def copy_object(self, folder: str, key: str) -> None:
        for file in self.store.files(key):
            self.write(f"{folder}/{file}", self.store.read(key, file))

    def link_shards(self, stem: str, key: str) -> Shards:
        for file in self.store.files(key):
            split, _, suffix = file.partition(".")
            if split in SPLITS:
                self.link(f"{shard_stem(stem, split)}.{suffix}", key, file)
        return self.store.summary(key, Shards)

    def place(self, draft: Draft, names: list[str]) -> None:
        for name in names:
            origin = self.origins[name]
            draft.write(name, origin) if isinstance(origin, bytes) else draft.link(name, origin)


def gather(build: Build) -> tuple[Manifest, Contents]:
    recipe, tokenizer, contents = build.project.recipe, current_tokenizer(build), Contents(build.store)
    contents.copy_object(TOKENIZER_FOLDER, tokenizer.key)
    contents.inputs |= tokenizer.inputs | build.store.summary(build.upstream("screens"), Screens).inputs
    if speech := speech_entry(build) if has_speech(build) else None:
        contents.copy_object(CODEC_FOLDER, speech.codec.key)
        contents.inputs |= speech.codec.inputs
    reports = report_tokenizer(build, build.project.domains)
    domains = {
        domain: _domain(build, domain, contents, reports[domain], speech is not None) for domain in recipe.domains
    }
    contents.write(INPUTS_FILE, msgspec.json.format(msgspec.json.encode(contents.inputs, order="sorted")))
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        dtype=recipe.dtype,
        eos_id=tokenizer.eos_id,
        pad_id=tokenizer.pad_id,
        vocab_size=tokenizer.vocab_size,
        val_fraction=recipe.val_fraction,
        recipe=key_of(recipe.shaping_a_release()),
        tokenizer=tokenizer,
        sft=SftEntry(str(sft_settings(recipe.sft, tokenizer).template), recipe.sft.max_length),
        speech=speech,
        domains=domains,
        files=dict(sorted(contents.digests.items())),
    )
    return manifest, contents


def _domain(build: Build, domain: str, contents: Contents, report: TokenizerReport, has_codec: bool) -> DomainEntry:
    merge, sft = build.upstream("teacher_merge", domain), build.upstream("sft_shards", domain)
    bins = contents.link_shards(domain, build.upstream("domain_bin", domain))
    contents.link(f"{domain}.dropped.jsonl", merge, DROPPED_FILE)
    contents.link(f"sft/{domain}.dropped.jsonl", sft, DROPPED_FILE)
    speaks = bool(build.sources.of(domain, "speech"))
    return DomainEntry(
        **asdict(domain_ledger(build.store.summary(merge, Merge), bins)),
        weight=build.project.recipe.domains[domain].weight,
        sources=[source for kind in TEXT_KINDS for source in _sources(build, domain, kind, contents)],
        tokenizer_report=report,
        sft=contents.link_shards(f"sft/{domain}", sft).entry,
        speech=_speech(build, domain, contents, has_codec) if speaks else ShardEntry(),
        speech_sources=_sources(build, domain, "speech", contents) if speaks else [],
    )


def _sources(build: Build, domain: str, kind: Kind, contents: Contents) -> list[SourceEntry]:
    corpus, entries = build.store.summary(build.upstream(f"{kind}_corpus", domain), Corpus), []
    contents.inputs |= corpus.inputs
    for file in corpus.files:
        for chunk in file.chunks:
            contents.link(records_name(chunk.digest), chunk.key, RECORDS_FILE)
        layout, digests = file.layout, [chunk.digest for chunk in file.chunks]
        entries.append(
            SourceEntry(
                file.name, kind, layout.format, layout.compression, layout.encoding, file.shapes, file.rows, digests
            )
        )
    return entries


def _speech(build: Build, domain: str, contents: Contents, has_codec: bool) -> ShardEntry:
    """One ledger for the rows dropped when the manifest was read and those dropped when they were encoded."""
    store, keys, entry = build.store, [build.upstream("speech_manifest", domain)], ShardEntry()
    merge = store.summary(keys[0], Merge)
    if has_codec:
        keys.append(build.upstream("speech_shards", domain))
        entry = contents.link_shards(f"speech/{domain}", keys[1]).entry
    contents.write(f"speech/{domain}.dropped.jsonl", b"".join(store.read(key, DROPPED_FILE) for key in keys))
    return replace(
        entry, read=merge.read, dropped=dict(sorted((Counter(merge.dropped) + Counter(entry.dropped)).items()))
    )
