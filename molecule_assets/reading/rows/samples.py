"""What belongs to each of a row's several answers: its teacher, and the values that stand beside it."""

from typing import NamedTuple

from molecule_assets.core.errors import without_surrogates
from molecule_assets.reading.shapes.fields import stated_answers
from molecule_assets.reading.shapes.responses import SAMPLE_LISTS
from molecule_assets.reading.shapes.values import Row, from_cell
from molecule_assets.reading.shapes.vocabulary import keys_of
from molecule_assets.recipe.sources import Fields

MODEL_KEYS = ("teacher", "model", "model_name", "model_id", "generator", "modelVersion", "model_version", "Model")
AROUND_A_MODEL_KEY = ("response", "body", "result", "message", "modelOutput", "request")
LONGEST_NAME = 100


class Sample(NamedTuple):
    beside: Row  # the object that holds the answer, where it has one of its own
    key: str | None = None  # its key, where the recipe names one for each answer


def samples_of(row: Row, fields: Fields | None, count: int) -> list[Sample]:
    if fields and fields.answers:
        stated = [Sample(answer.beside, answer.key) for answer in stated_answers(row, fields.keys("answers"))]
        return stated if len(stated) == count else [Sample({})] * count
    for key in (*keys_of("samples"), *SAMPLE_LISTS) if count > 1 else ():
        if isinstance(items := from_cell(row.get(key)), list) and len(items) == count:
            return [Sample(item if isinstance(item, dict) else {}) for item in items]
    return [Sample({})] * count


def model_in(holder: Row) -> str | None:
    """The model that a row names, itself or in a provider's response."""
    for key in MODEL_KEYS:
        if key in holder and isinstance(name := holder[key], str) and 0 < len(name) <= LONGEST_NAME:
            return without_surrogates(name)
    for key in AROUND_A_MODEL_KEY:
        if type(inner := holder.get(key)) is dict and (name := model_in(inner)):
            return name
    return None
