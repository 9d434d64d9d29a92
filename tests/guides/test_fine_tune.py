"""docs/guides/fine-tune.md, run as it stands."""

import pytest

from tests.guides.runner import run_guide, shown
from tests.support import hub


@pytest.mark.slow
def test_the_tuned_model_gives_the_answer_that_the_page_shows_and_stops(tmp_path):
    hub("HuggingFaceTB/SmolLM2-135M-Instruct")
    printed = run_guide("fine-tune", tmp_path, not_run=["pip install"])
    assert "+ Harbour Library opens at nine.<|im_end|>\n" in printed
    assert printed.endswith(shown("fine-tune", "text"))
