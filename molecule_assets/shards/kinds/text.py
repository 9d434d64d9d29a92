"""`domain_bin`: every kept record's text as ids, with one EOS after each."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from molecule_assets.core.records import Record, text_of
from molecule_assets.engine.inputs import StoredFile
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.stage import Findings
from molecule_assets.reading.chunks import RecordType
from molecule_assets.release.manifest import BIN
from molecule_assets.shards.checks import Check, TokenCheck
from molecule_assets.shards.encode import Encode, Encoded, ExampleEncoder
from molecule_assets.shards.kind import ShardKind
from molecule_assets.shards.kinds.text_checks import TEXT_CHECKS
from molecule_assets.shards.ledger_checks import HAS_DATA
from molecule_assets.speech.stages.merge import SpeechMergeStage
from molecule_assets.store.objects import Store
from molecule_assets.tokenizing.encoder import Encoder, load_encoder
from molecule_assets.tokenizing.pieces import encode_pieces
from molecule_assets.tokenizing.stages.prepare import current_tokenizer, tokenizer_file
from molecule_assets.tokenizing.templates import MARKERS, text_pieces

MANY_TOKENS_A_RECORD = 200


class TextEncoder(ExampleEncoder, frozen=True):
    step, version = "text", 2
    tokenizer: StoredFile
    eos_id: int

    def load(self, store: Store, fast: bool) -> Encode:
        encoder = load_encoder(store.path(self.tokenizer.holder), fast=fast)
        return partial(self._encode if encoder.special.keys().isdisjoint(MARKERS) else self._with_markers, encoder)

    def _with_markers(self, encoder: Encoder, records: Sequence[Record]) -> Encoded:
        examples = [[*text_pieces(record, encoder.special), (self.eos_id, False)] for record in records]
        ids, _, lengths = encode_pieces(encoder, examples)
        return Encoded(ids, lengths)

    def _encode(self, encoder: Encoder, records: Sequence[Record]) -> Encoded:
        ids, lengths = encoder.encode([text_of(record) for record in records])
        ends = np.cumsum(lengths)
        if len(ids) < MANY_TOKENS_A_RECORD * len(records):
            return Encoded(np.insert(ids, ends, self.eos_id), lengths + 1)
        eos = np.array([self.eos_id], ids.dtype)  # for long records, copying slices is several times quicker
        pieces = [piece for start, end in pairwise([0, *ends.tolist()]) for piece in (ids[start:end], eos)]
        return Encoded(np.concatenate(pieces), lengths + 1)


class TextShards(ShardKind):
    kind = BIN
    accepts = (RecordType.DOCUMENT, RecordType.CONVERSATION)
    answers_for_its_merge = True

    def encoder(self, build: Build) -> TextEncoder:
        return TextEncoder(tokenizer_file(build), current_tokenizer(build).eos_id)

    def check(self, build: Build, domains: Sequence[str]) -> dict[str, Findings]:
        """Each domain's findings. One that keeps speech passes `has_data`, since it may well have speech alone."""
        findings = super().check(build, domains)
        speech = build.results_built(SpeechMergeStage)
        for domain in findings.keys() & speech.keys():
            if speech[domain].summary.kept:
                findings[domain][HAS_DATA.name] = []
        return findings

    @property
    def domain_checks(self) -> Sequence[Check | TokenCheck]:
        return TEXT_CHECKS


KIND = TextShards(name="domain_bin", description="The token ids of each split, with an index of its documents.")
