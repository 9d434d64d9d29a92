"""Runs a page of docs/guides/ from top to bottom, as a reader who pastes each block would.

| Block                                     | What happens                                                    |
| `sh`                                      | It runs. All of a page's blocks share one shell                 |
| `python` that opens with `# name.py`      | It is saved under that name                                     |
| Any other `python`                        | It runs, in one session with the `python` blocks next to it     |
| `console`                                 | It does not run, and the test must name each of its commands    |
| Any other, such as `text`, `toml`, `yaml` | It is only shown to the reader                                  |
"""

import os
import re
import signal
import subprocess
import tempfile
from contextlib import suppress
from itertools import groupby

from tests.support import BIN, REPOSITORY

GUIDES = REPOSITORY / "docs/guides"
TIMEOUT_SECONDS = 900


def blocks(guide):
    """The language and the text of each fenced block, in order."""
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", (GUIDES / f"{guide}.md").read_text())


def shown(guide, language):
    """All the text of the page's blocks in one language."""
    return "".join(text for its_language, text in blocks(guide) if its_language == language)


def shell_script(guide):
    script = ""
    runnable = [(language, text) for language, text in blocks(guide) if language in ("sh", "python")]
    for language, neighbours in groupby(runnable, key=lambda block: block[0]):
        text = "".join(text for _, text in neighbours)
        if language == "sh":
            script += text
        else:
            name = re.match(r"# (\w+\.py)\n", text)
            command = f"cat > {name[1]}" if name else "python -"
            script += f"{command} <<'END_OF_PYTHON'\n{text}END_OF_PYTHON\n"
    return script


def run_guide(guide, folder, *, not_run, replace=None):
    """Run the page in an empty folder, and return what it printed on standard output.

    `not_run` has the start of each command in the page's `console` blocks. `replace` maps what a reader has to adapt,
    such as a port or the path of the clone, to the test's own.
    """
    left_out = re.findall(r"(?m)^\$ (.*)", shown(guide, "console"))
    assert len(left_out) == len(not_run) and all(map(str.startswith, left_out, not_run)), left_out
    assert not any(folder.iterdir())

    script = shell_script(guide)
    for old, new in (replace or {}).items():
        assert old in script
        script = script.replace(old, new)

    environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        shell = subprocess.Popen(
            ["bash", "-ec", script],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            start_new_session=True,
        )
        try:
            shell.wait(TIMEOUT_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)  # whatever the page left in the background
            out.seek(0)
            err.seek(0)
            printed = out.read()
            print(printed, err.read())
    assert shell.returncode == 0
    return printed
