"""The values that a source's `columns` setting takes from each row."""

import json
import math
from collections.abc import Sequence
from decimal import Decimal

from molecule_assets.core.columns import Value
from molecule_assets.core.errors import without_surrogates
from molecule_assets.reading.shapes.values import Row, from_cell, look_up


def columns_of(row: Row, names: Sequence[str], beside: Row, sample: int, samples: int) -> dict[str, Value]:
    """Those of `names` that have a value for one of a row's records. Dots lead into nested objects.

    A value `beside` the record's own answer comes first. A list with an item for each answer gives that item.
    """
    values: dict[str, Value] = {}
    for name in names:
        if (value := look_up(beside, name) if beside else None) is None:
            value = look_up(row, name)
            if samples > 1 and isinstance(items := from_cell(value), list) and len(items) == samples:
                value = items[sample]
        if (plain := as_value(value)) is not None:
            values[name] = plain
    return values


def as_value(value: object) -> Value:
    """Numbers, truth values and text keep their types. A list or an object becomes JSON text."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return value if -(1 << 63) <= value < 1 << 63 else str(value)
    if isinstance(value, float | Decimal):
        number = float(str(value))
        return number if math.isfinite(number) else None
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    text = json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, dict | list) else str(value)
    return without_surrogates(text)
