"""Conversations as examples with a loss mask, in the recipe's template and within its limits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.records import Conversation, Drop, Record
from molecule_assets.core.redaction import excerpt
from molecule_assets.core.special_tokens import IM_END, IM_START
from molecule_assets.engine.inputs import StoredFile
from molecule_assets.mixing.packing import labelled_window
from molecule_assets.recipe.settings import SftSettings
from molecule_assets.release.length_steps import rounded_up
from molecule_assets.release.manifest import MASK, TRUNCATED
from molecule_assets.shards.encode import Encode, Encoded, ExampleEncoder
from molecule_assets.store.objects import Store
from molecule_assets.tokenizing.bundle import Bundle
from molecule_assets.tokenizing.encoder import Encoder, load_encoder, parsed_tokenizer
from molecule_assets.tokenizing.own.forms import PiecedExamples
from molecule_assets.tokenizing.own.rendering import Refused
from molecule_assets.tokenizing.own.template import OwnTemplate
from molecule_assets.tokenizing.pieces import EncodedExamples, InContext, Piece, can_encode_apart, encode_pieces
from molecule_assets.tokenizing.serving import load_own_template
from molecule_assets.tokenizing.templates import TEMPLATES

MANY_TURNS = 32
NO_LABELS = Drop("no_labels", "no assistant turn is marked for training")


@dataclass
class LaidOut:
    """Conversations as examples, before they have ids."""

    examples: list[list[Piece]] = field(default_factory=list)
    owners: list[int] = field(default_factory=list)  # each example's conversation
    drops: dict[int, Drop] = field(default_factory=dict)
    changes: dict[int, tuple[str, ...]] = field(default_factory=dict)


LayOut = Callable[[list[Conversation]], LaidOut]
ToIds = Callable[[Sequence[Sequence[Piece]]], EncodedExamples]


class SftEncoder(ExampleEncoder, frozen=True):
    step, version = "sft", 6
    tokenizer: StoredFile
    config: StoredFile  # which holds the tokenizer's own template
    eos_id: int
    settings: SftSettings  # with the template resolved

    def load(self, store: Store, fast: bool) -> Encode:
        folder = store.path(self.tokenizer.holder)
        encoder = load_encoder(folder, fast=fast)
        if self.settings.template == "tokenizer":
            template = _own_template(folder, self.settings)
            to_ids = _to_ids(folder, encoder, template.controls.ids)
            return partial(self._encode, partial(self._in_own_template, template, to_ids), to_ids)
        if self.settings.template == "chatml" and not {IM_START, IM_END} <= encoder.special.keys():
            raise MoleculeError(
                f"molecule.toml: the chatml template needs {IM_START} and {IM_END}, which this tokenizer lacks. "
                'Add them with special_tokens under [tokenizer], or set template = "human-assistant" under [sft].'
            )
        lay_out = partial(self._in_built_in_template, encoder)
        return partial(self._encode, lay_out, _to_ids(folder, encoder, encoder.special))

    def _encode(self, lay_out: LayOut, to_ids: ToIds, records: Sequence[Record]) -> Encoded:
        conversations = [record for record in records if isinstance(record, Conversation)]
        if self.settings.reasoning == "drop":
            conversations = [conversation.without_reasoning() for conversation in conversations]
        laid_out = lay_out(conversations)
        return _within_limits(len(conversations), laid_out, to_ids(laid_out.examples), self.settings)

    def _in_built_in_template(self, encoder: Encoder, conversations: list[Conversation]) -> LaidOut:
        pieces = TEMPLATES[self.settings.template or ""].pieces
        examples = [pieces(conversation, encoder.special, self.eos_id) for conversation in conversations]
        return LaidOut(examples, list(range(len(examples))))

    def _in_own_template(self, template: OwnTemplate, to_ids: ToIds, conversations: list[Conversation]) -> LaidOut:
        laid_out = LaidOut()
        for row, conversation in enumerate(conversations):
            try:
                too_long = self._overlong_last_example(template, to_ids, conversation)
                examples, changes = too_long or template.pieces(conversation)
            except Refused as refusal:
                laid_out.drops[row] = Drop("template_refused", excerpt(str(refusal), 200))
                continue
            laid_out.examples += examples
            laid_out.owners += [row] * len(examples)
            if changes:
                laid_out.changes[row] = changes
        return laid_out

    def _overlong_last_example(
        self, template: OwnTemplate, to_ids: ToIds, conversation: Conversation
    ) -> PiecedExamples | None:
        """The example of a long conversation's last answer, if its length alone drops the conversation.

        Laying out every answer, each with all that comes before it, takes the square of the conversation's length.
        It must be twice the limit, since each earlier answer may take a token or two more where it has no labels.
        """
        if self.settings.truncate or len(conversation.turns) < MANY_TURNS:
            return None
        turns = conversation.turns
        answers = [number for number, turn in enumerate(turns) if turn.is_trained_on]
        last_alone = [replace(turn, train=number in answers[-1:]) for number, turn in enumerate(turns)]
        pieced = template.pieces(replace(conversation, turns=tuple(last_alone)))
        _, _, lengths = to_ids(pieced[0])
        return pieced if lengths.max(initial=0) > 2 * self.settings.max_length else None


@lru_cache(maxsize=1)
def _own_template(folder: Path, settings: SftSettings) -> OwnTemplate:
    return load_own_template(Bundle.load(folder, parsed_tokenizer(folder)), settings)


def _to_ids(folder: Path, encoder: Encoder, controls: Mapping[str, int]) -> ToIds:
    if can_encode_apart(encoder):
        return partial(encode_pieces, encoder)
    return _in_context(folder, tuple(controls.items()))


@lru_cache(maxsize=1)
def _in_context(folder: Path, controls: tuple[tuple[str, int], ...]) -> InContext:
    return InContext(parsed_tokenizer(folder), dict(controls))


def _within_limits(count: int, laid_out: LaidOut, examples: EncodedExamples, settings: SftSettings) -> Encoded:
    """Drop what has nothing to learn, and drop or cut what is too long. A conversation's examples go together."""
    ids, mask, lengths = examples
    limit = settings.max_length
    drops = laid_out.drops
    owners = np.array(laid_out.owners, np.int64)
    bounds = np.concatenate([[0], np.cumsum(lengths)])
    labels_before = np.concatenate([[0], np.cumsum(mask)])[bounds]  # at the start of each example
    labels = np.bincount(owners, np.diff(labels_before), count)  # in each conversation
    for row in np.flatnonzero(labels == 0).tolist():
        drops.setdefault(row, NO_LABELS)
    keep = np.ones(len(ids), bool)
    lengths = lengths.copy()
    changes = dict(laid_out.changes)
    cut_from: dict[int, int] = {}
    for number in np.flatnonzero((lengths > limit) & (labels[owners] > 0)).tolist():
        if settings.truncate:
            span = slice(bounds[number], bounds[number + 1])
            keep[span] = False
            keep[span][labelled_window(mask[span], limit)] = True
            row = int(owners[number])
            cut_from[row] = max(cut_from.get(row, 0), rounded_up(int(lengths[number]), limit))
            lengths[number] = keep[span].sum()
            changes[row] = (*laid_out.changes.get(row, ()), TRUNCATED)
        else:
            drops[int(owners[number])] = Drop(
                "too_long", f"{lengths[number]:,} tokens, over sft.max_length of {limit:,}"
            )
    for number in np.flatnonzero(np.isin(owners, list(drops))).tolist():
        keep[bounds[number] : bounds[number + 1]] = False
        lengths[number] = 0
    by_record = np.bincount(owners, lengths, count).astype(np.int64)
    has_several_examples = np.count_nonzero(lengths) > np.count_nonzero(by_record)
    by_example = lengths[lengths > 0] if has_several_examples else None
    return Encoded(ids[keep], by_record, drops, {MASK: mask[keep]}, by_example, changes, cut_from)
