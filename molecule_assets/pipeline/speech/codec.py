"""`speech_codec`: load a codec or fit one. A fitted codebook is kept until the user asks, as the tokenizer is."""

import dataclasses
import io
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from molecule_assets.errors import MoleculeError
from molecule_assets.pipeline.build import Build, Built
from molecule_assets.pipeline.kept import find_kept, has_outgrown
from molecule_assets.pipeline.merge import TRAIN, VAL, Merge, kept_records
from molecule_assets.pipeline.speech.manifest import utterances
from molecule_assets.records import Clip
from molecule_assets.release.manifest import CODEC_FOLDER, CodecEntry
from molecule_assets.settings import SpeechSettings
from molecule_assets.sources.shapes.values import Dropped
from molecule_assets.speech.audio import RESAMPLER, SAMPLE_RATE, load_clip
from molecule_assets.speech.codecs import (
    CODEBOOK_PARTS,
    CodecPlan,
    codec_files,
    encode_clip,
    kind_of,
    load_codec,
    read_codebook,
)
from molecule_assets.speech.layouts import STREAMS
from molecule_assets.speech.units import Codebook, fit_codebook
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store

FIT_SECONDS = 1200
REFIT = "molecule-assets build --refit-codec (which changes the codes, so old checkpoints will not fit)"


def codec_settings(settings: SpeechSettings) -> str:
    return key_of(settings.codec, _locations(settings), settings.codebook, settings.units)


def has_speech(build: Build) -> bool:
    """Whether any domain kept a speech row. Without one no codec is loaded, and none is forgotten."""
    return bool(build.sources.speech_domains) and any(merge.kept for merge in build.summaries("speech_manifest", Merge))


def current_codec(build: Build) -> CodecEntry:
    return build.store.summary(build.upstream("speech_codec"), CodecEntry)


def plan_of(build: Build, codec: CodecEntry) -> CodecPlan:
    files = codec_files(build.project.root, codec.name, codec.locations)
    if _digests(build, files) != codec.digests:
        raise MoleculeError(
            f"The files of the codec {codec.name} have changed since speech_codec was built. Restore them, or run: "
            f"{REFIT}"
        )
    return CodecPlan(codec.key, codec.name, build.project.root, tuple(files.items()), build.store.path(codec.key))


def prepare_codec(build: Build, *, refit: bool = False) -> Built[CodecEntry] | None:
    if not has_speech(build):
        return None
    settings = build.project.recipe.speech
    is_fitted = kind_of(settings.codec).features is not None and not settings.codebook
    keeps = is_fitted and not refit and settings.refit == "on-request"
    built = (_kept(build) if keeps else None) or _made(build, is_fitted)
    build.store.set_ref("speech_codec", built.key)
    return built


def _kept(build: Build) -> Built[CodecEntry] | None:
    kept = find_kept(
        build.store,
        CODEC_FOLDER,
        CodecEntry,
        lambda manifest: manifest.speech.codec if manifest.speech else None,
        f"Run: {REFIT}",
    )
    if kept is None or kept.settings != codec_settings(build.project.recipe.speech):
        return None
    if kept.corpus_seconds < kept.budget_seconds:
        merges = [key for domain in build.project.domains if (key := build.store.ref(f"speech_manifest/{domain}"))]
        now = sum(clip.seconds for clip in _training_clips(build.store, merges))
        if has_outgrown(kept.corpus_seconds, kept.budget_seconds, now):
            raise MoleculeError(
                f"The speech codebook was fitted to {kept.corpus_seconds:,.0f} s of audio, "
                f"and there is now {now:,.0f} s. Either:\n"
                f"  fit it again: {REFIT}\n"
                f"  or keep it: copy {build.project.name_of(build.store.path(kept.key))} to my_codebook, "
                'and set codebook = "my_codebook" under [speech] in molecule.toml'
            )
    return Built(kept.key, kept, reused=True)


def _made(build: Build, is_fitted: bool) -> Built[CodecEntry]:
    project, settings = build.project, build.project.recipe.speech
    files = codec_files(project.root, settings.codec, _locations(settings))
    codebook = project.locate(settings.codebook) if settings.codebook else None
    watched = [*files.values(), *(codebook / f"{part}.npy" for part in CODEBOOK_PARTS if codebook)]
    digests = {path: build.snapshots.digest_or_missing(path) for path in watched}
    merges = [build.upstream("speech_manifest", domain) for domain in project.domains] if is_fitted else []
    key = key_of("codec 1", codec_settings(settings), list(digests.values()), merges)
    entry = CodecEntry(
        key=key,
        settings=codec_settings(settings),
        name=settings.codec,
        locations=_locations(settings),
        digests=_digests(build, files),
        resampler=RESAMPLER,
        inputs={project.name_of(path): digest for path, digest in digests.items() if path.is_relative_to(project.root)},
    )
    plan = CodecPlan(key, settings.codec, project.root, tuple(files.items()), Path())
    build.snapshots.save()
    return build.make(
        "Preparing the speech codec",
        CodecEntry,
        {key: partial(_make, build.store, entry, plan, settings.units, merges, codebook)},
    )[key]


def _make(
    store: Store, entry: CodecEntry, plan: CodecPlan, units: int, merges: list[str], given: Path | None
) -> CodecEntry:
    codebook: Codebook = read_codebook(given) if given else {}
    if (features := kind_of(plan.name).features) and not given:
        clips = _training_clips(store, merges)
        entry = replace(entry, budget_seconds=FIT_SECONDS, corpus_seconds=sum(clip.seconds for clip in clips))
        if not (codebook := fit_codebook(_sample(plan.root, clips), features(dict(plan.files)), units)):
            raise MoleculeError(f"No audio file can be decoded, such as {clips[0].file}. Use WAV, FLAC, Ogg or MP3.")
    with store.draft() as draft:
        for part, values in codebook.items():
            np.save(buffer := io.BytesIO(), values)
            draft.write(f"{part}.npy", buffer.getvalue())
        # One trial clip, so that a checkpoint that does not fit stops the build here, by name.
        trial = dataclasses.replace(plan, codebook=draft.path)
        encode_clip(trial, np.sin(np.arange(SAMPLE_RATE, dtype=np.float32)) / 2, list(STREAMS))
        return store.commit(
            draft, entry.key, replace(entry, sizes={stream: int(load_codec(trial).sizes[stream]) for stream in STREAMS})
        )


def _training_clips(store: Store, merges: list[str]) -> list[Clip]:
    """In the order of their content's hashes. The validation split is used only if there is nothing else."""
    for verdict in (TRAIN, VAL):
        rows = (one for merge in merges for one in utterances(kept_records(store, merge, [verdict])))
        if clips := {key_of(clip.identity): clip for one in rows for clip in one.clips.values()}:
            break
    return [clips[key] for key in sorted(clips)]


def _sample(root: Path, clips: list[Clip]) -> Iterator[np.ndarray]:
    seconds = 0.0
    for clip in clips:
        with suppress(Dropped):  # the codes step will drop its rows by name
            yield load_clip(root / clip.file, clip)
            if (seconds := seconds + clip.seconds) >= FIT_SECONDS:
                return


def _locations(settings: SpeechSettings) -> dict[str, str]:
    return {key: getattr(settings, key) for key in kind_of(settings.codec).checkpoints}


def _digests(build: Build, files: dict[str, Path]) -> dict[str, str]:
    return {role: build.snapshots.take(path).digest.xxh128 for role, path in files.items()}
