"""A codec of the user's own. All that it declares and gives is checked."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from typing import Annotated

import msgspec
import numpy as np

from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.speech_tasks import FRAMES, STREAMS, codebook_names, has_codebooks
from molecule_assets.engine.plugins.loading import USER_ERRORS, running
from molecule_assets.engine.plugins.plugin import Plugin, plugin_failure
from molecule_assets.speech.audio import SAMPLE_RATE
from molecule_assets.speech.codec import Codec

SIZES_WANTED = f"must take no arguments, and have sizes for {', '.join(STREAMS)}, or for codebook_0 and so on"


class Rates(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Its `declared_rates`. A bare `sample_rate` is not read, since a codec may have that for a use of its own."""

    sample_rate: Annotated[int, msgspec.Meta(ge=1000, le=384_000)] = SAMPLE_RATE
    frame_rate: Annotated[float, msgspec.Meta(gt=0, le=10_000)] | None = None


class OwnCodec(Codec):
    def __init__(self, plugin: Plugin) -> None:
        self._plugin = plugin
        with running(plugin) as make, self._blaming(SIZES_WANTED):
            self._own = make()
            sizes = self._own.sizes
            names = codebook_names(len(sizes)) if "codebook_0" in sizes else STREAMS
            if not all(isinstance(sizes[name], Integral) and sizes[name] > 0 for name in names):
                raise ValueError("each of its sizes must be a whole number above 0")
        self.sizes = {name: int(sizes[name]) for name in names}
        with self._blaming('must have, for example, declared_rates = {"sample_rate": 24000, "frame_rate": 75}'):
            rates = msgspec.convert(getattr(self._own, "declared_rates", {}), Rates)
            if has_codebooks(self.sizes) and rates.frame_rate is None:
                raise ValueError("it has codebooks, but no frame_rate")
        self.sample_rate, self.frame_rate = rates.sample_rate, rates.frame_rate
        self.decodes = callable(getattr(self._own, "decode", None))

    def encode(self, samples: np.ndarray, streams: list[str]) -> dict[str, np.ndarray]:
        names = list(self.sizes) if FRAMES in streams else streams
        with running(self._plugin), self._blaming("failed on a clip"):
            given = self._own.encode(samples.copy(), names)  # it may write to them
            codes = {name: self._checked(name, np.array(given[name])) for name in names}
            if FRAMES not in streams:
                return codes
            if len(set(map(len, codes.values()))) > 1:
                raise ValueError("each of its codebooks must give one code for every frame")
            return {FRAMES: np.stack(list(codes.values()), axis=1).ravel()}

    def decode(self, codes: Mapping[str, np.ndarray]) -> np.ndarray:
        with running(self._plugin), self._blaming("failed to decode"):
            samples = np.asarray(self._own.decode(dict(codes)))
            if samples.dtype.kind != "f" or samples.size != max(samples.shape, default=0):
                raise ValueError("decode must return one channel of samples, as floats")
            return samples.astype(np.float32).ravel()

    def _checked(self, name: str, codes: np.ndarray) -> np.ndarray:
        is_integer_list = codes.ndim == 1 and codes.dtype.kind in "iu" and len(codes) > 0
        if not is_integer_list or not 0 <= codes.min() <= codes.max() < self.sizes[name]:
            raise ValueError(f"its {name} codes must be one or more integers from 0 to {self.sizes[name] - 1:,}")
        return codes

    @contextmanager
    def _blaming(self, problem: str) -> Iterator[None]:
        try:
            yield
        except MoleculeError:
            raise
        except USER_ERRORS as error:
            raise plugin_failure(f"The codec {self._plugin.reference}", problem, error) from None
