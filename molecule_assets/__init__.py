"""Corpora and teacher output to training-ready tokens, as a Dagster asset graph.

The public interface is what this module, `loaders` and `defs` list in `__all__`. The rest may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from molecule_assets.core.errors import MoleculeError

if TYPE_CHECKING:
    from molecule_assets.api import ask, build
    from molecule_assets.distilling.answers.check import check_answer
    from molecule_assets.release.reader import Release, open_release

__all__ = ["MoleculeError", "Release", "ask", "build", "check_answer", "open_release"]
_MODULES = {
    "Release": "release.reader",
    "ask": "api",
    "build": "api",
    "check_answer": "distilling.answers.check",
    "open_release": "release.reader",
}


def __getattr__(name: str) -> object:
    """Import on first use, so that a command or a worker loads only what it needs."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"molecule_assets.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
