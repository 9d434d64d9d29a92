"""TRL's trainers on the Parquet export. The lines of docs/trainers.md are run as they stand."""

import shlex
from functools import partial

import pytest
from tokenizers import Tokenizer

from molecule_assets.loaders import SFTDataset
from tests.exports.samples import CONVERSATIONS, PAIR, doc_blocks
from tests.support import Site, sentences, shared

pytestmark = pytest.mark.slow


def tiny_llama(vocab_size):
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=vocab_size, hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=1
    )
    return transformers.LlamaForCausalLM(config)


@pytest.mark.parametrize("val_fraction", [0, 0.3])
def test_sft_trainer_takes_a_step_on_exactly_our_ids_and_labels(tmp_path, monkeypatch, cli, val_fraction):
    import datasets
    import torch
    import trl

    site = Site(tmp_path / "my_project")
    site.recipe(
        f'val_fraction = {val_fraction}\n[domains.math]\nteacher = [{{ path = "data/a.jsonl", use = "train" }}, '
        '"data/b.jsonl"]\n[tokenizer]\nvocab_size = 300\n[sft]\nmax_length = 4096'
    )
    site.write("data/a.jsonl", [*CONVERSATIONS, {"prompt": "Go on.", "response": sentences(1, words=500)[0]}])
    site.write("data/b.jsonl", [{"prompt": text, "response": "Yes."} for text in sentences(12)])
    release = site.build()
    ours = [(row["input_ids"].tolist(), row["labels"].tolist()) for row in SFTDataset(release)]
    assert max(len(ids) for ids, _ in ours) > trl.SFTConfig.max_length

    model, seen, step = tiny_llama(release.vocab_size), [], trl.SFTTrainer.training_step
    before = model.lm_head.weight.detach().clone()

    def watched_step(trainer, model, batch, *rest):
        for ids, labels, mask in zip(batch["input_ids"], batch["labels"], batch["attention_mask"].bool(), strict=True):
            seen.append((ids[mask].tolist(), labels[mask].tolist()))
            assert (labels[~mask] == -100).all()
        return step(trainer, model, batch, *rest)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(trl.SFTTrainer, "training_step", watched_step)
    monkeypatch.setattr(trl, "SFTConfig", partial(trl.SFTConfig, use_cpu=True, bf16=False, num_train_epochs=1))
    cli(*shlex.split(doc_blocks("TRL", "sh")[0])[1:])
    exec(doc_blocks("TRL", "python")[0], script := {"model": model})

    assert sorted(seen) == sorted(ours)
    assert model.lm_head.weight.isfinite().all() and not torch.equal(model.lm_head.weight, before)
    held_out = script["trainer"].eval_dataset
    assert [row["labels"] for row in held_out or []] == [row["labels"].tolist() for row in SFTDataset(release, "val")]
    assert bool(held_out) == bool(val_fraction)


def test_dpo_trainer_gives_the_template_a_pair_s_tools_calls_and_reasoning(site, tmp_path, cli):
    import datasets
    import transformers
    import trl

    site.write("data/teacher_math.jsonl", [{"prompt": "Hello.", "chosen": "Hi.", "rejected": "No."}, PAIR])
    template = shared("templates/qwen3.jinja").read_text()
    tokenizer = transformers.AutoTokenizer.from_pretrained(site.build().tokenizer_path, chat_template=template)
    cli("export", site.root, "--format", "parquet", "--out", tmp_path / "export")
    pairs = datasets.load_dataset(str(tmp_path / "export"), "preference", split="train", cache_dir=str(tmp_path))
    tiny_llama(len(tokenizer)).save_pretrained(tmp_path / "model")
    settings = trl.DPOConfig(str(tmp_path / "out"), use_cpu=True, bf16=False, report_to=[])
    trainer = trl.DPOTrainer(str(tmp_path / "model"), args=settings, train_dataset=pairs, processing_class=tokenizer)
    row = trainer.train_dataset[1]
    for side in ("chosen", "rejected"):
        expected = tokenizer.apply_chat_template(PAIR["prompt"] + PAIR[side], tools=PAIR["tools"], tokenize=False)
        assert tokenizer.decode(row["prompt_ids"] + row[f"{side}_ids"]) == expected


def test_grpo_trainer_takes_a_step_with_check_answer_as_its_reward(tmp_path, monkeypatch, cli):
    import datasets
    import torch
    import trl

    site = Site(tmp_path / "my_project")
    site.recipe('val_fraction = 0\n[domains.math]\n[tokenizer]\nvocab_size = 300\n[select]\nverify = "math"')
    answered = [{"prompt": text, "response": "The answer is 7.", "gold": "7"} for text in sentences(2)]
    site.write("data/teacher_math.jsonl", [*answered, {"prompt": "What is 3 + 4?", "gold": "7"}, {"prompt": "Why?"}])
    release = site.build()
    model = tiny_llama(release.vocab_size)
    before = model.lm_head.weight.detach().clone()
    # A model with random weights would earn nothing, so it may write only a right digit or a wrong one.
    tokenizer = Tokenizer.from_file(str(release.tokenizer_path / "tokenizer.json"))
    others = sorted(set(range(release.vocab_size)) - {tokenizer.token_to_id(digit) for digit in "78"})
    small = {"max_steps": 1, "max_completion_length": 1, "generation_kwargs": {"suppress_tokens": others}}

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(trl, "GRPOConfig", partial(trl.GRPOConfig, use_cpu=True, bf16=False, logging_steps=1, **small))
    cli(*shlex.split(doc_blocks("TRL", "sh")[0])[1:])
    exec(doc_blocks("RL with TRL", "python")[0], script := {"model": model})

    assert len(script["trainer"].train_dataset) == 3
    assert 0 < script["trainer"].state.log_history[0]["reward"] < 1
    assert not torch.equal(model.lm_head.weight, before)
