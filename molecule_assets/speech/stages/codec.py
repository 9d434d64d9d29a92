"""`speech_codec`: load a codec or fit one. A fitted codebook is kept until the user asks, as the tokenizer is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from molecule_assets.cleaning.deciding.verdicts import kept_records
from molecule_assets.core.errors import MoleculeError
from molecule_assets.engine.inputs import Hint, Stored
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.contents import Contents
from molecule_assets.engine.stages.kept import KeptStage, has_outgrown
from molecule_assets.engine.stages.kept_releases import last_released
from molecule_assets.engine.stages.stage import Metadata, Option, counts_in_words
from molecule_assets.engine.tasks import Result, execute
from molecule_assets.engine.workers import PinnedCall
from molecule_assets.reading.user_code import plugin_of
from molecule_assets.recipe.project import Project
from molecule_assets.recipe.speech import SpeechSettings
from molecule_assets.release.manifest import CODEC_FOLDER, CodecEntry, Manifest
from molecule_assets.speech.audio import RESAMPLER
from molecule_assets.speech.codecs import (
    CODEBOOK_PARTS,
    CODECS,
    CodecPlan,
    CodecSource,
    checkpoints_of,
    codebooks_of,
    codec_kind,
    locations_of,
)
from molecule_assets.speech.stages.fit import PrepareCodec, training_clips
from molecule_assets.speech.stages.manifest import ReadSpeechStage, utterances
from molecule_assets.speech.stages.merge import SpeechMergeStage
from molecule_assets.store.digests import key_of
from molecule_assets.store.lock_folder import LOCK_FOLDER
from molecule_assets.store.public_names import PublicNames
from molecule_assets.tokenizing.hub import is_hub_id

FIT_SECONDS = 1200
DECLARED = ("sizes", "sample_rate", "frame_rate", "decodes")
CHOOSE_A_CODEC = """which need a codec to be named. Under [speech], set one of:
  codec = "mimi"          can be decoded to audio here, with: pip install '.[neural]'
  codec = "glm-bicodec"   GPA's codes, which Spark-TTS decodes
  codec = "mfcc"          needs no download, but its codes can never be heard"""
REFIT = "molecule-assets build --refit-codec (which changes the codes, so old checkpoints will not fit)"


def has_speech(build: Build) -> bool:
    """Whether any domain kept a speech row. Without one no codec is loaded, and none is forgotten."""
    return any(merge.summary.kept for merge in build.results_built(SpeechMergeStage).values())


def current_codec(build: Build) -> CodecEntry:
    return build.result(CodecStage).summary


def published_codec(project: Project, codec: CodecEntry) -> CodecEntry:
    """Its entry for a manifest, which has no absolute path."""
    names = PublicNames.of(project)
    return replace(
        codec,
        locations={key: names.name(project.name_of(location)) for key, location in codec.locations.items()},
        digests={names.name(name): digest for name, digest in codec.digests.items()},
        inputs={names.name(name): digest for name, digest in codec.inputs.items()},
    )


def codec_plan(build: Build, codec: CodecEntry) -> CodecPlan:
    source = build.once(_source)
    if (source.name, source.digests) != (codec.name, codec.digests):
        raise MoleculeError(
            f"The files of the codec {codec.name} have changed since speech_codec was built. Restore them, or run: "
            f"{REFIT}"
        )
    return CodecPlan(source, build.store.path(codec.key))


@dataclass(frozen=True, kw_only=True)
class CodecStage(KeptStage[CodecEntry]):
    option = Option("refit", "Fit a new codebook. Its codes will not fit old checkpoints.")
    if_lost = f"Run: {REFIT}"
    id_files = "*.npy"

    def applies(self, build: Build, domain: str) -> bool:
        return has_speech(build)

    def plan(self, build: Build, domain: str) -> PrepareCodec:
        project = build.project
        settings = build.recipe.speech.in_effect()
        source = build.once(_source)
        codebook = []
        if settings.codebook:
            codebook = [build.user_file(project.locate(settings.codebook) / f"{part}.npy") for part in CODEBOOK_PARTS]
        files = [*codebook, *(file for _, file in source.checkpoints)]
        inputs = {file.name: file.digest for file in files if file.path.is_relative_to(project.root)}
        entry = CodecEntry(
            key="",
            settings=_settings_digest(settings),
            name=settings.codec_name,
            locations=locations_of(settings),
            digests=source.digests,
            resampler=RESAMPLER,
            inputs=inputs | (source.plugin.digests if source.plugin else {}),
            budget_seconds=float(FIT_SECONDS if _is_fitted(settings) else 0),
        )
        fitted_to = build.partitions(SpeechMergeStage) if _is_fitted(settings) else []
        manifests = [Stored(build.result(SpeechMergeStage, name).key) for name in fitted_to]
        return PrepareCodec(entry, source, codebook, manifests, settings.units, settings.precision, Hint(project.root))

    def make(self, build: Build, domains: Sequence[str]) -> list[Result[CodecEntry]]:
        """Prepare the codec on the first worker that will encode. Any other would hold one more copy of the model."""
        self._require_a_choice_for_speaking(build)
        task = self.plan(build, "")
        is_new = task.find(build.store) is None
        if is_new:
            build.runner.call(task.activity, [PinnedCall(0, partial(execute, build.store, task))])
        result = build.runner.make_one(task)
        return [Result(result.key, result.summary, reused=not is_new)]

    def _require_a_choice_for_speaking(self, build: Build) -> None:
        """The default codec cannot be decoded, so a model that learnt to speak its codes could never be heard."""
        if build.recipe.speech.codec or build.recipe.speech.codebook:
            return
        lock = self.lock(build)
        kept = lock.entry if lock else last_released(build.store, self.name, CodecEntry, self.in_manifest)
        if kept and kept.name == build.recipe.speech.codec_name:
            return
        for domain, task in _rows_that_speak(build):
            raise MoleculeError(f"molecule.toml: {domain} has {task} rows, {CHOOSE_A_CODEC}")

    def announce(self, build: Build, domain: str, summary: CodecEntry) -> None:
        if not (build.recipe.speech.codec or build.recipe.speech.codebook) and any(_rows_that_speak(build)):
            build.notice(
                "The tts-a and vc rows use the kept mfcc codebook, whose codes can never be heard. Under [speech], "
                'set codec = "mimi" for codes that can, or codec = "mfcc" to go on so.'
            )

    def in_manifest(self, manifest: Manifest) -> CodecEntry | None:
        return manifest.speech.codec if manifest.speech else None

    def published(self, project: Project, kept: CodecEntry) -> CodecEntry:
        return published_codec(project, kept)

    def wants_to_keep(self, build: Build) -> bool:
        return build.recipe.speech.refit == "on-request" or not _is_fitted(build.recipe.speech)

    def still_serves(self, build: Build, kept: CodecEntry) -> bool:
        """Whether the recipe still asks for this codec. Raises if the user must decide.

        Clips' codes are cached under the codec's key, so an unchanged codec keeps its key through an upgrade.
        """
        settings = build.recipe.speech
        if not _is_fitted(settings):
            found_on_loading = {name: getattr(kept, name) for name in ("key", *DECLARED)}
            now_given = replace(self.plan(build, "").entry, **found_on_loading)
            if kept.settings == now_given.settings and kept.digests != now_given.digests:
                _require_local(build, kept)
            return kept == now_given
        if kept.settings != _settings_digest(settings):
            return False
        if kept.corpus_seconds < kept.budget_seconds:
            manifests = [Stored(merge.key) for merge in build.results_built(SpeechMergeStage).values()]
            now = sum(clip.seconds for clip in training_clips(build.store, manifests))
            if has_outgrown(kept.corpus_seconds, kept.budget_seconds, now):
                stored = build.store.path(kept.key)
                copy = build.project.name_of(stored) if stored.is_dir() else f"{LOCK_FOLDER}/{self.name}"
                raise MoleculeError(
                    f"The speech codebook was fitted to {kept.corpus_seconds:,.0f} s of audio, "
                    f"and there is now {now:,.0f} s. Either:\n"
                    f"  fit it again: {REFIT}\n"
                    f"  or keep it: copy {copy} to my_codebook, "
                    'and set codebook = "my_codebook" under [speech] in molecule.toml'
                )
        return True

    def is_current(self, build: Build, domain: str, result: Result[CodecEntry]) -> bool:
        return result.summary.settings == _settings_digest(build.recipe.speech)

    def describe(self, build: Build, domain: str, result: Result[CodecEntry]) -> Metadata:
        codec = result.summary
        return {
            "codec": codec.name,
            "codes": counts_in_words(codec.sizes),
            "sample_rate": codec.sample_rate,
            "can_be_heard": "yes, with show --speech --audio DIR" if codec.decodes else "no",
            "fitted_to_seconds": min(codec.corpus_seconds, codec.budget_seconds),
        }

    def contribute(self, build: Build, domain: str, result: Result[CodecEntry], contents: Contents) -> None:
        contents.copy_object(CODEC_FOLDER, result.key)
        contents.inputs |= result.summary.inputs


def _rows_that_speak(build: Build) -> Iterator[tuple[str, str]]:
    """The domain and the task of each kept tts-a or vc row. Records are loaded only where some file has one."""
    for domain, merge in build.results_built(SpeechMergeStage).items():
        files = build.result(ReadSpeechStage, domain).summary.files
        if any(member.how.shapes.keys() & {"tts-a", "vc"} for file in files for member in file.members()):
            kept = utterances(kept_records(build.store, Stored(merge.key)))
            yield from ((domain, utterance.task) for utterance in kept if utterance.task != "stt")


def _require_local(build: Build, kept: CodecEntry) -> None:
    """Raise if the changed checkpoint is the hub's, which must not change the codes unasked. A local edit is meant."""
    locations = locations_of(build.recipe.speech).values()
    if any(is_hub_id(location, build.project.locate(location)) for location in locations):
        raise MoleculeError(
            f"The hub's files for the codec {kept.name} are not those that gave the released codes. Set its path "
            f"under [speech] to a folder with the old ones, or run: {REFIT}"
        )


def _source(build: Build) -> CodecSource:
    settings = build.recipe.speech
    if settings.codec_name not in CODECS:
        return CodecSource(
            settings.codec_name, plugin=plugin_of(build, settings.codec_name, settings.files, "speech.files")
        )
    paths = checkpoints_of(build.project.root, settings.codec_name, locations_of(settings))
    checkpoints = tuple((role, build.user_file(path)) for role, path in paths.items())
    source = CodecSource(settings.codec_name, checkpoints, codebooks=codebooks_of(settings))
    build.snapshots.save()  # gigabytes may have been hashed
    return source


def _is_fitted(settings: SpeechSettings) -> bool:
    return codec_kind(settings.codec_name).features is not None and not settings.codebook


def _settings_digest(settings: SpeechSettings) -> str:
    """A key that released digests lack is left out while it is not set."""
    codec, codebooks = settings.codec_name, codebooks_of(settings)
    later = [value for value in (settings.precision, codebooks) if value not in ("float32", 0)]
    return key_of(codec, locations_of(settings), settings.codebook, settings.in_effect().units, *later)
