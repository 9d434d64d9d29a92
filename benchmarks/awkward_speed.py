"""Inputs that could blow up, each beside an ordinary one of its size: awkward_speed.py [names]."""

import json
import random
import shutil
import sys
import time
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from measure import COMMAND, SETTLE_SECONDS, WORK, Cost, disk_bytes, fixed_settings, measure, reference_corpus, show

TRAINS = "val_fraction = 0\n"
ROUNDS = 3
Writer = Callable[[Path, bool], str | None]  # fills a project, awkwardly or not, and returns its settings if it has any


@cache
def prose() -> str:
    with (reference_corpus() / "en.jsonl").open() as file:
        return "\n".join(json.loads(line)["text"] for line in file).encode("ascii", "ignore").decode()


def pieces(count: int, size: int, start: int = 0) -> list[str]:
    return [f"{n} {prose()[(at := (start + n * size) % (len(prose()) - size)) : at + size]}" for n in range(count)]


def write_rows(path: Path, rows: Iterable[object]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (json.dumps({"text": row} if isinstance(row, str) else row, ensure_ascii=False) for row in rows)
    path.write_text("\n".join(lines) + "\n")


def stuck_answer(root: Path, is_awkward: bool) -> str:
    write_rows(root / "raw/a.jsonl", pieces(2000, 4000) + ["哈" * 30_000] * is_awkward)
    return TRAINS


def batch_jobs(root: Path, is_awkward: bool) -> None:
    jobs, texts = 100 if is_awkward else 1, pieces(20_000, 200)
    for job in range(jobs):
        ids = range(job, len(texts), jobs)
        asked = [{"model": "m", "messages": [{"role": "user", "content": texts[n]}]} for n in ids]
        said = [{"choices": [{"message": {"role": "assistant", "content": texts[-n]}}]} for n in ids]
        requests = [{"url": "/v1/chat/completions", "body": body} for body in asked]
        results = [{"response": {"status_code": 200, "body": body}} for body in said]
        for side, rows in (("in", requests), ("out", results)):
            named = ({"custom_id": f"r{n}"} | row for n, row in zip(ids, rows, strict=True))
            write_rows(root / f"raw/{job}.{side}.jsonl", named)


def unused_column(root: Path, is_awkward: bool) -> None:
    blob = pa.DictionaryArray.from_arrays([0] * 256, ["x" * (6_000_000 if is_awkward else 60)])
    pq.write_table(pa.table({"text": pieces(256, 60), "raw": blob}), root / "raw/a.parquet", store_schema=False)


def large_cell(root: Path, is_awkward: bool) -> None:
    texts = [*pieces(256, 60), (prose() * 2)[: 70 << 20]] if is_awkward else pieces(17_500, 4096)
    pq.write_table(pa.table({"text": texts}), root / "raw/a.parquet")


def shared_instruction(root: Path, is_awkward: bool) -> None:
    instruction = "Answer the following question with one number, and give no reasons or other words at all: "
    items = [instruction + str(n) for n in range(10_000)] if is_awkward else pieces(10_000, 95)
    write_rows(root / "data/eval/a.jsonl", items)
    write_rows(root / "raw/a.jsonl", [f"{instruction}no. {text}" for text in pieces(10_000, 100, 10**7)])


def large_benchmark(root: Path, is_awkward: bool) -> None:
    write_rows(root / ("data/eval/a.jsonl" if is_awkward else "raw/b.jsonl"), pieces(20_000, 1000))
    write_rows(root / "raw/a.jsonl", pieces(1000, 1000, 3 * 10**7))


def large_document(root: Path, is_awkward: bool) -> None:
    write_rows(root / "raw/a.jsonl", [(prose() * 2)[:50_000_000]] if is_awkward else pieces(10_000, 5000))


def small_files(root: Path, is_awkward: bool) -> None:
    if not is_awkward:
        return write_rows(root / "raw/a.jsonl", pieces(20_000, 175))
    for number, text in enumerate(pieces(20_000, 175)):
        (root / f"raw/{number}.md").write_text(text)


def link_loops(root: Path, is_awkward: bool) -> None:
    write_rows(root / "raw/a.jsonl", pieces(100, 100))
    for name in "xy" * is_awkward:
        (root / "raw" / name).symlink_to(".")


def open_quotes(root: Path, is_awkward: bool) -> str:
    rng = random.Random(0)
    rows = (f'{rng.random()}","wide\n' if is_awkward and n % 2 else f"{rng.random()},wide\n" for n in range(100_000))
    (root / "raw/a.csv").write_text("prompt,response\n" + "".join(rows))
    return fixed_settings("[read]\nmax_unreadable = 100000\n")


WRITERS: list[Writer] = [
    stuck_answer,
    batch_jobs,
    unused_column,
    large_cell,
    shared_instruction,
    large_benchmark,
    large_document,
    small_files,
    link_loops,
    open_quotes,
]


def build(write: Writer, is_awkward: bool) -> tuple[Cost, int]:
    """What it cost, and the size of the store."""
    shutil.rmtree(root := WORK / "awkward", ignore_errors=True)
    (root / "raw").mkdir(parents=True)
    settings = write(root, is_awkward) or fixed_settings()
    (root / "molecule.toml").write_text(f'{settings}\n[domains.a]\nraw = "raw/**/*.*"\n')
    time.sleep(SETTLE_SECONDS)
    return measure(COMMAND, "build", root), disk_bytes(root / "build")


def main() -> None:
    """The two take turns, and the round with the median ratio is shown."""
    for write in (one for one in WRITERS if one.__name__ in sys.argv or not sys.argv[1:]):
        rounds = [(*build(write, False), *build(write, True)) for _ in range(ROUNDS)]
        plain, plain_store, cost, store = sorted(rounds, key=lambda one: one[2].cpu / one[0].cpu)[ROUNDS // 2]
        ratios = f"{cost.cpu / plain.cpu:.2f} times the CPU, {store / plain_store:.2f} times the store"
        show(write.__name__.replace("_", " "), cost, ratios)


if __name__ == "__main__":
    main()
