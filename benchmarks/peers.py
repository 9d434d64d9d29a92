"""Other ways from JSONL to a .bin: peers.py NAME CORPUS TOKENIZER OUT. Each writes OUT/<part>.bin, as uint16."""

import json
import sys
from pathlib import Path

import numpy as np

PARTS = ("zh", "en", "code", "math")


def load(tokenizer: Path):
    from tokenizers import Tokenizer

    loaded = Tokenizer.from_file(str(tokenizer / "tokenizer.json"))
    loaded.encode_special_tokens = True
    return loaded, loaded.token_to_id("[EOS]")


def per_document(corpus: Path, tokenizer: Path, out: Path) -> None:
    loaded, eos = load(tokenizer)
    for part in PARTS:
        ids = []
        for line in (corpus / f"{part}.jsonl").open("rb"):
            ids += [*loaded.encode(json.loads(line)["text"]).ids, eos]
        np.array(ids, np.uint16).tofile(out / f"{part}.bin")


def encode_batch(corpus: Path, tokenizer: Path, out: Path) -> None:
    loaded, eos = load(tokenizer)
    for part in PARTS:
        with (corpus / f"{part}.jsonl").open("rb") as source, (out / f"{part}.bin").open("wb") as file:
            while lines := source.readlines(4 << 20):
                for encoding in loaded.encode_batch([json.loads(line)["text"] for line in lines]):
                    np.array([*encoding.ids, eos], np.uint16).tofile(file)


def bare_loop(corpus: Path, tokenizer: Path, out: Path) -> None:
    """Parse, encode, write, on two threads, and nothing else: no dedup, ledger, index, digest or fsync."""
    from collections import deque
    from concurrent.futures import ThreadPoolExecutor

    import fastokens
    import msgspec

    loaded = fastokens.Tokenizer.from_file(str(tokenizer / "tokenizer.json"))

    def encode(lines: list[bytes]) -> np.ndarray:
        texts = [msgspec.json.decode(line)["text"] for line in lines]
        ids, offsets = loaded.encode_batch_flat(texts, split_special_tokens=True)
        ends = np.frombuffer(offsets, np.int64)[1:]
        return np.insert(np.frombuffer(ids, np.uint32).astype(np.uint16), ends, loaded.token_to_id("[EOS]"))

    with ThreadPoolExecutor(2) as pool:
        for part in PARTS:
            with (corpus / f"{part}.jsonl").open("rb") as source, (out / f"{part}.bin").open("wb") as file:
                waiting = deque()
                while lines := source.readlines(4 << 20):
                    waiting.append(pool.submit(encode, lines))
                    if len(waiting) > 2:
                        waiting.popleft().result().tofile(file)
                for future in waiting:
                    future.result().tofile(file)


def datatrove(corpus: Path, tokenizer: Path, out: Path, workers: str = "2", batch: str = "1000") -> None:
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    encode = DocumentTokenizer(
        str(out / "ds"),
        tokenizer_name_or_path=str(tokenizer / "tokenizer.json"),
        eos_token="[EOS]",
        shuffle_documents=False,
        batch_size=int(batch),
    )
    steps = [JsonlReader(str(corpus), glob_pattern="*.jsonl"), encode]
    LocalPipelineExecutor(steps, tasks=len(PARTS), workers=int(workers), logging_dir=str(out / "logs")).run()
    for part, path in zip(sorted(PARTS), sorted((out / "ds").glob("*.ds")), strict=True):
        path.rename(out / f"{part}.bin")


def datatrove_minhash(corpus: Path, tokenizer: Path, out: Path) -> None:
    """Its four MinHash stages, with its defaults. English word splitting is its cheapest."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.dedup import minhash
    from datatrove.pipeline.readers import JsonlReader

    config, read = minhash.MinhashConfig(), lambda: JsonlReader(str(corpus), glob_pattern="*.jsonl")
    signatures, buckets, remove = (str(out / name) for name in ("signatures", "buckets", "remove"))
    stages = [
        ([read(), minhash.MinhashDedupSignature(signatures, config)], len(PARTS)),
        ([minhash.MinhashDedupBuckets(signatures, buckets, config=config)], config.num_buckets),
        ([minhash.MinhashDedupCluster(buckets, remove, config)], 1),
        ([read(), minhash.MinhashDedupFilter(remove)], len(PARTS)),
    ]
    for number, (steps, tasks) in enumerate(stages):
        LocalPipelineExecutor(steps, tasks=tasks, workers=2, logging_dir=str(out / f"logs{number}")).run()


def datatrove_cleaning(corpus: Path, tokenizer: Path, out: Path) -> None:
    """With its defaults, and in FineWeb's order. What one step drops the next never sees, and nothing is written."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.filters import GopherQualityFilter, GopherRepetitionFilter
    from datatrove.pipeline.formatters import PIIFormatter
    from datatrove.pipeline.readers import JsonlReader

    steps = [JsonlReader(str(corpus)), GopherRepetitionFilter(), GopherQualityFilter(), PIIFormatter()]
    LocalPipelineExecutor(steps, tasks=len(list(corpus.iterdir())), workers=2, logging_dir=str(out / "logs")).run()


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(Path, sys.argv[2:5]), *sys.argv[5:])
