"""One source's rows as records: prepared by the user's function, shaped, and with every key accounted for."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from functools import cached_property, reduce
from typing import Any, NamedTuple

from msgspec.structs import replace

from molecule_assets.core.columns import Value
from molecule_assets.core.errors import without_surrogates
from molecule_assets.core.records import PREPARE_FAILED, Drop, Record, Utterance
from molecule_assets.core.redaction import excerpt
from molecule_assets.engine.inputs import Versioned
from molecule_assets.engine.plugins.loading import USER_ERRORS, running
from molecule_assets.engine.plugins.plugin import Plugin, plugin_failure
from molecule_assets.reading.asked import JOURNAL, journal_entries
from molecule_assets.reading.asked_batch_rows import is_asked_batch_row, unjoined_entry
from molecule_assets.reading.chunks import HELD_OUT_AS, Entry
from molecule_assets.reading.discovery.discover import Source
from molecule_assets.reading.drop_ids import with_drop_id
from molecule_assets.reading.files.layout import FORMAT_OF_SUFFIX, suffix_of
from molecule_assets.reading.formats.json_tree import OutsideRecords
from molecule_assets.reading.formats.spreadsheet import HeldOutRow
from molecule_assets.reading.rows.audit import KeyAudit
from molecule_assets.reading.rows.evidence import HELD_OUT_SHEETS, note_evidence
from molecule_assets.reading.rows.labels import speaks_against
from molecule_assets.reading.rows.row_columns import as_value, columns_of
from molecule_assets.reading.rows.samples import model_in, samples_of
from molecule_assets.reading.rows.unread import KeyPath, note_unread_keys, path_of
from molecule_assets.reading.shapes import to_benchmark_records, to_records
from molecule_assets.reading.shapes.fields import stated_answers
from molecule_assets.reading.shapes.journal import is_journal_row
from molecule_assets.reading.shapes.outcome import ABOUT_VERDICTS, VERDICT_KEYS, verdict_of
from molecule_assets.reading.shapes.pairs import BESIDE_SAMPLES
from molecule_assets.reading.shapes.reading import Reading
from molecule_assets.reading.shapes.to_ask import prompt_to_ask
from molecule_assets.reading.shapes.values import Row, clean_key, from_cell, is_message, plain_data
from molecule_assets.reading.speech_corpora.lhotse import rows_of_cut
from molecule_assets.reading.speech_corpora.rows import SpeechRow, read_speech_row
from molecule_assets.recipe.sources import OPTIONAL_PARTS, SourceSettings

IN_A_TEST_FILE = 'its file is a test split. To train on it, set use = "train" for that file'
VOICE_OF = "speech.voice_of"  # the column that has the speaker of a row whose reference voice is still to be chosen
SPEECH, NO_RECORD = Reading("speech"), Reading("outside the records")


class ReadRow(NamedTuple):
    line: int
    row: object  # as it was shaped: prepared, and without the keys to ignore
    reading: Reading | None
    records: list[Record]
    values: Row  # all that the row holds, for its columns
    speech: SpeechRow | None = None
    held_out_as: str | None = None  # for a row of a test split, the detail of its drop
    asked: list[Entry] | None = None  # for a row that `ask` wrote, which has no key to be in doubt about


class RowReader(Versioned, frozen=True):
    """Raise its version when any format or shape reads differently."""

    step, version = "reader", 26
    settings: SourceSettings
    audio_field: str | None
    is_benchmark: bool
    is_prompts: bool
    is_test_split: bool
    is_val_split: bool
    prepare: Plugin | None
    selects: bool
    wanted: tuple[str, ...]  # keys to look up for `where` and `by`
    filtered_by: tuple[str, ...]  # those that `where` names
    left_to_verify: bool  # whether those beside `fields.answers` are all left to `select.verify`

    @classmethod
    def of(cls, source: Source, prepare: Plugin | None) -> "RowReader":
        settings = replace(
            source.settings.reset("exclude", "requests", "use", "name", "limit", "license", "origin"), path="-"
        )
        if "warc" in (settings.format, FORMAT_OF_SUFFIX.get(suffix_of(source.path))) and "url" not in settings.ignore:
            settings = replace(settings, columns=tuple(dict.fromkeys(["url", *settings.columns])))
        is_test = source.use == "test"
        return cls(
            settings,
            source.audio_field,
            source.is_benchmark,
            source.is_prompts,
            is_test,
            source.use == "val",
            prepare,
            source.selects,
            source.wanted,
            source.filtered_by,
            left_to_verify=source.verifies and bool(settings.fields and settings.fields.answers),
        )

    def entries(self, values: Iterable[tuple[int, object]], audit: KeyAudit) -> Iterator[Entry]:
        """A line's records are numbered from 0. What they leave of their rows is added to `audit`."""
        last_line, sample, last_reading = 0, 0, None
        for read in self.rows(values):
            if read.reading is not last_reading and read.reading and read.reading.keys:
                audit.add_reading(read.reading)
                last_reading = read.reading
            self.audit_row(audit, read)
            for entry in self.entries_of(read):
                last_line, sample = read.line, sample + 1 if read.line == last_line else 0
                if entry.columns or entry.lookups:
                    for found in (entry.columns or {}, entry.lookups or {}):
                        audit.columns += [name for name in found if name not in audit.columns]
                numbered = entry._replace(sample=sample) if sample else entry
                yield with_drop_id(numbered, read.row) if type(entry.record) is Drop else numbered

    def audit_row(self, audit: KeyAudit, read: ReadRow) -> None:
        """Note what a row's reading leaves, and what the row says of that reading."""
        line, row, reading, records, values, speech, held_out_as, asked = read
        if held_out_as and not self.is_test_split:
            audit.add_sighting(HELD_OUT_SHEETS, line, held_out_as)
        if reading is None or held_out_as or asked:
            return
        fields = self.settings.fields
        accounted = self._accounted.union(map(path_of, speech.taken)) if speech else self._accounted
        note_unread_keys(audit, line, row, reading, records, accounted, self.column_paths)
        if speech:
            audit.found_fields += [
                key for key in dict.fromkeys(speech.taken) if fields and key not in audit.found_fields
            ]
        elif records and type(records[0]) is not str:
            note_evidence(audit, line, row, reading, records)
            if fields and len(audit.found_fields) < len(self._optional_keys):
                audit.found_fields += _keys_with_values(values, self._optional_keys, audit.found_fields)

    def entries_of(self, read: ReadRow) -> list[Entry]:
        """A row's records, each with its teacher and its columns."""
        entries = read.asked or self._entries_of(read)
        if self.is_prompts:
            entries = [
                entry._replace(record=prompt_to_ask(entry.record, read.reading, read.values)) for entry in entries[:1]
            ]
        if not read.held_out_as:
            return entries
        return [entry._replace(lookups={**(entry.lookups or {}), HELD_OUT_AS: read.held_out_as}) for entry in entries]

    def _entries_of(self, read: ReadRow) -> list[Entry]:
        line, _, reading, records, row, speech, *_ = read
        shape = reading.shape if reading else None
        fields, count = self.settings.fields, len(records)
        if speech:
            columns, lookups = (columns_of(row, names, {}, 0, 1) for names in (self.settings.columns, self.wanted))
            lookups |= {} if speech.voice_of is None else {VOICE_OF: speech.voice_of}
            return [
                Entry(line, record.task if isinstance(record, Utterance) else None, record, 0, columns, lookups)
                for record in records
            ]
        if count == 1 and not self.column_paths and not (fields and fields.answers):
            teacher = model_in(row) if len(row) > 1 and type(records[0]) is not str else None
            return [Entry(line, shape, records[0], 0, None, None, teacher)]
        entries, scores = [], self._scores(row, count)
        for number, (record, sample) in enumerate(zip(records, samples_of(row, fields, count), strict=True)):
            columns, lookups = (
                columns_of(row, names, sample.beside, number, count) for names in (self.settings.columns, self.wanted)
            )
            if scores[number] is not None:
                columns["score"] = scores[number]
            teacher = model_in(sample.beside) or model_in(row) or sample.key
            entries.append(Entry(line, shape, record, 0, columns, lookups, teacher))
        return entries

    def rows(self, values: Iterable[tuple[int, object]]) -> Iterator[ReadRow]:
        read, ignored = self._read, list(map(path_of, (*self.settings.ignore, *self._left_to_where)))
        with running(self.prepare) if self.prepare else nullcontext() as prepare:
            for line, value in values:
                held_out_as = IN_A_TEST_FILE if self.is_test_split else None
                if type(value) is HeldOutRow:
                    value, held_out_as = value
                asked = None if self.is_benchmark or self.audio_field else self._asked(line, value)
                if asked:
                    records = [entry.record for entry in asked]
                    yield ReadRow(
                        line, value, Reading(asked[0].shape or JOURNAL), records, {}, None, held_out_as, asked
                    )
                    continue
                if type(value) is OutsideRecords:
                    outside: object = value.keys
                    yield ReadRow(line, reduce(_without, ignored, outside), NO_RECORD, [], {}, None, held_out_as)
                    continue
                for row in self._rows_of(value, prepare) if prepare or self.audio_field else (value,):
                    whole = row if type(row) is dict else {}
                    if prepare and isinstance(value, dict):
                        whole = value | whole
                    row = reduce(_without, ignored, row) if ignored else row
                    if self.audio_field:
                        speech = read_speech_row(row, self.settings, self.audio_field)
                        yield ReadRow(line, row, SPEECH, speech.records, whole, speech, held_out_as)
                        continue
                    reading, records = read(row, self.is_val_split or bool(held_out_as))
                    if held_out_as and reading is None:
                        reading, records = self._read_without_answer(row)
                    if prepare and isinstance(row, dict):
                        row = _what_speaks_against(reduce(_without, ignored, value)) | row
                    yield ReadRow(line, row, reading, records, whole, None, held_out_as)

    def _asked(self, line: int, value: Any) -> list[Entry] | None:
        """The entries of a row that `ask` wrote, or of its batch's result."""
        if is_journal_row(value):
            return journal_entries(line, value, selects=self.selects or self.is_prompts)
        return [unjoined_entry(line, value)] if is_asked_batch_row(value) else None

    @cached_property
    def _left_to_where(self) -> list[str]:
        """The verdicts that `where` names, which are not obeyed here."""
        return [name for name in self.filtered_by if _name_beside_an_answer(name) in VERDICT_KEYS]

    @cached_property
    def _optional_keys(self) -> list[str]:
        return self.settings.fields.keys(*OPTIONAL_PARTS) if self.settings.fields else []

    @cached_property
    def _accounted(self) -> set[KeyPath]:
        """The keys that have a use beside those that a reading maps: the ones that `where` or `fields` names."""
        fields = self.settings.fields
        return set(map(path_of, (*self.filtered_by, *(fields.keys() if fields else ()))))

    @cached_property
    def column_paths(self) -> set[KeyPath]:
        scores = self.settings.fields.keys("scores") if self.settings.fields else []
        return set(map(path_of, (*self.settings.columns, *self.wanted, *scores)))

    def _scores(self, row: Row, count: int) -> list[Value]:
        fields = self.settings.fields
        scores = stated_answers(row, fields.keys("scores")) if fields and fields.scores else []
        return [as_value(score.value) for score in scores] if len(scores) == count else [None] * count

    @cached_property
    def _read(self) -> Callable[[object, bool], tuple[Reading | None, list[Record]]]:
        if self.is_benchmark:
            return lambda row, is_held_out: to_benchmark_records(row, self.settings.fields)
        unheeded = ABOUT_VERDICTS if self.left_to_verify else set(map(_name_beside_an_answer, self._left_to_where))
        fields, numbered = self.settings.fields, self.settings.numbered_answers
        return lambda row, is_held_out: to_records(
            row, fields, self.selects or self.is_prompts, unheeded, numbered, is_held_out
        )

    def _read_without_answer(self, row: object) -> tuple[Reading | None, list[Record]]:
        """A test split is often published without its answers."""
        fields = self.settings.fields
        if fields and fields.prompt:
            fields = replace(fields, response=(), answers=(), scores=(), gold=())
        return to_records(row, fields, is_held_out=True)

    def _rows_of(self, value: object, prepare: Callable[[object], object] | None) -> list[object]:
        rows = self._prepared(prepare, value) if prepare else [value]
        return [segment for row in rows for segment in rows_of_cut(row)] if self.audio_field else rows

    def _prepared(self, prepare: Callable[[object], object], value: object) -> list[object]:
        """The function returns a row, several, or none. A list of messages is one row."""
        if isinstance(value, Drop):
            return [value]
        try:
            given = prepare(plain_data(value))  # a copy, which the function may change
            is_several = isinstance(given, list | tuple | Iterator)
            rows = [row for row in (given if is_several else [given]) if row is not None]  # type: ignore[attr-defined]
            if rows and is_several and all(map(is_message, rows)):
                rows = [{"messages": rows}]
            for row in rows:
                if not isinstance(row, Mapping | str | list):
                    raise TypeError(f"it returned {excerpt(repr(row), 60)}, not a dict, a list of them or None")
            return list(map(plain_data, rows)) or [Drop("user_filter", f"{self.settings.prepare} returned no row")]
        except USER_ERRORS as error:
            failure = str(plugin_failure(str(self.settings.prepare), "failed on this row", error))
            return [Drop(PREPARE_FAILED, without_surrogates(failure))]


