"""`sft_shards`: every kept conversation as ids and a loss mask."""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from molecule_assets.errors import MoleculeError
from molecule_assets.mixing.packing import labelled_window
from molecule_assets.pipeline.build import Build, Built
from molecule_assets.pipeline.shards import Encoded, Encoding, Shards, build_shards
from molecule_assets.pipeline.tokenizer import current_tokenizer
from molecule_assets.records import Conversation, Drop, Record
from molecule_assets.release.manifest import TokenizerEntry
from molecule_assets.settings import SftSettings
from molecule_assets.store.digests import key_of
from molecule_assets.tokenizing.bundle import Bundle
from molecule_assets.tokenizing.encoder import load_encoder
from molecule_assets.tokenizing.own_template import OwnTemplate
from molecule_assets.tokenizing.special import IM_END, IM_START
from molecule_assets.tokenizing.templates import TEMPLATES, Examples, encode_pieces

NO_LABELS = Drop("no_labels", "no assistant turn is marked for training")


def sft_settings(settings: SftSettings, tokenizer: TokenizerEntry) -> SftSettings:
    """With no template named: chatml, or human-assistant for a tokenizer that lacks chatml's tokens."""
    return (
        settings
        if settings.template
        else replace(settings, template="chatml" if tokenizer.has_chatml else "human-assistant")
    )


def sft_encoding(build: Build) -> Encoding:
    tokenizer = current_tokenizer(build)
    settings = sft_settings(build.project.recipe.sft, tokenizer)
    identity = key_of("sft 1", build.store.files(tokenizer.key), tokenizer.eos_id, settings)
    return Encoding(
        "sft_shards",
        identity,
        partial(_encode, settings, tokenizer),
        lambda chunk: chunk.conversations > 0,
        has_mask=True,
    )


def build_sft(build: Build, domains: Sequence[str]) -> dict[str, Built[Shards]]:
    tokenizer = current_tokenizer(build)
    results = build_shards(build, sft_encoding(build), tokenizer, domains)
    for domain, built in results.items():
        entry = built.summary.entry
        if entry.read and not (build.project.recipe.sft.template or tokenizer.has_chatml):
            build.notice(f"This tokenizer has no {IM_START}, so the SFT shards use the human-assistant template.")
        build.notice_drops(domain, "sft", entry.dropped)
    return results


def _encode(
    settings: SftSettings, tokenizer: TokenizerEntry, folder: Path, records: list[Record], fast: bool
) -> Encoded:
    talks = [record if isinstance(record, Conversation) else None for record in records]
    if settings.reasoning == "drop":
        talks = [
            talk and replace(talk, turns=tuple(replace(turn, reasoning=None) for turn in talk.turns)) for talk in talks
        ]
    drops: dict[int, Drop] = {}
    if settings.template == "tokenizer":
        ids, mask, lengths = _with_own_template(folder, talks, drops)
    else:
        if settings.template == "chatml" and not tokenizer.has_chatml:
            raise MoleculeError(
                f"molecule.toml: the chatml template needs {IM_START} and {IM_END}, which this tokenizer lacks. "
                'Add them with special_tokens under [tokenizer], or set template = "human-assistant" under [sft].'
            )
        encoder, layout = load_encoder(folder, fast=fast), TEMPLATES[settings.template or ""]
        ids, mask, lengths = encode_pieces(
            encoder, [layout(talk, encoder.special, tokenizer.eos_id) if talk else () for talk in talks]
        )
    return _within_limits(Encoded(ids, lengths, drops, mask), settings)


def _with_own_template(folder: Path, talks: list[Conversation | None], drops: dict[int, Drop]) -> Examples:
    ids, masks, lengths = [np.empty(0, np.uint32)], [np.empty(0, bool)], np.zeros(len(talks), np.int64)
    for row, talk in enumerate(talks):
        if isinstance(example := talk and _own_template(folder).encode(talk), Drop):
            drops[row] = example
        elif isinstance(example, tuple):
            ids.append(example[0])
            masks.append(example[1])
            lengths[row] = len(example[0])
    return np.concatenate(ids), np.concatenate(masks), lengths


@lru_cache(maxsize=1)
def _own_template(folder: Path) -> OwnTemplate:
    return OwnTemplate(Bundle.load(folder), load_encoder(folder, fast=False))


def _within_limits(encoded: Encoded, settings: SftSettings) -> Encoded:
    """Drop what has nothing to learn, and drop or cut what is too long."""
    assert encoded.mask is not None
    lengths, drops, limit = encoded.lengths.copy(), dict(encoded.drops), settings.max_length
    bounds = np.concatenate([[0], np.cumsum(lengths)])
    labels = np.diff(np.concatenate([[0], np.cumsum(encoded.mask)])[bounds])
    keep = np.ones(len(encoded.ids), bool)
    for row in np.flatnonzero((lengths > limit) | ((lengths > 0) & (labels == 0))).tolist():
        span = slice(bounds[row], bounds[row + 1])
        keep[span] = False
        if not labels[row]:
            drops[row] = NO_LABELS
        elif settings.truncate:
            keep[span][labelled_window(encoded.mask[span], limit)] = True
        else:
            drops[row] = Drop("too_long", f"{lengths[row]:,} tokens, over sft.max_length of {limit:,}")
        lengths[row] = keep[span].sum()
    return Encoded(encoded.ids[keep], lengths, drops, encoded.mask[keep])
