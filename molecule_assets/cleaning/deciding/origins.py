"""What a teacher was asked for follows what it came of: an answer its prompt, and a made record its document."""

import numpy as np

from molecule_assets.cleaning.deciding.columns import has, is_alive, is_conversation
from molecule_assets.cleaning.deciding.row_ranges import RowRange, RowRanges, picked
from molecule_assets.cleaning.deciding.verdicts import Cause
from molecule_assets.core.ordering import first_with_same
from molecule_assets.core.records import Drop
from molecule_assets.engine.exchange import Table, joined, take
from molecule_assets.reading.chunks import Flag, RecordType
from molecule_assets.reading.fingerprints import ASKED, ASKED_AS_VAL, MADE_FROM

PROMPT_DROPPED = Drop("source_dropped", "the prompt that it answers is filtered, or over a limit")
DOCUMENT_DROPPED = Drop("source_dropped", "the document that it was made from is dropped, changed or gone")


def follow_prompts(row_ranges: RowRanges) -> None:
    """An answer goes if its prompt is filtered, and is in validation if that is. If that is gone, it stays put."""
    row_ranges.regroup(_prompts_and_answers, _as_their_prompts)


def follow_documents(row_ranges: RowRanges) -> None:
    """A made record goes unless its document is kept, and has that one's split."""
    row_ranges.regroup(_documents_and_made, _as_their_documents)


def _prompts_and_answers(row_range: RowRange) -> Table:
    records = row_range.load() | row_range.fingerprints()
    records["is_origin"] = records["is_to_ask"] & ~has(records, Flag.TEST_SPLIT)
    for row in np.flatnonzero(records["is_origin"] & (records["cause"] == Cause.FILTERED)):
        # The user's function sees the prompt in its answer's record too, and may pass it only with an answer.
        records["is_origin"][row] = records["drop"][row].reason != "user_filter"
    rows = records["is_origin"] | (is_conversation(records) & (records[ASKED] != 0))
    return picked(records, rows, "prompt", "is_origin", "cause", "drop", "is_val", ASKED_AS_VAL)


def _as_their_prompts(records: Table) -> Table:
    prompts, is_origin = records["group"], records["is_origin"]
    is_wanted = is_origin & ~np.isin(records["cause"], (Cause.FILTERED, Cause.OVER_LIMIT))
    has_its_prompt = np.isin(prompts, prompts[is_origin])
    goes = has_its_prompt & ~np.isin(prompts, prompts[is_wanted])
    is_val = records["is_val"] | np.isin(prompts, prompts[is_origin & records["is_val"]])
    is_val |= ~has_its_prompt & (records[ASKED_AS_VAL] != 0)
    changes = _filtered(records, goes, PROMPT_DROPPED) | {"is_val": is_val}
    return take(changes, ~is_origin & (goes | is_val))


def _documents_and_made(row_range: RowRange) -> Table:
    records = row_range.load() | row_range.fingerprints()
    records["is_origin"] = (records["type"] == RecordType.DOCUMENT) & is_alive(records) & (records[ASKED] == 0)
    names = ("is_origin", "cause", "drop", "is_val", "side")
    documents = picked(records, records["is_origin"], "id", *names)
    return joined([documents, picked(records, records[MADE_FROM] != 0, MADE_FROM, *names)])


def _as_their_documents(records: Table) -> Table:
    everyone = np.arange(len(records["group"]))
    document = first_with_same(records["group"], np.flatnonzero(records["is_origin"]), everyone)
    changes = _filtered(records, document < 0, DOCUMENT_DROPPED)
    changes["is_made"] = np.ones(len(everyone), bool)
    for name in ("is_val", "side"):
        changes[name] = np.where(document < 0, records[name], records[name][document])
    return take(changes, ~records["is_origin"])


def _filtered(records: Table, goes: np.ndarray, drop: Drop) -> Table:
    """Every row's `cause` and `drop`. Those that go count as filtered, so that no release holds them."""
    goes = goes & (records["cause"] != Cause.FILTERED)
    causes, drops = records["cause"].copy(), records["drop"].copy()
    causes[goes], drops[goes] = Cause.FILTERED, drop
    return {"record": records["record"], "cause": causes, "drop": drops}