def _name_beside_an_answer(key: str) -> str:
    """The name that an item of the list under `key` has beside its answer, as `label` for `labels`."""
    return BESIDE_SAMPLES.get(clean_key(key), clean_key(key))


def _keys_with_values(row: Row, keys: list[str], known: list[str]) -> list[str]:
    unknown = [key for key in dict.fromkeys(keys) if key not in known]
    return [key for key in unknown if any(found.value is not None for found in stated_answers(row, [key]))]


def _what_speaks_against(row: object) -> dict[str, object]:
    """Its stop reasons and bad verdicts, which are accounted for even if `prepare` leaves them behind."""
    against = {}
    for key, value in row.items() if isinstance(row, dict) else ():
        if speaks_against(key, value):
            against[key] = value
        elif clean_key(key) == "label" and verdict_of("label", value) is False:
            against[key] = "rejected"
    return against


def _without(value: object, path: KeyPath) -> object:
    """The value without what `path` leads to. A list on the way stands for each of its items, and a cell is opened."""
    if isinstance(value, list):
        return [_without(item, path[1:] if path[0] == "[]" and path[1:] else path) for item in value]
    if not isinstance(value, dict):
        return value
    whole = ".".join(path)  # a key may have dots of its own
    return {
        key: _without(from_cell(item), path[1:]) if clean_key(key) == path[0] else item
        for key, item in value.items()
        if clean_key(key) != whole
    }
