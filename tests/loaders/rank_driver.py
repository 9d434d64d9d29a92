"""One rank of a gloo group. Rank 0 saves what all the ranks read."""

import sys
from itertools import islice

import torch
import torch.distributed as dist

from molecule_assets.loaders import MixedTokenDataset

if __name__ == "__main__":
    project, folder, rank = sys.argv[1], sys.argv[2], int(sys.argv[3])
    dist.init_process_group("gloo", init_method=f"file://{folder}/meeting", rank=rank, world_size=2)
    steps = []
    for batch in islice(MixedTokenDataset(project, 16).loader(4, dist.get_rank(), dist.get_world_size()), 20):
        gathered = [torch.empty_like(batch["input_ids"]) for _ in range(2)]
        dist.all_gather(gathered, batch["input_ids"])
        steps += gathered
    if rank == 0:
        torch.save(torch.cat(steps), f"{folder}/read.pt")
    dist.destroy_process_group()
