"""docs/guides/pretrain.md, run as it stands."""

import re

import pytest
import torch

from molecule_assets import open_release
from tests.guides.runner import run_guide


@pytest.mark.slow
def test_the_run_goes_on_with_new_data_and_ends_in_an_anneal(tmp_path):
    printed = run_guide("pretrain", tmp_path, not_run=["pip install"])
    lines = re.findall(r"(?m)^step (\d+): loss (\S+), (\d+) of 10", printed)
    steps, losses, from_math = (list(map(float, column)) for column in zip(*lines, strict=True))
    assert steps == list(range(0, 40, 5))
    assert losses[4] < losses[0] - 2, "the second half starts from the checkpoint"
    assert from_math == [2] * 6 + [4] * 2

    release, state = open_release(tmp_path), torch.load(tmp_path / "checkpoint.pt")["loader"]
    assert release.manifest["domains"]["zh"]["kept"] == 400
    assert state["position"] == 400 and release.id in state.values()
