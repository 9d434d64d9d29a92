import pickle

import numpy as np
import pytest
import torch
from transformers import Trainer, TrainingArguments

from molecule_assets import MoleculeError
from molecule_assets.loaders import (
    Collator,
    DocumentDataset,
    RandomWindowDataset,
    WindowDataset,
    make_loaders,
    validation_sets,
)


@pytest.fixture
def counting(tmp_path):
    np.arange(1000, dtype="<u2").tofile(path := tmp_path / "count.bin")
    return path


def test_windows_are_consecutive_with_aligned_or_shifted_labels(counting):
    aligned, shifted = (WindowDataset(counting, 10, dtype="uint16", shift_labels=shift) for shift in (False, True))
    assert (len(aligned), len(shifted)) == (100, 99)
    assert aligned[-1]["input_ids"].tolist() == aligned[-1]["labels"].tolist() == list(range(990, 1000))
    assert [shifted[1][name].tolist() for name in ("input_ids", "labels")] == [list(range(10, 20)), list(range(11, 21))]
    assert len(pickle.dumps(aligned)) < 1000


def test_random_offsets_are_seeded_never_repeat_and_do_not_depend_on_workers(counting):
    def offsets(dataset, workers=0):
        return [row["input_ids"][0].item() for row in torch.utils.data.DataLoader(dataset, None, num_workers=workers)]

    dataset = RandomWindowDataset(counting, 10, dtype=np.uint16, num_samples=991)
    first = offsets(dataset)
    assert sorted(first) == list(range(991)) != first
    assert offsets(dataset, 2) == first
    dataset.set_epoch(1)
    assert (
        offsets(dataset) != first != offsets(RandomWindowDataset(counting, 10, dtype="uint16", num_samples=991, seed=1))
    )


def test_the_dtype_comes_from_the_manifest_or_must_be_given(five, counting):
    assert (
        WindowDataset(five.current / "math.bin", 8)[0]["input_ids"].tolist() == five.release.tokens("math")[:8].tolist()
    )
    with pytest.raises(MoleculeError, match="holds int32 ids, not uint16"):
        WindowDataset(five.current / "math.bin", 8, dtype="uint16")
    with pytest.raises(MoleculeError, match="does not say how wide"):
        WindowDataset(counting, 8)
    with pytest.raises(MoleculeError, match="has 1,000 tokens, and one window needs 2,000"):
        WindowDataset(counting, 2000, dtype="uint16")
    with pytest.raises(MoleculeError, match=r"no such \.bin"):
        WindowDataset(counting.with_name("gone.bin"), 8, dtype="uint16")


def test_a_document_row_has_no_labels_on_padding_even_when_pad_is_eos(tmp_path, five):
    np.array([5, 6, 1, 7, 8, 9, 5, 6, 1, 4], "<i4").tofile(path := tmp_path / "a.bin")
    rows = [
        {name: values.tolist() for name, values in row.items()}
        for row in DocumentDataset(path, 5, dtype="int32", eos_id=1)
    ]
    assert rows[0] == {"input_ids": [5, 6, 1, 1, 1], "attention_mask": [1, 1, 1, 0, 0], "labels": [5, 6, 1, -100, -100]}
    assert [row["labels"] for row in rows[1:]] == [[7, 8, 9, 5, 6], [4, -100, -100, -100, -100]]
    documents = DocumentDataset(five.release, 200, domain="eq")
    assert len(documents) == len(five.texts("eq"))
    assert documents[2]["labels"][documents[2]["labels"] >= 0].tolist() == five.release.documents("eq")[2].tolist()


def test_training_shuffles_and_drops_a_short_batch_and_validation_does_neither(counting, five):
    train, val = make_loaders(counting, 10, val_source=counting, dtype="uint16", batch_size=8, val_batch_size=30)
    seen, checked = (torch.cat([batch["input_ids"][:, 0] for batch in loader]).tolist() for loader in (train, val))
    assert (len(set(seen)), checked, len(val)) == (96, list(range(0, 1000, 10)), 4)
    assert seen != sorted(seen)
    train, val = make_loaders(five.root, 8, domain="math", random=True, num_samples=40, batch_size=4)
    assert len(train) == 10
    assert next(iter(val))["input_ids"][0].tolist() == five.release.tokens("math", "val")[:8].tolist()


def test_each_domain_has_a_validation_set_or_a_warning(five):
    assert list(validation_sets(five.release, 8)) == five.release.domains
    with pytest.warns(UserWarning, match="Too little validation data.*math"):
        assert "math" not in validation_sets(five.release, 300)


def test_a_model_trained_through_the_trainer_counts_by_ones(tmp_path, tiny_model):
    (np.arange(4000) % 50).astype("<u2").tofile(path := tmp_path / "count.bin")
    model, data = tiny_model(50), RandomWindowDataset(path, 16, dtype="uint16")
    settings = TrainingArguments(
        tmp_path, max_steps=120, learning_rate=3e-3, use_cpu=True, save_strategy="no", disable_tqdm=True
    )
    trainer = Trainer(model, settings, Collator(), data, {"counting": WindowDataset(path, 16, dtype="uint16")})
    trainer.train()
    assert trainer.evaluate()["eval_counting_loss"] < 0.5
    assert model.eval().generate(torch.tensor([[7, 8]]), max_new_tokens=4, do_sample=False).tolist() == [
        [7, 8, 9, 10, 11, 12]
    ]
