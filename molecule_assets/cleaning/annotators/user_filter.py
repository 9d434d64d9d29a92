"""The column `user_filter`: what the recipe's `function` says of each record's text."""

from collections.abc import Iterator, Sequence

from molecule_assets.cleaning.annotate import Annotation, Annotations, Annotator, Rule, TextRecord
from molecule_assets.cleaning.coverage import Coverage
from molecule_assets.core.columns import Columns
from molecule_assets.core.errors import without_surrogates
from molecule_assets.core.records import Drop, text_of
from molecule_assets.core.redaction import excerpt
from molecule_assets.engine.plugins.loading import USER_ERRORS, as_verdict, running
from molecule_assets.engine.plugins.plugin import Plugin, plugin_failure
from molecule_assets.engine.stages.build import Build
from molecule_assets.reading.user_code import plugin_of
from molecule_assets.store.objects import Store

QUOTED_CHARACTERS = 60


class UserFilter(Annotator, frozen=True):
    step, version, covers = "user filter", 3, Coverage.EVERY_ROW
    plugin: Plugin

    def __call__(self, records: Sequence[TextRecord], store: Store) -> Annotations:
        verdicts: list[bool | None] = []
        failures = {}
        with running(self.plugin) as keep:
            for number, record in enumerate(records):
                text = text_of(record)
                try:
                    verdicts.append(as_verdict(keep(text)))
                except USER_ERRORS as error:
                    verdicts.append(None)
                    what = f"failed on the text {excerpt(text, QUOTED_CHARACTERS)!r}"
                    failure = str(plugin_failure(self.plugin.reference, what, error))
                    failures[number] = without_surrogates(failure)
        return Annotations({"user_filter": verdicts}, failures)


class UserFilterPasses(Rule, frozen=True):
    step, version, covers = "user filter passes", 3, Coverage.EVERY_ROW
    drops_both_sides = True
    function: str

    def drops(self, columns: Columns) -> Iterator[tuple[int, Drop]]:
        drop = Drop("user_filter", f"{self.function} returned false")
        return ((row, drop) for row, verdict in enumerate(columns["user_filter"]) if verdict is False)


def plan(build: Build, domain: str) -> list[Annotation]:
    settings = build.recipe.filter_of(domain)
    if not settings.function:
        return []
    plugin = build.once(plugin_of, settings.function, settings.files, "filter.files")
    return [Annotation(UserFilter(plugin), UserFilterPasses(settings.function), plugin.digests)]
