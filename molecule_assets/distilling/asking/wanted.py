"""The requests that a domain's journal lacks, for each entry of `ask` and each judge."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count, islice

import msgspec
from msgspec.structs import replace

from molecule_assets.cleaning.apply_rules import AnnotatedChunk
from molecule_assets.core.records import Conversation
from molecule_assets.distilling.asking.candidates import Candidate, Candidates
from molecule_assets.distilling.asking.history import Asked, RequestHistory
from molecule_assets.distilling.asking.judges import FOR_A_SCORE, Judge
from molecule_assets.distilling.asking.requests import (
    Content,
    TeacherModel,
    Wanted,
    as_suffix,
    content_for_document,
    content_for_judge,
    content_for_prompt,
    messages_if_not_as_sent,
)
from molecule_assets.engine.inputs import Stored, StoredFile, StoredSlice
from molecule_assets.engine.tasks import Task
from molecule_assets.reading.chunks import ID_AS_READ, REWRITTEN_BY
from molecule_assets.reading.shapes.journal import Ask, Makes
from molecule_assets.recipe.asking import AskEntry
from molecule_assets.store.atomic import Draft, DraftFile
from molecule_assets.store.objects import Store


class Tally(msgspec.Struct):
    """Where one entry of `ask`, or one judge, stands. It counts prompts, documents or records, and then requests."""

    domain: str
    teacher: str
    makes: Makes
    judge: str | None = None
    answered: int = 0
    failed: int = 0  # with no reply that can be used
    waiting: int = 0
    left_out: int = 0  # filtered, held out, over a limit, or with no gold to be checked against
    asked_before: int = 0  # of those that have requests, the ones that were paid for under other settings
    requests: int = 0  # to send now
    most_requests: int = 0  # if no answer is ever right
    body_bytes: int = 0  # of the most

    def add_to_the_most(self, requests: int, body_bytes: int) -> None:
        self.most_requests += requests
        self.body_bytes += requests * body_bytes


@dataclass
class _Listing:
    """Writes one Tally's requests."""

    tally: Tally
    teacher: TeacherModel
    history: RequestHistory
    file: DraftFile
    paid_for: set[int]
    to_ask_first: set[str] = field(default_factory=set)  # the prompts that an earlier entry is about to ask
    listed: set[str] = field(default_factory=set)
    waiting: set[str] = field(default_factory=set)  # by `about`

    def add(
        self, ask: Ask, content: Content, asked: Asked, samples: int, at_once: int, has_answers: bool = False
    ) -> None:
        """Count a request that should have `samples` replies, and list up to `at_once` of those that it lacks."""
        if ask.request in self.listed:  # two prompts that differed only until they were rewritten
            return
        self.listed.add(ask.request)
        tally = self.tally
        lacking = 0 if asked.is_refused or at_once <= 0 else samples - len(asked.replied)
        if lacking <= 0:
            if asked.is_usable or has_answers:
                tally.answered += 1
            else:
                tally.failed += 1
            return
        now = list(islice((number for number in count() if number not in asked.replied), min(lacking, at_once)))
        has_failed = asked.failed.issuperset(now)
        if has_failed:
            tally.failed += 1
        else:
            tally.waiting += 1
            self.waiting.add(ask.about)
        body = self.teacher.body(content)
        tally.add_to_the_most(lacking, len(body))
        tally.asked_before += not asked.replied and int(ask.about, 16) in self.paid_for
        if ask.about not in self.to_ask_first:
            tally.requests += len(now)
            self.file.write(msgspec.json.encode(Wanted(msgspec.Raw(body), ask, now, has_failed)) + b"\n")


