"""Each export is read back by the reader that it is meant for."""

import json
import pickle
from collections import Counter

import datasets
import numpy as np
import pytest

from molecule_assets.exports import nanogpt
from molecule_assets.loaders import SFTDataset
from molecule_assets.store.atomic import Draft
from tests.support import ONE_DOMAIN
from tests.tokenizing.test_tokenizer import word_tokenizer


@pytest.fixture
def export(cli, tmp_path):
    def run(site, name, *options, status=0):
        printed = cli("export", site.root, "--format", name, "--out", tmp_path / "out", *options, status=status)
        return printed if status else tmp_path / "out"

    return run


@pytest.fixture
def wide(site):
    word_tokenizer(site, ["?", "<end>", *(f"w{n}" for n in range(2, 70001))], eos_token="<end>")
    site.write("data/teacher_math.jsonl", ["w70000 w2", "w3"])
    site.recipe(ONE_DOMAIN + '[tokenizer]\npath = "mine"')
    site.release = site.build()
    return site


def documents(site, domain, split="train"):
    ids = site.release.tokens(domain, split)
    return [part.tolist() for part in np.split(ids, np.flatnonzero(ids == site.release.eos_id) + 1)[:-1]]


@pytest.mark.parametrize("split", ["train", "val"])
def test_nanogpt_holds_every_document_interleaved_at_the_weights(five, export, monkeypatch, split):
    monkeypatch.setattr(nanogpt, "STRETCH_TOKENS", 777)
    out = export(five, "nanogpt", "--tokens", "60k")
    ids = np.memmap(out / f"{split}.bin", np.uint16, "r")
    written = [tuple(part.tolist()) for part in np.split(ids, np.flatnonzero(ids == 1) + 1)[:-1]]
    owner = {tuple(document): domain for domain in five.release.domains for document in documents(five, domain, split)}
    assert set(written) == set(owner)
    assert pickle.loads((out / "meta.pkl").read_bytes()) == {"vocab_size": 340}
    assert (out / "tokenizer/tokenizer.json").read_bytes() == five.files()["tokenizer/tokenizer.json"]
    if split == "train":
        assert 60_000 <= len(ids) < 60_500
        first_part = Counter(owner[document] for document in written[:400] for _ in document)
        assert {d: 100 * count / first_part.total() for d, count in first_part.items()} == pytest.approx(
            five.release.weights, abs=1
        )


def test_nanogpt_of_one_domain_is_its_bin(five, export):
    assert (
        np.fromfile(export(five, "nanogpt", "--weights", "eq=1") / "train.bin", np.uint16).tolist()
        == five.release.tokens("eq").tolist()
    )


def test_nanogpt_refuses_an_id_over_16_bits_and_leaves_nothing(wide, export, tmp_path):
    assert "go up to 70,000" in export(wide, "nanogpt", status=1)
    assert [path.name for path in tmp_path.iterdir()] == ["project"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("project", ["five", "wide"])
def test_megatron_reads_each_domain(request, export, project):
    from megatron.core.datasets.indexed_dataset import IndexedDataset

    site = request.getfixturevalue(project)
    blend = (export(site, "megatron") / "blend.txt").read_text().split()
    for domain, share, prefix in zip(site.release.domains, blend[::2], blend[1::2], strict=True):
        dataset = IndexedDataset(prefix)
        assert [dataset[n].tolist() for n in range(len(dataset))] == documents(site, domain)
        assert dataset.document_indices.tolist() == list(range(len(dataset) + 1))
        assert float(share) == site.release.weights[domain] / sum(site.release.weights.values())


@pytest.mark.parametrize(("project", "width"), [("five", 2), ("wide", 4)])
def test_datatrove_reads_the_nanotron_files(request, export, project, width):
    from datatrove.utils.dataset import DatatroveFileDataset

    site = request.getfixturevalue(project)
    path, ids = export(site, "nanotron") / "train/math/math.ds", site.release.tokens("math")
    dataset = DatatroveFileDataset(str(path), seq_len=4, token_size=width, return_positions=True)
    assert [n for row in range(len(dataset)) for n in dataset[row]["input_ids"].tolist()] == ids[
        : len(ids) // 5 * 5
    ].tolist()
    assert np.fromfile(f"{path}.index", "<u8").tolist() == (np.flatnonzero(ids == 1) + 1).tolist()
    tokenizer, count, _ = path.with_suffix(".ds.metadata").read_text().split("\n")
    assert (tokenizer.rpartition("|")[2], int(count)) == (str(width), len(ids))


def test_load_dataset_reads_the_text_the_tokens_and_the_sft_rows(five, export, tmp_path):
    out, domains = str(export(five, "parquet")), five.release.domains
    tokens, text, sft = (
        datasets.load_dataset(out, name, cache_dir=tmp_path / "cache") for name in (None, "text", "sft")
    )
    assert tokens["validation"][:]["input_ids"] == [document for d in domains for document in documents(five, d, "val")]
    assert text["train"][:]["text"] == [document for d in domains for document in five.texts(d)]
    first = text["train"][0]
    source = json.loads((five.root / first["file"]).read_text().splitlines()[first["line"] - 1])
    assert [message["content"] for message in first["messages"]] == [source["prompt"], source["response"]]
    assert sft["train"][:]["labels"] == [row["labels"].tolist() for row in SFTDataset(five.release)]


def test_load_from_disk_reads_the_tokenized_rows(five, export):
    saved = datasets.load_from_disk(export(five, "datasets"))
    assert saved["train"][:]["input_ids"] == [document for d in five.release.domains for document in documents(five, d)]
    assert len(saved["sft_train"]) == len(SFTDataset(five.release))


def test_a_folder_is_never_overwritten_unasked_nor_by_a_failed_export(five, export, tmp_path, monkeypatch, cli):
    (mine := export(five, "megatron") / "mine.txt").write_text("mine")
    assert "--overwrite" in export(five, "nanogpt", status=1)
    with monkeypatch.context() as patch:
        patch.setattr(Draft, "commit", lambda *arguments: open("/dev/full", "wb", buffering=0).write(b"x"))  # noqa: SIM115
        assert "the disk is full" in export(five, "nanogpt", "--overwrite", status=1)
    assert mine.exists()
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    export(five, "nanogpt", "--overwrite")
    assert not mine.exists()
    for place in (five.root, five.root / "data", five.root / "build/x"):
        assert "overlaps the project" in cli(
            "export", five.root, "--format", "parquet", "--out", place, "--overwrite", status=1
        )
