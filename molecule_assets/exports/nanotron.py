"""nanotron's and datatrove's `.ds` files. Its loader takes folders, so each domain and split has its own."""

import json

import numpy as np

from molecule_assets.exports.request import ExportRequest
from molecule_assets.release.manifest import SPLITS, TOKENIZER_FOLDER


def write_nanotron(request: ExportRequest) -> None:
    dtype = np.dtype("<u2" if request.fits_16_bits else "<u4")
    for split in SPLITS:
        for domain, shard in request.shards(split):
            name, count = f"{split}/{domain}/{domain}.ds", shard.token_count
            request.write_tokens(name, shard, dtype)
            request.draft.write(f"{name}.index", shard.index["end"])
            request.draft.write(
                f"{name}.metadata",
                f"{request.out / TOKENIZER_FOLDER}|{dtype.itemsize}\n{count}\n{count:,} tokens".encode(),
            )
    shares = request.shares("train")
    blend = {
        "dataset_folder": [str(request.out / "train" / domain) for domain in shares],
        "dataset_weights": list(shares.values()),
    }
    request.draft.write("blend.json", json.dumps(blend, indent=2, ensure_ascii=False).encode() + b"\n")
