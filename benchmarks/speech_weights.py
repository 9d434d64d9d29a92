"""Checkpoints for glm-bicodec in the official layouts and at the real sizes, with random weights. 2.2 GB."""

import json
import math
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import Wav2Vec2Config, Wav2Vec2Model

GLM = {
    "d_model": 1280,
    "encoder_attention_heads": 20,
    "encoder_ffn_dim": 5120,
    "num_mel_bins": 128,
    "quantize_position": 16,
    "pooling_position": 16,
    "pooling_kernel_size": 4,
    "pooling_type": "avg",
    "quantize_vocab_size": 16384,
    "quantize_causal_block_size": 200,
    "encoder_causal_convolution": True,
    "encoder_causal_attention": False,
    "quantize_causal_encoder": False,
    "activation_function": "gelu",
}
WAV2VEC2 = {
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_attention_heads": 16,
    "num_hidden_layers": 24,
    "feat_extract_norm": "layer",
    "do_stable_layer_norm": True,
    "conv_bias": True,
}
AUDIO = {"sample_rate": 16000, "ref_segment_duration": 6, "latent_hop_length": 320, "volume_normalize": True}
BICODEC = {
    "mel_params": {
        "n_fft": 1024,
        "win_length": 640,
        "hop_length": 320,
        "mel_fmin": 10,
        "mel_fmax": None,
        "num_mels": 128,
    },
    "encoder": {"vocos_num_layers": 12, "sample_ratios": [1, 1]},
    "speaker_encoder": {"fsq_levels": [4] * 6, "fsq_num_quantizers": 1},
}


class Weights(dict[str, torch.Tensor]):
    def layer(self, name: str, *shape: int, bias: bool = True) -> None:
        self[f"{name}.weight"] = torch.randn(shape) / math.sqrt(math.prod(shape[1:]))
        if bias:
            self[f"{name}.bias"] = torch.zeros(shape[0])

    def norm(self, name: str, width: int) -> None:
        self[f"{name}.weight"], self[f"{name}.bias"] = torch.ones(width), torch.zeros(width)

    def unit(self, conv: str, norm: str, *shape: int) -> None:
        self.layer(conv, *shape)
        self.norm(norm, shape[0])
        self[f"{norm}.running_mean"], self[f"{norm}.running_var"] = torch.zeros(shape[0]), torch.ones(shape[0])


def make_checkpoints(folder: Path) -> str:
    """Returns the recipe's lines that name them."""
    glm, spark = folder / "glm", folder / "spark"
    if not (spark / "config.yaml").exists():
        torch.manual_seed(0)
        _save(glm, "config.json", GLM, _glm())
        model = Wav2Vec2Model(Wav2Vec2Config(**WAV2VEC2))
        _save(spark / "wav2vec2-large-xlsr-53", "config.json", model.config.to_dict(), model.state_dict())
        _save(spark / "BiCodec", "config.yaml", {"audio_tokenizer": BICODEC}, _semantic() | _speaker())
        (spark / "config.yaml").write_text(json.dumps(AUDIO))
    return f"glm_path = {json.dumps(str(glm))}\nbicodec_path = {json.dumps(str(spark))}\n"


def _save(folder: Path, name: str, config: dict, tensors: dict[str, torch.Tensor]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(json.dumps(config))  # JSON is also YAML
    save_file(dict(tensors), folder / "model.safetensors")


def _glm() -> Weights:
    weights, width, inner = Weights(), GLM["d_model"], GLM["encoder_ffn_dim"]
    weights.layer("conv1", width, 128, 3)
    weights.layer("conv2", width, width, 3)
    weights["embed_positions.weight"] = torch.randn(1500, width)
    weights["codebook.weight"] = torch.randn(GLM["quantize_vocab_size"], width)
    for layer in (f"layers.{number}" for number in range(GLM["quantize_position"])):
        for part in ("q", "k", "v", "out"):
            weights.layer(f"{layer}.self_attn.{part}_proj", width, width, bias=part != "k")
        weights.layer(f"{layer}.fc1", inner, width)
        weights.layer(f"{layer}.fc2", width, inner)
        weights.norm(f"{layer}.self_attn_layer_norm", width)
        weights.norm(f"{layer}.final_layer_norm", width)
    return weights


def _semantic() -> Weights:
    weights = Weights()
    stacks = [("encoder.encoder", 1024, 12), *((f"encoder.downsample.{stage}.1", 384, 2) for stage in range(2))]
    for stack, inputs, blocks in stacks:
        weights.layer(f"{stack}.embed", 384, inputs, 7)
        weights.norm(f"{stack}.norm", 384)
        weights.norm(f"{stack}.final_layer_norm", 384)
        for block in (f"{stack}.convnext.{number}" for number in range(blocks)):
            weights.layer(f"{block}.dwconv", 384, 1, 7)
            weights.norm(f"{block}.norm", 384)
            weights.layer(f"{block}.pwconv1", 2048, 384)
            weights.layer(f"{block}.pwconv2", 384, 2048)
            weights[f"{block}.gamma"] = torch.full([384], 1 / blocks)
    weights.layer("encoder.project", 1024, 384)
    weights["quantizer.in_project.weight_v"] = torch.randn(8, 1024, 1)
    weights["quantizer.in_project.weight_g"] = torch.ones(8, 1, 1)
    weights["quantizer.in_project.bias"] = torch.zeros(8)
    weights["quantizer.codebook.weight"] = torch.randn(8192, 8)
    return weights


def _speaker() -> Weights:
    weights, trunk, perceiver = Weights(), "speaker_encoder.speaker_encoder", "speaker_encoder.perceiver_sampler"
    weights.unit(f"{trunk}.layer1.conv", f"{trunk}.layer1.bn", 512, 128, 5)
    for block in (f"{trunk}.layer{number}.se_res2block" for number in (2, 3, 4)):
        for outer in (0, 2):
            weights.unit(f"{block}.{outer}.conv", f"{block}.{outer}.bn", 512, 512, 1)
        for group in range(7):
            weights.unit(f"{block}.1.convs.{group}", f"{block}.1.bns.{group}", 64, 64, 3)
        weights.layer(f"{block}.3.linear1", 128, 512)
        weights.layer(f"{block}.3.linear2", 512, 128)
    weights.layer(f"{trunk}.conv", 1536, 1536, 1)
    weights.layer(f"{perceiver}.proj_context", 128, 1536)
    for layer in (f"{perceiver}.layers.{number}" for number in range(2)):
        for name, shape in {"to_q": (512, 128), "to_kv": (1024, 128), "to_out": (128, 512)}.items():
            weights.layer(f"{layer}.0.{name}", *shape, bias=False)
        weights.layer(f"{layer}.1.0", 682, 128)
        weights.layer(f"{layer}.1.2", 128, 341)
    weights[f"{perceiver}.latents"], weights[f"{perceiver}.norm.gamma"] = torch.randn(32, 128), torch.ones(128)
    weights.layer("speaker_encoder.quantizer.project_in", 6, 128)
    return weights
