"""`release`: link parts that belong together into one folder, and only then move `current`."""

from pathlib import Path

from molecule_assets.errors import MoleculeError, raise_together
from molecule_assets.pipeline.bins import bin_encoding
from molecule_assets.pipeline.build import BUILD_EVERYTHING, Build, Built
from molecule_assets.pipeline.checks import check_domains, check_examples, problems_in
from molecule_assets.pipeline.contents import Contents, gather
from molecule_assets.pipeline.merge import MERGED, merge_key
from molecule_assets.pipeline.read import Corpus, corpus_settings
from molecule_assets.pipeline.screens import Screens, screens_settings
from molecule_assets.pipeline.sft import sft_encoding
from molecule_assets.pipeline.shards import shards_key
from molecule_assets.pipeline.speech.codec import codec_settings, current_codec, has_speech
from molecule_assets.pipeline.speech.shards import speech_encoding
from molecule_assets.pipeline.tokenizer import current_tokenizer, require_records, settings_digest
from molecule_assets.release.manifest import (
    Manifest,
    encode_manifest,
)
from molecule_assets.release.reader import Release
from molecule_assets.release.verify import verify_release
from molecule_assets.sources.discover import stray_files, stray_warning
from molecule_assets.store.atomic import move
from molecule_assets.store.digests import damage
from molecule_assets.store.gc import collect_garbage
from molecule_assets.store.releases import MANIFEST_FILE, make_current, release_id, release_path

MOST_STRAYS_NAMED = 10


def publish(build: Build) -> Built[Manifest]:
    store, project = build.store, build.project
    _require_up_to_date(build)
    require_records(build)
    findings = check_domains(build, project.domains)
    problems = problems_in(findings, blocking=True)
    speaking = build.sources.speech_domains if has_speech(build) else []
    for asset, domains in {"sft_shards": project.domains, "speech_shards": speaking}.items():
        problems += [
            f"{asset}[{domain}]: {one}."
            for domain, found in check_examples(build, asset, domains).items()
            for one in found
        ]
    raise_together([f"{problem} Nothing was released. Run: molecule-assets build --repair" for problem in problems])

    manifest, contents = gather(build)
    encoded = encode_manifest(manifest)
    contents.write(MANIFEST_FILE, encoded)
    name = release_id(encoded)
    reused = _write(build, release_path(store, name), contents)
    if build.repair:
        with Release(release_path(store, name)) as release:
            raise_together([f"{release.path}: {problem}. Check the disk." for problem in verify_release(release)])
    make_current(store, name)
    _forget_removed_speech(build)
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
    if store.summary(build.upstream("screens"), Screens).settings != screens_settings(project.recipe):
        stale.append("teacher_merge")
    if has_speech(build) and current_codec(build).settings != codec_settings(project.recipe.speech):
        stale.append("speech_codec")
    encodings = [bin_encoding(build), sft_encoding(build), *([speech_encoding(build)] if has_speech(build) else [])]
    for domain in project.domains:
        merges = ["teacher_merge", *(["speech_manifest"] if build.sources.of(domain, "speech") else [])]
        for kind in (kind for merge in merges for kind in MERGED[merge]):
            if store.summary(build.upstream(f"{kind}_corpus", domain), Corpus).settings != corpus_settings(
                project, domain, kind
            ):
                stale.append(f"{kind}_corpus[{domain}]")
        expected = {merge: merge_key(build, merge, domain) for merge in merges}
        expected |= {
            encoding.asset: shards_key(build, encoding, domain) for encoding in encodings if encoding.merge in merges
        }
        stale += [f"{asset}[{domain}]" for asset, key in expected.items() if build.upstream(asset, domain) != key]
    if stale:
        raise MoleculeError(
            f"Nothing was released, because these are out of date: {', '.join(stale)}. {BUILD_EVERYTHING}"
        )


def _forget_removed_speech(build: Build) -> None:
    """A build of a project without speech skips those steps, so nothing else would let go of their old results."""
    if not build.sources.speech_domains:
        for ref in build.store.refs():
            if ref.startswith(("speech_codes/", "speech_shards/")):
                build.store.drop_ref(ref)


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
