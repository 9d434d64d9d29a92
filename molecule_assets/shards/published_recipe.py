"""The `molecule.toml` in a release: the settings that shaped it, without secrets, local paths or what was removed."""

import json
from collections.abc import Iterator
from pathlib import PurePosixPath

import msgspec

from molecule_assets.core.urls import is_url, public_name
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.contents import Contents
from molecule_assets.recipe.cleaning import RewriteSettings
from molecule_assets.recipe.sections import Section, stated_fields
from molecule_assets.recipe.settings import Condition, DomainSettings, FilterSettings
from molecule_assets.recipe.sources import SourceSettings
from molecule_assets.store.public_names import paths_in

HEADING = (
    "# The settings that shaped this release, but for how its teachers were asked. Other keys have their defaults.\n"
)
NO_SERVER = "https://server.invalid/v1"
INHERITED = ("filter", "select", "rewrite")  # a domain's has the recipe's own keys too
# Each of these spells out something that the user wanted out of the data.
WITHHELD = {(FilterSettings, "blocked"), (Condition, "not"), (RewriteSettings, "replace"), (SourceSettings, "exclude")}


def public_path(build: Build, contents: Contents, written: str) -> str:
    """A path of the recipe as the release names it. One in the project, or a hub id, stays as it is."""
    if is_url(written):
        return public_name(written)
    name = contents.names.name(build.project.name_of(build.project.locate(written)))
    return f"outside/{PurePosixPath(name).name}" if ".." in PurePosixPath(name).parts else name


def public_origin(build: Build, origin: str) -> str:
    """A URL has no user or query, and a path only its last part."""
    if is_url(origin):
        return public_name(origin)
    return PurePosixPath(origin).name if origin.startswith(("/", "~", "../")) else build.masked(origin)


def published_recipe(build: Build, contents: Contents) -> bytes:
    writer = _Writer(build, contents)
    table = writer.table_of(contents.recipe, ())
    teachers = build.recipe.teachers or {}
    judges = [judge.teacher for judge in (build.recipe.annotate or {}).values() if judge.teacher]
    if judges:
        table["teachers"] = {name: {"url": NO_SERVER, "model": teachers[name].model} for name in judges}
    if contents.speech:
        table["speech"] = {"codec": contents.speech.codec.name, **writer.table_of(contents.recipe.speech, ("speech",))}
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
        self._recipe = contents.recipe
        conditions = ((build.recipe.filter_of(domain).where or {}).get("teacher") for domain in build.recipe.domains)
        removed = (condition.not_ for condition in conditions if isinstance(condition, Condition))
        self._removed_teachers = {
            name for names in removed for name in (names if isinstance(names, tuple) else [names])
        }
        self.withheld: list[str] = []

    def table_of(self, section: Section, place: tuple[str, ...], base: Section | None = None) -> dict[str, object]:
        """Its keys that differ from those of `base`, or else from their defaults."""
        table: dict[str, object] = {}
        for key, value in stated_fields(section, base):
            if (type(section), key) in WITHHELD or (key == "name" and value in self._removed_teachers):
                self.withheld.append(".".join(_as_keys((*place, key))))
            elif isinstance(section, DomainSettings) and key in INHERITED and isinstance(value, Section):
                table[key] = self.table_of(value, (*place, key), getattr(self._recipe, key))
            elif key == "origin":
                table[key] = public_origin(self._build, str(value))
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
        return False if value is None else value  # as a domain turns off the recipe's `where`


def _as_keys(place: tuple[str, ...]) -> Iterator[str]:
    return (key if key.isidentifier() else json.dumps(key) for key in place)
