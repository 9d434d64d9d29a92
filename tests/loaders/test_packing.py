"""Packed examples and documents stay apart in real transformers models. Where there is a GPU, they run on it."""

import re
from itertools import pairwise

import pytest
import torch
import transformers
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.data import DataLoader
from transformers import modeling_flash_attention_utils as flash_utils

from molecule_assets import MoleculeError, loaders
from molecule_assets.loaders import Collator, MixedTokenDataset, PackedDataset, SFTDataset
from tests.support import REPOSITORY

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIZES = {
    "vocab_size": 340,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}
SETTINGS = {
    "llama": {"initializer_range": 0.1},
    "gpt2": {},
    "mixtral": {"num_local_experts": 8},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "qwen3_5_text": {"layer_types": ["linear_attention", "full_attention"], "head_dim": 32},
    "bloom": {},
    "mpt": {},
}


def flash_varlen(
    q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, dropout_p=0.0, softmax_scale=None, causal=False
):
    """Attention over sequences laid end to end: torch's flash kernel on a GPU, and its definition on a CPU."""
    if q.is_cuda:
        lengths = (cu_seqlens_q, cu_seqlens_k, int(max_seqlen_q), int(max_seqlen_k))
        tensors = (q.contiguous(), k.contiguous(), v.contiguous())
        return torch.ops.aten._flash_attention_forward(*tensors, *lengths, 0.0, causal, False, scale=softmax_scale)[0]
    assert cu_seqlens_q.dtype == torch.int32 and torch.equal(cu_seqlens_q, cu_seqlens_k)
    assert max_seqlen_q == max_seqlen_k == cu_seqlens_q.diff().max()
    spans = [slice(start, end) for start, end in pairwise(cu_seqlens_q.tolist())]
    return torch.cat([flash_rows(q[None, s], k[None, s], v[None, s], 0.0, softmax_scale, causal)[0] for s in spans])


def flash_rows(q, k, v, dropout_p=0.0, softmax_scale=None, causal=False):
    heads_first = (tensor.transpose(1, 2) for tensor in (q, k, v))
    return scaled_dot_product_attention(*heads_first, is_causal=causal, scale=softmax_scale).transpose(1, 2)


@pytest.fixture
def make_model(monkeypatch):
    """transformers chooses between the two flash functions as it always does. Only the kernels are stood in for."""
    kernels = (flash_rows, flash_varlen, None, None, None)
    options = (flash_utils._lazy_define_process_function(flash_varlen), dict)
    monkeypatch.setattr(flash_utils, "lazy_import_flash_attention", lambda *given, **more: (kernels, options))

    def make(name, attention=None):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(name, **SIZES, **SETTINGS[name])
        model = transformers.AutoModelForCausalLM.from_config(config).to(DEVICE)
        if attention:
            model.config._attn_implementation = attention
        return model.half() if attention == "flash_attention_2" and DEVICE == "cuda" else model

    return make


def on_device(batch):
    return {name: value.to(DEVICE) if torch.is_tensor(value) else value for name, value in batch.items()}


def assert_as_if_alone(model, batch, lengths):
    """Each sequence has the logits that it has when it is the model's whole input."""
    together, compared = model.eval()(**batch).logits, 0
    for row, length in enumerate(lengths):
        starts = [0, *(place for place in range(1, length) if batch["position_ids"][row, place] == 0)]
        for start, end in pairwise([*starts, length]):
            alone = model(batch["input_ids"][None, row, start:end]).logits[0]
            tolerance = 0.05 if alone.dtype == torch.half else 1e-3
            torch.testing.assert_close(together[row, start:end], alone, atol=tolerance, rtol=0)
            compared += 1
    assert compared > len(lengths)


ATTENTIONS = pytest.mark.parametrize("attention", ["flash_attention_2", "sdpa", "eager"])


@ATTENTIONS
@pytest.mark.parametrize("options", [{}, {"pad_to": 600}, {"max_length": 300, "truncate": "left"}])
def test_two_packed_rows_give_each_example_the_logits_that_it_has_alone(five, make_model, attention, options):
    packed = PackedDataset(SFTDataset(five.release), 512)
    rows = [packed[0], packed[1]]
    lengths = [min(len(row["input_ids"]), options.get("max_length", 512)) for row in rows]
    assert_as_if_alone(make_model("llama", attention), on_device(Collator(five.release, **options)(rows)), lengths)


