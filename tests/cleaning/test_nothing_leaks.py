"""Personal data is planted wherever a row can hold it, and then looked for in all that is written."""

import csv
import io
import random
import re
import sqlite3
from contextlib import closing

import numpy as np
import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer

from tests.cleaning.planted import MAKERS, SETTINGS
from tests.cleaning.texts import CHINESE, ENGLISH, prose
from tests.support import plain_bytes

RECIPE = """
val_fraction = 0.2
[domains.math]
raw = [{ path = "data/raw/math", columns = ["author"] }]
[filter]
quality = "web"
languages = ["zh", "en"]
[rewrite]
pii = true
boilerplate = true
[select]
verify = "exact"
unchecked = "keep"
pairs = true
[tokenizer]
vocab_size = 3000
"""


def plant(site):
    rng, planted = random.Random(7), []

    def secret():
        planted.append(MAKERS[list(MAKERS)[len(planted) % len(MAKERS)]](rng))
        return rng.choice(SETTINGS).format(planted[-1])

    footer = f"Ask the office at any hour of the day. {secret()}"
    documents = [
        {"text": f"{secret()} {prose(rng.choice([CHINESE, ENGLISH]), n, rng.choice([1, 6]))}\n{footer}"}
        | {"author": secret(), "notes": f"{secret()} {ENGLISH[0] * 3}", "contacts": {secret(): ENGLISH[1] * 9}}
        for n in range(37)
    ]
    site.write("data/raw/math/a.jsonl", documents)
    rows = []
    for n in range(7):
        call = {"id": "1", "function": {"name": "send", "arguments": {"to": secret()}}}
        turns = [
            {"role": "system", "content": secret()},
            {"role": "user", "content": f"{n} {secret()}"},
            {"role": "assistant", "content": "", "reasoning_content": secret(), "tool_calls": [call]},
            {"role": "tool", "content": secret(), "tool_call_id": "1"},
            {"role": "assistant", "content": secret()},
        ]
        rows += [
            {"messages": turns, "tools": [{"name": "send", "description": secret()}], "model": secret()},
            {"prompt": f"pair {n} {secret()}", "chosen": f"yes {secret()}", "rejected": f"no {secret()}"},
            {"prompt": f"wrong {n} {secret()}", "response": f"it is {secret()}", "gold": f"gold {secret()}"},
            {"prompt": f"cut {n} {secret()}", "response": secret(), "finish_reason": "length"},
            {"prompt": f"failed {n}", "error": {"message": secret()}},
        ]
    site.write("data/teacher_math.jsonl", [*rows, {secret(): 1}])
    return planted


def contents(path, tokenizer):
    """The file as bytes, and as its readers would see it."""
    yield plain_bytes(path).decode(errors="ignore")
    if path.suffix == ".parquet":
        yield str(pq.read_table(path).to_pylist())
    elif path.suffix == ".bin" and "releases" in path.parts:
        yield tokenizer.decode(np.fromfile(path, "<i4").tolist())
    elif path.suffix == ".db":
        with closing(sqlite3.connect(path)) as database:
            yield "\n".join(database.iterdump())


@pytest.mark.slow
def test_no_output_holds_what_was_removed(site):
    planted = plant(site)
    site.recipe(RECIPE)
    printed = site.run("molecule-assets", "build", status=1)  # the doubt about `model` quotes it
    ignoring = re.search(r"molecule.toml: (teacher = .*ignore.*)", printed)[1]
    site.recipe(RECIPE.replace("[filter]", f"{ignoring}\n[filter]"))
    printed += site.run("molecule-assets", "build")
    for name in ("parquet", "llamafactory"):
        printed += site.run("molecule-assets", "export", "--format", name, "--out", f"out/{name}")
    printed += site.run("molecule-assets", "report", "--out", "out/report.html") + site.run("molecule-assets", "show")
    table = io.StringIO()
    csv.writer(table).writerows(
        [["x", "y"], *([f"{'字' * n} {value}"] * 2 for n, value in enumerate(planted[:30], 40))]
    )
    site.write("data/raw/math/unknown.csv", table.getvalue())
    printed += site.run("molecule-assets", "build", status=1)

    tokenizer = Tokenizer.from_file(str(site.current / "tokenizer/tokenizer.json"))
    folders = (site.current, site.root / "out", site.root / "build/dagster")
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    texts = {str(path): "\n".join(contents(path, tokenizer)) for path in files} | {"terminal": printed}
    texts["vocabulary"] = "\n".join(tokenizer.decode([n]) for n in range(tokenizer.get_vocab_size()))
    assert {".parquet", ".db", ".bin", ".html", ".columns", ".msgpack"} <= {path.suffix for path in files}
    assert all(f"<{kind.upper()}>" in texts[str(site.current / "sft/math.bin")] for kind in MAKERS)
    assert [(name, value) for name, text in texts.items() for value in planted if value[:-2] in text] == []
    assert "rewrites_by_kind" in "".join(text for name, text in texts.items() if name.endswith(".db"))
