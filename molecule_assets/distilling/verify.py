"""The columns for `select.verify`: each answer's final result, the gold one, and whether they agree."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from molecule_assets.cleaning.annotate import AnnotateChunk, Annotation, Annotations, Annotator
from molecule_assets.cleaning.coverage import Coverage
from molecule_assets.core.columns import NO_COLUMNS, Value
from molecule_assets.core.errors import MoleculeError, without_surrogates
from molecule_assets.core.records import Conversation, Record, gold_items
from molecule_assets.core.redaction import HIDDEN, without_credentials
from molecule_assets.distilling.answers.check import METHODS, check, require_math_verify, vote
from molecule_assets.distilling.answers.limited import Crashed, TookTooLong, in_own_process, time_limit
from molecule_assets.distilling.answers.results import Checked
from molecule_assets.distilling.answers.spelling import canonical
from molecule_assets.distilling.gold import GoldStage, borrowed_gold, has_golds, load_borrowed
from molecule_assets.distilling.merge.judge import CORRECT, EXPECTED, GOLD_HASH, GUESSED, NO_RESULT, RESULT, TIMED_OUT
from molecule_assets.engine.inputs import Input, StoredSlice
from molecule_assets.engine.plugins.loading import USER_ERRORS, as_verdict, running
from molecule_assets.engine.plugins.plugin import Plugin, PluginNotLoaded, plugin_failure
from molecule_assets.engine.plugins.record_view import view_of
from molecule_assets.engine.stages.build import Build
from molecule_assets.reading.chunks import Chunk, RecordType, load_row_columns
from molecule_assets.reading.user_code import plugin_of
from molecule_assets.store.digests import digest_bytes
from molecule_assets.store.objects import Store

USER_CHECK_SECONDS = 30
SHORTEST_KEY = 16
SHOWN_CHARACTERS, LONGEST_RESULT = 80, 600


class Verify(Annotator, frozen=True):
    step, version, covers, is_for_filters = "verify", 11, Coverage.USABLE, False
    method: str
    plugin: Plugin | None

    def __call__(self, records: Sequence[Any], store: Store) -> Annotations:
        checked = [Checked()] * len(records)
        failures = {}
        for number, (record, row_columns) in enumerate(records):
            if isinstance(record, Conversation):
                try:
                    checked[number] = _with_credentials_hidden(self._check(record, row_columns), record)
                except UserCheckFailed as failure:
                    failures[number] = without_surrogates(str(failure))
        columns: dict[str, Sequence[Value]] = {
            CORRECT: [found.is_correct for found in checked],
            TIMED_OUT: [found.timed_out for found in checked],
            NO_RESULT: [found.has_no_result and not self.plugin for found in checked],
            GUESSED: [found.is_guess for found in checked],
            RESULT: [found.result and found.result[:LONGEST_RESULT] for found in checked],
            EXPECTED: [found.expected and found.expected[:SHOWN_CHARACTERS] for found in checked],
            GOLD_HASH: [found.expected and digest_bytes(canonical(found.expected).encode()) for found in checked],
        }
        return Annotations(columns, failures, [number for number, found in enumerate(checked) if found.timed_out])

    def _check(self, record: Conversation, columns: Mapping[str, Value]) -> Checked:
        if self.plugin:
            return _by_user(self.plugin, record, columns)
        answer = record.last_answer.content
        golds = gold_items(record.gold)
        question = record.turns[record.prompt_length - 1].content
        if self.method != "majority":
            return check(answer, golds, self.method, question)
        result = vote(answer, question)
        expected = [gold.text for gold in map(vote, golds) if gold]
        if not expected:
            return Checked.of(None, result, None)
        return Checked.of(result and result.text in expected, result, expected[0])


def _with_credentials_hidden(checked: Checked, record: Conversation) -> Checked:
    """A result may have lost the capitals by which a credential is known. One that could be a key goes by a digest."""

    def shown(result: str | None, source: str | None) -> str | None:
        if result and source and len(result) >= SHORTEST_KEY and without_credentials(source) != source:
            return f"{HIDDEN} {digest_bytes(result.encode(errors='replace'))[:8]}"
        return result

    result, expected = shown(checked.result, record.last_answer.content), shown(checked.expected, record.gold)
    return checked._replace(result=result, expected=expected)


class ColumnsOf(Input, frozen=True):
    """The columns of a chunk's rows, known by their content."""

    chunk: Chunk

    def identity(self) -> str | None:
        return self.chunk.columns_digest


