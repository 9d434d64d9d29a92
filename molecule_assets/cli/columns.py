"""A record's columns, as `preview`, `show` and `trace` print them."""

from collections.abc import Mapping

from molecule_assets.core.columns import Value
from molecule_assets.core.terminal import one_line, say


def say_columns(columns: Mapping[str, Value]) -> None:
    for name, value in columns.items():
        say(f"  {name}: {one_line(str(value))}")
