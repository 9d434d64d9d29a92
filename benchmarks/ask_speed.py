"""`ask` and datatrove's inference runner against one stand-in; and an `ask` with nothing to do, on a large journal."""

import json
import os
import shutil
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

from measure import COMMAND, HERE, SETTLE_SECONDS, WORK, Cost, measure, median, show

PROMPTS = int(os.environ.get("PROMPTS", 100_000))
IN_FLIGHT = 256
SAMPLES = 10  # in the large journal


def write_project(root: Path, address: str, samples: int) -> None:
    (root / "molecule.toml").write_text(
        f'[domains.math]\nask = [{{ teacher = "big", samples = {samples} }}]\n'
        f'[teachers.big]\nurl = "{address}/v1"\nmodel = "stand-in"\nconcurrency = {IN_FLIGHT}\n'
        "params = { max_tokens = 512 }\nprice = { input = 0.5, output = 2 }\n[tokenizer]\nvocab_size = 1000\n"
        "retrain = 'on-change'\nsample_bytes = 100_000\n"
    )


def datatrove(address: str, prompts: str, out: str) -> None:
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.inference.run_inference import InferenceConfig, InferenceRunner
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter

    async def rollout(document, generate):
        return await generate({"messages": [{"role": "user", "content": document.text}], "max_tokens": 512})

    config = InferenceConfig("endpoint", "stand-in", endpoint_url=address, max_concurrent_generations=IN_FLIGHT)
    writer = JsonlWriter(f"{out}/answers", "${rank}_${chunk_index}.jsonl", compression=None)
    runner = InferenceRunner(rollout, config, writer, checkpoints_local_dir=f"{out}/checkpoints")
    reader = JsonlReader(prompts, glob_pattern="prompts_*", text_key="question", recursive=False)
    LocalPipelineExecutor([reader, runner], logging_dir=f"{out}/logs").run()


def show_asking(name: str, cost: Cost, address: str) -> None:
    with urllib.request.urlopen(f"{address}/busy") as response:
        seen = json.load(response)
    assert seen["requests"] == PROMPTS, seen
    show(name, cost, f"{seen['at_once'] / IN_FLIGHT:.0%} busy, {1000 * cost.cpu / PROMPTS:.2f} CPU-ms a request")


def multiply_journal(path: Path) -> None:
    """Give each prompt SAMPLES different answers, as if it had been asked that often."""
    rows = list(map(json.loads, path.read_bytes().splitlines()))
    with path.open("a") as file:
        for sample in range(1, SAMPLES):
            for row in rows:
                row["ask"]["sample"] = sample
                row["response"]["choices"][0]["message"]["content"] += "."
                file.write(json.dumps(row, ensure_ascii=False) + "\n")


def main(address: str) -> None:
    root = WORK / "ask"
    shutil.rmtree(root, ignore_errors=True)
    (root / "data").mkdir(parents=True)
    rows = (
        {"question": f"A shop sells {n} apples on Monday and {n % 97} more on Tuesday. How many?"}
        for n in range(PROMPTS)
    )
    (root / "data/prompts_math.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    write_project(root, address, 1)
    print(f"{PROMPTS:,} prompts, {IN_FLIGHT} in flight, 200 ms each")
    show_asking("ask, with its build", measure(COMMAND, "ask", root), address)
    peer = measure(sys.executable, __file__, address, root / "data", root / "datatrove")
    show_asking("datatrove, with its checkpoints", peer, address)

    print(f"{PROMPTS * SAMPLES:,} answers in the journal")
    multiply_journal(root / "data/answers/math/big.jsonl")
    write_project(root, address, SAMPLES)
    time.sleep(SETTLE_SECONDS)
    show("ask, which first reads and releases them", measure(COMMAND, "ask", root))
    runs = [[measure(COMMAND, command, root) for command in ("build", "ask")] for _ in range(3)]
    build, ask = (median(list(costs)) for costs in zip(*runs, strict=True))
    show("an idle build", build)
    show("an ask with nothing to do", ask, f"{ask.wall / build.wall:.2f} times an idle build")
    shutil.rmtree(root)


if __name__ == "__main__":
    if sys.argv[1:]:
        datatrove(*sys.argv[1:])
    else:
        with subprocess.Popen([sys.executable, HERE / "ask_standin.py"], stdout=subprocess.PIPE) as server:
            try:
                main(f"http://127.0.0.1:{int(server.stdout.readline())}")
            finally:
                server.terminate()
