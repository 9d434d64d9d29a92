"""What every table of the recipe is made from."""

from functools import cache
from typing import Annotated, Self

import msgspec
from msgspec import Meta
from msgspec.structs import replace

PLUGIN = r"\w+(\.\w+)*:\w+"

Name = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]
Share = Annotated[float, Meta(ge=0, le=1)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A table of the recipe."""

    def reset(self, *keys: str) -> Self:
        """These settings, with `keys` back at their defaults."""
        return replace(self, **{field.name: field.default for field in _fields(type(self)) if field.name in keys})


def stated(value: object) -> object:
    """What the user chose, which is the settings that differ from their defaults.

    This tells whether the user has changed the recipe, whatever keys and defaults a later version brings. It is
    never a cache key: those hash every resolved value.
    """
    if isinstance(value, Section):
        return {field.name: stated(setting) for field, setting in _changed(value)}
    if isinstance(value, dict):
        return {name: stated(item) for name, item in value.items()}
    return [stated(item) for item in value] if isinstance(value, tuple) else value


def stated_fields(section: Section, base: Section | None = None) -> list[tuple[str, object]]:
    """Its own settings that differ from those of `base`, or else from their defaults, by their keys in the recipe."""
    return [(field.encode_name, setting) for field, setting in _changed(section, base)]


def _changed(section: Section, base: Section | None = None) -> list[tuple[msgspec.structs.FieldInfo, object]]:
    settings = ((field, getattr(section, field.name)) for field in _fields(type(section)))
    return [(field, setting) for field, setting in settings if setting != getattr(base, field.name, field.default)]


_fields = cache(msgspec.structs.fields)
