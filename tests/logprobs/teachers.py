"""Teachers to score with: a tiny one with random weights, and a stand-in for vLLM that a real model backs."""

import torch
from aiohttp import web
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, GPT2Config, LlamaConfig

from molecule_assets.loaders import Collator, MixedDataset, MixedTokenDataset, PackedDataset, SFTDataset

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def save_tiny_teacher(folder, tokenizer_folder, config_class=LlamaConfig, padding=24, seed=0, **settings):
    """Its weights are large, so that it is as sure of itself as a trained one is."""
    tokenizer = Tokenizer.from_file(str(tokenizer_folder / "tokenizer.json"))
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 512}
    if config_class is not GPT2Config:
        sizes |= {"intermediate_size": 32, "num_key_value_heads": 2}
    no_tokens = {"bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
    config = config_class(
        vocab_size=tokenizer.get_vocab_size() + padding,
        initializer_range=0.4,
        tie_word_embeddings=False,
        **no_tokens | sizes | settings,
    )
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(config).eval()
    model.save_pretrained(folder)
    for file in tokenizer_folder.iterdir():
        if file.name != "generation_config.json":
            (folder / file.name).write_bytes(file.read_bytes())
    return model


def logits_of(model, batch):
    with torch.no_grad():
        return model(
            **{name: value for name, value in batch.items() if not name.startswith(("teacher", "labels"))}
        ).logits


def as_vllm(model, tokenizer, most=20):
    """A stand-in's `reply`, after vLLM's CompletionResponse and Logprob."""

    def reply(body, request):
        ids, k = body["prompt"], body["prompt_logprobs"]
        if k > most:
            message = f"Requested prompt logprobs of {k}, which is greater than max allowed: {most}"
            return web.json_response(
                {"error": {"message": message, "type": "BadRequestError", "code": 400}}, status=400
            )
        with torch.no_grad():
            logprobs = model(torch.tensor([ids])).logits[0, :-1].log_softmax(-1)
        entries = [None]
        for row, real in zip(logprobs, ids[1:], strict=True):
            entries.append(
                {
                    str(token): {
                        "logprob": max(row[token].item(), -9999.0),
                        "rank": int((row > row[token]).sum()) + 1,
                        "decoded_token": tokenizer.decode([token], skip_special_tokens=False),
                    }
                    for token in [real, *row.topk(k).indices.tolist()]
                }
            )
        choice = {"index": 0, "text": ".", "logprobs": None, "finish_reason": "length", "prompt_logprobs": entries}
        usage = {"prompt_tokens": len(ids), "completion_tokens": 1, "total_tokens": len(ids) + 1}
        return {
            "id": "cmpl-1",
            "object": "text_completion",
            "model": body["model"],
            "choices": [choice],
            "usage": usage,
        }

    return reply


def whole_documents(batch, eos_id):
    """The batch without labels on the document that each window opens in, whose start the student does not see."""
    is_eos = batch["input_ids"] == eos_id
    return batch | {"labels": batch["labels"].masked_fill(is_eos.cumsum(1) - is_eos.long() == 0, -100)}


def batches_of(release, length, window=128, pad_to=400):
    """A batch of each kind, for which the student sees what the teacher saw."""
    examples = SFTDataset(release, logprobs=True)
    packed = PackedDataset(SFTDataset(release), pad_to, logprobs=True)
    windows = {
        shift: next(
            iter(MixedTokenDataset(release, window, position_ids=True, shift_labels=shift, logprobs=True).loader(4))
        )
        for shift in (False, True)
    }
    return {
        "plain": Collator(release, pad_to=pad_to)([examples[0], examples[len(examples) - 1]]),
        "packed": Collator(release)([packed[0], packed[len(packed) - 1]]),
        "truncated": Collator(release, max_length=length, truncate="right")([examples[1], examples[2], examples[3]]),
        "mixed": next(iter(MixedDataset(SFTDataset(release), {"math": 1}, logprobs=True).loader(3))),
        "windowed": whole_documents(windows[False], release.eos_id),
        "windowed, with shift_labels": whole_documents(windows[True], release.eos_id),
    }
