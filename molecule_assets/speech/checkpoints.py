"""Where each codec's files are: in a folder, or on the hub."""

from collections.abc import Sequence
from pathlib import Path

from molecule_assets.core.errors import MoleculeError
from molecule_assets.tokenizing.hub import checkpoint_file

WAV2VEC2 = "wav2vec2-large-xlsr-53"
# For each file, the places it may be: in its makers' layout, or in GPA's copy of it.
CHECKPOINTS: dict[str, dict[str, Sequence[str]]] = {
    "codec_path": {"config": ["config.json"], "model": ["model.safetensors"]},
    "whisper_path": {"whisper_config": ["config.json"], "whisper": ["model.safetensors"]},
    "glm_path": {
        "glm_config": ["glm-4-voice-tokenizer/config.json", "config.json"],
        "glm": ["glm-4-voice-tokenizer/model.safetensors", "model.safetensors"],
    },
    "bicodec_path": {
        "bicodec_config": ["BiCodec/config.yaml", "config.yaml"],
        "audio_config": ["config.yaml", "BiCodec/config.yaml"],
        "bicodec": ["BiCodec/model.safetensors", "model.safetensors"],
        "wav2vec2_config": [f"{WAV2VEC2}/config.json", f"BiCodec/{WAV2VEC2}/config.json"],
        "wav2vec2": [
            f"{folder}{WAV2VEC2}/{name}"
            for folder in ("", "BiCodec/")
            for name in ("pytorch_model.bin", "model.safetensors")
        ],
    },
}


def checkpoint_files(root: Path, setting: str, location: str) -> dict[str, Path]:
    """The path of each file that a codec's setting needs, by role. `location` is a folder or a hub id."""
    folder = root / Path(location).expanduser()
    files = {}
    for role, names in CHECKPOINTS[setting].items():
        found = next(filter(None, (checkpoint_file(location, folder, name) for name in names)), None)
        if found is None:
            raise MoleculeError(
                f"molecule.toml: speech.{setting}: {location} has no {min(names, key=len)}. "
                "Give the checkpoint's folder, or its hub id."
            )
        files[role] = found
    return files
