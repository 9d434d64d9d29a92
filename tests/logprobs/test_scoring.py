"""What is stored is the teacher's distribution of each token, and each record is scored once."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from transformers import Gemma2Config, GPT2Config, GraniteConfig

from molecule_assets import MoleculeError, open_release
from molecule_assets.distilling.logprobs import local
from molecule_assets.engine.workers import LocalWorkers
from molecule_assets.loaders import Collator, MixedTokenDataset, SFTDataset, distillation_loss
from molecule_assets.release.distributions import LogprobForm
from molecule_assets.release.verify import verify_release
from tests.logprobs.teachers import logits_of, save_tiny_teacher
from tests.support import Site, sentences


def windows_scored(site):
    return site.steps["teacher_logprobs"]["math"].parts_made


def true_probs(model, ids):
    with torch.no_grad():
        return model(torch.tensor([ids.tolist()])).logits[0].softmax(-1)


def assert_is_the_top(row, position, truth, vocab_size):
    ids, probs = row["teacher_ids"][position].long(), row["teacher_probs"][position]
    assert truth[ids].min() >= truth[:vocab_size].topk(len(ids)).values[-1] * 0.999
    assert torch.allclose(probs, truth[ids], rtol=0.035, atol=2e-7)
    assert row["teacher_rest"][position] == pytest.approx(1 - truth[ids].sum().item(), rel=0.035, abs=1e-6)


@pytest.mark.parametrize(
    ("config", "settings"),
    [
        (GPT2Config, {}),
        (Gemma2Config, {"final_logit_softcapping": 3.0, "head_dim": 16}),
        (GraniteConfig, {"logits_scaling": 2.0}),
    ],
)
def test_a_labelled_token_has_the_model_s_own_top_k_and_no_other_has_any(scored, trained_tokenizer, config, settings):
    model = save_tiny_teacher(scored.root / "teacher", trained_tokenizer, config, **settings)
    release = scored.build()
    losses = []
    for split in ("train", "val"):
        for row in SFTDataset(release, split, logprobs=True):
            truth = true_probs(model, row["input_ids"])
            assert torch.equal(row["teacher_probs"].any(-1), row["labels"] != -100)
            for position in (row["labels"] != -100).nonzero().flatten().tolist():
                assert_is_the_top(row, position, truth[position - 1], release.vocab_size)
                losses.append(-truth[position - 1, row["labels"][position]].log())
    fit = release.contents.logprobs.fits["math"]["sft"]
    assert (fit.tokens, fit.loss) == (len(losses), pytest.approx(sum(losses).item(), rel=1e-4))


def test_a_document_longer_than_the_context_is_scored_in_overlapping_windows(scored):
    scored.write("data/raw/code/a.jsonl", sentences(1, 2, words=100))
    scored.configure("context = 32", top="val_fraction = 0")
    release = scored.build()
    (ids,) = release.documents("code")
    row = MixedTokenDataset(release, len(ids), {"code": 1}, logprobs=True)[0]
    assert len(ids) > 100 and not row["teacher_probs"][0].any()
    for position in range(1, len(ids)):
        start = 0 if position < 32 else (position // 16 - 1) * 16
        assert_is_the_top(row, position, true_probs(scored.model, ids[start:position])[-1], release.vocab_size)


@pytest.mark.parametrize("form", ["top_k = 8", "draws = 20"])
def test_only_a_new_record_is_scored_again(scored, form, small_chunks, tmp_path):
    scored.write("data/raw/math/a.jsonl", sentences(90, 5))
    scored.configure(form)
    scored.build()
    assert windows_scored(scored) == 2 * 17 + 12 + 90
    changes = [
        {"top": 'val_fraction = 0.4\ndtype = "uint16"'},
        {"tables": '[release]\nlayout = "segments"'},
        {"tables": "[filter]\nmin_chars = 55"},
        {"tables": "[sft]\nmax_length = 2000"},
    ]
    for change in changes:
        scored.configure(form, **change)
        assert verify_release(scored.build()) == [] and windows_scored(scored) == 0
    (scored.root / "data/raw/math/a.jsonl").rename(scored.root / "data/raw/math/b.jsonl")
    scored.append("data/raw/math/b.jsonl", ["One more."])
    scored.build()
    assert windows_scored(scored) == 1
    clean = Site(shutil.copytree(scored.root, tmp_path / "clean", ignore=shutil.ignore_patterns("build")))
    clean.build()
    assert clean.files() == scored.files()


@pytest.mark.slow
def test_two_workers_give_the_same_bytes_as_one(scored, tmp_path):
    other = Site(shutil.copytree(scored.root, tmp_path / "other"))
    scored.build(LocalWorkers(1))
    other.build(LocalWorkers(2))
    assert other.files() == scored.files()


def test_other_weights_score_everything_again(scored, trained_tokenizer):
    scored.build()
    model = save_tiny_teacher(scored.root / "teacher", trained_tokenizer, seed=1)
    batch = Collator()(list(SFTDataset(scored.build(), logprobs=True)))
    assert distillation_loss(logits_of(model, batch), batch) < 0.001


def test_a_batch_is_halved_when_memory_runs_out(scored, monkeypatch):
    def at_most(rows):
        def embed(self, ids):
            if len(ids) > rows and ids.shape[1] > 4:
                raise torch.OutOfMemoryError
            return torch.nn.functional.embedding(ids, self.weight)

        monkeypatch.setattr(torch.nn.Embedding, "forward", embed)

    local.load_scorer.cache_clear()
    at_most(0)
    with pytest.raises(MoleculeError, match=r"out of memory on a single window.*Lower context"):
        scored.build()
    at_most(1)
    release = scored.build()
    assert any("ran short of memory" in notice for notice in scored.notices)
    monkeypatch.undo()
    batch = Collator()(list(SFTDataset(release, logprobs=True)))
    assert distillation_loss(logits_of(scored.model, batch), batch) < 0.001


def test_a_teacher_with_another_vocabulary_is_refused_with_the_line_that_mends_it(scored):
    recipe = (scored.root / "molecule.toml").read_text()
    scored.recipe(recipe.replace('path = "teacher"', "vocab_size = 400"))
    with pytest.raises(MoleculeError, match="is not the release's") as raised:
        scored.build()
    scored.recipe(recipe.replace('path = "teacher"', str(raised.value).splitlines()[-1]))
    assert scored.build().has_logprobs("sft")


def test_special_tokens_that_no_scored_record_has_are_no_other_vocabulary(scored):
    before = scored.build()
    recipe = (scored.root / "molecule.toml").read_text()
    scored.recipe(recipe.replace('path = "teacher"', 'path = "teacher"\nspecial_tokens = ["<|mine|>"]'))
    after = scored.build()
    assert after.vocab_size == before.vocab_size + 1 and after.contents.logprobs == before.contents.logprobs


def test_a_teacher_that_lacks_weights_is_refused(scored):
    config = json.loads((scored.root / "teacher/config.json").read_text())
    scored.write("teacher/config.json", json.dumps(config | {"num_hidden_layers": 2}))
    with pytest.raises(MoleculeError, match="lacks weights"):
        scored.build()


@pytest.mark.parametrize("shift", [-1, 1])
@pytest.mark.parametrize("form", ["top_k = 8", "draws = 20"])
def test_distributions_that_fit_the_tokens_beside_them_block_the_release(scored, monkeypatch, shift, form):
    reduced = local.Scorer._reduced

    def of_the_neighbours(self, output, hidden, window):
        targets = torch.from_numpy(window.ids.take(window.positions + shift, mode="clip"))
        self._logits = lambda *_: 20 * torch.nn.functional.one_hot(targets, 424).float()
        return reduced(self, output, hidden, window)

    monkeypatch.setattr(local.Scorer, "_reduced", of_the_neighbours)
    scored.configure(form)
    with pytest.raises(MoleculeError, match=r"is_aligned failed.*shifted by one"):
        scored.build()
    local.load_scorer.cache_clear()
    assert not (scored.root / "build/current").exists()


@pytest.mark.parametrize("vocab_size", [49_152, 151_665, 262_144])
def test_large_vocabularies_come_back_whole_and_stay_small(vocab_size):
    random = np.random.default_rng(0)
    ids = np.array([random.choice(vocab_size, 32, replace=False) for _ in range(50)])
    ids[0, 0] = vocab_size - 1
    probs = random.dirichlet(np.ones(33), 50)
    form = LogprobForm(vocab_size, top_k=32)
    rows = form.pack_top_k(ids, np.log(probs[:, :32]), np.log(probs[:, 32]))
    found, order = form.unpack_top_k(rows), np.argsort(ids, axis=1)
    assert rows.itemsize <= 100 and np.array_equal(found.ids, np.sort(ids, axis=1))
    assert np.allclose(found.probs, np.take_along_axis(probs, order, 1), rtol=0.035)

    drawn = np.where(random.random((50, 200)) < 0.8, ids[:, :1], random.integers(vocab_size, size=(50, 200)))
    form = LogprobForm(vocab_size, draws=200)
    found = form.unpack_draws(*form.pack_draws(drawn))
    for row in range(50):
        shares = np.bincount(found.ids[row], found.probs[row], vocab_size)
        assert np.allclose(shares, np.bincount(drawn[row], minlength=vocab_size) / 200)


@pytest.mark.parametrize("form", ["top_k = 8", "draws = 20"])
def test_verify_push_pull_export_and_show_cover_them(scored, cli, tmp_path, form):
    scored.configure(form)
    release = scored.build()
    rows = list(SFTDataset(release, logprobs=True))
    cli("push", scored.root, "--to", tmp_path / "bucket")
    cli("pull", tmp_path / "copy", "--from", tmp_path / "bucket", "--no-records")
    assert torch.equal(SFTDataset(tmp_path / "copy", logprobs=True)[3]["teacher_probs"], rows[3]["teacher_probs"])

    cli("export", scored.root, "--format", "parquet", "--out", tmp_path / "out")
    exported = Collator()(pq.read_table(tmp_path / "out/sft/train.parquet").to_pylist())
    assert exported.keys() == Collator()(rows).keys()
    assert all(torch.equal(values, exported[name]) for name, values in Collator()(rows).items())
    (document, *_) = pq.read_table(tmp_path / "out/tokens/train.parquet").to_pylist()
    assert len(document["teacher_ids"]) == len(document["input_ids"]) and any(document["teacher_probs"][-1])

    (shown, *_) = json.loads(cli("show", scored.root, "--sft", "--token", 0, "--json"))
    first = shown["alternatives"][0]
    assert first["position"] == (rows[0]["labels"] != -100).nonzero()[0]
    assert first["likeliest"][0][1] == pytest.approx(rows[0]["teacher_probs"][first["position"]].max().item(), rel=0.04)

    part = next((open_release(tmp_path / "copy").path / "logprobs").iterdir())
    part.chmod(0o644)
    part.write_bytes(part.read_bytes()[:-1] + b"\x7f")
    assert f"logprobs/{part.name}" in cli("verify", tmp_path / "copy", status=1)
