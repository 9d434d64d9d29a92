"""The rewrite `function`: the user's function of a text, or of a text and its role."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from molecule_assets.cleaning.rewriters.rewrite import CannotRewrite, Rewrite, Rewriter, Rewriting
from molecule_assets.cleaning.rewriters.texts import with_texts_changed
from molecule_assets.core.errors import without_surrogates
from molecule_assets.engine.plugins.loading import USER_ERRORS, running
from molecule_assets.engine.plugins.plugin import Plugin, plugin_failure
from molecule_assets.engine.stages.build import Build
from molecule_assets.reading.chunks import Entry
from molecule_assets.reading.stages.corpus import Corpus
from molecule_assets.reading.user_code import plugin_of
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store


class UserRewrite(Rewriter, frozen=True):
    step, version = "user rewrite", 1
    plugin: Plugin

    def by_name(self) -> list[tuple[str | None, Rewriter]]:
        """An edited function is another, since it may now remove what must not be released."""
        return [(key_of(self.plugin.reference, sorted(self.plugin.digests.values()))[:8], self)]

    @contextmanager
    def load(self, store: Store) -> Iterator[Rewrite]:
        with running(self.plugin) as function:
            takes_a_role = _takes_a_role(function)

            def rewrite(entry: Entry, changes: Counter[str]) -> Entry:
                def change(text: str, role: str) -> str:
                    try:
                        changed = function(text, role) if takes_a_role else function(text)
                        if not isinstance(changed, str):
                            raise TypeError(f"it returned {type(changed).__name__}, not the text")
                    except USER_ERRORS as error:
                        failure = str(plugin_failure(self.plugin.reference, "failed on this record", error))
                        raise CannotRewrite(without_surrogates(failure)) from None
                    if changed != text:
                        changes["function"] += 1
                    return str(changed)

                return with_texts_changed(entry, change)

            yield rewrite


def plan(build: Build, domain: str, corpora: list[Corpus]) -> Rewriting | None:
    settings = build.recipe.rewrite_of(domain)
    if not settings.function:
        return None
    rewriter = UserRewrite(build.once(plugin_of, settings.function, settings.files, "rewrite.files"))
    return Rewriting(lambda chunk: rewriter, rewriter.plugin.digests)


def _takes_a_role(function: Callable[..., object]) -> bool:
    """Whether its second parameter is called `role`, or is required."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # a built-in one may not say
        return False
    if len(parameters) < 2:
        return False
    second = parameters[1]
    is_required = second.default is second.empty and second.kind is second.POSITIONAL_OR_KEYWORD
    return second.name == "role" or is_required
