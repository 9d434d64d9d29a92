"""SmolLM2-135M-Instruct as the teacher, on English and Chinese."""

import re

import pytest
import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

from molecule_assets.loaders import Collator, SFTDataset, distillation_loss
from tests.guides.runner import run_guide
from tests.logprobs.teachers import SMOL, as_vllm, batches_of, logits_of
from tests.support import hub

pytestmark = pytest.mark.slow
TALKS = {
    "English": [
        ("Why is the sky blue?", "Air scatters blue light far more than red light, so blue reaches us from all sides."),
        ("What is 12 times 4?", "Ten fours are 40 and two fours are 8, so it is 48."),
        ("Name a river in Egypt.", "The Nile flows north through Egypt and into the Mediterranean Sea."),
        ("How do I boil an egg?", "Put it in boiling water for about eight minutes, and then cool it."),
        ("What is a noun?", "A noun is a word that names a person, a place, a thing or an idea."),
    ],
    "Chinese": [
        ("天为什么是蓝的？", "空气散射蓝光比红光多，所以天看起来是蓝的。"),
        ("十二乘四是多少？", "十二乘四等于四十八。"),
        ("中国最长的河是哪条？", "中国最长的河是长江。"),
        ("怎样煮鸡蛋？", "把鸡蛋放进开水里，煮八分钟。"),
        ("什么是名词？", "名词是表示人或事物的词。"),
    ],
}


@pytest.fixture(scope="module")
def model():
    return AutoModelForCausalLM.from_pretrained(hub(SMOL), dtype=torch.float32).eval()


def project(site, rows, source=f'model = "{SMOL}"', more=""):
    site.write("data/teacher_math.jsonl", [{"prompt": prompt, "response": answer} for prompt, answer in rows])
    site.recipe(f'val_fraction = 0\n[domains.math]\n[tokenizer]\npath = "{SMOL}"\n[logprobs]\n{source}\n{more}')


@pytest.mark.parametrize("language", TALKS)
def test_it_has_no_loss_against_itself_and_a_large_one_when_shifted(site, model, language):
    project(site, TALKS[language], more='shards = ["sft", "bin"]')
    release = site.build()
    for name, batch in batches_of(release, length=55, window=96, pad_to=160).items():
        logits = logits_of(model, batch)
        assert distillation_loss(logits, batch) < 0.01 and distillation_loss(logits.roll(1, 1), batch) > 1, name
    fit = release.contents.logprobs.fits["math"]["sft"]
    assert fit.mean(fit.loss) < 3.5 and fit.mean(min(fit.loss_on_next, fit.loss_on_previous)) > 7


def test_a_server_that_it_backs_gives_the_same_values(site, model, teacher):
    def stored():
        return Collator()(list(SFTDataset(site.build(), logprobs=True)))

    rows = TALKS["English"][:2] + TALKS["Chinese"][:2]
    project(site, rows, more="top_k = 20")
    local = stored()
    teacher.reply = as_vllm(model, Tokenizer.from_pretrained(SMOL))
    project(site, rows, 'teacher = "r1"', f'[teachers.r1]\nurl = "{teacher.url}"\nmodel = "{SMOL}"')
    served = stored()
    assert len(teacher.bodies) == 4 and torch.equal(served["teacher_ids"], local["teacher_ids"])
    # A value that lies between two levels may fall on either.
    assert torch.allclose(served["teacher_probs"], local["teacher_probs"], rtol=0.07, atol=0)
    assert (served["teacher_probs"] == local["teacher_probs"]).float().mean() > 0.99
    # A server's rest is what its values leave of 1, and in float32 a whole distribution's sum is about 1e-5 out.
    assert torch.allclose(served["teacher_rest"], local["teacher_rest"], rtol=0.07, atol=3e-5)


def test_the_guide_s_loop_and_trainer_learn_from_it(tmp_path):
    hub(SMOL)
    not_run = ["pip install", "python examples/distil_tiny.py"]  # that measurement takes eight minutes
    printed = run_guide("logprobs", tmp_path, not_run=not_run)
    assert "loss of HuggingFaceTB" in printed and "its likeliest" in printed
    *losses, before, after = map(float, re.findall(r"(?m)^(?:loss|before|after) ([\d.]+)$", printed))
    assert len(losses) == 20 and losses[-1] < losses[0] - 0.5 and after < before
