"""Find out which record a step fails on, so that it stops the build only if it is kept."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from molecule_assets.core.errors import MoleculeError, StepUnfit, without_surrogates
from molecule_assets.engine.plugins.plugin import PluginNotLoaded
from molecule_assets.store.objects import DamagedObject

R = TypeVar("R")
S = TypeVar("S")
NOT_A_RECORD_S_FAULT = (OSError, MemoryError, ImportError, DamagedObject, StepUnfit, PluginNotLoaded)


def isolating_failures(
    work: Callable[[Sequence[R]], S], records: Sequence[R]
) -> Iterator[tuple[list[int], S | Exception]]:
    """`work` on all the records at once or, if that raises, on each alone. Yields their numbers and each outcome."""
    attempts = [list(range(len(records)))]
    while attempts:
        numbers = attempts.pop()
        try:
            yield numbers, work([records[number] for number in numbers])
        except NOT_A_RECORD_S_FAULT:
            raise
        except Exception as error:  # noqa: BLE001 - tokenizers, templates and annotators may raise anything
            if len(numbers) == 1:
                yield numbers, error
            else:
                attempts = [[number] for number in reversed(numbers)]


def in_words(error: Exception) -> str:
    text = str(error) if isinstance(error, MoleculeError) else f"{type(error).__name__}: {error}"
    return without_surrogates(text)
