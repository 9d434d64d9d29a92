"""Whisper's encoder, run at the clip's own length: as features to fit units to, and as GLM-4-Voice's tokenizer."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import gelu, pad

from molecule_assets.speech.neural.checkpoint import Config, Tensors, attention
from molecule_assets.speech.neural.spectra import whisper_log_mel

WINDOW_SAMPLES, POSITION_SAMPLES = 480_000, 320
FEATURE_LAYERS = 2  # tells digits apart better than the last layer does
GLM_POOL = 4


class WhisperEncoder:
    def __init__(self, config: Config, path: Path, layers: int, *, causal: bool) -> None:
        config.require({"activation_function": "gelu"})
        self.tensors = Tensors(path, "model.encoder.")
        self._filters, self._heads = config["num_mel_bins"], config["encoder_attention_heads"]
        self._layers, self._causal = layers, causal

    def windows(self, samples: np.ndarray) -> tuple[Tensor, ...]:
        return torch.tensor(samples, device=self.tensors.device).split(WINDOW_SAMPLES)

    def __call__(self, window: Tensor, mask: Tensor | None = None) -> Tensor:
        t = self.tensors
        x = gelu(t.conv("conv1", whisper_log_mel(window, self._filters), causal=self._causal))
        x = gelu(t.conv("conv2", x, stride=2, causal=self._causal))
        x = x + t["embed_positions.weight"][: len(x)]
        for layer in (f"layers.{number}" for number in range(self._layers)):
            normed = t.norm(f"{layer}.self_attn_layer_norm", x, 1e-5)
            queries, keys, values = (
                t.linear(f"{layer}.self_attn.{part}_proj", normed, bias=part != "k") for part in "qkv"
            )
            x = x + t.linear(f"{layer}.self_attn.out_proj", attention(queries, keys, values, self._heads, mask))
            x = x + t.linear(
                f"{layer}.fc2", gelu(t.linear(f"{layer}.fc1", t.norm(f"{layer}.final_layer_norm", x, 1e-5)))
            )
        return x


class WhisperFeatures:
    def __init__(self, files: Mapping[str, Path]) -> None:
        self._encoder = WhisperEncoder(Config(files["whisper_config"]), files["whisper"], FEATURE_LAYERS, causal=False)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        with self._encoder.tensors.running():
            windows = [pad(window, (0, -len(window) % POSITION_SAMPLES)) for window in self._encoder.windows(samples)]
            return torch.cat([self._encoder(window) for window in windows]).cpu().numpy()


class GlmTokenizer:
    """12.5 codes a second. Each 30 s window is encoded alone, and none is left out."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        config = Config(files["glm_config"])
        config.require(
            {
                "pooling_position": config["quantize_position"],
                "pooling_kernel_size": GLM_POOL,
                "pooling_type": "avg",
                "encoder_causal_convolution": True,
                "encoder_causal_attention": False,
                "quantize_causal_encoder": False,
            }
        )
        self._encoder = WhisperEncoder(config, files["glm"], config["quantize_position"], causal=True)
        self._block = config["quantize_causal_block_size"]
        self.size = len(self._encoder.tensors["codebook.weight"])
        config.require({"quantize_vocab_size": self.size})

    def __call__(self, samples: np.ndarray) -> Tensor:
        with self._encoder.tensors.running():
            return torch.cat([self._window_codes(window) for window in self._encoder.windows(samples)])

    def _window_codes(self, window: Tensor) -> Tensor:
        padded = pad(window, (0, -len(window) % (GLM_POOL * POSITION_SAMPLES)))
        positions = torch.arange(len(padded) // POSITION_SAMPLES, device=window.device)
        blocks = positions // self._block
        mask = (blocks[None, :] <= blocks[:, None]) & (positions * POSITION_SAMPLES < len(window))
        pooled = self._encoder(padded, mask).unflatten(0, (-1, GLM_POOL)).mean(1)
        return torch.cdist(pooled, self._encoder.tensors["codebook.weight"]).argmin(1)
