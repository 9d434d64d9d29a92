"""The rewrite `replace`: the user's patterns, under a time limit."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from molecule_assets.cleaning.rewriters.rewrite import CannotRewrite, Rewrite, Rewriter, Rewriting
from molecule_assets.cleaning.rewriters.texts import with_texts_changed
from molecule_assets.core.errors import MoleculeError
from molecule_assets.engine.stages.build import Build
from molecule_assets.reading.chunks import Entry
from molecule_assets.reading.files.limits import MAX_RECORD_BYTES
from molecule_assets.reading.stages.corpus import Corpus
from molecule_assets.recipe.cleaning import Replacement
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store

# What one pattern may spend on a chunk, in processor time. A sound one needs about a hundredth of it.
SECONDS = 5.0
SECONDS_A_CHARACTER = 3e-6


class Replace(Rewriter, frozen=True):
    step, version = "replace", 1
    replacements: tuple[Replacement, ...]
    first_number: int = 1  # by which an error names the first

    def by_name(self) -> list[tuple[str | None, Rewriter]]:
        return [
            (key_of(replacement.pattern, replacement.with_)[:8], Replace((replacement,), number))
            for number, replacement in enumerate(self.replacements, self.first_number)
        ]

    @contextmanager
    def load(self, store: Store) -> Iterator[Rewrite]:
        numbered = enumerate(self.replacements, self.first_number)
        patterns = [_Pattern(replacement, number) for number, replacement in numbered]

        def rewrite(entry: Entry, changes: Counter[str]) -> Entry:
            def change(text: str, role: str) -> str:
                for pattern in patterns:
                    if role not in pattern.roles:
                        continue
                    replaced, count = pattern.replace(text)
                    if replaced != text:
                        text = replaced
                        changes["replace"] += count
                return text

            return with_texts_changed(entry, change)

        yield rewrite


class _Pattern:
    """One replacement, with the time that it has left. The `regex` package has Python's syntax, and can be stopped."""

    def __init__(self, replacement: Replacement, number: int) -> None:
        import regex

        self.roles = (replacement.role,) if isinstance(replacement.role, str) else replacement.role
        self._name = f"pattern {number} of rewrite.replace"
        self._with = replacement.with_
        self._seconds = SECONDS
        try:
            self._compiled: Any = regex.compile(replacement.pattern)
        except (regex.error, RecursionError) as error:
            raise MoleculeError(
                f"molecule.toml: {self._name} is no regular expression ({error}). "
                "To match a mark such as ( or + itself, put \\ before it, within single quotes."
            ) from None
        if self._compiled.groups and regex.search(r"\$\{?[1-9](?![\d.,])", self._with) and "\\" not in self._with:
            raise MoleculeError(
                f"molecule.toml: {self._name} has $1 or the like in its with. Write a group as \\1, within single "
                "quotes; or for that very text, make the groups (?:...)."
            )
        # Try the replacement on a pattern that has the same groups, and matches the empty text.
        names = {number: name for name, number in self._compiled.groupindex.items()}
        groups = (f"(?P<{names[n]}>)" if n in names else "()" for n in range(1, self._compiled.groups + 1))
        try:
            regex.sub("".join(groups), self._with, "")
        except (regex.error, IndexError) as error:
            raise MoleculeError(
                f"molecule.toml: {self._name} has a with that cannot be used ({error}). "
                "There \\1 stands for the first group, and \\\\ for a backslash."
            ) from None

    def replace(self, text: str) -> tuple[str, int]:
        self._seconds += SECONDS_A_CHARACTER * (len(text) + 20)
        start = time.process_time()
        most = MAX_RECORD_BYTES // max(1, len(self._with))
        try:
            replaced, count = self._compiled.subn(self._with, text, most, timeout=max(self._seconds, 1e-6))
        except (TimeoutError, MemoryError):
            raise CannotRewrite(
                f"{self._name} takes too long here. A repeat within a repeat, such as (a+)+, or a leading .* is the "
                "usual cause. Simplify it in molecule.toml."
            ) from None
        self._seconds -= time.process_time() - start
        if count == most or len(replaced) > max(len(text), MAX_RECORD_BYTES):
            raise CannotRewrite(f"{self._name} makes this record too large. Correct it in molecule.toml.")
        return replaced, count


def plan(build: Build, domain: str, corpora: list[Corpus]) -> Rewriting | None:
    replacements = build.recipe.rewrite_of(domain).replace
    if not replacements:
        return None
    rewriter = Replace(replacements)
    with rewriter.load(build.store):  # so that a mistake is found with no data too
        return Rewriting(lambda chunk: rewriter)
