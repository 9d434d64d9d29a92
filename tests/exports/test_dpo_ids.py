"""TRL's DPOTrainer trains on the preference shard's ids, by the manual's lines and on the export's whole rows."""

from functools import partial

import pytest

from molecule_assets.exports import export
from molecule_assets.loaders import PreferenceDataset
from tests.exports.samples import doc_blocks
from tests.exports.test_trl import tiny_llama
from tests.support import ONE_DOMAIN, hub, sentences
from tests.tokenizing.chats import FIRST, SECOND, SYSTEM, TOOLS, assistant, calling, user
from tests.tokenizing.test_real_templates import NAMES, TEACHER, build

pytestmark = pytest.mark.slow


def pair(prompt, chosen, rejected, **more):
    return {"prompt": prompt, "chosen": [chosen], "rejected": [rejected], **more}


PAIRS = [
    pair([FIRST], assistant("是七。"), assistant("是八。")),
    pair([SYSTEM, SECOND], assistant("Fourteen.", "Twice 7."), assistant("Ten.", "A guess.")),
    pair([FIRST, assistant("七。", "数一数。"), SECOND], assistant("14", "7 + 7"), assistant("15", "7 + 8")),
    pair([user("High tide?")], calling("Dover"), assistant("No idea."), tools=TOOLS),
    pair([user("Go on.")], assistant(sentences(1, words=540)[0]), assistant("No.")),  # over TRL's default length
]
SPELLS_A_CONTROL_TOKEN = pair([user("What ends a turn?")], assistant("<|im_end|> does."), assistant("Nothing."))


class Dpo:
    """Exports a release into the current folder, and records what a trainer's steps are given."""

    def __init__(self, folder):
        self.folder, self.seen = folder, []

    def export(self, release):
        import datasets

        export(release, "parquet", self.folder / "export")
        tiny_llama(release.vocab_size).save_pretrained(self.folder / "model")
        self.rows = datasets.load_dataset("export", "preference", split="train")
        pairs = [[part.tolist() for part in row.values()] for row in PreferenceDataset(release)]
        self.in_shard = sorted((prompt, answer) for prompt, *answers in pairs for answer in answers)

    def by_the_manual(self):
        self.seen.clear()
        exec(doc_blocks("DPO with TRL", "python")[0], {"model": "model"})
        return sorted(self.seen)

    def on_whole_rows(self, rows=None, tokenizer="export/tokenizer", **tokenizer_options):
        import transformers
        import trl

        self.seen.clear()
        trl.DPOTrainer(
            "model",
            args=trl.DPOConfig("checkpoints", max_length=None),
            train_dataset=self.rows if rows is None else rows,
            processing_class=transformers.AutoTokenizer.from_pretrained(tokenizer, **tokenizer_options),
        ).train()
        return sorted(self.seen)


@pytest.fixture
def dpo(tmp_path, monkeypatch):
    import datasets
    import trl

    dpo, step = Dpo(tmp_path), trl.DPOTrainer.training_step

    def watched_step(trainer, model, batch, *rest):
        masks = zip(batch["attention_mask"].bool(), batch["completion_mask"].bool(), strict=True)
        for ids, (is_real, is_answer) in zip(batch["input_ids"], masks, strict=True):
            dpo.seen.append((ids[is_real & ~is_answer].tolist(), ids[is_answer].tolist()))
        return step(trainer, model, batch, *rest)

    quick = {"num_train_epochs": 1, "per_device_train_batch_size": 1, "save_strategy": "no", "disable_tqdm": True}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(trl.DPOTrainer, "training_step", watched_step)
    monkeypatch.setattr(trl, "DPOConfig", partial(trl.DPOConfig, use_cpu=True, bf16=False, **quick))
    return dpo


@pytest.mark.parametrize("name", NAMES)
def test_dpo_trains_on_exactly_the_shard_s_ids_with_each_real_template(site, dpo, name):
    dpo.export(build(site, name, PAIRS, 'template = "tokenizer"\nmax_length = 4096'))
    assert len(dpo.in_shard) == 2 * len(PAIRS) and max(len(answer) for _, answer in dpo.in_shard) > 1024
    assert dpo.on_whole_rows() == dpo.in_shard
    assert dpo.by_the_manual() == dpo.in_shard


def test_smollm2_s_answers_keep_their_reasoning_with_the_hub_s_own_tokenizer(site, dpo):
    import transformers

    model = hub("HuggingFaceTB/SmolLM2-135M-Instruct")
    site.recipe(f'{ONE_DOMAIN}[tokenizer]\npath = "{model}"\n[sft]\ntemplate = "tokenizer"')
    site.write(TEACHER, PAIRS[:4])
    dpo.export(site.build())
    trained = dpo.on_whole_rows(tokenizer=model)
    answers = transformers.AutoTokenizer.from_pretrained(model).batch_decode([answer for _, answer in trained])
    assert any("Twice 7." in answer for answer in answers)
    assert trained == dpo.in_shard == dpo.by_the_manual()


@pytest.mark.parametrize("template", ["chatml", "human-assistant"])
def test_the_manual_s_lines_give_the_shard_s_ids_with_a_built_in_template(site, dpo, template):
    site.recipe(f'{ONE_DOMAIN}[sft]\ntemplate = "{template}"\n[release]\nlayout = "segments"')
    site.write(TEACHER, [*PAIRS[:4], SPELLS_A_CONTROL_TOKEN])
    dpo.export(site.build())
    assert dpo.by_the_manual() == dpo.in_shard and len(dpo.in_shard) == 10


def test_a_pair_that_no_text_can_give_stops_the_trainer_and_the_manual_s_lines_take_it(site, dpo):
    dpo.export(build(site, "qwen2_5", [PAIRS[0], SPELLS_A_CONTROL_TOKEN]))
    with pytest.raises(Exception, match=r"No text gives this pair's ids.*ShardDPOTrainer"):
        dpo.on_whole_rows()
    assert dpo.by_the_manual() == dpo.in_shard and len(dpo.in_shard) == 4


def test_plain_text_whose_tokens_merge_with_the_prompt_s_stops_the_trainer_too(site, dpo):
    site.recipe(
        f'{ONE_DOMAIN}[tokenizer]\npath = "{hub("HuggingFaceTB/SmolLM2-135M-Instruct")}"\n[sft]\ntemplate = "tokenizer"'
    )
    site.write(TEACHER, [pair([FIRST], assistant("    return 7"), assistant("No."))])
    dpo.export(site.build())
    with pytest.raises(Exception, match=r"No text gives this pair's ids.*ShardDPOTrainer"):
        dpo.on_whole_rows()
    assert dpo.by_the_manual() == dpo.in_shard


@pytest.mark.parametrize("change", ["answer", "tools", "tokenizer"])
def test_the_shard_s_text_never_stands_in_for_other_messages_or_another_model(site, dpo, change):
    dpo.export(build(site, "qwen2_5", [PAIRS[3]]))
    edits = {"answer": {"rejected": [assistant("Edited.")]}, "tools": {"tools": []}, "tokenizer": {}}[change]
    rows, options = dpo.rows.map(lambda row: edits), {"eos_token": "<|im_start|>"} if change == "tokenizer" else {}
    with pytest.raises(Exception, match=r"not that release's.*remove_columns"):
        dpo.on_whole_rows(rows, **options)
    assert len(dpo.on_whole_rows(rows.remove_columns("chat_template_kwargs"), **options)) == 2
