"""A chunk at its place in a domain's shard, and its lines of that shard's ledger."""

from collections import Counter

import msgspec

from molecule_assets.cleaning.deciding.verdicts import KEPT
from molecule_assets.core.errors import MoleculeError
from molecule_assets.reading.chunks import Chunk, load_row_columns, load_table
from molecule_assets.release.ledger import DROPPED_ID, DroppedRecord, encode_drops
from molecule_assets.shards.encode_chunk import SegmentSource
from molecule_assets.store.atomic import DraftFile
from molecule_assets.store.objects import Store


class ChunkToWrite(msgspec.Struct, frozen=True):
    chunk: Chunk
    number: int  # as the index counts: a chunk has one number for each of its files
    source: SegmentSource


def write_drops(store: Store, ledger: DraftFile, ids: DraftFile, to_write: ChunkToWrite) -> Counter[str]:
    """List a chunk's kept records that gave no example, and count them by reason. Raises if encoding failed on one."""
    chunk = to_write.chunk
    encoded = to_write.source.encoded.summary(store)
    if not (encoded.drops or encoded.failures):
        return Counter()
    verdicts = to_write.source.placing.verdicts.read(store)
    table = load_table(store, chunk)
    lines = table["line"].tolist()
    for error, rows in encoded.failures.items():
        kept = [row for row in rows if verdicts[row] in KEPT]
        if kept:
            raise MoleculeError(f"{chunk.file_of(kept[0])}:{lines[kept[0]]}: {error}")
    columns = load_row_columns(store, chunk)
    listed = {row: drop for row, drop in sorted(encoded.drops.items()) if verdicts[row] in KEPT}
    drops = [
        DroppedRecord(chunk.file_of(row), lines[row], drop.reason, drop.detail, columns.sample(row))
        for row, drop in listed.items()
    ]
    ledger.write(encode_drops(drops))
    ids.write(table["hash"][list(listed), 0].astype(DROPPED_ID))
    return Counter(drop.reason for drop in drops)
