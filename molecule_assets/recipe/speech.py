"""The keys of the recipe's `[speech]` table. Keys are public: add to them, but never rename one."""

import re
from typing import Annotated, Literal, Self

from msgspec import Meta, field

from molecule_assets.recipe.sections import PLUGIN, Count, Name, Positive, Section

FITTED_CODECS = ("mfcc", "whisper")
CODEBOOK_CODECS = ("mimi", "encodec")  # each is a file of this name in speech/neural/
BUILT_IN_CODECS = (*CODEBOOK_CODECS, *FITTED_CODECS, "glm-bicodec")


class Offsets(Section, frozen=True):
    """The first id of each stream of speech codes."""

    coarse: Count
    global_: Count = field(name="global")
    semantic: Count


class SpeechSettings(Section, frozen=True):
    codec: Name | None = None
    codebooks: Positive | None = None
    codec_path: Name | None = None
    units: Annotated[int, Meta(ge=2, le=65536)] = 256
    refit: Literal["on-request", "on-change"] = "on-request"
    codebook: Name | None = None
    whisper_path: Name = "openai/whisper-tiny"
    glm_path: Name = "zai-org/glm-4-voice-tokenizer"
    bicodec_path: Name = "SparkAudio/Spark-TTS-0.5B"
    offsets: Offsets | None = None
    audio_field: Name = "audio"
    max_seconds: Annotated[float, Meta(gt=0, le=86400)] | None = None  # see speech/limits.py
    max_length: Positive | None = None
    workers: Positive | None = None
    files: Name | tuple[Name, ...] = ()
    precision: Literal["float32", "tf32"] = "float32"

    def __post_init__(self) -> None:
        codec = self.codec_name
        if codec not in BUILT_IN_CODECS and not re.fullmatch(PLUGIN, codec):
            raise ValueError(
                f'"{codec}" is not a codec. Choose from: {", ".join(BUILT_IN_CODECS)}, or "my.module:MyCodec"'
            )
        if self.codebook and codec not in FITTED_CODECS:
            raise ValueError("codebook applies only to the fitted codecs, mfcc and whisper")
        if (self.codebooks or self.codec_path) and codec not in CODEBOOK_CODECS:
            raise ValueError(f"codebooks and codec_path apply only to {' and '.join(CODEBOOK_CODECS)}. Set codec")
        if self.files and codec in BUILT_IN_CODECS:
            raise ValueError("files applies only to a codec of your own. The built-in ones watch their own files")
        if self.precision != "float32" and codec not in (*CODEBOOK_CODECS, "glm-bicodec"):
            raise ValueError(f"precision applies only to {', '.join(CODEBOOK_CODECS)} and glm-bicodec")

    @property
    def codec_name(self) -> str:
        """With none named it is mfcc, which serves for recognition alone."""
        return self.codec or "mfcc"

    def in_effect(self) -> Self:
        """These settings, with those that do not affect the codes or the sequences back at their defaults."""
        unused = ["workers", "refit"]
        if self.codec == "mfcc":
            unused.append("codec")
        if self.codec_name not in FITTED_CODECS or self.codebook:
            unused.append("units")
        if self.codec != "whisper":
            unused.append("whisper_path")
        if self.codec != "glm-bicodec":
            unused += ["glm_path", "bicodec_path"]
        return self.reset(*unused)
