"""A column for each `[annotate.<name>]`, from the user's function of a list of records."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from molecule_assets.cleaning.annotate import Annotation
from molecule_assets.cleaning.annotators.where import plan_annotated
from molecule_assets.cleaning.model_annotator import BadBatch, Item, ModelAnnotation, ModelAnnotator, Predict
from molecule_assets.core.columns import Value
from molecule_assets.core.redaction import excerpt
from molecule_assets.engine.plugins.loading import USER_ERRORS, running
from molecule_assets.engine.plugins.plugin import Plugin, plugin_failure
from molecule_assets.engine.plugins.record_view import view_of
from molecule_assets.engine.stages.build import Build
from molecule_assets.reading.rows.row_columns import as_value
from molecule_assets.reading.user_code import plugin_of
from molecule_assets.store.objects import Store

QUOTED_CHARACTERS = 60


class UserColumn(ModelAnnotator, frozen=True):
    step, version = "user column", 3
    plugin: Plugin

    def load(self, store: Store) -> Predict:
        return partial(_call, self.plugin)


def plan(build: Build, domain: str) -> list[Annotation]:
    annotations: list[Annotation] = []
    functions = {name: settings for name, settings in (build.recipe.annotate or {}).items() if settings.function}
    for name, settings in functions.items():
        plugin = build.once(plugin_of, settings.function, settings.files, f"annotate.{name}.files")
        annotations.append(
            ModelAnnotation(
                column=name,
                model=UserColumn(plugin),
                workers=settings.workers,
                batch_size=settings.batch_size,
                inputs=plugin.digests,
            )
        )
    return annotations + plan_annotated(build, domain, functions)


def _call(plugin: Plugin, items: Sequence[Item]) -> list[Value]:
    with running(plugin) as function:
        try:
            given = _as_python(function([view_of(item.record, item.columns) for item in items]))
            is_a_list = hasattr(given, "__iter__") and not isinstance(given, str | bytes | dict)
            values = [_as_value(value) for value in given] if is_a_list else None
        except USER_ERRORS as error:
            raise plugin_failure(plugin.reference, "failed on this record", error) from None
    if values is not None and len(values) == len(items):
        return values
    if values is None:
        problem = f"{excerpt(repr(given), QUOTED_CHARACTERS)}, not a list with a value for each record"
    else:
        problem = f"{len(values):,} values for {len(items):,} records"
    raise BadBatch(
        f"{plugin.reference} failed on the batch that starts here: it returned {problem}. "
        "Correct it, or remove it from molecule.toml."
    )


def _as_value(given: Any) -> Value:
    """A number, a truth value, a text or a vector of numbers. Anything else becomes JSON text.

    A number that is not finite is no value, and nor is a vector that has one.
    """
    value = _as_python(given)
    if isinstance(value, list | tuple):
        value = [_as_python(element) for element in value]
        if all(type(element) is int and abs(element) < 1 << 63 for element in value):
            return value
        if all(type(element) in (int, float) for element in value):
            return list(map(float, value)) if all(map(math.isfinite, value)) else None
    return as_value(value)


def _as_python(value: Any) -> Any:
    """An array or a scalar of numpy or torch as a list or a number."""
    return value.tolist() if hasattr(value, "tolist") else value
