"""The procedure "Removing a record for good" of docs/releases.md, run as it stands."""

import json
import os
import re
import subprocess
from textwrap import dedent

import numpy as np
import pytest
from tokenizers import Tokenizer

from molecule_assets import open_release
from molecule_assets.release.verify import verify_release
from tests.support import BIN, REPOSITORY, Site, decompressed, jsonl, plain_bytes, sentences

# One is deleted from a file, one is blocked in a remote source, and one is a teacher's answer, which is blocked.
SECRETS = [
    "Zebulon Quartermaine lives at 19 Larkspur Mews",
    "Ottoline Fairweather owes the bank 88,412 crowns",
    "Ignatius Pemberley was treated for scurvy in May",
]


def blocks_of_the_procedure():
    section = (REPOSITORY / "docs/releases.md").read_text().split("## Removing a record for good")[1].split("\n## ")[0]
    return [dedent(block) for block in re.findall(r"(?s)```sh\n(.*?) *```", section)]


def run_script(script, folder, **variables):
    environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"} | variables
    done = subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "Kept release" not in done.stdout, done.stdout + done.stderr


def forms_of(secret, tokenizer):
    """A record as bytes: its start as text, and a run of its ids in each width that a shard may have."""
    ids = tokenizer.encode(secret).ids[2:14]
    return {"text": secret[:20].encode()} | {dtype: np.array(ids, dtype).tobytes() for dtype in ("<u2", "<i4")}


def files_under(folder):
    return {str(path): plain_bytes(path) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_afterwards_the_record_is_only_in_the_users_own_files(site, s3, web, cli, tmp_path):
    deleted, blocked, answer = SECRETS
    shared, copy = tmp_path / "shared", tmp_path / "copy"
    talks = [{"prompt": text, "response": text[::-1]} for text in sentences(9, 2)]
    site.write("data/raw/math/a.jsonl", [deleted, *sentences(20)])
    site.write("data/teacher_math.jsonl", [{"prompt": "Who was ill?", "response": answer}, *talks])
    web.files["/b.jsonl"] = jsonl([blocked, *sentences(20, 1), blocked]).encode()
    recipe = f'val_fraction = 0\n[domains.math]\nraw = ["data/raw/math", "{web.url}/b.jsonl"]\n'
    recipe += "[tokenizer]\nvocab_size = 300\n"
    site.recipe(recipe)
    site.run("molecule-assets", "build")
    for url in (s3.url, shared):
        cli("push", site.root, "--to", url)
    cli("pull", copy, "--from", s3.url)
    lock = files_under(site.root / "molecule.lock")
    tokenizer = Tokenizer.from_file(str(site.current / "tokenizer/tokenizer.json"))

    def found():
        """For each place and record, the files that hold it, by the form in which they do."""
        folders = {"build": site.root / "build", "lock": site.root / "molecule.lock", "folder": shared, "copy": copy}
        places = {name: files_under(folder) for name, folder in folders.items()} | {"bucket": s3.contents()}
        hits = {}
        for place, files in places.items():
            for secret in SECRETS:
                for form, needle in forms_of(secret, tokenizer).items():
                    if names := [name for name, data in files.items() if needle in decompressed(data)]:
                        hits.setdefault((place, secret), {})[form] = names
        return hits

    before = found()
    for place in ("build", "bucket", "folder", "copy"):
        assert all({"text", "<i4"} <= before[place, secret].keys() for secret in SECRETS), before
    assert (site.root / "build/dagster/history").is_dir()

    site.write("data/raw/math/a.jsonl", sentences(20))
    ids = []
    for file in (f"{web.url}/b.jsonl", "data/teacher_math.jsonl"):
        ids.append(re.search(r"\b[0-9a-f]{16}\b", cli("trace", site.root, "--file", file, "--line", 1))[0])
    site.recipe(f"{recipe}[filter]\nblocked = {json.dumps(ids)}")
    in_project, for_a_copy = blocks_of_the_procedure()
    lines = in_project.splitlines(keepends=True)
    with_url = "".join(line for line in lines if "$URL" in line)
    in_project = in_project.replace(with_url, with_url + with_url.replace("$URL", "$FOLDER"))
    run_script(in_project + for_a_copy, site.root, URL=s3.url, FOLDER=str(shared), COPY=str(copy))

    assert found() == {}
    for folder in (site.root, shared, copy):
        with open_release(folder) as release:
            assert verify_release(release) == [] and release.id == site.current.name
    assert len(Site(copy).texts()) == 49

    # The next build gives the same release, and caches again only what is still in a source.
    current = site.current
    site.run("molecule-assets", "build")
    assert site.current == current and files_under(site.root / "molecule.lock") == lock
    assert found().keys() == {("build", blocked), ("build", answer)}
    run_script(lines[-1], site.root)
    assert found() == {}
