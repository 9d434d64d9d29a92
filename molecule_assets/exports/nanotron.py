"""nanotron's and datatrove's `.ds` files. Its loader takes folders, so each domain and split has its own."""

import json

import numpy as np

from molecule_assets.exports.job import Job
from molecule_assets.release.manifest import SPLITS, TOKENIZER_FOLDER


def write_nanotron(job: Job) -> None:
    dtype = np.dtype("<u2" if job.fits_16_bits else "<u4")
    for split in SPLITS:
        for domain, shard in job.shards(split):
            name, count = f"{split}/{domain}/{domain}.ds", shard.token_count
            job.write_tokens(name, shard, dtype)
            job.draft.write(f"{name}.index", shard.index["end"])
            job.draft.write(
                f"{name}.metadata", f"{job.out / TOKENIZER_FOLDER}|{dtype.itemsize}\n{count}\n{count:,} tokens".encode()
            )
    shares = job.shares("train")
    blend = {
        "dataset_folder": [str(job.out / "train" / domain) for domain in shares],
        "dataset_weights": list(shares.values()),
    }
    job.draft.write("blend.json", json.dumps(blend, indent=2, ensure_ascii=False).encode() + b"\n")
