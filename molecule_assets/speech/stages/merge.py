"""The stages of `speech_manifest` that follow reading: rewriting, choosing reference voices, and the merge."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from molecule_assets.cleaning.apply_rules import AnnotatedChunk
from molecule_assets.cleaning.deciding.verdicts import Merge
from molecule_assets.cleaning.stages.columns import AnnotationPlan, annotated_chunks
from molecule_assets.cleaning.stages.rewrite import RewriteStage
from molecule_assets.distilling.merge.final import MergeStage
from molecule_assets.distilling.merge.stage import DomainMergeStage
from molecule_assets.distilling.merge.task import MergeDomain
from molecule_assets.engine.inputs import Stored
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.contents import Contents
from molecule_assets.engine.stages.drops import notice_drops
from molecule_assets.engine.stages.stage import Stage
from molecule_assets.engine.tasks import Result
from molecule_assets.reading.discovery.build_sources import has_speech_sources
from molecule_assets.reading.stages.rows import VOICE_OF
from molecule_assets.speech.stages.filtered_audio import ListFilteredAudio
from molecule_assets.speech.stages.manifest import ReadSpeechStage
from molecule_assets.speech.stages.voices import ChooseVoices, Voices


class SpeechRewriteStage(RewriteStage):
    def applies(self, build: Build, domain: str) -> bool:
        return has_speech_sources(build, domain) and super().applies(build, domain)


@dataclass(frozen=True, kw_only=True)
class VoicesStage(Stage[Voices]):
    """Chooses reference voices among the rows that are kept, and so first merges the rows as they were read."""

    def applies(self, build: Build, domain: str) -> bool:
        if not has_speech_sources(build, domain):
            return False
        return any(VOICE_OF in file.audit.columns for file in build.result(ReadSpeechStage, domain).summary.files)

    def plan(self, build: Build, domain: str) -> ChooseVoices:
        files = build.result(ReadSpeechStage, domain).summary.files
        origins = [file.origin for file in files for _ in file.chunks]
        return ChooseVoices(build.stage(SpeechManifestStage).plan_without_voices(build, domain), origins)


@dataclass(frozen=True, kw_only=True)
class SpeechManifestStage(DomainMergeStage):
    ledger = "speech"
    rules: Sequence[AnnotationPlan]  # on the rows' own columns, since annotators measure text

    def applies(self, build: Build, domain: str) -> bool:
        return has_speech_sources(build, domain)

    def chunks(self, build: Build, domain: str) -> list[AnnotatedChunk]:
        return annotated_chunks(build, self, domain, self.rules)

    def plan_without_voices(self, build: Build, domain: str) -> MergeDomain:
        return MergeDomain(self.chunks(build, domain), None, None, build.recipe.val_fraction, {})

    def plan(self, build: Build, domain: str) -> MergeDomain:
        task = self.plan_without_voices(build, domain)
        if not build.stage(VoicesStage).applies(build, domain):
            return task
        with_voices = zip(task.chunks, build.result(VoicesStage, domain).summary.chunks, strict=True)
        return replace(task, chunks=[replace(annotated, chunk=chunk) for annotated, chunk in with_voices])


class SpeechMergeStage(MergeStage):
    """The rows that a domain's speech shards are made from."""

    def announce(self, build: Build, domain: str, summary: Merge) -> None:
        notice_drops(build, domain, SpeechManifestStage.ledger, summary.dropped)

    def contribute(self, build: Build, domain: str, result: Result[Merge], contents: Contents) -> None:
        super().contribute(build, domain, result, contents)
        filtered = []
        if result.summary.filtered:
            filtered = build.runner.make_one(ListFilteredAudio(Stored(result.key))).summary
        contents.note_filtered_inputs(build.result(ReadSpeechStage, domain).summary.inputs, filtered)
