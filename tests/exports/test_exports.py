"""Each export is read back by the reader that it is meant for."""

import json
import os
import pickle
import re
import shlex
import shutil
from collections import Counter

import datasets
import numpy as np
import pytest
from tokenizers import Tokenizer

from molecule_assets import open_release
from molecule_assets.cli import main
from molecule_assets.exports import EXPORTS, nanogpt
from molecule_assets.exports import export as write_export
from molecule_assets.loaders import SFTDataset
from molecule_assets.release.manifest import NO_RECORDS_FILE, RECORDS_FOLDER
from molecule_assets.store.atomic import Draft
from tests.exports.samples import doc_blocks
from tests.support import ONE_DOMAIN, sentences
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
    monkeypatch.setattr(nanogpt, "BATCH_TOKENS", 777)
    out = export(five, "nanogpt", "--tokens", "60k")
    ids = np.memmap(out / f"{split}.bin", np.uint16, "r")
    written = [tuple(part.tolist()) for part in np.split(ids, np.flatnonzero(ids == 1) + 1)[:-1]]
    owner = {tuple(document): domain for domain in five.release.domains for document in documents(five, domain, split)}
    assert set(written) == set(owner)
    assert pickle.loads((out / "meta.pkl").read_bytes())["vocab_size"] == 340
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


def test_nanogpt_s_sample_script_can_spell_a_prompt_and_the_documented_change_gives_our_ids(five, export):
    out, prompt = export(five, "nanogpt"), "def river 42\n"
    meta, tokenizer = (
        pickle.loads((out / "meta.pkl").read_bytes()),
        Tokenizer.from_file(f"{out}/tokenizer/tokenizer.json"),
    )
    assert tokenizer.decode([meta["stoi"][character] for character in prompt]) == prompt
    assert "".join(meta["itos"][token] for token in tokenizer.encode(prompt).ids) == prompt
    assert sorted(meta["itos"]) == list(range(340))
    script = {"os": os, "meta_path": str(out / "meta.pkl")}
    exec(doc_blocks("nanoGPT", "python")[0], script)
    text, ids = five.texts("eq")[0], documents(five, "eq")[0][:-1]
    assert (script["encode"](text), script["decode"](ids)) == (ids, text)


def nanogpt_documents(folder, name):
    ids = np.memmap(folder / name, np.uint16, "r")
    return [tuple(part.tolist()) for part in np.split(ids, np.flatnonzero(ids == 1) + 1)[:-1]]


@pytest.mark.parametrize("layout", ["flat", "segments"])
def test_nanogpt_without_validation_data_leaves_what_val_bin_holds_out_of_train_bin(site, tmp_path, layout):
    site.recipe(
        f'{ONE_DOMAIN}[domains.code]\n[domains.eq]\n[tokenizer]\nvocab_size = 300\n[release]\nlayout = "{layout}"'
    )
    site.write("data/raw/math/a.jsonl", sentences(400))
    site.write("data/raw/code/a.jsonl", sentences(200) + sentences(50, 1))  # most are in math too
    site.write("data/raw/eq/a.jsonl", sentences(1, 2))
    site.release = site.build()
    notes = write_export(site.release, "nanogpt", tmp_path / "out")
    train, val = (set(nanogpt_documents(tmp_path / "out", name)) for name in ("train.bin", "val.bin"))
    by_domain = {domain: list(map(tuple, documents(site, domain))) for domain in site.release.domains}
    assert not train & val
    assert train | val == {document for own in by_domain.values() for document in own}
    assert set(by_domain["eq"]) <= train and val & set(by_domain["math"]) & set(by_domain["code"])
    held = sum(len(document) for own in by_domain.values() for document in own if document in val)
    assert 1024 < held < 1200 and (tmp_path / "out/val.bin").stat().st_size > 2 * 1024
    assert any(f"{held:,} tokens are in val.bin and not in train.bin" in note for note in notes)
    assert not any("leaves out" in note for note in notes)


def answered_four_times(site, layout="flat"):
    """Sixty prompts, each answered twice in each of two domains, and once with space around it."""
    site.recipe(f'{ONE_DOMAIN}[domains.code]\n[tokenizer]\nvocab_size = 300\n[release]\nlayout = "{layout}"')
    answers = iter(sentences(240))
    for domain, forms in {"math": ["Q{}?", "Q{}?"], "code": ["Q{}?", " Q{}?\n"]}.items():
        rows = [{"prompt": form.format(n), "response": next(answers)} for form in forms for n in range(60)]
        site.write(f"data/teacher_{domain}.jsonl", rows)
    return site.build()


