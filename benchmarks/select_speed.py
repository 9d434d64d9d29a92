"""Time and memory for each answer, as answers grow and as they crowd onto one prompt."""

import json
import shutil

from measure import COMMAND, WORK, measure, show

RECIPE = """
[domains.math]
[tokenizer]
vocab_size = 300
sample_bytes = 100000
[select]
verify = "exact"
keep = 1
by = ["chars"]
pairs = true
"""


def main() -> None:
    for count, crowd in ((100_000, 0), (100_000, 10_000), (1_000_000, 0), (4_000_000, 0)):
        shutil.rmtree(root := WORK / "select", ignore_errors=True)
        (root / "data").mkdir(parents=True)
        (root / "molecule.toml").write_text(RECIPE)
        with (root / "data/teacher_math.jsonl").open("w") as file:
            for n in range(count):
                prompt = f"What is question {0 if n < crowd else n // 4}?"
                print(json.dumps({"prompt": prompt, "response": f"Try {n}. Answer: {n % 2}", "gold": "1"}), file=file)
        cost = measure(COMMAND, "build", root)
        each = f"{cost.wall / count * 1e6:.0f} µs and {cost.megabytes / count * 1e6:.0f} bytes for each"
        show(f"{count:,} answers, {crowd or 4:,} to the first prompt", cost, each)


if __name__ == "__main__":
    main()
