"""Records' columns as Arrow arrays, of one type for each name throughout a release."""

import json
from collections import defaultdict
from collections.abc import Collection

import pyarrow as pa

from molecule_assets.core.columns import RowColumns, Value
from molecule_assets.release.reader import Release

OUR_OWN = {"input_ids", "labels", "text", "messages", "tools", "prompt", "chosen", "rejected", "domain", "file", "line"}
ColumnTypes = dict[str, pa.DataType]


def column_types(release: Release, kind: str) -> ColumnTypes:
    """Whole numbers among floats become floats. Any other mixture becomes text."""
    seen: dict[str, set[type]] = defaultdict(set)
    for domain in release.domains:
        for chunk in release.chunks(domain, kind):
            for name, values in release.columns(chunk).values.items():
                seen[name].update(type(value) for value in values if value is not None)
    plain = {frozenset({bool}): pa.bool_(), frozenset({int}): pa.int64()}
    return {
        name: plain.get(frozenset(types), pa.float64() if types and types <= {int, float} else pa.string())
        for name, types in seen.items()
    }


def column_arrays(
    columns: RowColumns, rows: list[int], types: ColumnTypes, taken: Collection[str]
) -> dict[str, pa.Array]:
    """A column whose name the export uses itself, in any table or as `taken` in this one, is called `column_<name>`."""
    arrays = {}
    for name, kind in types.items():
        values = [columns.values[name][row] for row in rows] if name in columns.values else [None] * len(rows)
        converted = [_converted(value, kind) for value in values]
        arrays[f"column_{name}" if name in OUR_OWN or name in taken else name] = pa.array(converted, kind)
    return arrays


def _converted(value: Value, kind: pa.DataType) -> Value:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value) if kind == pa.string() else float(value) if kind == pa.float64() else value
