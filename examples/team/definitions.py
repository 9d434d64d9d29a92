"""A team's own Dagster definitions, with two molecule-assets projects among them.

    molecule-assets init chat && molecule-assets init --sample starter
    dagster job execute -f definitions.py -j teach_and_train

One asset writes teacher data, the graph of the project `chat` turns it into a release, and another trains on that.
"""

import json
import os
from pathlib import Path

import dagster as dg

from molecule_assets import Release
from molecule_assets.defs import project_definitions

PROJECTS = Path(os.environ.get("TEAM_PROJECTS", "."))
ONE_RUN = dg.BackfillPolicy.single_run()  # so that one run can cover every domain


@dg.asset(backfill_policy=ONE_RUN)
def teacher_answers() -> None:
    """Stands in for calls to a teacher model: each run appends ten more answers."""
    with (PROJECTS / "chat/data/teacher_math.jsonl").open("a+", encoding="utf-8") as file:
        file.seek(0)
        done = sum(1 for _ in file)
        for number in range(done, done + 10):
            print(json.dumps({"prompt": f"What is {number} squared?", "response": f"It is {number**2}."}), file=file)


@dg.asset(ins={"release": dg.AssetIn(["chat", "release"])}, backfill_policy=ONE_RUN)
def model(release: Release) -> dg.MaterializeResult:
    """A few steps of training. `release` is the one that this run made, and gc leaves it alone while it is open."""
    import torch

    from molecule_assets.loaders import Collator, SFTDataset

    batch = Collator(release)([*SFTDataset(release), *SFTDataset(release, "val")])
    next_token = torch.nn.Embedding(release.vocab_size, release.vocab_size)
    optimizer = torch.optim.Adam(next_token.parameters(), lr=0.1)
    for _ in range(20):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(next_token(batch["input_ids"][:, :-1]).mT, batch["labels"][:, 1:])
        loss.backward()
        optimizer.step()
    shown = {"release": release.id, "folder": str(release.path), "examples": len(batch["labels"]), "loss": loss.item()}
    return dg.MaterializeResult(metadata=shown)


@dg.asset
def tokenizer() -> str:
    """The team's own, which has nothing to do with either project's."""
    return "ours"


EVERY_DOMAIN = {"dagster/asset_partition_range_start": "general", "dagster/asset_partition_range_end": "eq"}
teach_and_train = dg.define_asset_job("teach_and_train", dg.AssetSelection.assets(model).upstream(), tags=EVERY_DOMAIN)

defs = dg.Definitions.merge(
    dg.Definitions([teacher_answers, model, tokenizer], jobs=[teach_and_train], executor=dg.multiprocess_executor),
    project_definitions(
        PROJECTS / "chat", key_prefix="chat", deps={"teacher_files": [teacher_answers]}, automate=False
    ),
    project_definitions(PROJECTS / "starter", key_prefix="starter"),
)
