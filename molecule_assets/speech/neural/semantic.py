"""BiCodec's semantic codes, 50 a second: wav2vec2's middle layers, ConvNeXt stacks, and a codebook."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import gelu, normalize
from transformers import Wav2Vec2Config, Wav2Vec2Model

from molecule_assets.errors import MoleculeError
from molecule_assets.speech.neural.checkpoint import FIX, Config, Tensors

HIDDEN_STATES = (11, 14, 16)
LAYERS_KEPT = 17  # with exactly 16, some versions of transformers layer-norm state 16
OLD_NAMES = {"parametrizations.weight.original0": "weight_g", "parametrizations.weight.original1": "weight_v"}


class SemanticEncoder:
    def __init__(self, config: Config, tensors: Tensors, files: Mapping[str, Path]) -> None:
        config.require({"audio_tokenizer.encoder.sample_ratios": [1, 1]})
        self._blocks, self._tensors = config["audio_tokenizer.encoder.vocos_num_layers"], tensors
        self._wav2vec2 = _load_wav2vec2(Config(files["wav2vec2_config"]), Tensors(files["wav2vec2"], "wav2vec2."))
        self.size = len(tensors["quantizer.codebook.weight"])

    def __call__(self, samples: np.ndarray) -> Tensor:
        t = self._tensors
        standard = (samples - samples.mean()) / np.sqrt(samples.var() + 1e-7)
        states = self._wav2vec2(
            torch.tensor(standard, dtype=torch.float32, device=t.device)[None], output_hidden_states=True
        ).hidden_states
        x = self._stack("encoder.encoder", self._blocks, torch.cat([states[n] for n in HIDDEN_STATES]).mean(0))
        for stage in range(2):
            x = self._stack(f"encoder.downsample.{stage}.1", 2, 3 * x)
        x = t.linear("encoder.project", x)
        weight = t["quantizer.in_project.weight_g"][..., 0] * normalize(t["quantizer.in_project.weight_v"][..., 0])
        x = x @ weight.T + t["quantizer.in_project.bias"]
        return (normalize(x) @ normalize(t["quantizer.codebook.weight"]).T).argmax(1)

    def _stack(self, name: str, blocks: int, x: Tensor) -> Tensor:
        t = self._tensors
        x = t.norm(f"{name}.norm", t.conv(f"{name}.embed", x), 1e-6)
        for block in (f"{name}.convnext.{number}" for number in range(blocks)):
            mixed = t.norm(f"{block}.norm", t.conv(f"{block}.dwconv", x, depthwise=True), 1e-6)
            x = x + t.linear(f"{block}.pwconv2", gelu(t.linear(f"{block}.pwconv1", mixed))) * t[f"{block}.gamma"]
        return t.norm(f"{name}.final_layer_norm", x, 1e-6)


def _load_wav2vec2(config: Config, tensors: Tensors) -> Wav2Vec2Model:
    """Tensor by tensor: `from_pretrained` would fill a missing one with random numbers, and only warn."""
    unmasked = {"num_hidden_layers": LAYERS_KEPT, "mask_time_prob": 0.0, "mask_feature_prob": 0.0}
    with torch.device("meta"):
        model = Wav2Vec2Model(Wav2Vec2Config.from_dict(config.values | unmasked))
    state = {}
    for name, expected in model.state_dict().items():
        old = next((name.replace(new, old) for new, old in OLD_NAMES.items() if name.endswith(new)), name)
        state[name] = tensors[name if name in tensors.stored else old]
        if state[name].shape != expected.shape:
            shapes = f"{list(state[name].shape)}, where {config.path.name} implies {list(expected.shape)}"
            raise MoleculeError(f"{tensors.path}: the tensor {old} has the shape {shapes}. {FIX}")
    model.load_state_dict(state, assign=True)
    return model.eval()
