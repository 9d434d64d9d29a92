"""A release's `tokenizer/` as a server needs it: the template that the shards have, and the tokens to stop at."""

import json
from contextlib import suppress
from dataclasses import replace

from molecule_assets.core.errors import MoleculeError
from molecule_assets.recipe.settings import SftSettings
from molecule_assets.tokenizing.bundle import CONFIG_FILE, GENERATION_FILE, Bundle
from molecule_assets.tokenizing.own.template import OwnTemplate
from molecule_assets.tokenizing.templates import CHATML_JINJA, TEMPLATES, VERSION_1_CHATML_JINJA


def _with_current_chatml(bundle: Bundle) -> Bundle:
    """The bundle, with the current ChatML in place of format version 1's. Any other template stays."""
    return replace(bundle, chat_template=CHATML_JINJA) if bundle.chat_template == VERSION_1_CHATML_JINJA else bundle


def default_template(chat_template: str | None, *, has_chatml: bool) -> str:
    """The value of `sft.template` where the recipe has none: the tokenizer's own, by its name if it is one of ours."""
    if chat_template is None:
        return "chatml" if has_chatml else "human-assistant"
    built_in = {template.jinja: name for name, template in TEMPLATES.items()} | {VERSION_1_CHATML_JINJA: "chatml"}
    return built_in.get(chat_template, "tokenizer")


def load_own_template(bundle: Bundle, settings: SftSettings) -> OwnTemplate:
    return OwnTemplate(_with_current_chatml(bundle), settings.date)


def serving_files(bundle: Bundle, settings: SftSettings, template: str) -> dict[str, bytes]:
    """The two config files of a release's tokenizer, by name. `template` names the one that the shards have."""
    bundle = _with_current_chatml(bundle)
    built_in = TEMPLATES.get(template)
    stop_ids = [bundle.id_of("eos_token")]
    if built_in:
        if built_in.stop_token:
            stop_ids.insert(0, bundle.tokenizer.token_to_id(built_in.stop_token))
    else:
        with suppress(MoleculeError):  # which has stopped the build already, if some conversation needed the template
            stop_ids = load_own_template(bundle, settings).stop_ids + stop_ids
    model_stop_ids = bundle.generation.get("eos_token_id")
    stop_ids += model_stop_ids if isinstance(model_stop_ids, list) else [model_stop_ids]
    generation = bundle.generation | {
        "eos_token_id": [number for number in dict.fromkeys(stop_ids) if number is not None],
        "pad_token_id": bundle.id_of("pad_token" if "pad_token" in bundle.roles else "eos_token"),
    }
    return {
        CONFIG_FILE: bundle.config(built_in.jinja if built_in else bundle.chat_template),
        GENERATION_FILE: json.dumps(generation, indent=2).encode() + b"\n",
    }
