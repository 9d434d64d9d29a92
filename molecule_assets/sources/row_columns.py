"""The values that a source's `columns` setting takes from each row."""

import json
import math
from collections.abc import Sequence
from decimal import Decimal

from molecule_assets.columns import Value
from molecule_assets.sources.shapes.values import look_up


def columns_of(value: object, names: Sequence[str]) -> dict[str, Value]:
    """Those of `names` that the row has a value for. Dots lead into nested objects."""
    if not isinstance(value, dict):
        return {}
    values = {name: _as_value(look_up(value, name)) for name in names}
    return {name: one for name, one in values.items() if one is not None}


def _as_value(value: object) -> Value:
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
    return text.encode(errors="replace").decode()
