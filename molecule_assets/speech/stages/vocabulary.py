"""The stage that places the speech codes among the tokenizer's ids."""

from dataclasses import dataclass

import msgspec
import numpy as np
from msgspec.structs import replace

from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.speech_tasks import has_codebooks, voice_frames
from molecule_assets.engine.inputs import StoredFile
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.stage import Stage
from molecule_assets.engine.tasks import Task
from molecule_assets.recipe.speech import Offsets
from molecule_assets.release.manifest import SpeechVocabulary
from molecule_assets.speech.layouts import plan_vocabulary
from molecule_assets.speech.stages.codec import current_codec, has_speech
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store
from molecule_assets.tokenizing.bundle import parse_tokenizer
from molecule_assets.tokenizing.stages.prepare import current_tokenizer, tokenizer_file

LARGEST_ID = np.iinfo(np.int32).max


class PlanVocabulary(Task[SpeechVocabulary], frozen=True):
    step, version, activity, is_quick = "speech vocabulary", 3, "Placing the speech codes", True
    tokenizer: StoredFile
    eos_id: int
    sizes: dict[str, int]
    offsets: Offsets | None
    frame_rate: float | None

    def run(self, store: Store, draft: Draft) -> SpeechVocabulary:
        tokenizer = parse_tokenizer(store.path(self.tokenizer.holder) / self.tokenizer.name)
        vocabulary = plan_vocabulary(tokenizer, self.sizes, msgspec.to_builtins(self.offsets), self.eos_id)
        if self.frame_rate and has_codebooks(self.sizes):
            vocabulary = replace(vocabulary, voice_frames=voice_frames(self.frame_rate))
        if vocabulary.embedding_size > LARGEST_ID:
            raise MoleculeError(f"molecule.toml: speech ids would pass {LARGEST_ID:,}. Lower speech.offsets.")
        return vocabulary


@dataclass(frozen=True, kw_only=True)
class VocabularyStage(Stage[SpeechVocabulary]):
    per_domain = False

    def applies(self, build: Build, domain: str) -> bool:
        return has_speech(build)

    def plan(self, build: Build, domain: str) -> PlanVocabulary:
        eos_id = current_tokenizer(build).eos_id
        codec = current_codec(build)
        return PlanVocabulary(tokenizer_file(build), eos_id, codec.sizes, build.recipe.speech.offsets, codec.frame_rate)
