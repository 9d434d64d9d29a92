"""Train a tiny GPT-2 on a release, stop, and resume from the checkpoint: train_tiny.py [PROJECT] [--steps N]."""

import argparse
import tempfile
from itertools import islice
from pathlib import Path
from statistics import mean

import torch
from transformers import GPT2Config, GPT2LMHeadModel

from molecule_assets import open_release
from molecule_assets.loaders import MixedTokenDataset

SEQ_LEN = 64


def train(project: str, steps: int, checkpoint: Path) -> list[float]:
    """Run `steps` more steps, going on from `checkpoint` if there is one."""
    saved = torch.load(checkpoint) if checkpoint.exists() else None
    release = open_release(project, saved["release"] if saved else None)  # not a newer one built meanwhile
    loader = MixedTokenDataset(release, seq_len=SEQ_LEN).loader(batch_size=20)
    sizes = {"n_positions": SEQ_LEN, "n_embd": 96, "n_layer": 2, "n_head": 4}
    model = GPT2LMHeadModel(
        GPT2Config(vocab_size=release.vocab_size, bos_token_id=None, eos_token_id=release.eos_id, **sizes)
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if saved:
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    losses = []
    for batch in islice(loader, steps):
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    torch.save({"release": release.id} | {name: part.state_dict() for name, part in parts.items()}, checkpoint)
    print(f"loss {losses[0]:.2f} to {mean(losses[-5:]):.2f}, stopped at window {loader.state_dict()['position']:,}")
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", nargs="?", default=".")
    parser.add_argument("--steps", type=int, default=200, help="before the stop, and again after it")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(2):
            train(arguments.project, arguments.steps, Path(folder) / "checkpoint.pt")


if __name__ == "__main__":
    main()
