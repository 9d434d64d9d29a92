"""The column `user_filter`: what the recipe's `function` says of each record's text."""

from collections.abc import Iterator, Sequence

from molecule_assets.columns import Columns
from molecule_assets.plugins.loading import USER_ERRORS, running
from molecule_assets.plugins.plugin import Plugin, plugin_failure
from molecule_assets.records import Drop, text_of
from molecule_assets.stages.annotate import Annotation, Annotations, Annotator, Rule, TextRecord
from molecule_assets.stages.build import Build
from molecule_assets.stages.plugins import plugin_of
from molecule_assets.store.objects import Store

QUOTED_CHARACTERS = 60


class UserFilter(Annotator, frozen=True):
    step, version = "user filter", 1
    plugin: Plugin

    def __call__(self, records: Sequence[TextRecord], store: Store) -> Annotations:
        verdicts: list[bool | None] = []
        failures = {}
        with running(self.plugin) as keep:
            for number, text in enumerate(map(text_of, records)):
                try:
                    verdicts.append(_as_verdict(keep(text)))
                except USER_ERRORS as error:
                    verdicts.append(None)
                    what = f"failed on the text {text[:QUOTED_CHARACTERS]!r}"
                    failure = str(plugin_failure(self.plugin.reference, what, error))
                    failures[number] = failure.encode(errors="replace").decode()
        return Annotations({"user_filter": verdicts}, failures)


class UserFilterPasses(Rule, frozen=True):
    step, version = "user filter passes", 1
    function: str

    def drops(self, columns: Columns) -> Iterator[tuple[int, Drop]]:
        drop = Drop("user_filter", f"{self.function} returned false")
        return ((row, drop) for row, verdict in enumerate(columns["user_filter"]) if verdict is False)


def plan(build: Build) -> Annotation | None:
    if not (function := build.recipe.filter.function):
        return None
    plugin = plugin_of(build, function, "filter")
    return Annotation(UserFilter(plugin), UserFilterPasses(function), plugin.digests)


def _as_verdict(value: object) -> bool:
    """True or False, also as 1 or 0 or from numpy or torch. Anything else, such as "no" or 0.2, would count as true."""
    plain = value.item() if hasattr(value, "item") else value
    if isinstance(plain, int) and plain in (0, 1):
        return bool(plain)
    raise TypeError(f"it returned {repr(value)[:QUOTED_CHARACTERS]}, not True or False")
