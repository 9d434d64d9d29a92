"""A whole build against its peers, with one tokenizer: build_speed.py [reference] [tenfold] [scaling] [--no-peers]."""

import filecmp
import json
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from measure import (
    COMMAND,
    HERE,
    PARTS,
    WORK,
    Cost,
    disk_bytes,
    fixed_settings,
    measure,
    median,
    parts_of,
    project,
    reference_corpus,
    shared_tokenizer,
    show,
    tenfold_corpus,
)

DATATROVE = ["datatrove[io]==0.10.1", "tokenizers>=0.23,<0.24", "regex", "spacy", "xxhash<4"]
RUNS, ROUNDS = 3, 5
SETTLE_SECONDS = 2.1  # a file younger than this is hashed twice, in case it is still being written


def datatrove_python() -> Path:
    folder = WORK / "datatrove"
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *DATATROVE], check=True)
        (folder / "installed").touch()
    return folder / "bin/python"


def full_build(files: dict[str, Path], runs: int = RUNS, more: str = "") -> Cost:
    return median([measure(COMMAND, "build", project(files, fixed_settings(more))) for _ in range(runs)])


def peer(name: str, corpus: Path, *options: str) -> Cost:
    out = WORK / "out"
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    python = datatrove_python() if name.startswith("datatrove") else sys.executable
    return measure(python, HERE / "peers.py", name, corpus, shared_tokenizer(), out, *options)


def agreement() -> str:
    """Compare the last peer's ids with ours."""
    ours, theirs = WORK / "project/build/current", WORK / "out"
    if all(filecmp.cmp(ours / f"{part}.bin", theirs / f"{part}.bin", shallow=False) for part in PARTS):
        return "same ids"
    differing = 0
    for part in PARTS:  # a peer may turn a quoted special token, such as [EOS] or [MASK], into its id
        a, b = (np.fromfile(folder / f"{part}.bin", np.uint16) for folder in (ours, theirs))
        documents = {hash(document.tobytes()) for document in np.split(b, np.flatnonzero(b == 1) + 1)}
        differing += sum(hash(d.tobytes()) not in documents for d in np.split(a, np.flatnonzero(a == 1) + 1))
    return f"IDS DIFFER in {differing} documents"


def compare(corpus: Path, peers: list[tuple[str, ...]]) -> Cost:
    """We and the bare loop take turns, so that a machine that slows down for a minute slows both."""
    rounds = [(full_build(parts_of(corpus), 1), peer("bare_loop", corpus)) for _ in range(ROUNDS)]
    ours, bare = (median(list(costs)) for costs in zip(*rounds, strict=True))
    show("molecule-assets build", ours, " ".join(f"{cost.wall:.1f}" for cost, _ in rounds))
    show("bare_loop", bare, f"we take {ours.wall / bare.wall:.2f} times as long, {agreement()}")
    for name, *options in peers if "--no-peers" not in sys.argv else []:
        cost = peer(name, corpus, *options)
        show(" ".join([name, *options]), cost, f"{cost.wall / ours.wall:.2f} times ours, {agreement()}")
    store, bins = (
        disk_bytes(WORK / "project/build"),
        sum(path.stat().st_size for path in WORK.glob("project/build/current/*.bin")),
    )
    print(f"  sources {disk_bytes(corpus) / 1e6:.0f} MB, bins {bins / 1e6:.0f} MB, store {store / 1e6:.0f} MB")
    return ours


def reference() -> None:
    print("The reference corpus. datatrove's options are its workers and batch size.")
    corpus = reference_corpus()
    compare(
        corpus,
        [("encode_batch",), ("per_document",), ("datatrove", "2", "1000"), ("datatrove", "1", "1000")],
    )
    show(
        "a build that also trains the tokenizer",
        measure(COMMAND, "build", project(parts_of(corpus), 'dtype = "uint16"')),
    )


def tenfold() -> None:
    print("Ten times the reference corpus.")
    corpus = tenfold_corpus()
    full = compare(corpus, [("datatrove", "2", "1000")])
    show("no change", median([measure(COMMAND, "build", WORK / "project") for _ in range(RUNS)]))
    largest = corpus / "en.jsonl"
    size, appends = largest.stat().st_size, []
    with largest.open("ab", buffering=0) as file:
        try:
            for number in range(RUNS):
                file.write(b'{"text": "appended line %d"}\n' % number)
                time.sleep(SETTLE_SECONDS)
                appends.append(measure(COMMAND, "build", WORK / "project"))
        finally:
            file.truncate(size)
    show(
        "one line appended to the largest file",
        median(appends),
        f"{median(appends).wall / full.wall:.0%} of a full build",
    )
    (tiny := WORK / "tiny.txt").write_text("one line")
    measure(COMMAND, "build", root := project(dict.fromkeys(PARTS, tiny), fixed_settings()))
    show("Dagster's fixed cost: no change, on one line", median([measure(COMMAND, "build", root) for _ in range(RUNS)]))


def scaling() -> None:
    print("Short conversations, small files, and streamed formats.")
    rng, inputs = random.Random(0), WORK / "inputs"
    lines = [line for row in (reference_corpus() / "zh.jsonl").open() for line in json.loads(row)["text"].split("\n")]
    lines = [line[:60] for line in lines if len(line) > 10]
    shutil.rmtree(inputs, ignore_errors=True)
    inputs.mkdir()
    for count in (100_000, 1_000_000):
        with (inputs / "talk.jsonl").open("w") as file:
            for n in range(count):
                turns = [
                    {"role": "user", "content": f"{n} {rng.choice(lines)}"},
                    {"role": "assistant", "content": rng.choice(lines)},
                ]
                file.write(json.dumps({"messages": turns}, ensure_ascii=False) + "\n")
        cost = full_build({"talk": inputs / "talk.jsonl"}, 1)
        show(
            f"{count:,} conversations",
            cost,
            f"{cost.wall / count * 1e6:.1f} µs and {cost.megabytes * 1e6 / count:.0f} B each",
        )
    for count in (1000, 10_000):
        (inputs / "files").mkdir(exist_ok=True)
        for n in range(count):
            (inputs / "files" / f"{n}.md").write_text("\n".join(rng.choices(lines, k=10)))
        cost = full_build({"files": inputs / "files"}, 1)
        show(f"{count:,} files", cost, f"{cost.wall / count * 1e3:.2f} ms each")
    for name, corpus in (("reference", reference_corpus()), ("tenfold", tenfold_corpus())):
        sources = " ".join(map(str, parts_of(corpus).values()))
        subprocess.run(f"cat {sources} | gzip -1 > {inputs}/all.jsonl.gz", shell=True, check=True)
        subprocess.run(
            f"(echo [; sed 's/$/,/' {sources}; echo '{{\"text\": \"end\"}}]') > {inputs}/all.json",
            shell=True,
            check=True,
        )
        for file in ("all.jsonl.gz", "all.json"):
            show(f"{name} as one {file}", full_build({"all": inputs / file}, 1))
    shutil.rmtree(inputs)


if __name__ == "__main__":
    for section in (reference, tenfold, scaling):
        if section.__name__ in sys.argv or not set(sys.argv[1:]) - {"--no-peers"}:
            section()