@ATTENTIONS
@pytest.mark.parametrize("shift_labels", [False, True])
def test_the_mixer_s_batch_gives_each_document_the_logits_that_it_has_alone(five, make_model, attention, shift_labels):
    mix = MixedTokenDataset(five.release, 128, position_ids=True, shift_labels=shift_labels)
    batch = {name: values.to(DEVICE) for name, values in next(iter(mix.loader(3))).items()}
    assert_as_if_alone(make_model("llama", attention), batch, [128] * 3)


@pytest.mark.parametrize("name", ["llama", "gpt2", "mixtral"])
def test_the_mixer_s_batch_from_a_worker_trains_with_gradient_checkpointing(five, make_model, name):
    loader = MixedTokenDataset(five.release, 128, position_ids=True).loader(3, num_workers=1)
    batch, model = on_device(next(iter(loader))), make_model(name)
    assert_as_if_alone(model, batch, [128] * 3)
    model.gradient_checkpointing_enable()
    model.train()(**batch).loss.backward()
    assert model.get_input_embeddings().weight.grad.any()


def test_check_packing_leaves_the_model_s_config_as_it_was(make_model):
    model = make_model("llama")
    before = model.config.to_dict()
    loaders.check_packing(model)
    assert model.config.to_dict() == before and model.config.use_cache


@pytest.mark.parametrize(
    ("name", "attention"), [("llama", "flash_attention_2"), ("llama", "sdpa"), ("gpt2", "eager"), ("mixtral", "sdpa")]
)
def test_check_packing_passes_a_model_that_keeps_examples_apart_and_keeps_its_mode(make_model, name, attention):
    model = make_model(name, attention).train()
    model.lm_head.eval()
    modes = [module.training for module in model.modules()]
    loaders.check_packing(model)
    assert [module.training for module in model.modules()] == modes
    assert all(weights.grad is None for weights in model.parameters())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["lfm2", "qwen3_5_text", "bloom", "mpt"])
def test_check_packing_refuses_a_model_that_mixes_examples_even_untrained(make_model, name, dtype):
    with torch.no_grad(), pytest.raises(MoleculeError, match="Train it without PackedDataset"):
        loaders.check_packing(make_model(name).to(dtype).requires_grad_(False))


@ATTENTIONS
def test_check_packing_does_not_take_rounding_for_a_leak(make_model, attention):
    model = make_model("llama", attention)
    model.lm_head.register_forward_hook(lambda module, inputs, logits: logits + 0.01 * torch.rand_like(logits))
    loaders.check_packing(model)
    assert all(weights.grad is None for weights in model.parameters())


def test_check_packing_does_not_pass_a_model_that_gives_no_numbers(make_model):
    model = make_model("llama")
    model.lm_head.weight.data.fill_(torch.nan)
    with pytest.raises(MoleculeError, match="not finite"):
        loaders.check_packing(model)


@pytest.mark.parametrize(("page", "heading"), [("fine-tuning", "Packing"), ("training", "Keeping documents apart")])
def test_the_manual_s_example_runs_on_llama_and_stops_on_a_hybrid(five, make_model, page, heading):
    code = re.search(rf"(?s)## {heading}\n.*?```python\n(.*?)```", (REPOSITORY / f"docs/{page}.md").read_text())[1]
    names = {"release": five.release, "DataLoader": DataLoader}
    exec(code, script := names | {"model": make_model("llama").cpu()})
    assert "cu_seq_lens_q" in next(iter(script["loader"]))
    with pytest.raises(MoleculeError, match="does not keep packed examples apart"):
        exec(code, names | {"model": make_model("lfm2").cpu()})


def test_the_trainer_passes_the_boundaries_to_flash_attention(five, make_model, tmp_path):
    model, examples = make_model("llama", "flash_attention_2"), SFTDataset(five.release, domains="eq")
    alone = [model(**on_device({name: ids[None] for name, ids in row.items()})).loss.item() for row in examples]
    labelled = [int((row["labels"] != -100).sum()) for row in examples]
    expected = sum(loss * count for loss, count in zip(alone, labelled, strict=True)) / sum(labelled)
    packed = PackedDataset(examples, 256)
    assert 1 < len(packed) < len(examples)
    settings = transformers.TrainingArguments(
        tmp_path,
        per_device_train_batch_size=len(packed),
        max_steps=1,
        use_cpu=DEVICE == "cpu",
        save_strategy="no",
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(model, settings, Collator(five.release), packed)
    assert trainer.train().training_loss == pytest.approx(expected, abs=1e-4 if DEVICE == "cpu" else 2e-3)
