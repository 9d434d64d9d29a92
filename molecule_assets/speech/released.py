"""A release's codec, for prompts and for decoding. Its files must be those that the release was encoded with."""

import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np

from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.speech_tasks import has_codebooks
from molecule_assets.engine.inputs import UserFile
from molecule_assets.engine.plugins.plugin import read_plugin
from molecule_assets.recipe.project import load_project
from molecule_assets.release.manifest import CODEC_FOLDER, SpeechEntry
from molecule_assets.release.reader import Release
from molecule_assets.speech.codec import Codec
from molecule_assets.speech.codecs import CODECS, CodecPlan, CodecSource, checkpoints_of, load_codec
from molecule_assets.speech.generated import is_text
from molecule_assets.store.digests import digest_file
from molecule_assets.store.public_names import local_names
from molecule_assets.tokenizing.encoder import load_encoder


def speech_of(release: Release) -> SpeechEntry:
    if release.contents.speech is None:
        raise MoleculeError(f"Release {release.id} has no speech. Add data/speech_<domain>.jsonl and build again.")
    return release.contents.speech


def released_codec(release: Release, project: str | os.PathLike[str] | None) -> Codec:
    """For a copied release, `project` is the folder whose recipe names its codec's files."""
    root = Path(project).resolve() if project else release.path.parent.parent.parent
    return load_codec(_plan(release.path, root))


def decode_audio(
    release: Release, codes: Mapping[str, np.ndarray], project: str | os.PathLike[str] | None
) -> np.ndarray:
    """The samples that these codes stand for, under a codec that decodes. With no code to speak there are none."""
    if not any(len(values) for stream, values in codes.items() if stream != "global"):
        return np.empty(0, np.float32)
    return released_codec(release, project).decode(codes)


def text_in(release: Release, ids: np.ndarray) -> str:
    is_shown = is_text(speech_of(release).vocabulary, ids) & ~np.isin(ids, [release.filler_id, release.eos_id])
    text_ids = ids[is_shown & (ids >= 0) & (ids < release.vocab_size)]
    return load_encoder(release.tokenizer_path, fast=False).decode(text_ids.tolist())


@lru_cache(maxsize=4)
def _plan(release: Path, root: Path) -> CodecPlan:
    """How to load the codec that a release was encoded with, from the project at `root`.

    Raises if one of the codec's files is missing or has changed since.
    """
    with Release(release) as opened:
        assert opened.contents.speech
        codec = opened.contents.speech.codec
    named = [*codec.locations.values(), *codec.inputs, *codec.digests]
    has_outside_files = any(name.startswith(("speech.", "outside/")) for name in named)
    local = local_names(load_project(root), named) if has_outside_files else {name: name for name in named}
    if codec.name in CODECS:
        paths = checkpoints_of(root, codec.name, {key: local[name] for key, name in codec.locations.items()})
        checkpoints = tuple((role, UserFile(role, path, None)) for role, path in paths.items())
        source = CodecSource(codec.name, checkpoints, codebooks=len(codec.sizes) if has_codebooks(codec.sizes) else 0)
    else:
        files = [UserFile(name, root / local[name], None) for name in codec.inputs if not name.endswith(".py")]
        plugin = read_plugin(root, codec.name, files)
        source = CodecSource(codec.name, plugin=plugin)
        paths = {"module": plugin.modules[0].path}
    for role, digest in codec.digests.items():
        path = paths.get(role, root / local[role])
        if not path.is_file() or digest_file(path).xxh128 != digest:
            raise MoleculeError(
                f"{path}: is not the file that this release was encoded with, so its codes would differ. Restore it."
            )
    return CodecPlan(source, release / CODEC_FOLDER)
