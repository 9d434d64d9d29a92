"""Each rank reads its own data. The ranks are real processes, in a gloo group on the loopback interface."""

import json
import os

import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler

from molecule_assets import MoleculeError
from molecule_assets.loaders import MixedDataset, MixedTokenDataset, SFTDataset, make_loaders
from tests.support import REPOSITORY


@pytest.fixture(scope="module", params=["torch", pytest.param("accelerate", marks=pytest.mark.slow)])
def ranks(request, five, tmp_path_factory):
    """What each of two ranks read, by loader."""
    folder, environment = tmp_path_factory.mktemp("ranks"), os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    command = ("python", "-m", "tests.loaders.rank_driver", five.root, folder, request.param)
    processes = [five.start(*command, rank, cwd=REPOSITORY, env=environment) for rank in (0, 1)]
    try:
        for process in processes:
            output = process.communicate(timeout=300)
            assert process.returncode == 0, output
    finally:
        for process in processes:
            process.kill()
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in (0, 1)]


def step_by_step(ranks, name):
    return [row for step in zip(*(rank[name] for rank in ranks), strict=True) for batch in step for row in batch]


def test_the_ranks_together_read_the_single_stream_once(five, ranks):
    stream = [row["input_ids"].tolist() for row in MixedTokenDataset(five.release, 16, num_samples=160)]
    for name in {"default", "made before the group", "with workers", "given", "batch", "DataLoader"} & set(ranks[0]):
        assert step_by_step(ranks, name) == stream, name
    for rank in ranks:
        assert [row for batch in rank["whole"] for row in batch] == stream
        assert rank["position"] == 160
    examples = MixedDataset(SFTDataset(five.release), num_samples=10)
    assert step_by_step(ranks, "examples") == [row["input_ids"].tolist() for row in examples]


def test_make_loaders_gives_each_training_window_to_one_rank(five, ranks):
    ids = five.release.tokens("math")
    windows = set(map(tuple, ids[: len(ids) // 16 * 16].reshape(-1, 16).tolist()))
    read = list(map(tuple, step_by_step(ranks, "make_loaders")))
    assert len(read) == len(set(read) & windows) == len(windows) // 2 * 2 == 2 * ranks[0]["length"]


@pytest.mark.parametrize("name", ["a seed for each rank", "rank 0 has peeked"])
def test_make_loaders_repeats_no_window_when_the_ranks_shuffle_differently(five, ranks, name):
    read = list(map(tuple, step_by_step(ranks, name)))
    window_count = len(five.release.tokens("math")) // 16
    assert len(read) == len(set(read)) == window_count // 6 * 6


def test_a_single_process_has_the_order_of_torch_s_own_shuffle(five):
    train, _ = make_loaders(five.release, 16, domain="math", batch_size=3, seed=7)
    plain = DataLoader(train.dataset, 3, shuffle=True, drop_last=True, generator=torch.Generator().manual_seed(7))
    for _ in range(2):
        assert [batch["input_ids"].tolist() for batch in train] == [batch["input_ids"].tolist() for batch in plain]


def test_a_rank_that_the_group_cannot_give_is_asked_for(ranks):
    other_size, *tensor_parallel = ranks[1]["refused"]
    assert "world_size is 4, but the process group has 2. Give both" in other_size
    if tensor_parallel:
        assert "must read the same data. Give both" in tensor_parallel[0] and tensor_parallel[1] is None


@pytest.fixture
def launched(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")


def test_before_there_is_a_group_the_launcher_s_variables_give_the_rank(five, launched):
    mix = MixedTokenDataset(five.release, 16)
    assert next(iter(mix.loader(1)))["input_ids"][0].tolist() == mix[1]["input_ids"].tolist()
    assert mix.batch(2, 1)[0].tolist() == mix[7]["input_ids"].tolist()
    assert mix.batch(2, 1, world_size=1)[0].tolist() == mix[2]["input_ids"].tolist()


def test_a_copy_of_the_training_loader_with_a_distributed_sampler_is_not_sharded_twice(five, launched):
    train, _ = make_loaders(five.release, 16, domain="math")
    sampler = DistributedSampler(train.dataset, num_replicas=3, rank=1)
    assert len(list(type(train)(train.dataset, sampler=sampler))) == len(sampler)


def test_fewer_training_batches_than_ranks_is_an_error(five, launched):
    train, _ = make_loaders(five.release, 16, domain="math", random=True, num_samples=16, batch_size=8)
    with pytest.raises(MoleculeError, match="2 training batches for 3 ranks"):
        iter(train)