class VerifyChunk(AnnotateChunk, frozen=True):
    """Check a chunk's answers, each with its row's columns. One with no gold has that of another with its prompt."""

    step, version, activity = "verify chunk", 4, "Checking answers"
    borrowed: StoredSlice
    columns: ColumnsOf | None  # only the user's function sees them, so a changed score runs no built-in check again

    def inputs_for(self, store: Store, records: list[Record], rows: list[int]) -> list[Any]:
        golds = load_borrowed(store, self.borrowed)
        given = [records[row] for row in rows]
        if golds:
            for number, record in enumerate(given):
                if isinstance(record, Conversation) and not record.gold:
                    given[number] = replace(record, gold=golds.get(rows[number]))
        columns = load_row_columns(store, self.columns.chunk) if self.columns else NO_COLUMNS
        return [(record, columns.of(row)) for record, row in zip(given, rows, strict=True)]


@dataclass(frozen=True, kw_only=True)
class VerifyAnnotation(Annotation):
    borrowed: Mapping[str, StoredSlice]  # the golds that each chunk takes from the others, by its key
    sees_columns: bool

    def task_for(self, chunk: Chunk) -> VerifyChunk:
        assert self.annotator
        columns = ColumnsOf(chunk) if self.sees_columns else None
        return VerifyChunk(self.annotator, chunk.records, self.borrowed.get(chunk.key, StoredSlice()), columns)


class UserCheckFailed(MoleculeError):
    """The user's function raised, ended its process, or gave no verdict."""


def plan(build: Build, domain: str) -> list[Annotation]:
    settings = build.recipe.select_of(domain)
    if settings is None or settings.verify is None:
        return []
    if settings.verify == "math":
        require_math_verify('verify = "math"')
    _require_golds_for_its_own_check(build, domain, settings.verify)
    is_a_function = ":" in settings.verify
    plugin = build.once(plugin_of, settings.verify, settings.files, "select.files") if is_a_function else None
    verify = Verify(settings.verify, plugin)
    inputs = plugin.digests if plugin else {}
    return [VerifyAnnotation(verify, inputs=inputs, borrowed=borrowed_gold(build, domain), sees_columns=is_a_function)]


def _require_golds_for_its_own_check(build: Build, domain: str, method: str) -> None:
    """A project's `verify` leaves alone a domain that has no golds. The domain's own would check nothing."""
    general = build.recipe.select and build.recipe.select.verify
    if method not in METHODS or method == general or has_golds(build, domain):
        return
    if any(chunk.count(RecordType.CONVERSATION) for chunk in build.stage(GoldStage).plan(build, domain).chunks):
        raise MoleculeError(
            f'molecule.toml: domains.{domain} has verify = "{method}", but none of its rows has a gold. Name its key '
            'with fields.gold, add an answer key, or use verify = "majority".'
        )


def _by_user(plugin: Plugin, record: Conversation, columns: Mapping[str, Value]) -> Checked:
    result = record.last_answer.content.strip()[-SHOWN_CHARACTERS:]
    try:
        return Checked(in_own_process(_call_user, plugin, record, columns), result, record.gold)
    except TookTooLong:
        return Checked(None, result, record.gold, timed_out=True)
    except Crashed as crash:
        raise UserCheckFailed(
            f"{plugin.reference} ended its process on this answer ({crash}). "
            "Correct it, or remove it from molecule.toml."
        ) from None


def _call_user(plugin: Plugin, record: Conversation, columns: Mapping[str, Value]) -> bool | None:
    """The user's verdict. A function of one argument gets the record; one of two the answer and the gold, if any."""
    with running(plugin) as function, time_limit(USER_CHECK_SECONDS, of_processor=False):
        takes_the_record = _required_arguments(plugin, function) == 1
        try:
            if takes_the_record:
                verdict = function(view_of(record, columns))
            else:
                verdict = function(record.last_answer.content, record.gold) if record.gold else None
            return None if verdict is None else as_verdict(verdict)
        except USER_ERRORS as error:
            raise UserCheckFailed(str(plugin_failure(plugin.reference, "failed on this answer", error))) from None


def _required_arguments(plugin: Plugin, function: Callable[..., object]) -> int:
    """How many arguments the user's function requires. Raises unless it is one or two."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # it is no function, or does not say what it takes
        parameters = []
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    required = [
        parameter for parameter in parameters if parameter.default is parameter.empty and parameter.kind not in variadic
    ]
    if len(required) not in (1, 2) or any(parameter.kind is parameter.KEYWORD_ONLY for parameter in required):
        names = ", ".join(parameter.name for parameter in required)
        raise PluginNotLoaded(
            f"{plugin.modules[0].name}: {plugin.reference} requires ({names}), which "
            "select.verify cannot give. Write it as check(record) or check(answer, gold), with defaults for any more."
        )
    return len(required)
