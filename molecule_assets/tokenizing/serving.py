"""A release's `tokenizer/` as a server needs it: the template that the shards have, and the tokens to stop at."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from molecule_assets.errors import MoleculeError
from molecule_assets.settings import SftSettings
from molecule_assets.tokenizing.bundle import CONFIG_FILE, GENERATION_FILE, Bundle
from molecule_assets.tokenizing.own.dialect import Dialect
from molecule_assets.tokenizing.own.examples import OUTLINES_KEPT, Outline, stand_in
from molecule_assets.tokenizing.own.rendering import Refused, Renderer
from molecule_assets.tokenizing.own.template import OwnTemplate
from molecule_assets.tokenizing.templates import CHATML_JINJA, TEMPLATES, VERSION_1_CHATML_JINJA

LayoutTest = Callable[[Outline, bool], bool]


def own_template_of(bundle: Bundle) -> str | None:
    return CHATML_JINJA if bundle.chat_template == VERSION_1_CHATML_JINJA else bundle.chat_template


def has_foreign_template(bundle: Bundle) -> bool:
    return own_template_of(bundle) not in (None, *(template.jinja for template in TEMPLATES.values()))


def load_own_template(bundle: Bundle, settings: SftSettings) -> OwnTemplate:
    return OwnTemplate(replace(bundle, chat_template=own_template_of(bundle)), settings.date)


def layout_test(bundle: Bundle, settings: SftSettings) -> LayoutTest | None:
    """Whether the built-in template gives a conversation another text than a model's own would. None if there is none.

    It goes by the conversation's outline, so that no conversation need be rendered.
    """
    if not has_foreign_template(bundle):
        return None
    try:
        own = load_own_template(bundle, settings)
    except MoleculeError:
        return lambda outline, has_tools: True
    ours = Renderer(TEMPLATES[settings.template or ""].jinja, bundle.roles, settings.date)
    in_full = Dialect(has_reasoning_field=True, has_calls=True)

    @lru_cache(OUTLINES_KEPT)
    def differs(outline: Outline, has_tools: bool) -> bool:
        conversation = stand_in(outline, has_tools)
        try:
            theirs = ["".join(example.parts) for example in own.layouts.of(conversation).examples]
        except Refused:
            return True
        return bool(theirs) and theirs != [
            ours(in_full.messages(conversation.turns), in_full.tools(conversation.tools))
        ]

    return differs


def serving_files(bundle: Bundle, settings: SftSettings, template: str) -> dict[str, bytes]:
    """`template` is the one in use. A model's own is replaced only if the recipe names another."""
    stop_ids, built_in = [bundle.id_of("eos_token")], TEMPLATES.get(template)
    served = own_template_of(bundle)
    if built_in and built_in.stop_token:
        stop_ids.insert(0, bundle.tokenizer.token_to_id(built_in.stop_token))
    if built_in and (settings.template or not has_foreign_template(bundle)):
        served = built_in.jinja
    else:
        with suppress(MoleculeError):  # which has stopped the build already, if some conversation needed the template
            stop_ids = load_own_template(bundle, settings).stop_ids + stop_ids
    theirs = bundle.generation.get("eos_token_id")
    stop_ids += theirs if isinstance(theirs, list) else [theirs]
    generation = bundle.generation | {
        "eos_token_id": [number for number in dict.fromkeys(stop_ids) if number is not None],
        "pad_token_id": bundle.id_of("pad_token" if "pad_token" in bundle.roles else "eos_token"),
    }
    return {
        CONFIG_FILE: replace(bundle, chat_template=own_template_of(bundle)).config(served),
        GENERATION_FILE: json.dumps(generation, indent=2).encode() + b"\n",
    }
