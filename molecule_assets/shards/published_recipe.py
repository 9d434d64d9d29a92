"""The `molecule.toml` in a release: the settings that shaped it, without secrets, local paths or what was removed."""

import json
from collections.abc import Iterator

import msgspec

from molecule_assets.core.urls import is_url, public_name
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.contents import Contents
from molecule_assets.recipe.cleaning import RewriteSettings
from molecule_assets.recipe.sections import Section, stated_fields
from molecule_assets.recipe.settings import Condition, FilterSettings
from molecule_assets.recipe.sources import SourceSettings
from molecule_assets.store.public_names import paths_in

HEADING = "# The settings that shaped this release. Any key that is not here has its default.\n"
# Each of these spells out something that the user wanted out of the data.
WITHHELD = {(FilterSettings, "blocked"), (Condition, "not"), (RewriteSettings, "replace"), (SourceSettings, "exclude")}


def public_path(build: Build, contents: Contents, written: str) -> str:
    """A path of the recipe as the release names it. One in the project, or a hub id, stays as it is."""
    if is_url(written):
        return public_name(written)
    return contents.names.name(build.project.name_of(build.project.locate(written)))


def published_recipe(build: Build, contents: Contents) -> bytes:
    writer = _Writer(build, contents)
    table = writer.table_of(contents.recipe, ())
    scoring = contents.logprobs
    if scoring:
        form = {"top_k": scoring.form.top_k} if scoring.form.top_k else {"draws": scoring.form.draws}
        table["logprobs"] = {"model": scoring.teacher, **form, "context": scoring.context, "shards": scoring.shards}
    withheld = "".join(f"# Left out, since it names what was removed: {place}\n" for place in writer.withheld)
    return f"{HEADING}{withheld}\n".encode() + msgspec.toml.encode(table)


class _Writer:
    def __init__(self, build: Build, contents: Contents) -> None:
        self._build = build
        self._paths = {written: public_path(build, contents, written) for _, written in paths_in(build.recipe)}
        self.withheld: list[str] = []

    def table_of(self, section: Section, place: tuple[str, ...]) -> dict[str, object]:
        table = {}
        for key, value in stated_fields(section):
            if (type(section), key) in WITHHELD:
                self.withheld.append(".".join(_as_keys((*place, key))))
            else:
                table[key] = self._value_of(value, (*place, key))
        return table

    def _value_of(self, value: object, place: tuple[str, ...]) -> object:
        if isinstance(value, Section):
            return self.table_of(value, place)
        if isinstance(value, dict):
            items = ((name, item, self._value_of(item, (*place, name))) for name, item in value.items())
            return {name: table for name, item, table in items if table or not isinstance(item, Condition)}
        if isinstance(value, tuple):
            return [self._value_of(item, place) for item in value]
        if isinstance(value, str):
            return self._paths[value] if value in self._paths else self._build.masked(value)
        return value


def _as_keys(place: tuple[str, ...]) -> Iterator[str]:
    return (key if key.isidentifier() else json.dumps(key) for key in place)
