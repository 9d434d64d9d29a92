"""`speech_shards`: each utterance's codes and text, laid out as its task's sequence."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace

from molecule_assets.core.errors import PassingError
from molecule_assets.core.records import Drop, Record, Utterance
from molecule_assets.core.speech_tasks import layouts_for, streams_of
from molecule_assets.engine.inputs import Hint, Stored, StoredFile
from molecule_assets.engine.stages.build import BUILD_EVERYTHING, Build
from molecule_assets.engine.stages.contents import Contents
from molecule_assets.engine.tasks import Result
from molecule_assets.reading.chunks import RecordType
from molecule_assets.reading.discovery.build_sources import has_speech_sources
from molecule_assets.reading.shapes.values import Unusable
from molecule_assets.release.manifest import MASK, ShardFormat, SpeechEntry, SpeechVocabulary
from molecule_assets.shards.checks import EXAMPLES_ARE_SOUND, Check, TokenCheck
from molecule_assets.shards.encode import Encode, Encoded, ExampleEncoder
from molecule_assets.shards.kind import ShardKind
from molecule_assets.shards.layouts import Shards
from molecule_assets.shards.ledger_checks import VALIDATION_SIZE
from molecule_assets.speech.layouts import lay_out
from molecule_assets.speech.limits import FrameLimits, limits_of
from molecule_assets.speech.stages.codec import current_codec, has_speech, published_codec
from molecule_assets.speech.stages.codes import CodesStage, codec_cache_key, frame_limits, items_of
from molecule_assets.speech.stages.encoding import CodecCacheKey, StoredCodes, item_name, read_codes
from molecule_assets.speech.stages.manifest import utterances
from molecule_assets.speech.stages.merge import SpeechMergeStage
from molecule_assets.speech.stages.vocabulary import VocabularyStage
from molecule_assets.store.objects import Store
from molecule_assets.tokenizing.encoder import Encoder, load_encoder
from molecule_assets.tokenizing.stages.prepare import TokenizerStage, tokenizer_file


class SpeechEncoder(ExampleEncoder, frozen=True):
    step, version = "speech", 3
    tokenizer: StoredFile
    codec: CodecCacheKey
    vocabulary: SpeechVocabulary
    max_length: int
    frames: FrameLimits | None
    left_out: str = ""  # which clips have no codes, since a row of theirs may be kept by a later build
    packs: Hint[Sequence[Stored]] = Hint(())  # not in the key, so that a new clip leaves the other chunks alone

    def load(self, store: Store, fast: bool) -> Encode:
        return partial(self._encode, store, load_encoder(store.path(self.tokenizer.holder), fast=fast))

    def _encode(self, store: Store, encoder: Encoder, records: Sequence[Record]) -> Encoded:
        rows = list(utterances(records))
        packed = read_codes(store, self.packs.value, list(items_of(rows, self.frames)))
        ids, sizes = encoder.encode([row.text for row in rows])
        sequences = [np.empty(0, np.int64)]
        masks = [np.empty(0, bool)]
        lengths = np.zeros(len(rows), np.int64)
        drops = {}
        for number, (row, text) in enumerate(zip(rows, np.split(ids, np.cumsum(sizes)[:-1]), strict=True)):
            try:
                prompt, answer = self._example(packed, row, text)
            except Unusable as unusable:
                drops[number] = unusable.drop
                continue
            sequences += [prompt, answer]
            masks += [np.zeros(len(prompt), bool), np.ones(len(answer), bool)]
            lengths[number] = len(prompt) + len(answer)
        return Encoded(np.concatenate(sequences), lengths, drops, {MASK: np.concatenate(masks)})

    def _example(
        self, packed: dict[bytes, StoredCodes], utterance: Utterance, text: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ids of an utterance's prompt and answer. Raises Unusable.

        One that is too long is dropped whole: cutting the text would leave audio that it does not describe.
        """
        drop = self.frames and self.frames.drop_for(utterance)
        if drop:
            raise Unusable(drop.reason, drop.detail)
        codes, layouts = {}, layouts_for(self.vocabulary.ranges)
        for role, streams in streams_of(utterance.task, layouts).items():
            clip = utterance.clips[role]
            for stream in streams:
                stored = packed.get(item_name(clip, stream))
                if stored is None:
                    raise Unusable("not_encoded", "no kept row needs this audio")  # so no ledger shows this
                if isinstance(stored, Drop):
                    raise Unusable(stored.reason, clip.file + stored.detail)
                codes[role, stream] = stored
        if any(((text >= start) & (text < end)).any() for start, end in self.vocabulary.ranges.values()):
            raise Unusable("code_in_text", "the text spells one of the tokenizer's speech codes")
        prompt, answer = (lay_out(elements, self.vocabulary, text, codes) for elements in layouts[utterance.task])
        length = len(prompt) + len(answer)
        if length > self.max_length:
            raise Unusable("too_long", f"{length:,} tokens, over speech.max_length of {self.max_length:,}")
        return prompt, answer


class SpeechShards(ShardKind):
    kind = "speech"
    accepts = (RecordType.UTTERANCE,)
    format = ShardFormat(sources="speech_sources", dtype="int32", columns={MASK: "uint8"})
    merge = SpeechMergeStage
    answers_for_its_merge = True
    rows = "speech rows"

    @property
    def domain_checks(self) -> Sequence[Check | TokenCheck]:
        return [EXAMPLES_ARE_SOUND, VALIDATION_SIZE]

    def applies(self, build: Build, domain: str) -> bool:
        return has_speech_sources(build, domain) and has_speech(build)

    def encoder(self, build: Build) -> SpeechEncoder:
        max_length = limits_of(build.recipe.speech).max_length
        return SpeechEncoder(
            tokenizer_file(build), codec_cache_key(build), _vocabulary(build), max_length, frame_limits(build)
        )

    def id_limit(self, build: Build) -> int:
        return _vocabulary(build).embedding_size

    def make(self, build: Build, domains: Sequence[str]) -> list[Result[Shards]]:
        codes = build.stage(CodesStage)
        stale = [domain for domain in domains if not codes.is_current(build, domain, build.result(codes, domain))]
        if stale:
            raise PassingError(f"speech_codes is out of date for {', '.join(stale)}. {BUILD_EVERYTHING}")
        return super().make(build, domains)

    def contribute(self, build: Build, domain: str, result: Result[Shards], contents: Contents) -> None:
        super().contribute(build, domain, result, contents)
        codec = published_codec(build.project, current_codec(build))
        contents.speech = SpeechEntry(codec, _vocabulary(build), *limits_of(build.recipe.speech))

    def encoder_for(self, build: Build, domain: str) -> SpeechEncoder:
        """Each domain's encoder reads that domain's packs."""
        codes = build.result(CodesStage, domain).summary
        return replace(self.encoder(build), left_out=codes.left_out, packs=Hint(codes.packs))


KIND = SpeechShards(
    name="speech_shards",
    description="Recognition, synthesis and conversion sequences, with a loss mask.",
    deps=(CodesStage, VocabularyStage, TokenizerStage),
    group="speech",
    only_with="speech",
)


def _vocabulary(build: Build) -> SpeechVocabulary:
    return build.result(VocabularyStage).summary
