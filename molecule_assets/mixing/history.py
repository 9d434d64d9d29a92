"""The releases that a run has trained on, and how its stream goes on in the latest.

A pool is the items that one weight draws from. When a pool's data changes, a new leg of it begins. The leg first gives
what the run has not seen in this epoch, which is said to be carried, and then whole epochs of the new data. What was
seen is never stored: it is worked out again from the indexes of the earlier releases.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec
import numpy as np
from msgspec.structs import replace

from molecule_assets.core.errors import MoleculeError
from molecule_assets.mixing.permute import shuffled
from molecule_assets.mixing.spans import Records, RecordSpans, Rows, Spans, by_record, unseen_in
from molecule_assets.mixing.stream import Order, Stream, order_seeds
from molecule_assets.release.reader import Release
from molecule_assets.store.digests import key_of
from molecule_assets.store.releases import MANIFEST_FILE

Blocks = dict[int, dict[str, int]]  # as in a Stream


class Pool(Protocol):
    @property
    def size(self) -> int: ...

    @property
    def digests(self) -> list[str]:
        """Of the files that its items are in."""

    def records(self) -> Records: ...

    def spans_of(self, items: np.ndarray) -> Spans: ...

    def rows_from(self, unseen: Spans) -> Rows:
        """New items, which hold these spans and no more."""


PoolIn = Callable[[Release, str], Pool]  # by its name


class Change(msgspec.Struct, frozen=True, array_like=True):
    digest: str  # of the pool
    carried: int = 0
    follows: list[str] = []  # the pools whose draws count as seen: its own name, and any that it may have replaced


class Turn(msgspec.Struct, frozen=True, array_like=True):
    """From `position` on, the run trained on this release."""

    position: int
    release: str
    blocks: Blocks | None  # None if they are the last turn's
    changes: dict[str, Change]


class History(msgspec.Struct, frozen=True):
    """It is in users' saved states, so fields may only be added."""

    ids: str  # a digest of what gives the ids their meaning
    seed: int
    settings: dict[str, Any]  # all else that shapes an item
    turns: list[Turn]

    @classmethod
    def read(cls, state: Mapping[str, object]) -> "History | None":
        """None for a state that an earlier version saved."""
        text = state.get("history")
        try:
            return None if text is None else msgspec.json.decode(str(text), type=cls)
        except msgspec.DecodeError as error:
            raise MoleculeError(f"This state's history is damaged ({error}). Load an earlier checkpoint.") from None

    def turn_at(self, position: int) -> Turn:
        """With its blocks."""
        turns = [turn for turn in self.turns if turn.position <= position]
        return replace(turns[-1], blocks=next(turn.blocks for turn in reversed(turns) if turn.blocks))


@dataclass
class Leg:
    """One pool's draws while its data stayed the same."""

    name: str
    digest: str
    carried: int
    before: list["Leg"]
    number: int  # of the turn at which it began, or 0 if it follows none
    release: str = ""  # the latest that had this data
    drawn: int = 0

    @property
    def key(self) -> tuple[str, int, int]:
        return self.name, self.number, self.drawn

    @property
    def earlier_in_its_epoch(self) -> list["Leg"]:
        return self.before if self.drawn <= self.carried else []

    def legs_of_this_epoch(self) -> list["Leg"]:
        """With itself, and oldest first."""
        found, waiting = {}, [self]
        while waiting:
            leg = waiting.pop()
            if leg.key not in found:
                found[leg.key] = leg
                waiting += leg.earlier_in_its_epoch
        return sorted(found.values(), key=lambda leg: leg.number)


def digest_of(pool: Pool) -> str:
    return key_of(pool.digests)[:16]


def legs_at(history: History, position: int) -> dict[str, Leg]:
    legs: dict[str, Leg] = {}
    turns = [turn for turn in history.turns if turn.position <= position]
    blocks: Blocks = {}
    ends = [*(later.position for later in turns[1:]), position]
    for number, (turn, end) in enumerate(zip(turns, ends, strict=True)):
        legs |= {name: _new_leg(name, change, legs, number) for name, change in turn.changes.items()}
        blocks = turn.blocks or blocks
        stream = Stream.of_blocks(blocks, history.seed)
        draws = stream.drawn_before(end) - stream.drawn_before(turn.position)
        for name, drawn in zip(stream.domains, draws.tolist(), strict=True):
            legs[name].release = turn.release
            legs[name].drawn += drawn
    return legs


def _new_leg(name: str, change: Change, legs: Mapping[str, Leg], number: int) -> Leg:
    before = [copy(legs[earlier]) for earlier in change.follows]
    return Leg(name, change.digest, change.carried, before, number if before else 0)


