"""Scoring with SmolLM2-135M-Instruct beside its bare forward pass; the bytes stored; and how fast the loaders feed."""

import json
import os
import time
from itertools import count, islice
from pathlib import Path
from statistics import median

import torch
from measure import COMMAND, measure, project, reference_corpus, show
from transformers import AutoModelForCausalLM

from molecule_assets import open_release
from molecule_assets.loaders import Collator, MixedDataset, MixedTokenDataset, PackedDataset, SFTDataset

TEACHER = "HuggingFaceTB/SmolLM2-135M-Instruct"
RECORDS = int(os.environ.get("RECORDS", 150))  # of each language
BATCH_TOKENS = 16384 if torch.cuda.is_available() else 1024
STEPS, ROUNDS = 40, 9


def write_project(records: int, settings: str) -> Path:
    """Each answer is the start of an English or a Chinese document."""
    root = project({}, name="logprobs")
    (root / "data").mkdir()
    with (root / "data/teacher_chat.jsonl").open("w") as file:
        for part, characters in (("en", 1200), ("zh", 300)):
            for line in islice((reference_corpus() / f"{part}.jsonl").open(), records):
                print(json.dumps({"prompt": "Go on.", "response": json.loads(line)["text"][:characters]}), file=file)
    (root / "molecule.toml").write_text(
        f'val_fraction = 0\n[domains.chat]\n[tokenizer]\npath = "{TEACHER}"\n'
        f'[logprobs]\nmodel = "{TEACHER}"\n{settings}'
    )
    return root


@torch.inference_mode()
def bare_seconds(documents: list[torch.Tensor]) -> float:
    """The forward passes alone, in batches by length. Loading the model is not counted."""
    device, dtype = ("cuda", "auto") if torch.cuda.is_available() else ("cpu", torch.float32)
    model = AutoModelForCausalLM.from_pretrained(TEACHER, dtype=dtype).to(device)
    waiting = sorted(documents, key=len, reverse=True)
    start = time.perf_counter()
    while waiting:
        rows = max(1, BATCH_TOKENS // len(waiting[0]))
        batch = torch.nn.utils.rnn.pad_sequence(waiting[:rows], batch_first=True)
        model(batch.to(device), use_cache=False).logits[0, 0, 0].item()
        waiting = waiting[rows:]
    return time.perf_counter() - start


def tokens_a_second(loader: object) -> float:
    batches, rates = iter(loader), []
    for _ in range(ROUNDS):
        start, tokens = time.perf_counter(), 0
        for batch in islice(batches, STEPS):
            tokens += int(batch["attention_mask"].sum()) if "attention_mask" in batch else batch["input_ids"].numel()
        rates.append(tokens / (time.perf_counter() - start))
    return median(rates)


def time_scoring() -> None:
    print(f"On {torch.cuda.get_device_name() if torch.cuda.is_available() else 'the CPU'}")
    root = write_project(RECORDS, 'shards = ["bin"]')
    build = show("a whole build, top 32", measure(COMMAND, "build", root))
    documents = [torch.tensor(ids.tolist()) for ids in open_release(root).documents("chat")]
    bare = bare_seconds(documents)
    tokens = sum(map(len, documents))
    print(
        f"  the bare forward pass: {bare:.1f} s for {tokens:,} tokens. The build runs at {bare / build.wall:.0%} of it"
    )


def time_loading() -> None:
    torch.set_num_threads(1)
    for form in ("top_k = 32", "draws = 50"):
        measure(COMMAND, "build", root := write_project(RECORDS // 10, f'shards = ["sft", "bin"]\n{form}'))
        release = open_release(root)
        scored = sum(fit.tokens for fit in release.contents.logprobs.fits["chat"].values())
        size = sum(path.stat().st_size for path in (release.path / "logprobs").iterdir())
        print(f"{form}: {size / scored:.1f} bytes for each of {scored:,} scored tokens")
        examples = SFTDataset(release, logprobs=True)
        packed, collate = PackedDataset(examples, 2048), Collator(release)
        loaders = {
            "windows, 8 by 1,024": MixedTokenDataset(release, 1024, logprobs=True).loader(8),
            "examples, 16 padded": MixedDataset(examples).loader(16),
            "packed, 4 by 2,048": (collate([packed[row % len(packed)] for row in range(n, n + 4)]) for n in count()),
        }
        for name, loader in loaders.items():
            print(f"  {name:<46}{tokens_a_second(loader) / 1e6:5.1f} million tokens a second")


if __name__ == "__main__":
    time_scoring()
    time_loading()
