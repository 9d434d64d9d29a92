"""A line of the recipe that gives one source other settings, and leaves its neighbours as they are."""

import json

from molecule_assets.reading.discovery.discover import Source
from molecule_assets.recipe.sections import stated
from molecule_assets.recipe.sources import SourceSettings


def toml_value(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {toml_pairs(value)} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml_value, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def toml_pairs(settings: dict[str, object]) -> str:
    return ", ".join(f"{key} = {toml_value(value)}" for key, value in settings.items())


def recipe_line(source: Source, changes: dict[str, object], *, whole_entry: bool = False) -> str:
    """Where the line goes, and the line. With `whole_entry`, for all of the folder or glob that gave `source`."""
    listing = source.listing
    section, _, key = listing.key.rpartition(".")
    path = source.settings.path if whole_entry else source.name
    changed = _as_table(source.settings) | {"path": path} | changes
    entries: list[object] = [changed if entry.path == path else _as_written(entry) for entry in listing.entries]
    if changed not in entries:  # the first entry that matches a file gives its settings
        entries.insert(0, changed)
    place = f"under [{section}] in molecule.toml" if section else "at the top of molecule.toml"
    caution = " (declaring one domain replaces the default five)" if section and listing.has_default_domains else ""
    return f"{place}{caution}: {key} = {toml_value(entries)}"


def _as_table(settings: SourceSettings) -> dict[str, object]:
    table = stated(settings)
    assert isinstance(table, dict)
    return table


def _as_written(settings: SourceSettings) -> object:
    table = _as_table(settings)
    return table if len(table) > 1 else settings.path
