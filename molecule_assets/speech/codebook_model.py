"""What is particular to one transformers codec. Each is a file in `speech/neural/` that has one of these as `MODEL`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class CodebookModel:
    hub_id: str
    model_type: str  # as in its config.json
    sample_rate: int
    frame_samples: int
    codebooks: int  # by default
    most_codebooks: int
    is_causal: bool  # whether zeros after a clip's last frame leave its codes alone, so that clips can share a batch
    encode: Callable[[Any, Any, int], Any]  # the model, [rows, 1, samples] and a count, to [rows, codebooks, frames]
    decode: Callable[[Any, Any], Any]  # the model and [1, codebooks, frames], to the samples

    @property
    def frame_rate(self) -> float:
        return self.sample_rate / self.frame_samples
