import json
import os
import pickle
import shutil
import tracemalloc
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch

from molecule_assets import MoleculeError, open_release
from molecule_assets.loaders import MixedDataset, MixedTokenDataset, SFTDataset
from tests.support import REPOSITORY


def read(loader, steps):
    return torch.cat([batch["input_ids"] for batch in islice(loader, steps)])


def rows(mix, count):
    return torch.stack([mix[i]["input_ids"] for i in range(count)])


def test_the_default_weights_are_exact_in_every_ten_draws(five):
    mix = MixedTokenDataset(five.release, 16)
    for start in range(0, 20_000, 10):
        assert Counter(map(mix.domain_of, range(start, start + 10))) == {
            "general": 4,
            "math": 2,
            "code": 2,
            "reason": 1,
            "eq": 1,
        }


def test_an_epoch_is_every_window_of_the_bin_once(five):
    mix = MixedTokenDataset(five.root, 16, weights={"math": 1})
    ids = np.fromfile(five.current / "math.bin", "<i4")
    windows = ids[: len(ids) // 16 * 16].reshape(-1, 16).tolist()
    assert (
        sorted(row["input_ids"].tolist() for row in mix)
        == sorted(windows)
        != [row["input_ids"].tolist() for row in mix]
    )


@pytest.mark.parametrize(
    "options", [{}, *({"num_workers": 2, "multiprocessing_context": how} for how in ("fork", "spawn"))]
)
def test_workers_change_neither_the_batches_nor_the_state(five, options):
    mix = MixedTokenDataset(five.release, 16)
    loader = mix.loader(8, **options)
    assert torch.equal(read(loader, 30), rows(mix, 240))
    assert loader.state_dict()["position"] == 240


def test_a_resume_at_every_step_of_several_epochs_continues_the_stream_at_any_world_size(five):
    settings = {"seq_len": 64, "phases": {101: {"math": 3, "eq": 1}}}
    mix = MixedTokenDataset(five.release, **settings)
    steps, loader = len(mix) * 3 // 6, mix.loader(6)
    whole = rows(mix, steps * 6 + 12)
    for step, _ in enumerate(islice(loader, steps), 1):
        state = json.loads(json.dumps(loader.state_dict()))
        again = MixedTokenDataset(five.release, **settings)
        ranks = [again.loader(4, rank, 3) for rank in range(3)]
        for rank in ranks:
            rank.load_state_dict(state)
        assert torch.equal(torch.cat([read(rank, 1) for rank in ranks]), whole[step * 6 : step * 6 + 12])


@pytest.mark.parametrize(
    "other", [{"seq_len": 8}, {"seed": 1}, {"weights": {"math": 1}}, {"phases": {9: {"eq": 1}}}, {"split": "val"}]
)
def test_a_state_from_other_data_or_settings_is_refused(five, other):
    loader = MixedTokenDataset(five.release, 16).loader(10)
    next(iter(loader))
    with pytest.raises(MoleculeError, match=r"saved with other data.*position 10 or later"):
        MixedTokenDataset(five.release, **{"seq_len": 16} | other).loader(2).load_state_dict(loader.state_dict())


EQ, CODE = {"eq": 1}, {"code": 1, "math": 1}


@pytest.mark.parametrize(
    ("saved", "added"),
    [
        ({}, {14: EQ}),
        ({}, {15: EQ}),
        ({5: CODE, 30: CODE}, {14: EQ, 40: EQ}),
        ({5: CODE, 90: CODE}, {start: {"eq": start, "reason": 1} for start in range(20, 60)}),
    ],
)
@pytest.mark.parametrize("kind", ["windows", "examples"])
def test_a_state_loads_into_a_stream_with_new_phases_from_its_position_on(five, kind, saved, added):
    def loader(phases):
        weights = {"general": 2, "math": 1}  # so that the new phases also bring in new domains
        if kind == "windows":
            return MixedTokenDataset(five.release, 16, weights, phases=phases).loader(7)
        return MixedDataset(SFTDataset(five.release), weights, phases=phases).loader(7)

    def take(loader, steps):
        return [batch["input_ids"].tolist() for batch in islice(loader, steps)]

    first, resumed = loader(saved), loader(saved | added)
    before = take(first, 2)
    resumed.load_state_dict(first.state_dict())
    after = take(resumed, 6)
    assert before + after == take(loader(saved | added), 8)
    assert after != take(first, 6)


@pytest.mark.parametrize("phases", [{}, {30: EQ}, {31: CODE}])
def test_a_state_is_refused_by_a_stream_that_lost_or_changed_one_of_its_phases(five, phases):
    state = MixedTokenDataset(five.release, 16, phases={30: CODE}).loader(2).state_dict()
    with pytest.raises(MoleculeError, match="saved with other data"):
        MixedTokenDataset(five.release, 16, phases=phases).loader(2).load_state_dict(state)


def test_one_call_gives_the_loader_s_batch_and_num_samples_ends_the_stream(five):
    mix = MixedTokenDataset(five.release, 16, num_samples=50)
    batches = list(mix.loader(4, rank=1, world_size=2))
    assert (len(batches), len(mix), mix.batch(5, 4).shape) == (6, 50, (4, 16))
    assert torch.equal(mix.batch(5, 4, rank=1, world_size=2), batches[5]["input_ids"])
    with pytest.raises(IndexError):
        mix[50]


def test_labels_align_unless_shifted_and_positions_restart_after_eos(five):
    row = MixedTokenDataset(five.release, 100, position_ids=True)[3]
    assert torch.equal(row["input_ids"], row["labels"])
    expected = [0]
    for token in row["input_ids"][:-1].tolist():
        expected.append(0 if token == five.release.eos_id else expected[-1] + 1)
    assert row["position_ids"].tolist() == expected != list(range(100))
    shifted = MixedTokenDataset(five.release, 100, shift_labels=True)[3]
    assert len(shifted["labels"]) == 100
    assert torch.equal(shifted["input_ids"][1:], shifted["labels"][:-1])


@pytest.mark.parametrize("fault", ["is missing", "has 40 bytes"])
def test_a_missing_or_short_bin_is_an_error_and_never_a_new_mix(five, tmp_path, fault):
    copy = shutil.copytree(five.current, tmp_path / "copy")
    (copy / "math.bin").unlink() if "missing" in fault else os.truncate(copy / "math.bin", 40)
    with pytest.raises(MoleculeError, match=rf"math\.bin: {fault}.*--repair"):
        MixedTokenDataset(copy, 16)


def test_a_weighted_domain_shorter_than_a_window_is_named(five):
    with pytest.raises(MoleculeError, match=r"not one window of 1,024 tokens: .*eq"):
        MixedTokenDataset(five.release, 1024)


def test_neither_memory_nor_a_pickle_grows_with_the_bin(five, tmp_path):
    peaks = []
    for tokens in (10**8, 10**9):
        copy = shutil.copytree(five.current, tmp_path / str(tokens))
        manifest = json.loads((copy / "manifest.json").read_text())
        manifest["domains"]["general"]["tokens"] = tokens
        manifest["files"]["general.bin"]["bytes"] = tokens * 4
        del manifest["checksum"]
        (copy / "manifest.json").write_text(json.dumps(manifest))
        os.truncate(copy / "general.bin", tokens * 4)
        tracemalloc.start()
        mix = MixedTokenDataset(open_release(copy), 64)
        mix.batch(0, 32)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert len(pickle.dumps(mix)) < 200_000
    assert peaks[1] < 1.1 * peaks[0] < 5_000_000


def test_without_torch_the_import_names_the_fix_and_a_build_never_needs_it(pair):
    script = (
        "import sys; sys.modules['torch'] = None; import molecule_assets.definitions, "
        "molecule_assets.exports; import molecule_assets.loaders"
    )
    assert "molecule_assets.loaders needs torch, which is not installed" in pair.run("python", "-c", script, status=1)


def test_plan_gives_tokens_shares_and_epochs_and_warns_of_repetition(five, cli):
    plan = json.loads(
        cli("plan", five.root, "--tokens", "16k", "--seq-len", 16, "--weights", "general=3,eq=1", "--json")
    )
    general, eq = plan["domains"]
    assert (general["tokens"], general["share"], eq["tokens"]) == (12_000, 0.75, 4000)
    assert eq["epochs"] == 250 / (len(five.release.tokens("eq")) // 16)
    assert "warning: eq is repeated" in cli("plan", five.root, "--tokens", "1M", "--seq-len", 16)


@pytest.mark.slow
def test_the_example_learns_stops_and_resumes(starter):
    starter.build()
    output = starter.run("python", REPOSITORY / "examples/train_tiny.py", "--steps", 20)
    first, second = (line.replace(",", "").split() for line in output.splitlines() if line.startswith("loss"))
    assert float(first[1]) > float(second[1]) + 0.5 > float(second[3]) + 1
    assert (first[-1], second[-1]) == ("400", "800")