class FindWanted(Task[list[Tally]], frozen=True):
    """Each Tally has a file of Wanted lines, which is named by its place in the list."""

    step, version, activity = "find wanted", 1, "Finding what to ask"
    domain: str
    chunks: list[AnnotatedChunk]
    merge: Stored
    changes: list[StoredFile]
    entries: list[tuple[AskEntry, TeacherModel]]
    judges: dict[str, Judge]
    by_majority: bool
    borrowed: dict[str, StoredSlice]  # the golds that each chunk takes from the others
    needs_golds: bool  # whether an answer with none would be dropped

    def run(self, store: Store, draft: Draft) -> list[Tally]:
        candidates = Candidates(store, self.chunks, self.merge, self.changes, self.borrowed)
        history = RequestHistory(store, [annotated.chunk for annotated in self.chunks])
        tallies: list[Tally] = []
        waiting: set[str] = set()
        for entry, teacher in self.entries:
            makes: Makes = "answer" if entry.over == "prompts" else entry.makes or "document"
            tally = Tally(self.domain, teacher.name, makes)
            with draft.open(str(len(tallies))) as file:
                listing = _Listing(tally, teacher, history, file, history.paid_for(scores=False))
                if makes == "answer":
                    listing.to_ask_first = waiting if entry.until_right else set()
                    self._list_prompts(listing, candidates, entry)
                    waiting |= listing.waiting
                else:
                    _list_documents(listing, candidates, entry, self.judges)
            tallies.append(tally)
        for name, judge in self.judges.items():
            tally = Tally(self.domain, judge.teacher.name, FOR_A_SCORE, name)
            with draft.open(str(len(tallies))) as file:
                listing = _Listing(tally, judge.teacher, history, file, history.paid_for(scores=True))
                _list_unjudged(listing, candidates, name, judge)
            tallies.append(tally)
        return tallies

    def _list_prompts(self, listing: _Listing, candidates: Candidates, entry: AskEntry) -> None:
        numbers, listing.tally.left_out = candidates.prompts(needs_golds=self.needs_golds)
        right = candidates.right_answers(by_majority=self.by_majority) if entry.until_right else Counter[int]()
        in_files, origins = candidates.answers_in_files(listing.teacher), candidates.origins()
        for prompt in candidates.load(numbers):
            assert isinstance(prompt.record, Conversation)
            content = content_for_prompt(prompt.record, entry.instruction)
            request = listing.teacher.request_hash(content)
            is_plain = ID_AS_READ not in prompt.lookups and len(set(prompt.hashes)) == 1  # so that its text gives them
            ask = replace(
                _ask(listing, prompt, request, prompt.made_from),
                hashes=[] if is_plain else [f"{value:016x}" for value in prompt.hashes],
                rewritten_by=str(prompt.lookups.get(REWRITTEN_BY) or "") or None,
                gold=prompt.record.gold or prompt.borrowed_gold,
                is_val=prompt.is_val,
                row=f"{prompt.record_id:016x}",
                instruction=entry.instruction and as_suffix(entry.instruction),
                messages=messages_if_not_as_sent(prompt.record),
            )
            asked = listing.history.of(request, origins)
            passed = sum(right[about] for about in asked.about | {prompt.id})
            samples = entry.samples - in_files[prompt.id]
            at_once = entry.until_right - passed if entry.until_right else samples
            listing.add(ask, content, asked, samples, at_once, has_answers=bool(passed or in_files[prompt.id]))


def _list_documents(listing: _Listing, candidates: Candidates, entry: AskEntry, judges: Iterable[str]) -> None:
    """A request is one document's, even if another starts alike, since what it makes goes when that one does."""
    for document in candidates.load(candidates.documents()):
        assert isinstance(document.record, str)
        content = content_for_document(document.record, entry)
        request = listing.teacher.request_hash(content, f"{listing.tally.makes} from {document.id:016x}")
        ask = _ask(listing, document, request, document.id)
        listing.add(ask, content, listing.history.of(request), entry.samples, entry.samples)
    for document in candidates.load(candidates.documents_to_come(judges)):
        assert isinstance(document.record, str)
        listing.tally.waiting += 1
        listing.tally.add_to_the_most(
            entry.samples, len(listing.teacher.body(content_for_document(document.record, entry)))
        )


def _list_unjudged(listing: _Listing, candidates: Candidates, name: str, judge: Judge) -> None:
    numbers, listing.tally.answered = candidates.unjudged(name)
    for unjudged in candidates.load(numbers):
        assert isinstance(unjudged.record, str | Conversation)
        content = content_for_judge(unjudged.record, judge.template)
        request = judge.teacher.request_hash(content, FOR_A_SCORE)
        listing.add(_ask(listing, unjudged, request), content, listing.history.of(request), 1, 1)


def _ask(listing: _Listing, about: Candidate, request: int, made_from: int = 0) -> Ask:
    document = f"{made_from:016x}" if made_from else None
    return Ask(listing.teacher.name, f"{request:016x}", 0, f"{about.id:016x}", listing.tally.makes, document)
