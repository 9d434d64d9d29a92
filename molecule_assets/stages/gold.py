"""A gold answer that one source gives serves the same prompt in the others."""

from collections.abc import Sequence

import msgspec

from molecule_assets.engine.inputs import Input
from molecule_assets.engine.tasks import Task
from molecule_assets.stages.build import Build
from molecule_assets.stages.chunks import Chunk, Flag, RecordType, load_golds, load_table
from molecule_assets.store.atomic import Draft
from molecule_assets.store.digests import digest_bytes
from molecule_assets.store.objects import DamagedObject, Store

BORROWED_FILE = "borrowed.msgpack"


class BorrowedGold(Input, frozen=True):
    """What one chunk takes from the others. It is known by its content, so a change elsewhere verifies nothing here."""

    holder: str = ""
    start: int = 0
    size: int = 0
    digest: str = ""

    def identity(self) -> str:
        return self.digest

    def load(self, store: Store) -> dict[int, str]:
        """By the prompt's hash."""
        if not self.size:
            return {}
        with (store.path(self.holder) / BORROWED_FILE).open("rb") as file:
            file.seek(self.start)
            data = file.read(self.size)
        if digest_bytes(data) != self.digest:
            raise DamagedObject(store.path(self.holder))
        return msgspec.msgpack.decode(data, type=dict[int, str])


class ShareGold(Task[dict[str, BorrowedGold]], frozen=True):
    """The first gold for a prompt is the one that is lent. The summary is by each chunk's key."""

    step, version, activity = "share gold", 1, "Finding gold answers"
    chunks: list[Chunk]

    def run(self, store: Store, draft: Draft) -> dict[str, BorrowedGold]:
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
                    borrowed[chunk.key] = BorrowedGold(self.key, start, len(data), digest_bytes(data))
                    start += len(data)
        return borrowed


def borrowed_gold(build: Build, chunks: Sequence[Chunk]) -> dict[str, BorrowedGold]:
    return build.runner.make_one(ShareGold(list(chunks))).summary if any(chunk.has_gold for chunk in chunks) else {}
