"""What a domain's journal has already, by request."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field

import numpy as np

from molecule_assets.reading.asked import REQUEST, Outcome, load_requests
from molecule_assets.reading.chunks import Chunk, Flag, RecordType, load_table
from molecule_assets.reading.fingerprints import MADE_FROM, load_fingerprints
from molecule_assets.store.objects import Store


@dataclass
class Asked:
    """What came of one request's samples."""

    replied: set[int] = field(default_factory=set)
    failed: set[int] = field(default_factory=set)
    about: set[int] = field(default_factory=set)  # several prompts may be one request, once they are rewritten
    is_refused: bool = False
    is_usable: bool = False  # whether some reply is an answer, a document or prompts


class RequestHistory:
    def __init__(self, store: Store, chunks: Sequence[Chunk]) -> None:
        requests, usable, documents = [np.empty(0, REQUEST)], [np.empty(0, bool)], [np.empty(0, np.uint64)]
        for chunk in chunks:
            rows, in_chunk = load_requests(store, chunk)
            if len(rows):
                table = load_table(store, chunk)
                requests.append(in_chunk)
                usable.append(((table["type"] != RecordType.DROP) | (table["flags"] & Flag.PROMPT_ALONE != 0))[rows])
                documents.append(load_fingerprints(store, chunk, table)[MADE_FROM][rows])
        every = np.concatenate(requests)
        order = np.argsort(every["request"], kind="stable")
        self._requests = every[order]
        self._usable, self._documents = np.concatenate(usable)[order], np.concatenate(documents)[order]
        self._hashes = self._requests["request"].copy()

    def of(self, request: int, documents: Container[int] | None = None) -> Asked:
        """With `documents`, a reply that came of any other document does not count, since it is dropped."""
        name = np.uint64(request)
        rows = slice(self._hashes.searchsorted(name, "left"), self._hashes.searchsorted(name, "right"))
        asked = Asked()
        columns = self._requests[rows].tolist(), self._usable[rows].tolist(), self._documents[rows].tolist()
        for (_, about, sample, outcome, *_), is_usable, document in zip(*columns, strict=True):
            if documents is None or not document or document in documents:
                (asked.replied if outcome == Outcome.REPLIED else asked.failed).add(sample)
                asked.about.add(about)
                asked.is_refused |= outcome == Outcome.REFUSED
                asked.is_usable |= is_usable
        return asked

    def paid_for(self, *, scores: bool) -> set[int]:
        """The ids of the prompts and documents that some teacher has replied to, or of the records that one judged."""
        rows = (self._requests["outcome"] == Outcome.REPLIED) & (self._requests["is_for_a_score"] == scores)
        return set(np.unique(self._requests["about"][rows]).tolist())

    def judgements(self) -> np.ndarray:
        """A REQUEST for each request to a judge that is settled, in order. It is the first with a score, if any has."""
        settled = self._requests[self._requests["is_for_a_score"] & (self._requests["outcome"] != Outcome.FAILED)]
        settled = settled[np.lexsort((np.isnan(settled["score"]), settled["request"]))]
        return settled[np.unique(settled["request"], return_index=True)[1]]
