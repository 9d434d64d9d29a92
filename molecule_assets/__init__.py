"""Corpora and teacher output to training-ready tokens, as a Dagster asset graph.

The public interface is what this module, `loaders` and `defs` list in `__all__`. The rest may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from molecule_assets.core.errors import MoleculeError

if TYPE_CHECKING:
    from molecule_assets.api import build
    from molecule_assets.release.reader import Release, open_release

__all__ = ["MoleculeError", "Release", "build", "open_release"]


def __getattr__(name: str) -> object:
    """Import on first use, so that a command or a worker loads only what it needs."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("molecule_assets.api" if name == "build" else "molecule_assets.release.reader"), name)


def __dir__() -> list[str]:
    return __all__
