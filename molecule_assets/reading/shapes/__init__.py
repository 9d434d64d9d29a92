"""A row's records. Its reading is chosen in table.py, or stated in `fields`, and is then applied."""

from collections.abc import Collection

from msgspec.structs import replace

from molecule_assets.core.records import BatchResult, Conversation, Drop, Record, drop_of, is_prompt_alone
from molecule_assets.core.redaction import excerpt
from molecule_assets.reading.shapes.benchmark import as_benchmark_row, benchmark_item
from molecule_assets.reading.shapes.fields import has_field, read_fields, stated_reading
from molecule_assets.reading.shapes.options import NUMBERED_ANSWERS
from molecule_assets.reading.shapes.pairs import document
from molecule_assets.reading.shapes.reading import Reading
from molecule_assets.reading.shapes.table import PLAIN_TEXT, TREE, has_a_shape, shape_of
from molecule_assets.reading.shapes.values import MOST_KEYS_SHOWN, Unusable, as_row, is_message
from molecule_assets.recipe.sources import Fields

OTHER_SAMPLE = Drop("other_sample", "an earlier sample for the same prompt is used")
NO_SAMPLES = Drop("no_answer", "the list of samples is empty")
WHOLE_TEXT, QUESTIONS = Reading(PLAIN_TEXT), Reading("questions")


def to_records(
    value: object,
    fields: Fields | None,
    selects: bool = False,
    unheeded: Collection[str] = (),
    numbered_answers: str | None = None,
    is_held_out: bool = False,
) -> tuple[Reading | None, list[Record]]:
    """A parsed value's reading, and its one or more records. A failure is a Drop, and never an exception.

    Of several samples for one prompt, the first that can be used is, and the others are drops. If the domain
    `selects`, all are kept as candidates, and a teacher's failure keeps its prompt. So it does in a row that
    `is_held_out`. A verdict beside one of `fields.answers` is not obeyed if its key is `unheeded`.
    """
    if type(value) is Drop:
        return None, [value]
    reading = None
    try:
        if isinstance(value, str) and not fields:
            return WHOLE_TEXT, [document(value)]
        if isinstance(value, list) and value and is_message(value[0]):
            value = {"messages": value}
        row = as_row(value, "the record")
        if fields:
            reading = stated_reading(fields)
            records = read_fields(value if isinstance(value, dict) else row, fields, unheeded, numbered_answers)
        else:
            shape = shape_of(row)
            if shape is None:
                raise Unusable("unknown_shape", "no known record shape")
            reading = shape.reading
            records = shape.read({**row, NUMBERED_ANSWERS: numbered_answers} if numbered_answers else row, reading)
    except Unusable as unusable:
        drop = unusable.drop
        if drop.reason != "unknown_shape":
            return reading, [drop]
        if not fields and isinstance(value, dict):
            keys = ", ".join(excerpt(key, 40) for key in list(value)[:MOST_KEYS_SHOWN]) or "none"
            drop = Drop(drop.reason, f"{drop.detail} (found keys {keys})")
        return None, [drop]
    if reading.shape == TREE:  # its records answer different prompts
        return reading, records
    if len(records) == 1:
        return reading, [as_stored(records[0], selects or is_held_out)]
    records = [as_stored(record, selects or is_held_out) for record in records] or [NO_SAMPLES]
    return reading, records if selects else _first_usable(records)


def as_stored(record: Record, selects: bool) -> Record:
    """A record as it is stored. Without selection a failure's prompt has no use, so it becomes a bare drop."""
    if type(record) is not Conversation or not record.fault or selects:
        return record
    return record if record.fault.reason == "marked_bad" or is_prompt_alone(record) else record.fault


def to_benchmark_records(value: object, fields: Fields | None) -> tuple[Reading | None, list[Record]]:
    if not isinstance(value, dict) or fields:
        reading, records = to_records(value, fields)
        return reading, [replace(record, fault=None) if is_prompt_alone(record) else record for record in records]  # type: ignore[type-var]
    row = as_benchmark_row(as_row(value, "the record"))
    reading, records = to_records(row, None)
    item = benchmark_item(row, next((record for record in records if not isinstance(record, Drop)), records[0]))
    return reading or (None if isinstance(item, Drop) else QUESTIONS), [item]


def names_a_shape(header: list[str], fields: Fields | None) -> bool:
    """Whether a table with these columns would be read. `header` is in lower case."""
    if not fields:
        return has_a_shape(header)
    return all(has_field(dict.fromkeys(header), key) for key in fields.keys("text", "prompt", "response", "answers"))


def _first_usable(samples: list[Record]) -> list[Record]:
    records: list[Record] = []
    is_taken = False
    for sample in samples:
        is_usable = drop_of(sample.answer if isinstance(sample, BatchResult) else sample) is None
        if is_usable and is_taken:
            sample = replace(sample, answer=OTHER_SAMPLE) if isinstance(sample, BatchResult) else OTHER_SAMPLE
        records.append(sample)
        is_taken |= is_usable
    return records
