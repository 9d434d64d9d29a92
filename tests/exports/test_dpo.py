"""TRL's trainer takes the Parquet export as it is."""

import pytest

from tests.support import sentences

pytestmark = pytest.mark.slow


def test_dpo_on_the_export_raises_the_preference_for_the_chosen_answers(site, cli, tmp_path):
    import datasets
    import transformers
    import trl

    rows = [{"prompt": text, "chosen": "Gladly, here it is.", "rejected": "不知道"} for text in sentences(16)]
    site.write("data/teacher_math.jsonl", rows)
    tokenizer = transformers.AutoTokenizer.from_pretrained(site.build().tokenizer_path)
    cli("export", site.root, "--format", "parquet", "--out", tmp_path / "export")
    pairs = datasets.load_dataset(str(tmp_path / "export"), "preference", split="train", cache_dir=str(tmp_path))
    transformers.set_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer), hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2
    )
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path / "model")
    settings = trl.DPOConfig(
        str(tmp_path / "out"), max_steps=12, learning_rate=3e-3, logging_steps=1, use_cpu=True, bf16=False, report_to=[]
    )
    trainer = trl.DPOTrainer(str(tmp_path / "model"), args=settings, train_dataset=pairs, processing_class=tokenizer)
    trainer.train()
    margins = [step["rewards/margins"] for step in trainer.state.log_history if "rewards/margins" in step]
    assert abs(margins[0]) < 0.01 and margins[-1] > 0.5
