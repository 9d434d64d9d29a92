"""The pairs whose chosen answers lie in one chunk, as records: each is that conversation, with the rejected answer."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from molecule_assets.cleaning.deciding.verdicts import VERDICTS_FILE, Verdict
from molecule_assets.core.errors import place_in_words
from molecule_assets.core.records import Conversation, Drop, Record, Turn
from molecule_assets.distilling.merge.released_records import REJECTED_FROM
from molecule_assets.distilling.pass_rates import RATE, as_column_lists, with_figures
from molecule_assets.engine.inputs import Hint, Input, Stored, StoredSlice
from molecule_assets.engine.tasks import Task, make_here
from molecule_assets.reading.chunk_writer import ChunkWriter
from molecule_assets.reading.chunks import ID_AS_READ, Chunk, StoreChunk, load_records, load_row_columns, load_table
from molecule_assets.reading.shapes.prompts import as_context
from molecule_assets.release.ledger import LEDGER_FILE, DroppedRecord, encode_drops
from molecule_assets.store.atomic import Draft
from molecule_assets.store.digests import digest_bytes
from molecule_assets.store.objects import Store

PAIR_ROW = np.dtype(
    [
        ("chosen", "<u4"),  # a row of the chunk
        ("source", "<u4"),  # the rejected answer's chunk, among the task's `sources`
        ("rejected", "<u4"),  # and its row there
        ("is_given", "?"),
        ("verdict", "u1"),
    ]
)
IDENTITIES_FILE = "identities.bin"  # for each PAIR_ROW, a hash that equal pairs share


class Rejected(NamedTuple):
    answer: tuple[Turn, ...]
    place: str


class PairRows(Input, frozen=True):
    may_hold_inputs = False
    rows: np.ndarray  # of PAIR_ROW

    def identity(self) -> str:
        return digest_bytes(self.rows.tobytes())


class PairedChunk(Stored, frozen=True):
    chunk: Chunk
    blocked: list[str]  # the ids in `filter.blocked` that were found


class PairChunk(Task[PairedChunk], frozen=True):
    """Its chunk is named by its content, so a pair that changes has only its own chunk encoded.

    A pair has its id only once it is put together, so it is here that `filter.blocked` applies to it.
    One whose rejected answer is filtered is accounted for here too.
    """

    step, version, activity = "pair chunk", 1, "Pairing answers"
    chunk: Chunk
    file: str
    pairs: PairRows
    sources: list[Chunk]
    lost: dict[int, Drop]  # by the row of a chosen answer whose own rejected one is filtered
    blocked: list[str]
    rates: StoredSlice | None
    answers: Hint[Sequence[bytes]] = Hint(())  # each pair's Rejected, which `sources` determine

    def run(self, store: Store, draft: Draft) -> PairedChunk:
        records, table = load_records(store, self.chunk.records), load_table(store, self.chunk)
        row_columns = load_row_columns(store, self.chunk)
        figures = as_column_lists(np.frombuffer(self.rates.read(store), RATE)) if self.rates else {}
        listed = set(self.blocked)
        writer = ChunkWriter(of_pairs=True)
        identities, verdicts, ledger, blocked = [], [], [], []
        for (row, _, _, is_given, verdict), packed in zip(self.pairs.rows.tolist(), self.answers.value, strict=True):
            rejected = _decode_rejected(packed)
            pair = _pair(records[row], rejected.answer, is_given)
            identity = writer.identity_of(pair)
            drop = self.lost.get(row) if is_given else None
            # A copy with other columns may pass where this one does not, so the drop is part of what is compared.
            identities.append(bytes.fromhex(digest_bytes(identity + repr(drop).encode())) if drop else identity)
            pair_id = int.from_bytes(identity[:8], "little")
            if f"{pair_id:016x}" in listed:
                blocked.append(f"{pair_id:016x}")
                drop = Drop("blocked", f"filter.blocked lists {pair_id:016x}")
            line, sample = int(table["line"][row]), row_columns.sample(row)
            if drop:
                writer.add(line, None, drop, sample, lookups={ID_AS_READ: pair_id})
                ledger.append(DroppedRecord(self.file, line, drop.reason, drop.detail, sample))
            else:
                of_prompt = {name: values[row] for name, values in figures.items()}
                columns = with_figures(row_columns.of(row), of_prompt) | {REJECTED_FROM: rejected.place}
                writer.add(line, None, pair, sample, columns)
            verdicts.append(Verdict.FILTERED if drop else verdict)
        draft.write(IDENTITIES_FILE, b"".join(identities))
        draft.write(VERDICTS_FILE, bytes(verdicts))
        draft.write(LEDGER_FILE, encode_drops(ledger))
        written = make_here(store, StoreChunk(writer.pack())).summary.in_file(self.file)
        return PairedChunk(self.key, written, blocked)

    def only(self, is_wanted: np.ndarray) -> "PairChunk":
        return replace(self, pairs=PairRows(self.pairs.rows[is_wanted]))


def rejected_answers(store: Store, chunk: Chunk, rows: np.ndarray, are_given: np.ndarray) -> list[bytes]:
    """Each of these rows' Rejected: its own rejected answer if that `is_given`, and otherwise its answer."""
    records, table = load_records(store, chunk.records), load_table(store, chunk)
    packed = []
    columns = rows.tolist(), are_given.tolist(), table["line"][rows].tolist(), table["sample"][rows].tolist()
    for row, is_given, line, sample in zip(*columns, strict=True):
        record = records[row]
        assert isinstance(record, Conversation)
        answer = record.rejected if is_given else record.turns[record.prompt_length :]
        packed.append(msgspec.msgpack.encode(Rejected(answer, place_in_words(chunk.file_of(row), line, sample))))
    return packed


_decode_rejected = msgspec.msgpack.Decoder(Rejected).decode


def _pair(chosen: Record, rejected: tuple[Turn, ...], is_given: bool) -> Conversation:
    assert isinstance(chosen, Conversation)
    cut = chosen.answer_start if is_given else chosen.prompt_length
    return Conversation((*as_context(chosen.turns[:cut]), *chosen.turns[cut:]), chosen.tools, rejected)
