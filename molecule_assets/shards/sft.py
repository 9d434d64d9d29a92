"""`sft_shards`: every kept conversation as ids and a loss mask."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from molecule_assets.engine.inputs import StoredFile
from molecule_assets.engine.tasks import Result
from molecule_assets.errors import MoleculeError
from molecule_assets.mixing.packing import labelled_window
from molecule_assets.records import Conversation, Drop, Record
from molecule_assets.release.manifest import MASK, SftEntry, ShardFormat
from molecule_assets.settings import SftSettings
from molecule_assets.stages.assemble import Shards
from molecule_assets.stages.build import Build
from molecule_assets.stages.chunks import RecordType
from molecule_assets.stages.contents import Contents
from molecule_assets.stages.encode import Encode, Encoded, ExampleEncoder
from molecule_assets.stages.shards import ShardKind
from molecule_assets.stages.tokenizer.prepare import current_tokenizer, tokenizer_file
from molecule_assets.store.objects import Store
from molecule_assets.tokenizing.bundle import CONFIG_FILE, Bundle
from molecule_assets.tokenizing.encoder import Encoder, load_encoder
from molecule_assets.tokenizing.own_template import OwnTemplate
from molecule_assets.tokenizing.special import IM_END, IM_START
from molecule_assets.tokenizing.templates import TEMPLATES, encode_pieces

NO_LABELS = Drop("no_labels", "no assistant turn is marked for training")
LayOut = Callable[[list[Conversation]], Encoded]


class SftEncoder(ExampleEncoder, frozen=True):
    step, version = "sft", 1
    tokenizer: StoredFile
    config: StoredFile  # which holds the tokenizer's own template
    eos_id: int
    settings: SftSettings  # with the template resolved

    def load(self, store: Store, fast: bool) -> Encode:
        folder = store.path(self.tokenizer.holder)
        if self.settings.template == "tokenizer":
            return partial(self._encode, partial(_with_own_template, _own_template(folder)))
        encoder = load_encoder(folder, fast=fast)
        if self.settings.template == "chatml" and not {IM_START, IM_END} <= encoder.special.keys():
            raise MoleculeError(
                f"molecule.toml: the chatml template needs {IM_START} and {IM_END}, which this tokenizer lacks. "
                'Add them with special_tokens under [tokenizer], or set template = "human-assistant" under [sft].'
            )
        return partial(self._encode, partial(self._with_built_in_template, encoder))

    def _encode(self, lay_out: LayOut, records: Sequence[Record]) -> Encoded:
        conversations = [record for record in records if isinstance(record, Conversation)]
        if self.settings.reasoning == "drop":
            conversations = list(map(_without_reasoning, conversations))
        return _within_limits(lay_out(conversations), self.settings)

    def _with_built_in_template(self, encoder: Encoder, conversations: list[Conversation]) -> Encoded:
        template = TEMPLATES[self.settings.template or ""]
        pieces = [template(conversation, encoder.special, self.eos_id) for conversation in conversations]
        ids, mask, lengths = encode_pieces(encoder, pieces)
        return Encoded(ids, lengths, columns={MASK: mask})


class SftShards(ShardKind):
    kind = "sft"
    accepts = (RecordType.CONVERSATION,)
    format = ShardFormat(columns={MASK: "uint8"})

    def encoder(self, build: Build) -> SftEncoder:
        settings = replace(build.recipe.sft, template=build.recipe.sft.template or _default_template(build))
        files = tokenizer_file(build), tokenizer_file(build, CONFIG_FILE)
        return SftEncoder(*files, current_tokenizer(build).eos_id, settings)

    def announce(self, build: Build, domain: str, summary: Shards) -> None:
        if summary.entry.read and not (build.recipe.sft.template or current_tokenizer(build).has_chatml):
            build.notice(f"This tokenizer has no {IM_START}, so the SFT shards use the human-assistant template.")
        super().announce(build, domain, summary)

    def contribute(self, build: Build, domain: str, result: Result[Shards], contents: Contents) -> None:
        super().contribute(build, domain, result, contents)
        settings, default = build.recipe.sft, _default_template(build)
        contents.sft = SftEntry(settings.template or default, settings.max_length)
        if settings.template == default:  # naming the template that is used anyway must not change the release's id
            contents.recipe = replace(contents.recipe, sft=settings.reset("template"))


KIND = SftShards(
    name="sft_shards", description="Every kept conversation as ids, with a loss mask on the assistant's turns."
)


def _default_template(build: Build) -> str:
    return "chatml" if current_tokenizer(build).has_chatml else "human-assistant"


def _without_reasoning(conversation: Conversation) -> Conversation:
    return replace(conversation, turns=tuple(replace(turn, reasoning=None) for turn in conversation.turns))


@lru_cache(maxsize=1)
def _own_template(folder: Path) -> OwnTemplate:
    return OwnTemplate(Bundle.load(folder), load_encoder(folder, fast=False))


def _with_own_template(template: OwnTemplate, conversations: list[Conversation]) -> Encoded:
    ids, masks = [np.empty(0, np.uint32)], [np.empty(0, bool)]
    lengths, drops = np.zeros(len(conversations), np.int64), {}
    for row, conversation in enumerate(conversations):
        if isinstance(example := template.encode(conversation), Drop):
            drops[row] = example
        else:
            ids.append(example[0])
            masks.append(example[1])
            lengths[row] = len(example[0])
    return Encoded(np.concatenate(ids), lengths, drops, {MASK: np.concatenate(masks)})


def _within_limits(encoded: Encoded, settings: SftSettings) -> Encoded:
    """Drop what has nothing to learn, and drop or cut what is too long."""
    mask, lengths, drops, limit = (
        encoded.columns[MASK],
        encoded.lengths.copy(),
        dict(encoded.drops),
        settings.max_length,
    )
    bounds = np.concatenate([[0], np.cumsum(lengths)])
    labels = np.diff(np.concatenate([[0], np.cumsum(mask)])[bounds])
    keep = np.ones(len(encoded.ids), bool)
    for row in np.flatnonzero((lengths > limit) | ((lengths > 0) & (labels == 0))).tolist():
        span = slice(bounds[row], bounds[row + 1])
        keep[span] = False
        if not labels[row]:
            drops[row] = NO_LABELS
        elif settings.truncate:
            keep[span][labelled_window(mask[span], limit)] = True
        else:
            drops[row] = Drop("too_long", f"{lengths[row]:,} tokens, over sft.max_length of {limit:,}")
        lengths[row] = keep[span].sum()
    return Encoded(encoded.ids[keep], lengths, drops, {MASK: mask[keep]})
