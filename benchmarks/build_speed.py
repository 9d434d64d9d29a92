"""Whole builds, with one tokenizer: build_speed.py [reference] [tenfold] [records] [formats] [smollm] [--no-peers]."""

import gzip
import json
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import (
    COMMAND,
    HERE,
    PARTS,
    SETTLE_SECONDS,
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

from molecule_assets import open_release

DATATROVE = ["datatrove[io]==0.10.1", "tokenizers>=0.23,<0.24", "regex", "spacy", "xxhash<4"]
RUNS, ROUNDS = 3, 5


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
    with open_release(ours) as release:
        bins = {part: np.asarray(release.tokens(part)[:]) for part in PARTS}
    if all(np.array_equal(bins[part], np.fromfile(theirs / f"{part}.bin", np.uint16)) for part in PARTS):
        return "same ids"
    differing = 0
    for part in PARTS:  # a peer may turn a quoted special token, such as [EOS] or [MASK], into its id
        a, b = bins[part], np.fromfile(theirs / f"{part}.bin", np.uint16)
        documents = {hash(document.tobytes()) for document in np.split(b, np.flatnonzero(b == 1) + 1)}
        differing += sum(hash(d.tobytes()) not in documents for d in np.split(a, np.flatnonzero(a == 1) + 1))
    return f"IDS DIFFER in {differing} documents"


def compare(corpus: Path, peers: list[tuple[str, ...]], more: str = "") -> Cost:
    """We and the bare loop take turns, with a slow peer between two rounds, so that a slow spell slows us too."""
    rounds, others = [], []
    for number in range(ROUNDS):
        if 0 < number <= len(peers) and "--no-peers" not in sys.argv:
            name, *options = peers[number - 1]
            others.append((" ".join([name, *options]), peer(name, corpus, *options), agreement()))
        rounds.append((full_build(parts_of(corpus), 1, more), peer("bare_loop", corpus)))
    ours, bare = (median(list(costs)) for costs in zip(*rounds, strict=True))
    show("molecule-assets build", ours, " ".join(f"{cost.wall:.1f}" for cost, _ in rounds))
    show("bare_loop", bare, f"we take {ours.wall / bare.wall:.2f} times as long, {agreement()}")
    for label, cost, ids in others:
        show(label, cost, f"{cost.wall / ours.wall:.2f} times ours, {ids}")
    store, sources = disk_bytes(WORK / "project/build"), disk_bytes(corpus)
    print(f"  sources {sources / 1e6:.0f} MB, store {store / 1e6:.0f} MB, or {store / sources:.2f} times as much")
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


def appends(corpus: Path, layout: str) -> None:
    """A teacher file of 10 MB stands before the largest domain's raw text. Idle builds and appends take turns."""
    root, lines = project(parts_of(corpus), fixed_settings(f'[release]\nlayout = "{layout}"')), short_lines()
    (teacher := root / "data/teacher_en.jsonl").parent.mkdir()
    write_talks(teacher, 40_000, lines)
    show(f"a whole build, {layout}", measure(COMMAND, "build", root))
    idle, appended, written = [], [], []
    for number in range(ROUNDS):
        idle.append(measure(COMMAND, "build", root))
        with teacher.open("a") as file:
            file.write(json.dumps({"prompt": f"One more, {number}?", "response": "Yes."}) + "\n")
        time.sleep(SETTLE_SECONDS)
        start = time.time_ns()
        appended.append(measure(COMMAND, "build", root))
        written.append(disk_bytes(root / "build", since=start))
    show("  no change", median(idle))
    ratio = median(appended).wall / median(idle).wall
    show("  one line appended", median(appended), f"{ratio:.2f} times as long, {max(written) / 1e6:.0f} MB written")


def tenfold() -> None:
    print("Ten times the reference corpus, with segments.")
    corpus = tenfold_corpus()
    compare(corpus, [("datatrove", "2", "1000")], '[release]\nlayout = "segments"')
    for layout in ("flat", "segments"):
        appends(corpus, layout)
    (tiny := WORK / "tiny.txt").write_text("one line")
    measure(COMMAND, "build", root := project(dict.fromkeys(PARTS, tiny), fixed_settings()))
    show("Dagster's fixed cost: no change, on one line", median([measure(COMMAND, "build", root) for _ in range(RUNS)]))


def smollm() -> None:
    print("The reference corpus with SmolLM2's tokenizer, and with ours. They take turns.")
    files, ours = parts_of(reference_corpus()), fixed_settings()
    theirs = ours.replace(json.dumps(str(shared_tokenizer())), '"HuggingFaceTB/SmolLM2-135M-Instruct"')
    rounds = [[measure(COMMAND, "build", project(files, each)) for each in (ours, theirs)] for _ in range(RUNS)]
    own, smol = (median(list(costs)) for costs in zip(*rounds, strict=True))
    show("our own", own)
    show("SmolLM2's", smol, f"{smol.cpu / own.cpu:.2f} times the CPU")


def short_lines() -> list[str]:
    lines = [line for row in (reference_corpus() / "zh.jsonl").open() for line in json.loads(row)["text"].split("\n")]
    return [line[:60] for line in lines if len(line) > 10]


def write_talks(path: Path, count: int, lines: list[str]) -> None:
    rng = random.Random(0)
    with path.open("w") as file:
        for n in range(count):
            said = {"user": f"{n} {rng.choice(lines)}", "assistant": rng.choice(lines)}
            turns = [{"role": role, "content": content} for role, content in said.items()]
            file.write(json.dumps({"messages": turns}, ensure_ascii=False) + "\n")


def records() -> None:
    print("Many short records in one domain. One document in a hundred is a copy, and another is held out.")
    path, lines = WORK / "short.jsonl", short_lines()
    for count in (100_000, 1_000_000):
        write_talks(path, count, lines)
        cost = full_build({"talk": path}, 1)
        show(f"{count:,} conversations", cost, f"{cost.wall / count * 1e6:.1f} µs each")
    lines = [json.dumps(line[:24], ensure_ascii=False)[1:] for line in lines]
    for count in (2_000_000, 20_000_000):
        with path.open("w") as file:
            numbers = (n if n % 100 else n // 7 for n in range(count))
            file.writelines(f'{{"text": "{n} {lines[n % len(lines)]}}}\n' for n in numbers)
        settings = fixed_settings().replace("val_fraction = 0", "val_fraction = 0.01")
        cost = measure(COMMAND, "build", project({"text": path}, settings))
        show(f"{count:,} documents", cost, f"{cost.wall / count * 1e6:.1f} µs each")
    path.unlink()


def formats() -> None:
    print("The reference corpus as one file, in each format. They take turns.")
    (inputs := WORK / "inputs").mkdir(exist_ok=True)
    data = b"".join(path.read_bytes() for path in parts_of(reference_corpus()).values())
    (inputs / "a.jsonl").write_bytes(data)
    (inputs / "a.jsonl.gz").write_bytes(gzip.compress(data, 6))
    (inputs / "a.json").write_bytes(b"[" + b",\n".join(data.splitlines()) + b"]")
    pq.write_table(pa.table({"text": [json.loads(line)["text"] for line in data.splitlines()]}), inputs / "a.parquet")
    names = ("a.jsonl", "a.jsonl.gz", "a.parquet", "a.json")
    rounds = [[full_build({"all": inputs / name}, 1) for name in names] for _ in range(RUNS)]
    costs = [median(list(own)) for own in zip(*rounds, strict=True)]
    for name, cost in zip(names, costs, strict=True):
        show(name, cost, f"{cost.wall / costs[0].wall:.2f} times as long as plain JSONL")
    shutil.rmtree(inputs)


if __name__ == "__main__":
    for section in (reference, tenfold, records, formats, smollm):
        if section.__name__ in sys.argv or not set(sys.argv[1:]) - {"--no-peers"}:
            section()
