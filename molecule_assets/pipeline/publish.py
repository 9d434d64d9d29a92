"""`release`: link parts that belong together into one folder, and only then move `current`."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec.structs import asdict

from molecule_assets.errors import MoleculeError, raise_together
from molecule_assets.pipeline.bins import bin_encoding
from molecule_assets.pipeline.build import BUILD_EVERYTHING, Build, Built
from molecule_assets.pipeline.checks import check_domains, domain_ledger, problems_in
from molecule_assets.pipeline.chunks import RECORDS_FILE
from molecule_assets.pipeline.merge import DROPPED_FILE, Merge, merge_key
from molecule_assets.pipeline.parse import ParsedFile
from molecule_assets.pipeline.read import Corpus, corpus_settings
from molecule_assets.pipeline.sft import sft_encoding, sft_settings
from molecule_assets.pipeline.shards import Shards, shards_key
from molecule_assets.pipeline.tokenizer import current_tokenizer, require_records, settings_digest
from molecule_assets.pipeline.tokenizer_report import report_tokenizer
from molecule_assets.release.manifest import (
    INPUTS_FILE,
    SPLITS,
    TOKENIZER_FOLDER,
    DomainEntry,
    Manifest,
    SftEntry,
    ShardEntry,
    SourceEntry,
    TokenizerReport,
    encode_manifest,
    records_name,
    release_id,
    shard_stem,
)
from molecule_assets.release.reader import Release
from molecule_assets.release.verify import verify_release
from molecule_assets.sources.discover import KINDS, stray_files, stray_warning
from molecule_assets.store.atomic import Draft, move
from molecule_assets.store.digests import FileDigest, damage, digest_bytes, key_of
from molecule_assets.store.gc import collect_garbage
from molecule_assets.store.objects import FORMAT_VERSION, Store
from molecule_assets.store.releases import MANIFEST_FILE, make_current, release_path

MOST_STRAYS_NAMED = 10


@dataclass
class Contents:
    """A release's files before they are written: where each comes from, and its digest."""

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

    def link_shards(self, stem: str, key: str) -> None:
        for file in self.store.files(key):
            split, _, suffix = file.partition(".")
            if split in SPLITS:
                self.link(f"{shard_stem(stem, split)}.{suffix}", key, file)

    def place(self, draft: Draft, names: list[str]) -> None:
        for name in names:
            origin = self.origins[name]
            draft.write(name, origin) if isinstance(origin, bytes) else draft.link(name, origin)


def publish(build: Build) -> Built[Manifest]:
    store, project = build.store, build.project
    _require_up_to_date(build)
    require_records(build)
    findings = check_domains(build, project.domains)
    raise_together(
        [
            f"{problem} Nothing was released. Run: molecule-assets build --repair"
            for problem in problems_in(findings, blocking=True)
        ]
    )

    contents = Contents(store)
    manifest = _gather(build, contents)
    contents.write(MANIFEST_FILE, encode_manifest(manifest))
    name = release_id(encode_manifest(manifest))
    reused = _write(build, release_path(store, name), contents)
    if build.repair:
        with Release(release_path(store, name)) as release:
            raise_together([f"{release.path}: {problem}. Check the disk." for problem in verify_release(release)])
    make_current(store, name)
    collect_garbage(store, project.domains, project.recipe.store.keep_releases)

    strays = stray_files(project, {*contents.inputs, *(source.name for source in build.sources.every())})
    warnings = problems_in(findings, blocking=False) + [
        stray_warning(project, stray) for stray in strays[:MOST_STRAYS_NAMED]
    ]
    if len(strays) > MOST_STRAYS_NAMED:
        warnings.append(f"{len(strays) - MOST_STRAYS_NAMED:,} more files under data/ belong to no domain.")
    for warning in warnings:
        build.notice(warning)
    return Built(name, manifest, reused)


