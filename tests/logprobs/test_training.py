"""`logprobs=True` and `distillation_loss`."""

import pickle
from itertools import islice

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from molecule_assets import MoleculeError
from molecule_assets.loaders import (
    Collator,
    MixedDataset,
    MixedTokenDataset,
    SFTDataset,
    distillation,
    distillation_loss,
)
from tests.logprobs.teachers import batches_of, logits_of


@pytest.mark.parametrize("layout", ["flat", "segments"])
def test_the_teacher_has_no_loss_against_itself_and_a_large_one_when_shifted(scored, small_chunks, layout):
    scored.write("data/raw/math/a.jsonl", [f"{n} " + "stone " * (n % 9) for n in range(300)])
    scored.configure(tables=f'[release]\nlayout = "{layout}"')
    for name, batch in batches_of(scored.build(), length=36).items():
        logits = logits_of(scored.model, batch)
        assert distillation_loss(logits, batch) < 0.001 and distillation_loss(logits.roll(1, 1), batch) > 1, name


def test_a_row_that_is_cut_on_the_left_keeps_each_token_s_distribution(scored):
    row = SFTDataset(scored.build(), logprobs=True)[0]
    batch = Collator(max_length=10, truncate="left")([row])
    assert all(torch.equal(batch[name][0], values[-10:]) for name, values in row.items())


def test_a_resumed_loader_and_its_workers_give_the_same_distributions(scored):
    release = scored.build()
    for mix in (
        MixedTokenDataset(release, 32, logprobs=True),
        MixedDataset(SFTDataset(release, logprobs=True), {"math": 1}),
    ):
        loader = mix.loader(2)
        list(islice(loader, 3))
        resumed = pickle.loads(pickle.dumps(mix)).loader(2, num_workers=1)
        resumed.load_state_dict(loader.state_dict())
        expected, found = next(iter(loader)), next(iter(resumed))
        assert "teacher_ids" in found and all(torch.equal(found[name], expected[name]) for name in expected)


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_the_loss_and_its_gradient_are_the_formula_s(scored, monkeypatch, share):
    monkeypatch.setattr(distillation, "LOGITS_AT_ONCE", 3000)
    batch = Collator()(list(SFTDataset(scored.build(), logprobs=True))[:3])
    logits = torch.randn(*batch["labels"].shape, 424, dtype=torch.float64, requires_grad=True)
    is_labelled = batch["labels"][:, 1:] != -100
    q = logits[:, :-1][is_labelled].softmax(-1)
    top = q.gather(1, batch["teacher_ids"][:, 1:][is_labelled].long())
    student = torch.cat([top, 1 - top.sum(1, keepdim=True)], 1)
    teacher = torch.cat([batch["teacher_probs"], batch["teacher_rest"][..., None]], -1)[:, 1:][is_labelled].double()
    divergence = torch.nn.functional.kl_div(
        student.log(), teacher / teacher.sum(1, keepdim=True), reduction="batchmean"
    )
    expected = (1 - share) * divergence + share * torch.nn.functional.nll_loss(
        q.log(), batch["labels"][:, 1:][is_labelled]
    )
    loss = distillation_loss(logits, batch, cross_entropy=share)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    gradients = [torch.autograd.grad(3 * value, logits)[0] for value in (loss, expected)]
    assert torch.allclose(*gradients, atol=1e-7)


def test_the_gradient_from_draws_is_unbiased(scored):
    """A student with one distribution for all places has, in expectation, the gradient q less the teacher's mean."""
    scored.write("data/teacher_math.jsonl", [{"prompt": f"{n}", "response": "river stone " * 9} for n in range(150)])
    scored.configure("draws = 20", top="val_fraction = 0")
    release = scored.build()
    batch = Collator()(list(SFTDataset(release, logprobs=True)))
    weights = torch.zeros(release.vocab_size, requires_grad=True)
    distillation_loss(weights.expand(*batch["labels"].shape, -1), batch).backward()
    teacher = logits_of(scored.model, batch)[:, :-1, : release.vocab_size][batch["labels"][:, 1:] != -100].softmax(-1)
    error = weights.grad - (weights.softmax(0) - teacher.mean(0))
    deviations = error / ((teacher * (1 - teacher)).sum(0) / 20).sqrt() * len(teacher)
    assert deviations.abs().max() < 5 and 0.8 < deviations.square().mean() < 1.25


def test_no_float32_copy_of_the_logits_is_made(scored, monkeypatch):
    monkeypatch.setattr(distillation, "LOGITS_AT_ONCE", 10_000)
    batch = Collator()(list(SFTDataset(scored.build(), logprobs=True)))
    logits = torch.randn(*batch["labels"].shape, 2000, dtype=torch.bfloat16, requires_grad=True)
    sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **(options or {}))
            if getattr(result, "dtype", None) == torch.float32:
                sizes.append(result.numel())
            return result

    with Watch():
        distillation_loss(logits, batch, cross_entropy=0.5).backward()
    assert max(sizes) < logits.numel() / 20 and logits.grad.isfinite().all() and logits.grad.any()


def test_a_very_sure_student_and_a_batch_with_no_label_give_finite_gradients(scored):
    batch = Collator()([SFTDataset(scored.build(), logprobs=True)[0]])
    logits = (300 * logits_of(scored.model, batch)).requires_grad_()
    for labels in (batch["labels"], torch.full_like(batch["labels"], -100)):
        loss = distillation_loss(logits, batch | {"labels": labels})
        assert loss.isfinite() and torch.autograd.grad(loss, logits)[0].isfinite().all()


def test_what_cannot_work_says_why(scored):
    scored.recipe((scored.root / "molecule.toml").read_text().replace('["sft", "bin"]', '["sft"]'))
    release = scored.build()
    with pytest.raises(MoleculeError, match=r'shards = \["sft", "bin"\]'):
        MixedTokenDataset(release, 16, logprobs=True)
    plain, batch = (Collator()([SFTDataset(release, logprobs=wanted)[0]]) for wanted in (False, True))
    logits = logits_of(scored.model, batch)
    for given, message in [
        ((logits, plain), "logprobs=True"),
        ((logits[:, 1:], batch), "unshifted"),
        ((logits[..., :9], batch), "vocab_size"),
    ]:
        with pytest.raises(MoleculeError, match=message):
            distillation_loss(*given)
