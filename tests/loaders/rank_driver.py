"""One of two ranks of a gloo group: rank_driver PROJECT FOLDER torch|accelerate RANK. It saves what it read."""

import json
import os
import sys
from pathlib import Path

import torch.distributed as dist
from torch.utils.data import DataLoader

from molecule_assets import MoleculeError
from molecule_assets.loaders import MixedDataset, MixedTokenDataset, SFTDataset, make_loaders


def read(loader):
    return [batch["input_ids"].tolist() for batch in loader]


def main(project, folder, launcher, rank):
    mix = MixedTokenDataset(project, 16, num_samples=160)
    loaders = {"made before the group": mix.loader(4)}
    dist.init_process_group("gloo", init_method=f"file://{folder}/meeting", rank=int(rank), world_size=2)
    loaders |= {
        "default": mix.loader(4),
        "with workers": mix.loader(4, num_workers=1),
        "given": mix.loader(4, dist.get_rank(), dist.get_world_size()),
        "whole": mix.loader(4, rank=0, world_size=1),
        "examples": MixedDataset(SFTDataset(project), num_samples=10).loader(1),
        "make_loaders": make_loaders(project, 16, domain="math", batch_size=1)[0],
        "a seed for each rank": make_loaders(project, 16, domain="math", batch_size=3, seed=int(rank))[0],
        "rank 0 has peeked": make_loaders(project, 16, domain="math", batch_size=3)[0],
    }
    if rank == "0":
        next(iter(loaders["rank 0 has peeked"]))
    if launcher == "accelerate":
        from accelerate import Accelerator

        os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", MASTER_ADDR="127.0.0.1")
        accelerator = Accelerator(cpu=True)
        assert accelerator.num_processes == 2
        loaders["DataLoader"] = DataLoader(mix, 4)
        loaders = {name: accelerator.prepare(loader) for name, loader in loaders.items()}

    seen = {name: read(loader) for name, loader in loaders.items()}
    seen["batch"] = [mix.batch(step, 4).tolist() for step in range(20)]
    seen["length"] = len(loaders["make_loaders"])
    seen["position"] = loaders["default"].state_dict()["position"]
    seen["refused"] = [refusal(mix, world_size=4)]
    if launcher == "accelerate":
        from accelerate import ParallelismConfig

        accelerator.state.parallelism_config = ParallelismConfig(tp_size=2)  # its constructor takes this on GPUs alone
        seen["refused"] += [refusal(mix), refusal(mix, rank=0, world_size=1)]
    Path(folder, f"{rank}.json").write_text(json.dumps(seen))
    dist.barrier()
    dist.destroy_process_group()


def refusal(mix, **ranks):
    try:
        mix.loader(4, **ranks)
    except MoleculeError as error:
        return str(error)
    return None


if __name__ == "__main__":
    main(*sys.argv[1:])
