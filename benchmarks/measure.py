"""Time a whole process, with its memory summed over its children; and lay out projects to time."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

HERE = Path(__file__).resolve().parent
WORK = Path(os.environ.get("BENCH_WORK", HERE / "work")).resolve()
SETTLE_SECONDS = 2.1  # a file younger than this is hashed again, in case it is still being written
PARTS = ("zh", "en", "code", "math")
COMMAND = Path(sys.executable).with_name("molecule-assets")


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.wall:7.2f} s {self.cpu:7.1f} CPU-s {self.megabytes:6.0f} MB"


def measure(*command: object) -> Cost:
    os.sync()  # so that one contestant does not pay for another's writes
    before, start, peak = os.times(), time.perf_counter(), 0
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen([str(word) for word in command], stdout=log, stderr=log)
        family, ticks = [process], 0
        while process.poll() is None:
            with suppress(psutil.Error):
                if (ticks := ticks + 1) % 10 == 0:
                    family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.02)
        wall, after = time.perf_counter() - start, os.times()
        if process.returncode:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode()[-3000:]}")
    return Cost(
        wall, after.children_user + after.children_system - before.children_user - before.children_system, peak / 1e6
    )


def median(costs: list[Cost]) -> Cost:
    """The run of median time, with the highest memory of any."""
    middle = sorted(costs, key=lambda cost: cost.wall)[len(costs) // 2]
    return Cost(middle.wall, middle.cpu, max(cost.megabytes for cost in costs))


def show(name: str, cost: Cost, note: str = "") -> Cost:
    print(f"  {name:<46}{cost}  {note}", flush=True)
    return cost


def reference_corpus() -> Path:
    if not all((WORK / "corpus" / f"{part}.jsonl").exists() for part in PARTS):
        subprocess.run([sys.executable, HERE / "make_corpus.py", WORK], check=True)
    return WORK / "corpus"


def tenfold_corpus() -> Path:
    """Ten copies, each document opened by its copy's number so that dedup keeps it. Word caches are flattered."""
    folder = WORK / "corpus10"
    folder.mkdir(parents=True, exist_ok=True)
    for part in PARTS:
        if not (folder / f"{part}.jsonl").exists():
            data = (reference_corpus() / f"{part}.jsonl").read_bytes()
            with (folder / "unfinished").open("wb") as file:
                file.writelines(data.replace(b'{"text": "', b'{"text": "%d. ' % copy) for copy in range(10))
            (folder / "unfinished").rename(folder / f"{part}.jsonl")
    return folder


def project(files: dict[str, Path], settings: str = "", name: str = "project") -> Path:
    """A fresh project with one domain for each file."""
    root = WORK / name
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir(parents=True)
    domains = "".join(f"[domains.{name}]\nraw = [{json.dumps(str(path))}]\n" for name, path in files.items())
    (root / "molecule.toml").write_text(f"{settings}\n{domains}")
    return root


def parts_of(corpus: Path) -> dict[str, Path]:
    return {part: corpus / f"{part}.jsonl" for part in PARTS}


def shared_tokenizer() -> Path:
    """One default tokenizer, trained on the reference corpus, for every contestant."""
    folder = WORK / "tokenizer"
    if not folder.exists():
        root = project(parts_of(reference_corpus()))
        measure(COMMAND, "build", root)
        shutil.copytree(root / "build/current/tokenizer", folder)
    return folder


def fixed_settings(more: str = "") -> str:
    return f'dtype = "uint16"\nval_fraction = 0\n[tokenizer]\npath = {json.dumps(str(shared_tokenizer()))}\n{more}'


def disk_bytes(folder: Path, since: int = 0) -> int:
    stats = [path.lstat() for path in folder.rglob("*") if path.is_file()]
    return sum({stat.st_ino: stat.st_size for stat in stats if stat.st_mtime_ns >= since}.values())
