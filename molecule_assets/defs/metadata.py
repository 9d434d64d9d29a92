"""What each materialization shows. Users' text goes only into text and table values, never Markdown."""

from pathlib import Path
from typing import Any

import dagster as dg

from molecule_assets.core.redaction import without_credentials
from molecule_assets.engine.stages.stage import Metadata, MetadataTable

DagsterValue = int | float | bool | str | dg.MetadataValue[Any]


def as_dagster_values(described: Metadata) -> dict[str, DagsterValue]:
    return {name: _for_dagster(value) for name, value in described.items()}


def _for_dagster(value: int | float | str | Path | MetadataTable) -> DagsterValue:
    if isinstance(value, int | float | str):
        return _cell(value)
    if isinstance(value, Path):
        return dg.MetadataValue.path(value)
    records = [dg.TableRecord({name: _cell(cell) for name, cell in row.items()}) for row in value]
    return dg.MetadataValue.table(records) if records else dg.MetadataValue.text("none")


def _cell(value: object) -> int | float | str:
    if isinstance(value, float):
        return float(f"{value:.6g}") if abs(value) < 1 else round(value, 4)
    if isinstance(value, int):
        return value
    return "" if value is None else without_credentials(str(value))
