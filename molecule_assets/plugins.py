"""The user's own code, named in the recipe as `my.module:name` and looked for in the project's folder first."""

import hashlib
import importlib.util
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from molecule_assets.errors import MoleculeError


def plugin_file(root: Path, reference: str) -> Path:
    """The module's source. Its digest joins cache keys, so editing it rebuilds what it affects."""
    module = reference.partition(":")[0]
    stem = root.joinpath(*module.split("."))
    for path in (stem.with_suffix(".py"), stem / "__init__.py"):
        if path.is_file():
            return path
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        spec = None
    if spec is None or spec.origin is None:
        raise MoleculeError(
            f'molecule.toml: "{reference}": there is no module {module}. Put {stem.name}.py in {stem.parent}, '
            "or install it."
        )
    return Path(spec.origin)


def load_plugin(root: Path, reference: str) -> Any:
    path, (module, _, name) = plugin_file(root, reference), reference.partition(":")
    sys.path.append(str(root))  # for the module's own imports, and no longer: a worker may serve other projects
    try:
        return getattr(_run(module, path, path.read_bytes()), name)
    except Exception as error:  # noqa: BLE001 - the user's code may raise anything
        raise plugin_failure(reference, "could not be loaded", error) from None
    finally:
        sys.path.remove(str(root))


def plugin_failure(reference: str, what: str, error: Exception) -> MoleculeError:
    return MoleculeError(
        f"{reference} {what}: {type(error).__name__}: {error}. Correct it, or remove it from molecule.toml."
    )


@cache
def _run(name: str, path: Path, source: bytes) -> ModuleType:
    """By source, not by import: a long-lived worker must see an edit, and Python's own caches can miss a quick one."""
    module = ModuleType(f"{name}_{hashlib.sha256(source).hexdigest()[:12]}")
    module.__file__, module.__package__ = str(path), name if path.name == "__init__.py" else name.rpartition(".")[0]
    sys.modules[module.__name__] = module
    exec(compile(source, path, "exec"), module.__dict__)
    return module
