"""Fetch named files of a model from the Hugging Face hub. No code is ever fetched or run."""

import re
from collections.abc import Sequence
from pathlib import Path

from molecule_assets.errors import MoleculeError


def is_hub_id(name: str, local: Path) -> bool:
    """An id has an owner, so a mistyped folder name is an error and not a download."""
    return not local.exists() and not name.endswith(".json") and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) is not None


def download(
    hub_id: str, required: Sequence[str], optional: Sequence[str] = (), *, cached_first: bool = False
) -> dict[str, Path]:
    """With `cached_first`, what the hub's own cache knows of a file is taken without asking the hub."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    files = {}
    for name in (*required, *optional):
        try:
            cached = try_to_load_from_cache(hub_id, name) if cached_first else None
            if cached is None or isinstance(cached, str):  # anything else: the cache knows that there is no such file
                files[name] = Path(cached or hf_hub_download(hub_id, name))
        except (errors.EntryNotFoundError, OSError, ValueError) as error:
            if name in required or not isinstance(error, errors.EntryNotFoundError):
                cause = str(error).strip().partition("\n")[0][:200]
                raise MoleculeError(
                    f'molecule.toml: "{hub_id}" is not a folder here, '
                    f"and its {name} could not be fetched from the hub ({cause}). "
                    "Correct the name, check the network, or give a local folder."
                ) from None
    return files
