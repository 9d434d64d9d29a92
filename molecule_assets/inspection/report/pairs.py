"""Are the pairs sensible? Some from all through a domain, with why each rejected side lost."""

import re
from dataclasses import dataclass

from molecule_assets.core.columns import as_float
from molecule_assets.core.records import Conversation, Turn
from molecule_assets.distilling.merge.released_records import REJECTED_FROM
from molecule_assets.inspection.report.excerpts import Excerpt, Room, spread
from molecule_assets.inspection.report.stored import Address, StoredDomain, StoredRecord
from molecule_assets.release.ledger import drop_at
from molecule_assets.release.manifest import BIN, PREFERENCE, ledger_name
from molecule_assets.release.reader import Release

PLACE = re.compile(r"(?s)(.*):(\d+)(?:, sample (\d+))?")
END_OF_A_DETAIL = re.compile(r"(; samples \d+, pass_rate [\d.e-]+)?; id [0-9a-f]{16}$")


@dataclass(frozen=True)
class Side:
    address: Address
    text: Excerpt
    teacher: str | None
    result: str | None


@dataclass(frozen=True)
class Pair:
    prompt: Excerpt
    chosen: Side
    rejected: Side
    why: str


def pairs_of(release: Release, domain: str, stored: StoredDomain | None, room: Room) -> list[Pair]:
    if not release.domain(domain).ledger(PREFERENCE).documents:
        return []
    shard, chunks = release.shard(PREFERENCE, domain), release.chunks(domain, PREFERENCE)
    picked = []
    for entry in map(shard.entry, spread(len(shard), room.examples)):
        chunk, row = chunks[entry["chunk"]], int(entry["row"])
        columns = release.columns(chunk)
        chosen = Address(chunk.file, int(entry["line"]), columns.sample(row))
        place = PLACE.fullmatch(str(columns.of(row).get(REJECTED_FROM)))
        rejected = Address(place[1], int(place[2]), int(place[3] or 0)) if place else chosen
        picked.append((release.records(chunk)[row], chosen, rejected))
    found = stored.find({address for _, *sides in picked for address in sides}) if stored else {}

    def side(address: Address, turns: tuple[Turn, ...], known: StoredRecord | None) -> Side:
        text = room.quote(_as_text(turns), must_be_whole=True)
        return Side(address, text, known.teacher, known.result) if known else Side(address, text, None, None)

    pairs: list[Pair] = []
    for record, chosen, rejected in picked:
        if pairs and room.is_full:
            break
        assert isinstance(record, Conversation)
        pair = release.as_trained(record)
        winner, loser = found.get(chosen), found.get(rejected) if rejected != chosen else None
        pairs.append(
            Pair(
                room.quote(_as_text(pair.turns[: pair.answer_start]), must_be_whole=True),
                side(chosen, pair.turns[pair.answer_start :], winner),
                side(rejected, pair.rejected, loser),
                _why(release, domain, chosen, rejected, _scores(stored, winner, loser)),
            )
        )
    return pairs


def _as_text(turns: tuple[Turn, ...]) -> str:
    return turns[0].text if len(turns) == 1 else "\n\n".join(f"{turn.role}: {turn.text}" for turn in turns)


def _why(release: Release, domain: str, chosen: Address, rejected: Address, scores: str | None) -> str:
    drop = None if rejected == chosen else drop_at(release.path / ledger_name(domain, BIN), *rejected)
    if drop is None:
        return "Its file gives it as the rejected answer."
    if drop.reason == "wrong_answer":
        return f"It is wrong: {END_OF_A_DETAIL.sub('', drop.detail)}."
    if drop.reason == "not_chosen":
        return scores or "It ranks lower, by the first column of select.by."
    return f"Its file marks it as bad: {drop.detail}."


def _scores(stored: StoredDomain | None, winner: StoredRecord | None, loser: StoredRecord | None) -> str | None:
    if not (stored and winner and loser) or None in (as_float(winner.score), as_float(loser.score)):
        return None
    return f"Its {stored.merge.ranked_by} is {as_float(loser.score):g}, against {as_float(winner.score):g}."
