"""The commands and the code of docs/walk-through.md, run as they stand."""

import os
import re
import subprocess

import pytest

from tests.support import BIN, REPOSITORY, Site, sentences


@pytest.mark.slow
def test_it_leads_from_files_to_a_training_step(tmp_path):
    folder, page = Site(tmp_path), (REPOSITORY / "docs/walk-through.md").read_text()
    folder.write("answers.jsonl", [{"question": text, "answer": text[::-1]} for text in sentences(60)])
    for number, text in enumerate(sentences(9, 1, words=200)):
        folder.write(f"articles/{number}.md", text)
    folder.write("step.py", re.search(r"(?s)```python\n(.*?)```", page)[1] + "print('loss', loss.item())")
    script = "".join(re.findall(r"(?s)```sh\n(.*?)```", page)) + "python step.py"
    environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "⟦" in done.stdout and 4 < float(done.stdout.rpartition("loss ")[2]) < 9
