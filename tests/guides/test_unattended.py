"""docs/guides/unattended.md, run as it stands. tests/defs/ serves the UI."""

import pyarrow.parquet as pq
import pytest
import yaml
from huggingface_hub import DatasetCard

from molecule_assets import open_release
from tests.guides.runner import run_guide, shown


@pytest.mark.slow
def test_the_daemon_releases_a_new_record_which_is_pulled_and_exported(tmp_path):
    run_guide("unattended", tmp_path, not_run=["pip install", "molecule-assets ui", "hf upload"])
    assert open_release(tmp_path / "trainer").id == open_release(tmp_path).id
    texts = pq.read_table(tmp_path / "exported/text/train.parquet")["text"].to_pylist()
    assert any(text.startswith("The market opens") for text in texts)
    assert DatasetCard.load(tmp_path / "exported/README.md").data.license == ["cc-by-4.0", "mit"]


def test_the_workflow_has_only_commands_that_the_page_runs():
    commands = {step["run"] for step in yaml.safe_load(shown("unattended", "yaml")) if "run" in step}
    assert commands and commands <= set(shown("unattended", "sh").splitlines())
