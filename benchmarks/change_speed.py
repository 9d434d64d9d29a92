"""What a small change, or none, costs in a large project: change_speed.py [answers] [domains]."""

import json
import shutil
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from measure import COMMAND, SETTLE_SECONDS, WORK, disk_bytes, measure, median, show
from select_speed import RECIPE

ROUNDS = 5
ANSWERS = 300_000
WORKING = "First I add the numbers that the question gives, and then I check the sum against each of its conditions. "


def fresh(name: str, recipe: str) -> Path:
    shutil.rmtree(root := WORK / name, ignore_errors=True)
    (root / "data").mkdir(parents=True)
    (root / "molecule.toml").write_text(recipe)
    return root


def append_answers(root: Path, numbers: Iterable[int]) -> None:
    """Four to a prompt, of which two are right."""
    with (root / "data/teacher_math.jsonl").open("a") as file:
        for n in numbers:
            row = {"prompt": f"What is question {n // 4}?", "response": f"Try {n}. {WORKING}Answer: {n % 2}"}
            print(json.dumps(row | {"gold": "1"}), file=file)
    time.sleep(SETTLE_SECONDS)


def answers() -> None:
    print(f"Two answers appended to {ANSWERS:,}, under [select] with pairs. Idle builds and appends take turns.")
    root = fresh("change", RECIPE + '[release]\nlayout = "segments"\n')
    append_answers(root, range(ANSWERS))
    measure(COMMAND, "build", root)
    idle, appended, kept = [], [], []
    for number in range(ROUNDS):
        idle.append(measure(COMMAND, "build", root))
        append_answers(root, [ANSWERS + 4 * number, ANSWERS + 4 * number + 1])
        start = time.time_ns()
        appended.append(measure(COMMAND, "build", root))
        kept.append(disk_bytes(root / "build", since=start) - disk_bytes(root / "build/dagster", since=start))
    show("no change", median(idle))
    ratio = median(appended).cpu / median(idle).cpu
    show("two answers appended", median(appended), f"{ratio:.2f} times the CPU, {max(kept) / 1e6:.0f} MB kept")


def domains() -> None:
    print("A build with no change, by the number of domains. They take turns.")
    roots = {}
    for count in (5, 200):
        roots[count] = root = fresh(f"domains{count}", "".join(f"[domains.d{n}]\n" for n in range(count)))
        for n in range(count):
            rows = [{"prompt": f"Question {row} of {n}?", "response": f"It is {row * n}."} for row in range(10)]
            (root / f"data/teacher_d{n}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        time.sleep(SETTLE_SECONDS)
        measure(COMMAND, "build", root)
    before = disk_bytes(roots[200] / "build/dagster")
    rounds = [[measure(COMMAND, "build", root) for root in roots.values()] for _ in range(ROUNDS)]
    history = (disk_bytes(roots[200] / "build/dagster") - before) / ROUNDS
    few, many = (median(list(costs)) for costs in zip(*rounds, strict=True))
    show("5 domains", few)
    show("200 domains", many, f"{many.wall / few.wall:.2f} times as long, {history / 1e6:.1f} MB of history each time")


if __name__ == "__main__":
    for section in (answers, domains):
        if section.__name__ in sys.argv or not sys.argv[1:]:
            section()
