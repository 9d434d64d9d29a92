"""A gold answer that one source gives serves the same prompt in the others."""

from collections.abc import Sequence

import msgspec

from molecule_assets.engine.inputs import StoredSlice
from molecule_assets.engine.tasks import Task
from molecule_assets.stages.build import Build
from molecule_assets.stages.chunks import Chunk, Flag, RecordType, load_golds, load_table
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store

BORROWED_FILE = "borrowed.msgpack"


class ShareGold(Task[dict[str, StoredSlice]], frozen=True):
    """The first gold for a prompt is the one that is lent. The summary is by each chunk's key."""

    step, version, activity = "share gold", 2, "Finding gold answers"
    chunks: list[Chunk]

    def run(self, store: Store, draft: Draft) -> dict[str, StoredSlice]:
        golds: dict[int, str] = {}
        for chunk in reversed(self.chunks):
            golds |= load_golds(store, chunk)
        borrowed, start = {}, 0
        with draft.open(BORROWED_FILE) as file:
            for chunk in self.chunks:
                table = load_table(store, chunk)
                lacks_gold = (table["type"] == RecordType.CONVERSATION) & (table["flags"] & Flag.HAS_GOLD == 0)
                if own := {prompt: golds[prompt] for prompt in table["prompt"][lacks_gold].tolist() if prompt in golds}:
                    file.write(data := msgspec.msgpack.encode(own))
                    borrowed[chunk.key] = StoredSlice.of(self.key, BORROWED_FILE, start, data)
                    start += len(data)
        return borrowed


def borrowed_gold(build: Build, chunks: Sequence[Chunk]) -> dict[str, StoredSlice]:
    return build.runner.make_one(ShareGold(list(chunks))).summary if any(chunk.has_gold for chunk in chunks) else {}


def load_borrowed(store: Store, borrowed: StoredSlice) -> dict[int, str]:
    """By the prompt's hash."""
    return msgspec.msgpack.decode(borrowed.read(store), type=dict[int, str]) if borrowed.size else {}
