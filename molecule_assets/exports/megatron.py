"""Megatron's indexed datasets: a `.bin` and `.idx` for each domain, and the blend for `--data-path`."""

import struct

import numpy as np

from molecule_assets.exports.request import ExportRequest
from molecule_assets.release.manifest import SPLITS, shard_stem

MAGIC, VERSION = b"MMIDIDX\0\0", 1
DTYPE_CODES = {"<u2": 8, "<i4": 4}


def write_megatron(request: ExportRequest) -> None:
    dtype = np.dtype("<u2" if request.fits_16_bits else "<i4")
    for split in SPLITS:
        for domain, shard in request.shards(split):
            stem, lengths = shard_stem(domain, split), shard.lengths()
            request.write_tokens(f"{stem}.bin", shard, dtype)
            with request.draft.open(f"{stem}.idx") as index:
                index.write(MAGIC + struct.pack("<QBQQ", VERSION, DTYPE_CODES[dtype.str], len(shard), len(shard) + 1))
                index.write(lengths.astype("<i4"))
                index.write(((np.cumsum(lengths) - lengths) * dtype.itemsize).astype("<i8"))
                index.write(np.arange(len(shard) + 1, dtype="<i8"))
        if blend := [
            f"{share:.10g} {request.out / shard_stem(domain, split)}" for domain, share in request.shares(split).items()
        ]:
            request.draft.write(f"{shard_stem('blend', split)}.txt", f"{' '.join(blend)}\n".encode())