def releases_needed(history: History, position: int) -> set[str]:
    """For the run to go on from this position, with or without new data."""
    legs = (leg for last in legs_at(history, position).values() for leg in last.legs_of_this_epoch())
    return {history.turns[-1].release} | {leg.release for leg in legs if leg.drawn}


class Continuation:
    """Works out how a run goes on in `release`, reading the earlier releases that lie beside it."""

    def __init__(self, release: Release, pool_in: PoolIn, seed: int) -> None:
        self._release = release
        self._pool_in = pool_in
        self._seed = seed
        self._carried: dict[tuple[str, int], Rows] = {}  # by the name and number of a leg

    def with_a_turn(self, history: History, position: int, stream: Stream) -> History:
        """The history of a run that changes to this release and stream at `position`."""
        legs = legs_at(history, position)
        last_blocks = history.turn_at(position).blocks or {}
        ended = [name for name in legs if name not in stream.domains]
        changes = {}
        for name in stream.domains:
            digest = digest_of(self._pool_in(self._release, name))
            joins = not any(name in block for block in last_blocks.values())
            replaced = ended if joins else []  # the same records may have been in those, under another name
            if name in legs and legs[name].digest == digest and not replaced:
                continue
            change = Change(digest, follows=[name, *replaced] if name in legs else replaced)
            leg = _new_leg(name, change, legs, len(history.turns))
            leg.release = self._release.id
            changes[name] = replace(change, carried=self._carried_by(leg).size) if leg.before else change
        blocks = None if stream.blocks == last_blocks else stream.blocks
        return replace(history, turns=[*history.turns, Turn(position, self._release.id, blocks, changes)])

    def stream_from(self, history: History, position: int, stream: Stream) -> Stream:
        """`stream`, in which each pool goes on from where the run had it at `position`."""
        legs = legs_at(history, position)
        orders = []
        for name, drawn in zip(stream.domains, stream.drawn_before(position).tolist(), strict=True):
            leg = legs[name]
            rows = self._carried_by(leg) if leg.drawn < leg.carried else None
            orders.append(Order(leg.number, leg.drawn - drawn, leg.carried, rows))
        return stream.in_orders(orders, position)

    def _carried_by(self, leg: Leg) -> Rows:
        if (leg.name, leg.number) not in self._carried:
            pool = self._pool_of(leg)
            seen = RecordSpans.joined(map(self._seen_in_this_epoch, leg.before))
            self._carried[leg.name, leg.number] = pool.rows_from(unseen_in(pool.records(), seen))
        return self._carried[leg.name, leg.number]

    def _seen_in_this_epoch(self, last: Leg) -> RecordSpans:
        """An epoch that has just ended still counts, so that new records come before any is repeated."""
        legs = last.legs_of_this_epoch()
        uses = Counter(earlier.key for leg in legs for earlier in leg.earlier_in_its_epoch)
        seen: dict[tuple[str, int, int], RecordSpans] = {}  # by the end of each leg that a later one still needs
        for leg in legs:
            before = RecordSpans.joined(seen[earlier.key] for earlier in leg.earlier_in_its_epoch)
            seen[leg.key] = RecordSpans.joined([before, self._drawn_by(leg, before)]) if leg.drawn else before
            uses.subtract(earlier.key for earlier in leg.earlier_in_its_epoch)
            seen = {key: spans for key, spans in seen.items() if uses[key] or key == last.key}
        return seen[last.key]

    def _drawn_by(self, leg: Leg, seen_before: RecordSpans) -> RecordSpans:
        """In its latest epoch."""
        pool = self._pool_of(leg)
        records = pool.records()
        carried_seed, seed = order_seeds(self._seed, leg.name, leg.number)
        if leg.drawn <= leg.carried:
            rows = pool.rows_from(unseen_in(records, seen_before))
            return by_record(records, rows.spans_of(shuffled(np.arange(leg.drawn), leg.carried, carried_seed)))
        drawn = leg.drawn - leg.carried
        draws = np.arange((drawn - 1) // pool.size * pool.size, drawn)
        return by_record(records, pool.spans_of(shuffled(draws, pool.size, seed)))

    def _pool_of(self, leg: Leg) -> Pool:
        pool = self._pool_in(release_beside(self._release, leg.release), leg.name)
        if digest_of(pool) != leg.digest:
            raise MoleculeError(
                f"In release {leg.release}, {leg.name} is not the data that this state was saved with. "
                "Give the dataset the same domains as then."
            )
        return pool


def release_beside(release: Release, other: str) -> Release:
    """Another release of the same store, or a folder of that name beside a copy."""
    if other == release.id:
        return release
    folder = release.path.parent / other
    if not (folder / MANIFEST_FILE).is_file():
        raise MoleculeError(
            f"This state needs release {other}, to know what its run has seen, and {folder} is not there. "
            f"Pull it there with --release {other}, or copy it. If it is gone, start a new loader with another seed."
        )
    return Release(folder)
