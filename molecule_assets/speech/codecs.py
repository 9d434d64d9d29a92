"""The table of codecs, and loading one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path

import numpy as np

from molecule_assets.core.errors import MoleculeError, needs_extra
from molecule_assets.core.speech_tasks import STREAMS
from molecule_assets.engine.inputs import Input, UserFile
from molecule_assets.engine.plugins.plugin import Plugin
from molecule_assets.recipe.speech import CODEBOOK_CODECS, SpeechSettings
from molecule_assets.speech.checkpoints import checkpoint_files
from molecule_assets.speech.codebook_model import CodebookModel
from molecule_assets.speech.codec import Codec
from molecule_assets.speech.mfcc import content_features
from molecule_assets.speech.own_codec import OwnCodec
from molecule_assets.speech.units import Codebook, Features, FittedCodec

CheckpointFiles = Mapping[str, Path]
CODEBOOK_PARTS = ("mean", "deviation", *STREAMS)
PRECISION_FILE = "precision.txt"  # beside the codebook, so that a release's prompts are encoded as its shards were


def _whisper(files: CheckpointFiles) -> Features:
    with needs_extra("neural", 'The codec "whisper"'):
        from molecule_assets.speech.neural.whisper import WhisperFeatures
    return WhisperFeatures(files)


def _glm_bicodec(source: "CodecSource", precision: str) -> Codec:
    with needs_extra("neural", 'The codec "glm-bicodec"'):
        from molecule_assets.speech.neural.glm_bicodec import GlmBiCodec
    return GlmBiCodec(source.paths, precision)


def _from_transformers(model: CodebookModel, source: "CodecSource", precision: str) -> Codec:
    with needs_extra("neural", f'The codec "{source.name}"'):
        from molecule_assets.speech.neural.transformers_codec import TransformersCodec
    return TransformersCodec(model, source.paths, source.codebooks, precision)


@dataclass(frozen=True)
class CodecKind:
    checkpoints: tuple[str, ...] = ()  # the recipe's keys that locate its files
    features: Callable[[CheckpointFiles], Features] | None = None  # for a codec fitted to the corpus
    pretrained: Callable[["CodecSource", str], Codec] | None = None  # from its files and the precision
    model: CodebookModel | None = None
    workers: int | None = None  # a default limit without a GPU, for one that needs gigabytes in each
    needs_levels: bool = False


def _with_codebooks(name: str) -> CodecKind:
    model = import_module(f"molecule_assets.speech.neural.{name}").MODEL
    return CodecKind(("codec_path",), pretrained=partial(_from_transformers, model), model=model)


CODECS = {
    "mfcc": CodecKind(features=lambda files: content_features),
    "whisper": CodecKind(("whisper_path",), features=_whisper),
    "glm-bicodec": CodecKind(("glm_path", "bicodec_path"), pretrained=_glm_bicodec, workers=2, needs_levels=True),
    **{name: _with_codebooks(name) for name in CODEBOOK_CODECS},
}


def codec_kind(name: str) -> CodecKind:
    return CODECS.get(name, CodecKind())


def codebooks_of(settings: SpeechSettings) -> int:
    """How many the recipe takes of a built-in codec. It is 0 for one that has none."""
    model = codec_kind(settings.codec_name).model
    if model is None:
        return 0
    if (settings.codebooks or 0) > model.most_codebooks:
        raise MoleculeError(f"molecule.toml: speech.codebooks: {settings.codec} has {model.most_codebooks}. Lower it.")
    return settings.codebooks or model.codebooks


def locations_of(settings: SpeechSettings) -> dict[str, str]:
    """Where a built-in codec's checkpoints are, by the recipe's key."""
    kind = codec_kind(settings.codec_name)
    if kind.model:
        return {"codec_path": settings.codec_path or kind.model.hub_id}
    return {key: getattr(settings, key) for key in kind.checkpoints}


def checkpoints_of(root: Path, name: str, locations: Mapping[str, str]) -> dict[str, Path]:
    """A built-in codec's files, by the role that each has."""
    return {
        role: path
        for key in codec_kind(name).checkpoints
        for role, path in checkpoint_files(root, key, locations[key]).items()
    }


class CodecSource(Input, frozen=True):
    """A codec's code and weights: a built-in one's checkpoints by role, or the user's plugin."""

    name: str
    checkpoints: tuple[tuple[str, UserFile], ...] = ()
    plugin: Plugin | None = None
    codebooks: int = 0

    def identity(self) -> object:
        return self.name, self.digests, self.codebooks

    @property
    def digests(self) -> dict[str, str]:
        """Its files' digests, as the manifest has them. A plugin's own module is "module", and the rest go by name."""
        if self.plugin is None:
            return {role: file.digest for role, file in self.checkpoints}
        main = self.plugin.modules[0]
        others = {name: digest for name, digest in self.plugin.digests.items() if name != main.name}
        return {"module": main.digest} | others

    @property
    def paths(self) -> dict[str, Path]:
        return {role: file.path for role, file in self.checkpoints}


@dataclass(frozen=True)
class CodecPlan:
    """All that a worker needs to load a codec."""

    source: CodecSource
    codebook: Path  # a folder whose content never changes


def read_codebook(folder: Path) -> Codebook:
    try:
        return {part: np.load(folder / f"{part}.npy") for part in CODEBOOK_PARTS}
    except (OSError, ValueError, EOFError) as error:
        raise MoleculeError(
            f"{folder}: is not a codebook ({error}). Give a copy of a release's speech_codec folder."
        ) from None


@lru_cache(maxsize=1)
def load_codec(plan: CodecPlan) -> Codec:
    if codec_kind(plan.source.name).features:
        return FittedCodec(load_features(plan.source), read_codebook(plan.codebook))
    stated = plan.codebook / PRECISION_FILE
    return _load_model(plan.source, stated.read_text() if stated.is_file() else "float32")


@lru_cache(maxsize=1)
def load_features(source: CodecSource) -> Features:
    features = codec_kind(source.name).features
    assert features
    return features(source.paths)


@lru_cache(maxsize=1)
def _load_model(source: CodecSource, precision: str) -> Codec:
    """Load a pretrained codec, or the user's.

    It is cached apart from the codec's folder, so that the model that was tried on a clip goes on to encode.
    """
    pretrained = codec_kind(source.name).pretrained
    if pretrained:
        return pretrained(source, precision)
    assert source.plugin
    return OwnCodec(source.plugin)
