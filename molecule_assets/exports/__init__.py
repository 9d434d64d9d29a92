"""A release in another trainer's layout. Each format is one function, and one line in `EXPORTS`."""

import json
from collections.abc import Callable
from pathlib import Path

from molecule_assets.core.errors import MoleculeError
from molecule_assets.exports.llamafactory import write_llamafactory
from molecule_assets.exports.megatron import write_megatron
from molecule_assets.exports.nanogpt import write_nanogpt
from molecule_assets.exports.nanotron import write_nanotron
from molecule_assets.exports.request import ExportRequest
from molecule_assets.exports.speech import describe_vocabulary
from molecule_assets.exports.tables import write_datasets, write_parquet
from molecule_assets.exports.verl import write_verl
from molecule_assets.mixing.weights import Weights
from molecule_assets.release.manifest import TOKENIZER_FOLDER
from molecule_assets.release.reader import Release
from molecule_assets.release.verify import require_whole
from molecule_assets.store.atomic import drafting, move
from molecule_assets.store.outputs import require_own_place

EXPORTS: dict[str, Callable[[ExportRequest], None]] = {
    "nanogpt": write_nanogpt,
    "megatron": write_megatron,
    "nanotron": write_nanotron,
    "parquet": write_parquet,
    "datasets": write_datasets,
    "llamafactory": write_llamafactory,
    "verl": write_verl,
}
MIXING_EXPORTS = ("nanogpt", "megatron", "nanotron")  # those that weights have an effect on
SPEECH_EXPORTS = ("parquet", "datasets")  # those that hold the speech rows


def export(
    release: Release,
    name: str,
    out: Path,
    *,
    overwrite: bool = False,
    weights: Weights | None = None,
    tokens: int | None = None,
) -> list[str]:
    """Write a release to `out` in the format `name`, and return the notes that the user should be shown.

    The release is verified first. The folder appears whole or not at all.
    """
    if tokens is not None and name != "nanogpt":
        raise MoleculeError(f"--tokens applies only to nanogpt: {name} holds every document once. Leave it out.")
    if weights is not None and name not in MIXING_EXPORTS:
        raise MoleculeError(
            f"--weights applies only to {', '.join(MIXING_EXPORTS)}: {name} holds every record once. "
            "Leave it out, and mix in the trainer."
        )
    out = out.expanduser().resolve()
    _require_place(release, out, overwrite)
    require_whole(release)
    with drafting(out.parent, f".{out.name}.unfinished-") as draft:
        request = ExportRequest(release, draft, out, release.weights if weights is None else weights, tokens)
        EXPORTS[name](request)
        for file in release.contents.files:
            if file.startswith(f"{TOKENIZER_FOLDER}/"):
                draft.copy(file, release.path / file)
        vocabulary = describe_vocabulary(release, has_speech_rows=name in SPEECH_EXPORTS)
        about = {"format": name, "release": release.id, **vocabulary}
        draft.write("export.json", json.dumps(about, indent=2).encode() + b"\n")
        with drafting(out.parent, f".{out.name}.replaced-") as replaced:
            if overwrite and out.exists():
                move(out, replaced.path / "old")
            try:
                draft.commit(out)
            except OSError:
                if not out.exists() and (replaced.path / "old").exists():
                    move(replaced.path / "old", out)
                raise
    return request.notes


def _require_place(release: Release, out: Path, overwrite: bool) -> None:
    require_own_place(out, release.path, release.inputs())
    if out.exists() and not out.is_dir():
        raise MoleculeError(f"{out}: is a file. Give --out a folder.")
    if out.is_dir() and any(out.iterdir()) and not overwrite:
        raise MoleculeError(
            f"{out}: is not empty. Choose another folder, or pass --overwrite to replace all that it holds."
        )
