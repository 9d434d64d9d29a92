"""Adopt a tokenizer that already exists."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from tokenizers import AddedToken, Tokenizer

from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.special_tokens import IM_END, IM_START, ROLES, SPEECH_MARKERS
from molecule_assets.tokenizing.bundle import (
    CONFIG_FILE,
    GENERATION_FILE,
    TOKENIZER_FILE,
    Bundle,
    parse_tokenizer,
    special_tokens,
)

TEMPLATE_FILES = ("chat_template.jinja", "additional_chat_templates/tool_use.jinja")
PROCESSOR_TEMPLATE_FILE = "chat_template.json"
COMPANIONS = (  # later ones win
    GENERATION_FILE,
    PROCESSOR_TEMPLATE_FILE,
    "config.json",
    "special_tokens_map.json",
    CONFIG_FILE,
    *TEMPLATE_FILES,
)
USUAL_SPELLINGS = {"eos_token": ("[EOS]", "<|endoftext|>", "</s>", "<eos>"), "pad_token": ("[PAD]", "<pad>")}


def tokenizer_files(path: Path) -> list[Path]:
    """The files that make up the tokenizer at `path`, its tokenizer.json first."""
    main = path / TOKENIZER_FILE if path.is_dir() else path
    if not main.is_file():
        raise MoleculeError(
            f"{main}: no such file. Correct the tokenizer's path in molecule.toml (a hub id is owner/name), "
            "or write the file with AutoTokenizer.from_pretrained(...).save_pretrained(...)."
        )
    companions = [main.parent / name for name in COMPANIONS] if main.name == TOKENIZER_FILE else []
    return [main, *(file for file in companions if file.is_file())]


def adopt(files: list[Path], eos: str | None, more_special: Sequence[str] = ()) -> Bundle:
    """Load the tokenizer in `files`, as `tokenizer_files` lists them, with its roles and chat template.

    It stays as it is, except that it never truncates, pads, or draws merges at random, and that `more_special` and the
    control tokens that it has become special tokens. `eos` overrides its own EOS. Raises if no EOS can be found.
    """
    tokenizer = parse_tokenizer(files[0])
    tokenizer.no_truncation()
    tokenizer.no_padding()
    if getattr(tokenizer.model, "dropout", None):
        tokenizer.model.dropout = None

    roles, templates, generation = _read_companions(files[1:], tokenizer)
    added = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    for role, spellings in USUAL_SPELLINGS.items():
        found = added.intersection(spellings)
        if len(found) == 1:
            roles.setdefault(role, found.pop())
    if eos in more_special:
        tokenizer.add_special_tokens([AddedToken(eos, normalized=False)])
    if eos:
        if tokenizer.token_to_id(eos) is None:
            raise MoleculeError(
                f'molecule.toml: tokenizer.eos is "{eos}", which is not a token of {files[0]}. Correct it.'
            )
        roles["eos_token"] = eos
    if "eos_token" not in roles:
        raise MoleculeError(
            f"{files[0]}: nothing says which token ends a document. Set eos under [tokenizer] in molecule.toml. "
            f"Its special tokens are: {', '.join(sorted(added)[:12]) or 'none'}."
        )
    known_markers = sorted(added.intersection([IM_START, IM_END, *SPEECH_MARKERS]))
    wanted = dict.fromkeys([*roles.values(), *known_markers, *more_special])
    tokenizer.add_special_tokens(
        [AddedToken(token, normalized=False) for token in wanted if token not in special_tokens(tokenizer)]
    )
    return Bundle(tokenizer, roles, _as_one_template(templates), generation)


def _read_companions(
    files: list[Path], tokenizer: Tokenizer
) -> tuple[dict[str, str], dict[str, str], dict[str, object]]:
    """Each role's token, the chat templates by name, and the settings for generation. Later files win."""
    roles: dict[str, str] = {}
    templates: dict[str, str] = {}
    generation: dict[str, object] = {}
    for file in files:
        if file.suffix == ".jinja":
            templates[file.stem.replace("chat_template", "default")] = file.read_text("utf-8")
        elif file.name == GENERATION_FILE:
            generation = _read_config(file)
        else:
            config = _read_config(file)
            for role in ROLES:
                token = _token_for(role, config, tokenizer)
                if token:
                    roles[role] = token
            templates |= _templates_by_name(config.get("chat_template"))
    return roles, templates, generation


def _read_config(path: Path) -> dict[str, object]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise MoleculeError(
            f"{path}: not a valid JSON object ({error}). Correct it, or save the tokenizer again."
        ) from None


def _token_for(role: str, config: Mapping[str, object], tokenizer: Tokenizer) -> str | None:
    """The token that a config gives a role, by its spelling or its id, if the tokenizer has that token."""
    token = config.get(role)
    number = config.get(f"{role}_id")
    if isinstance(token, dict):
        token = token.get("content")
    if token is None and isinstance(number, int) and number >= 0:
        token = tokenizer.id_to_token(number)
    return token if isinstance(token, str) and tokenizer.token_to_id(token) is not None else None


def _templates_by_name(value: object) -> dict[str, str]:
    if isinstance(value, list):
        value = {entry.get("name"): entry.get("template") for entry in value if isinstance(entry, dict)}
    named = value if isinstance(value, dict) else {"default": value}
    return {name: template for name, template in named.items() if template and isinstance(template, str)}


def _as_one_template(templates: Mapping[str, str]) -> str | None:
    """One template that does as transformers does: it takes the one called tool_use for a conversation with tools."""
    if not {"default", "tool_use"} <= templates.keys():
        return templates.get("default")
    with_tools, without = (templates[name].removesuffix("\n") for name in ("tool_use", "default"))
    return "{% if tools %}\n" + with_tools + "{% else %}\n" + without + "{% endif %}"
