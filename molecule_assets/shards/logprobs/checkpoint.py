"""A local teacher's files, in a folder or on the hub, and whether its ids are the release's."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from molecule_assets.core.errors import MoleculeError
from molecule_assets.engine.inputs import UserFile
from molecule_assets.engine.stages.build import Build
from molecule_assets.reading.discovery.recipe_lines import toml_value
from molecule_assets.tokenizing.bundle import TOKENIZER_FILE
from molecule_assets.tokenizing.hub import checkpoint_file

CONFIG, WEIGHTS, WEIGHTS_INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")


@dataclass(frozen=True)
class Checkpoint:
    config: UserFile
    weights: list[UserFile]
    tokenizer: UserFile
    context: int | None

    @property
    def files(self) -> list[UserFile]:
        return [self.config, *self.weights, self.tokenizer]


def checkpoint_of(build: Build, location: str) -> Checkpoint:
    find = partial(checkpoint_file, location, build.project.locate(location))

    def require(name: str) -> Path:
        path = find(name)
        if path is None:
            raise MoleculeError(
                f"molecule.toml: logprobs.model: {location} has no {name}. Give a hub id, or a folder into which "
                "save_pretrained has written a model and its tokenizer."
            )
        return path

    config, tokenizer = require(CONFIG), require(TOKENIZER_FILE)
    index = None if find(WEIGHTS) else find(WEIGHTS_INDEX)
    names = sorted(set(_table_in(index).get("weight_map", {}).values())) if index else [WEIGHTS]
    weights = [build.user_file(require(name)) for name in names]
    build.snapshots.save()  # gigabytes may have been hashed
    settings = _table_in(config)
    settings |= settings.get("text_config") or {}
    context = next(
        (settings[key] for key in CONTEXT_KEYS if type(settings.get(key)) is int and settings[key] > 0), None
    )
    return Checkpoint(build.user_file(config), weights, build.user_file(tokenizer), context)


def count_shared_ids(location: str, checkpoint: Checkpoint, ours: Tokenizer) -> int:
    """The teacher's ids. Raises unless ours are the same, but for any that follow them, as speech markers do.

    Only the tokenizers are compared, since a model may have more embeddings than ids.
    """
    try:
        theirs = Tokenizer.from_file(str(checkpoint.tokenizer.path)).get_vocab()
    except Exception as error:  # noqa: BLE001 - tokenizers raises no narrower one
        raise MoleculeError(f"{checkpoint.tokenizer.path}: is no tokenizer ({error}). Save it again.") from None
    vocabulary = ours.get_vocab()
    count = max(theirs.values(), default=0) + 1
    if theirs != {token: number for token, number in vocabulary.items() if number < count}:
        differing = len({token for token, _ in theirs.items() ^ vocabulary.items()})
        raise other_vocabulary(
            location, f"it has {len(theirs):,} ids, the release {len(vocabulary):,}, and {differing:,} tokens differ"
        )
    return count


def other_vocabulary(model: str, evidence: str, *, is_served: bool = False) -> MoleculeError:
    if_an_alias = " (or, if that is only the server's name for it, to its hub id or folder)" if is_served else ""
    return MoleculeError(
        f"molecule.toml: the vocabulary of the teacher {model} is not the release's ({evidence}), so its "
        f"log-probabilities would be of other tokens. Under [tokenizer], set this{if_an_alias}:\n"
        f"  path = {toml_value(model)}"
    )


def _table_in(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise MoleculeError(f"{path}: is not a JSON object ({error}). Save the model again.") from None
