"""What a domain's journal has already, by request."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from molecule_assets.reading.asked import REQUEST, Outcome, load_requests
from molecule_assets.reading.chunks import Chunk, Flag, RecordType, load_table
from molecule_assets.store.objects import Store


class Asked(NamedTuple):
    """What came of one request's samples."""

    replied: set[int]
    failed: set[int]
    is_refused: bool
    is_usable: bool  # whether some reply is an answer, a document or prompts


class History:
    def __init__(self, store: Store, chunks: Sequence[Chunk]) -> None:
        requests, usable = [np.empty(0, REQUEST)], [np.empty(0, bool)]
        for chunk in chunks:
            rows, in_chunk = load_requests(store, chunk)
            if len(rows):
                table = load_table(store, chunk)[rows]
                requests.append(in_chunk)
                usable.append((table["type"] != RecordType.DROP) | (table["flags"] & Flag.PROMPT_ALONE != 0))
        self._requests = np.concatenate(requests)
        order = np.argsort(self._requests["request"], kind="stable")
        self._requests, self._usable = self._requests[order], np.concatenate(usable)[order]
        self._hashes = self._requests["request"].copy()
        self._samples, self._outcomes = self._requests["sample"], self._requests["outcome"]

    def of(self, request: int) -> Asked:
        name = np.uint64(request)
        rows = slice(self._hashes.searchsorted(name, "left"), self._hashes.searchsorted(name, "right"))
        outcomes = self._outcomes[rows].tolist()
        replied, failed = set(), set()
        for sample, outcome in zip(self._samples[rows].tolist(), outcomes, strict=True):
            if outcome == Outcome.REPLIED:
                replied.add(sample)
            else:
                failed.add(sample)
        return Asked(replied, failed, Outcome.REFUSED in outcomes, any(self._usable[rows].tolist()))

    def paid_for(self, *, scores: bool) -> set[int]:
        """The ids of the prompts and documents that some teacher has replied to, or of the records that one judged."""
        rows = (self._outcomes == Outcome.REPLIED) & (self._requests["is_for_a_score"] == scores)
        return set(np.unique(self._requests["about"][rows]).tolist())

    def scores(self) -> tuple[np.ndarray, np.ndarray]:
        """The requests to judges that are settled, in order, and each one's first score, or else NaN."""
        settled = self._requests[self._requests["is_for_a_score"] & (self._outcomes != Outcome.FAILED)]
        settled = settled[np.lexsort((np.isnan(settled["score"]), settled["request"]))]
        requests, firsts = np.unique(settled["request"], return_index=True)
        return requests, settled["score"][firsts]
