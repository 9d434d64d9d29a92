"""The columns for `select.verify`: each answer's final result, the gold one, and whether they agree."""

import importlib.util
import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from molecule_assets.answers.limited import TookTooLong, in_own_process, time_limit
from molecule_assets.answers.maths import same_in_maths
from molecule_assets.answers.results import canonical, choice_result, exact_results, maths_result
from molecule_assets.columns import Value
from molecule_assets.errors import MoleculeError, needs_extra
from molecule_assets.plugins.loading import USER_ERRORS, as_verdict, running
from molecule_assets.plugins.plugin import Plugin, plugin_failure
from molecule_assets.plugins.record_view import view_of
from molecule_assets.records import Conversation, Record
from molecule_assets.stages.annotate import AnnotateChunk, Annotation, Annotations, Annotator, TextRecord
from molecule_assets.stages.build import Build
from molecule_assets.stages.chunk_writer import prompt_hash
from molecule_assets.stages.chunks import Chunk
from molecule_assets.stages.gold import BorrowedGold, borrowed_gold
from molecule_assets.stages.plugins import plugin_of
from molecule_assets.stages.read.corpus import text_corpora
from molecule_assets.stages.select import CORRECT, EXPECTED, RESULT
from molecule_assets.store.objects import Store

USER_CHECK_SECONDS = 30
SHOWN_CHARACTERS = 80


class Checked(NamedTuple):
    is_correct: bool | None = None  # None: there is nothing to check it against
    result: str | None = None
    expected: str | None = None


class Verify(Annotator, frozen=True):
    step, version = "verify", 2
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
        }
        return Annotations(columns, failures)

    def _check(self, record: Conversation) -> Checked:
        answer, gold = record.last_answer.content, record.gold
        if self.plugin:
            return _by_user(self.plugin, record)
        if self.method == "majority":
            result, expected = _vote(answer), gold and _vote(gold)
            return Checked(result == expected if expected else None, result, expected)
        if not gold:
            return Checked()
        if self.method == "exact":
            results, golds = exact_results(answer), exact_results(gold)
            return Checked(not set(results).isdisjoint(golds), results[0][:SHOWN_CHARACTERS], golds[0])
        find = maths_result if self.method == "math" else choice_result
        result, expected = find(answer), find(gold)
        if expected is None:  # a gold answer in words
            return Checked(True) if not set(exact_results(answer)).isdisjoint(exact_results(gold)) else Checked()
        if result is None or self.method == "choice":
            return Checked(result == expected, result, expected)
        try:
            return Checked(same_in_maths(result, expected), result, expected)
        except TookTooLong:
            return Checked(False, f"{result[:40]} (too slow to compare)", expected)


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


def _vote(answer: str) -> str | None:
    """A chosen letter, a result as maths, or a short answer as it stands."""
    if letters := choice_result(answer, only_if_stated=True):
        return letters
    if result := maths_result(answer):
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
