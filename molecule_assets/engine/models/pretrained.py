"""Load a model through transformers: from safetensors alone, with none of its own code, and with no weight missing."""

from pathlib import Path
from typing import Any

from transformers.utils import logging

from molecule_assets.core.errors import MoleculeError


def load_pretrained(auto_class: Any, folder: Path, dtype: object, device: object, *, what: str, fix: str) -> Any:
    """The model in `folder`, ready to run on `device`. An error says that it is not `what`, and ends with `fix`."""
    logging.disable_progress_bar()
    try:
        model, loading = auto_class.from_pretrained(
            folder, dtype=dtype, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
        model = model.to(device).eval()
    except Exception as error:  # noqa: BLE001 - transformers, safetensors and torch each raise their own
        cause = str(error).strip().partition("\n")[0][:200]
        raise MoleculeError(f"{folder}: cannot be loaded as {what} ({cause}). {fix}") from None
    if loading["missing_keys"]:
        raise MoleculeError(
            f"{folder}: lacks weights such as {min(loading['missing_keys'])}, which would be random. {fix}"
        )
    return model
