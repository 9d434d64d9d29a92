"""The columns for `select.verify`: each answer's final result, the gold one, and whether they agree."""

import importlib.util
import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from molecule_assets.answers.limited import TookTooLong, in_own_process, time_limit
from molecule_assets.answers.maths import same_in_maths
from molecule_assets.answers.results import as_number, canonical, choice_result, exact_results, maths_result
from molecule_assets.columns import Value
from molecule_assets.errors import MoleculeError, needs_extra
from molecule_assets.plugins.loading import USER_ERRORS, as_verdict, running
from molecule_assets.plugins.plugin import Plugin, plugin_failure
from molecule_assets.plugins.record_view import view_of
from molecule_assets.records import Conversation, Record, gold_items
from molecule_assets.stages.annotate import AnnotateChunk, Annotation, Annotations, Annotator, TextRecord
from molecule_assets.stages.build import Build
from molecule_assets.stages.chunk_writer import prompt_hash
from molecule_assets.stages.chunks import Chunk
from molecule_assets.stages.gold import BorrowedGold, borrowed_gold
from molecule_assets.stages.plugins import plugin_of
from molecule_assets.stages.read.corpus import text_corpora
from molecule_assets.stages.select import CORRECT, EXPECTED, GOLD_HASH, RESULT
from molecule_assets.store.digests import digest_bytes
from molecule_assets.store.objects import Store

USER_CHECK_SECONDS = 30
SHOWN_CHARACTERS = 80


class Checked(NamedTuple):
    is_correct: bool | None = None  # None: there is nothing to check it against
    result: str | None = None
    expected: str | None = None


class Verify(Annotator, frozen=True):
    step, version = "verify", 3
    method: str
    plugin: Plugin | None

    def __call__(self, records: Sequence[TextRecord], store: Store) -> Annotations:
        checked, failures = [Checked()] * len(records), {}
        for number, record in enumerate(records):
            if isinstance(record, Conversation):
                try:
                    checked[number] = self._check(record)
                except UserCheckFailed as failure:
                    failures[number] = str(failure).encode(errors="replace").decode()
        columns: dict[str, Sequence[Value]] = {
            CORRECT: [one.is_correct for one in checked],
            RESULT: [one.result for one in checked],
            EXPECTED: [one.expected and one.expected[:SHOWN_CHARACTERS] for one in checked],
            GOLD_HASH: [one.expected and digest_bytes(canonical(one.expected).encode()) for one in checked],
        }
        return Annotations(columns, failures)

    def _check(self, record: Conversation) -> Checked:
        if self.plugin:
            return _by_user(self.plugin, record)
        answer, golds = record.last_answer.content, gold_items(record.gold)
        question = record.turns[record.prompt_length - 1].content
        if self.method == "majority":
            result, expected = _vote(answer, question), [vote for gold in golds if (vote := _vote(gold))]
            return Checked(result in expected, result, expected[0]) if expected else Checked(None, result)
        if not golds:
            return Checked()
        if self.method == "exact":
            return _exactly(answer, golds)
        checked = _as_choice(answer, golds) if self.method == "choice" else _as_maths(answer, question, golds)
        if checked.is_correct is None and _exactly(answer, golds).is_correct:  # a gold answer in words
            return Checked(True)
        return checked


class VerifyChunk(AnnotateChunk, frozen=True):
    """The annotator is given each record with the gold that another record has for its prompt, if it has none."""

    step, version, activity = "verify chunk", 1, "Checking answers"
    borrowed: BorrowedGold

    def inputs_for(self, store: Store, records: list[Record], rows: list[int]) -> list[Any]:
        golds, given = self.borrowed.load(store), [records[row] for row in rows]
        for number, record in enumerate(given if golds else []):
            if isinstance(record, Conversation) and not record.gold:
                given[number] = replace(record, gold=golds.get(prompt_hash(record)))
        return given


class UserCheckFailed(MoleculeError):
    """The user's function raised, or gave no verdict."""


def plan(build: Build, domain: str) -> list[Annotation]:
    settings = build.recipe.select_of(domain)
    if settings is None or settings.verify is None:
        return []
    if settings.verify == "math" and importlib.util.find_spec("math_verify") is None:
        with needs_extra("math", 'verify = "math"'):
            raise ModuleNotFoundError(name="math-verify")
    is_own = ":" in settings.verify
    plugin = build.once(plugin_of, settings.verify, settings.files, "select.files") if is_own else None
    chunks = [chunk for corpus in text_corpora(build, domain) for file in corpus.files for chunk in file.chunks]
    task = partial(_task, borrowed_gold(build, chunks))
    return [Annotation(Verify(settings.verify, plugin), inputs=plugin.digests if plugin else {}, task=task)]


def _task(borrowed: dict[str, BorrowedGold], annotator: Annotator, chunk: Chunk) -> AnnotateChunk:
    return VerifyChunk(annotator, chunk.records, borrowed.get(chunk.key, BorrowedGold()))


def _exactly(answer: str, golds: list[str]) -> Checked:
    """Several golds are names for one thing."""
    results, expected = exact_results(answer), [one for gold in golds for one in exact_results(gold)]
    return Checked(not set(results).isdisjoint(expected), results[0][:SHOWN_CHARACTERS], expected[0])


def _as_choice(answer: str, golds: list[str]) -> Checked:
    """Several golds are all to be chosen. A gold number serves only an answer that gives a number too."""
    result, letters = choice_result(answer), list(map(choice_result, golds))
    if all(letters):
        expected = "".join(sorted(set("".join(filter(None, letters)))))
        return Checked(result == expected, result, expected)
    if result is None and len(golds) == 1 and as_number(golds[0]) is not None:
        return _as_maths(answer, "", golds)
    return Checked()


def _as_maths(answer: str, question: str, golds: list[str]) -> Checked:
    """Several golds that differ are all to be given, as an equation's roots are."""
    parts = {canonical(part): part for gold in golds if (part := maths_result(gold))}
    if not parts:
        return Checked()
    result, expected = maths_result(answer, question), ", ".join(parts.values())
    try:
        return Checked(result is not None and same_in_maths(result, expected), result, expected)
    except TookTooLong:
        return Checked(False, f"{str(result)[:40]} (too slow to compare)", expected)


def _vote(answer: str, question: str = "") -> str | None:
    """A chosen letter, a result as maths, or a short answer as it stands."""
    if letters := choice_result(answer, only_if_stated=True):
        return letters
    if result := maths_result(answer, question):
        return canonical(result)
    stated = exact_results(answer)[0]
    return stated if 0 < len(stated) <= SHOWN_CHARACTERS else None


def _by_user(plugin: Plugin, record: Conversation) -> Checked:
    result = record.last_answer.content.strip()[-SHOWN_CHARACTERS:]
    try:
        return Checked(in_own_process(_call_user, plugin, record), result, record.gold)
    except TookTooLong:
        return Checked(False, f"not given by {plugin.reference} within {USER_CHECK_SECONDS} s", record.gold)


def _call_user(plugin: Plugin, record: Conversation) -> bool | None:
    """A function of one argument gets the record. One of two gets the answer and the gold, where there is one."""
    with running(plugin) as check, time_limit(USER_CHECK_SECONDS, of_processor=False):
        try:
            if len(inspect.signature(check).parameters) == 1:
                verdict = check(view_of(record, {}))
            else:
                verdict = check(record.last_answer.content, record.gold) if record.gold else None
            return None if verdict is None else as_verdict(verdict)
        except USER_ERRORS as error:
            raise UserCheckFailed(str(plugin_failure(plugin.reference, "failed on this answer", error))) from None
