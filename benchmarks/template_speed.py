"""A whole build with Qwen3's chat template, against `datasets.map` over `apply_chat_template` on the same cores."""

import importlib.util
import json
import os
import shutil
import sys
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from measure import COMMAND, WORK, measure, median, parts_of, reference_corpus, shared_tokenizer, show
from tokenizers import AddedToken, Tokenizer

QUESTION_BYTES, ANSWER_BYTES = 240, 290  # GSM8K's means
ROUNDS = 3
ROOT = WORK / "template"


def texts() -> Iterator[str]:
    """Stretches of the reference corpus, as questions and answers in turn. Each has its number, so none is a copy."""
    sizes, number = cycle((QUESTION_BYTES, ANSWER_BYTES)), 0
    for lines in cycle(
        zip(*(path.read_bytes().splitlines() for path in parts_of(reference_corpus()).values()), strict=False)
    ):
        for data in (json.loads(line)["text"].encode() for line in lines):
            for start in range(0, len(data) - ANSWER_BYTES, ANSWER_BYTES):
                yield f"{(number := number + 1)}. {data[start : start + next(sizes)].decode(errors='ignore')}".strip()


def write_project(conversations: int, answers: int) -> None:
    shutil.rmtree(ROOT, ignore_errors=True)
    folder = shutil.copytree(shared_tokenizer(), ROOT / "tokenizer")  # which has Qwen2's split pattern
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in ("<think>", "</think>")])
    tokenizer.save(str(folder / "tokenizer.json"))
    trl = Path(importlib.util.find_spec("trl").origin).parent
    shutil.copy(trl / "chat_templates/qwen3.jinja", folder / "chat_template.jinja")
    (ROOT / "molecule.toml").write_text(
        'val_fraction = 0\n[domains.chat]\nteacher = ["chat.jsonl"]\n'
        '[tokenizer]\npath = "tokenizer"\n[sft]\ntemplate = "tokenizer"\n'
    )
    source, roles = texts(), ("user", "assistant") * answers
    with (ROOT / "chat.jsonl").open("w") as file:
        for _ in range(conversations):
            messages = [{"role": role, "content": text} for role, text in zip(roles, source, strict=False)]
            print(json.dumps({"messages": messages}, ensure_ascii=False), file=file)


def with_datasets() -> None:
    """The ids alone: no mask, dedup, ledger or bin."""
    from datasets import load_dataset
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(ROOT / "tokenizer")
    rows = load_dataset("json", data_files=str(ROOT / "chat.jsonl"), split="train", cache_dir=str(ROOT / "cache"))
    rows = rows.map(
        lambda batch: {"input_ids": tokenizer.apply_chat_template(batch["messages"], return_dict=False)},
        batched=True,
        num_proc=len(os.sched_getaffinity(0)),
        remove_columns="messages",
    )
    (ROOT / "first.json").write_text(json.dumps(rows[:1000]["input_ids"]))


def main() -> None:
    for conversations, answers in ((200_000, 1), (50_000, 4)):
        print(f"{conversations:,} conversations, with {answers} answers each")
        write_project(conversations, answers)
        ours, theirs = [], []
        for _ in range(ROUNDS):
            for folder in ("build", "cache"):
                shutil.rmtree(ROOT / folder, ignore_errors=True)
            ours.append(measure(COMMAND, "build", ROOT))
            theirs.append(measure(sys.executable, __file__, "datasets"))
        ratio = show("datasets.map", median(theirs)).wall / median(ours).wall
        show("molecule-assets build", median(ours), f"{ratio:.1f} times as fast")
        require_same_ids(answers)


def long_conversation() -> None:
    print("One conversation that is dropped as too long, beside a short one, against as many answers in short ones.")
    for answers in (1000, 2000):
        write_project(answers, 1)
        short = measure(COMMAND, "build", ROOT)
        write_project(1, answers)
        with (ROOT / "chat.jsonl").open("a") as file:
            print(json.dumps({"prompt": "Is it short?", "response": "Yes."}), file=file)
        long = measure(COMMAND, "build", ROOT)
        assert '"too_long"' in (ROOT / "build/current/sft/chat.dropped.jsonl").read_text()
        show(f"{answers:,} answers in one", long, f"{long.cpu / short.cpu:.2f} times the CPU")


def require_same_ids(answers: int) -> None:
    from molecule_assets import open_release

    shard = open_release(ROOT).shard("sft", "chat")
    whole = range(answers - 1, len(shard), answers)  # Qwen3 rewrites earlier turns, so each answer has an example
    theirs = json.loads((ROOT / "first.json").read_text())
    same = sum(np.array_equal(shard[row], ids) for row, ids in zip(islice(whole, 1000), theirs, strict=True))
    print(f"  {same:,} of the first 1,000 conversations have the same ids")
    if same < 990:
        sys.exit("The two do not do the same work.")


if __name__ == "__main__":
    if sys.argv[1:] == ["datasets"]:
        with_datasets()
    else:
        long_conversation()
        if sys.argv[1:] != ["long"]:
            main()