def _require_up_to_date(build: Build) -> None:
    """Dagster allows partial runs, so parts may come from different tokenizers, merges or recipes."""
    store, project = build.store, build.project
    stale = [] if current_tokenizer(build).settings == settings_digest(project.recipe.tokenizer) else ["tokenizer"]
    encodings = [bin_encoding(build), sft_encoding(build)]
    for domain in project.domains:
        for kind in KINDS:
            if store.summary(build.upstream(f"{kind}_corpus", domain), Corpus).settings != corpus_settings(
                project, domain, kind
            ):
                stale.append(f"{kind}_corpus[{domain}]")
        expected = {"teacher_merge": merge_key(build, domain)} | {
            e.asset: shards_key(build, e, domain) for e in encodings
        }
        stale += [f"{asset}[{domain}]" for asset, key in expected.items() if build.upstream(asset, domain) != key]
    if stale:
        raise MoleculeError(
            f"Nothing was released, because these are out of date: {', '.join(stale)}. {BUILD_EVERYTHING}"
        )


def _gather(build: Build, contents: Contents) -> Manifest:
    recipe, tokenizer = build.project.recipe, current_tokenizer(build)
    contents.copy_object(TOKENIZER_FOLDER, tokenizer.key)
    contents.inputs |= tokenizer.inputs
    reports = report_tokenizer(build, build.project.domains)
    domains = {domain: _gather_domain(build, domain, contents, reports[domain]) for domain in recipe.domains}
    contents.write(INPUTS_FILE, msgspec.json.format(msgspec.json.encode(contents.inputs, order="sorted")))
    return Manifest(
        format_version=FORMAT_VERSION,
        dtype=recipe.dtype,
        eos_id=tokenizer.eos_id,
        pad_id=tokenizer.pad_id,
        vocab_size=tokenizer.vocab_size,
        val_fraction=recipe.val_fraction,
        recipe=key_of(recipe.shaping_a_release()),
        tokenizer=tokenizer,
        sft=SftEntry(str(sft_settings(recipe.sft, tokenizer).template), recipe.sft.max_length),
        domains=domains,
        files=dict(sorted(contents.digests.items())),
    )


def _gather_domain(build: Build, domain: str, contents: Contents, report: TokenizerReport) -> DomainEntry:
    store, merge, bins = build.store, build.upstream("teacher_merge", domain), build.upstream("domain_bin", domain)
    contents.link_shards(domain, bins)
    contents.link(f"{domain}.dropped.jsonl", merge, DROPPED_FILE)
    sources = []
    for kind in KINDS:
        corpus = store.summary(build.upstream(f"{kind}_corpus", domain), Corpus)
        contents.inputs |= corpus.inputs
        for file in corpus.files:
            sources.append(source_entry(file, kind))
            for chunk in file.chunks:
                contents.link(records_name(chunk.digest), chunk.key, RECORDS_FILE)
    ledger = domain_ledger(store.summary(merge, Merge), store.summary(bins, Shards))
    return DomainEntry(
        **asdict(ledger),
        weight=build.project.recipe.domains[domain].weight,
        sources=sources,
        tokenizer_report=report,
        sft=_gather_examples(build, "sft", domain, contents),
    )


def _gather_examples(build: Build, kind: str, domain: str, contents: Contents) -> ShardEntry:
    key = build.upstream(f"{kind}_shards", domain)
    contents.link_shards(f"{kind}/{domain}", key)
    contents.link(f"{kind}/{domain}.dropped.jsonl", key, DROPPED_FILE)
    return build.store.summary(key, Shards).entry


def source_entry(file: ParsedFile, kind: str) -> SourceEntry:
    layout, digests = file.layout, [chunk.digest for chunk in file.chunks]
    return SourceEntry(
        file.name, kind, layout.format, layout.compression, layout.encoding, file.shapes, file.rows, digests
    )


def _write(build: Build, folder: Path, contents: Contents) -> bool:
    """Write the release, or mend it file by file if it exists. Returns whether it was there and whole."""
    with build.store.draft() as draft:
        if not folder.exists():
            contents.place(draft, list(contents.origins))
            draft.commit(folder)
            return False
        damaged = list(damage(folder, {MANIFEST_FILE: contents.digests[MANIFEST_FILE]}))
        damaged = list(damage(folder, contents.digests, sealed_by=None if damaged or build.repair else MANIFEST_FILE))
        contents.place(draft, damaged)
        for name in damaged:
            move(draft.path / name, folder / name)
            build.notice(f"Repaired {build.project.name_of(folder / name)}.")
        return not damaged
