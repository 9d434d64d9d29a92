"""docs/guides/first-build.md, run as it stands."""

import pytest

from tests.guides.runner import run_guide
from tests.support import Site


@pytest.mark.slow
def test_it_leads_from_files_to_a_training_step(tmp_path):
    printed = run_guide("first-build", tmp_path, not_run=["pip install"])
    assert Site(tmp_path / "my_project").drops() == [("data/teacher_math.jsonl", 4, "duplicate")]
    assert "⟦" in printed and 5 < float(printed.rpartition("loss ")[2]) < 7