@pytest.mark.parametrize("layout", ["flat", "segments"])
def test_nanogpt_without_validation_data_keeps_all_answers_to_a_prompt_on_one_side(site, tmp_path, layout):
    write_export(answered_four_times(site, layout), "nanogpt", out := tmp_path / "out")
    tokenizer = Tokenizer.from_file(f"{out}/tokenizer/tokenizer.json")
    train, val = (
        set(re.findall(r"Q(\d+)\?", tokenizer.decode(np.fromfile(out / name, np.uint16).tolist())))
        for name in ("train.bin", "val.bin")
    )
    assert val and not train & val and len(train | val) == 60


def test_nanogpt_of_a_copy_without_records_still_holds_whole_documents_out(site, tmp_path):
    copy = tmp_path / "copy"
    shutil.copytree(answered_four_times(site).path, copy, ignore=shutil.ignore_patterns(RECORDS_FOLDER))
    copy.chmod(0o755)
    (copy / NO_RECORDS_FILE).touch()
    write_export(open_release(copy), "nanogpt", tmp_path / "out")
    train, val = (set(nanogpt_documents(tmp_path / "out", name)) for name in ("train.bin", "val.bin"))
    assert val and not train & val and len(train | val) == 240


def test_nanogpt_of_a_few_sentences_holds_one_out_and_names_the_block_size(site, tmp_path):
    site.write("data/teacher_math.jsonl", sentences(5))
    notes = " ".join(write_export(site.build(), "nanogpt", tmp_path / "out"))
    train, (val,) = (nanogpt_documents(tmp_path / "out", name) for name in ("train.bin", "val.bin"))
    assert len(train) == 4 and val not in train
    assert f"--block_size below {len(val)}" in notes


def test_nanogpt_of_one_long_document_holds_out_its_last_tenth(site, tmp_path):
    site.write("data/teacher_math.jsonl", sentences(1, words=3000))
    write_export(release := site.build(), "nanogpt", tmp_path / "out")
    train, val = (np.fromfile(tmp_path / f"out/{split}.bin", np.uint16).tolist() for split in ("train", "val"))
    assert train + val == release.tokens("math").tolist()
    assert len(val) == len(train + val) // 10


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


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("project", "folder"), [("five", "导出"), ("five", "my export"), ("wide", "out")])
def test_megatron_s_config_takes_the_blends_and_finds_each_split(request, tmp_path, project, folder):
    from megatron.core.datasets.blended_megatron_dataset_config import BlendedMegatronDatasetConfig
    from megatron.core.datasets.indexed_dataset import IndexedDataset
    from megatron.core.datasets.utils import get_blend_from_list

    site, out = request.getfixturevalue(project), tmp_path / folder
    weights = {"math": 3, "code": 1} if project == "five" else {"math": 1}
    notes = write_export(site.release, "megatron", out, weights=weights)
    assert any("--per-split-data-args-path" in note for note in notes) == (" " in folder)
    arguments = json.loads((out / "blends.json").read_text())
    blends = [get_blend_from_list(arguments[split]) for split in ("train", "valid", "test")]
    config = BlendedMegatronDatasetConfig(random_seed=0, sequence_length=8, blend_per_split=blends)
    assert not config.mock and [bool(blend) for blend in config.blend_per_split] == [True, project == "five", False]
    for split, file, blend in zip(("train", "val"), ("blend.txt", "blend.val.txt"), blends, strict=False):
        if blend:
            words = (shlex.split if " " in folder else str.split)((out / file).read_text())
            assert get_blend_from_list(words) == blend
            for (domain, weight), prefix, share in zip(weights.items(), *blend, strict=True):
                dataset = IndexedDataset(prefix)  # which unmaps its rows when it is freed
                assert [ids.tolist() for ids in dataset[:]] == documents(site, domain, split)
                assert share == weight / sum(weights.values())


@pytest.mark.parametrize("option", [("--weights", "eq=1"), ("--tokens", "2k")])
@pytest.mark.parametrize("name", EXPORTS)
def test_an_option_changes_the_export_or_is_refused(five, tmp_path, capsys, name, option):
    def run(*options):
        out = tmp_path / "out"
        status = main(["export", str(five.root), "--format", name, "--out", str(out), "--overwrite", *options])
        return None if status else {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}

    plain, with_option = run(), run(*option)
    assert (plain and with_option != plain) or name == "verl"  # which needs golds
    assert with_option or f"{option[0]} applies only to nanogpt" in capsys.readouterr().err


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
        assert "overlaps a project" in cli(
            "export", five.root, "--format", "parquet", "--out", place, "--overwrite", status=1
        )


def test_load_dataset_does_not_give_an_earlier_export_s_rows_from_its_cache(site, tmp_path):
    out, cache = tmp_path / "out", tmp_path / "cache"
    for texts in (sentences(3), sentences(5, 1)):
        site.write("data/teacher_math.jsonl", texts)
        write_export(site.build(), "parquet", out, overwrite=True)
        rows = datasets.load_dataset(str(out), "text", split="train", cache_dir=str(cache))
        assert sorted(rows["text"]) == sorted(texts)
