"""Which of the project's own modules a module may import, found without running it.

Finding one too many costs a needless rebuild, and missing one a stale release, so where in doubt this takes more.
"""

import ast
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

IMPORT_FUNCTIONS = {"import_module", "__import__"}
NOT_CODE = {"build", "data", "molecule_assets"}


def project_modules(root: Path, main: Path) -> dict[Path, bytes]:
    """The source of `main`, and then of each module in the project that it imports, directly or not."""
    sources: dict[Path, bytes] = {}
    pending = [main, *(folder / "__init__.py" for folder in main.parents if root in folder.parents)]
    while pending:
        if (path := pending.pop(0)) not in sources and path.is_file():
            sources[path] = path.read_bytes()
            imported = _imported_by(root, path, sources[path])
            pending += sorted(found for found in imported if root in found.parents)
    return sources


def _imported_by(root: Path, path: Path, source: bytes) -> Iterator[Path]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError):  # loading it will say so
        return
    folders = [root, path.parent]
    if b"sys.path" in source:
        folders += _subfolders(root) + _subfolders(path.parent)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from _files_of(folders, [alias.name for alias in node.names])
        elif isinstance(node, ast.ImportFrom):
            module = f"{node.module}." if node.module else ""
            starts = list(path.parents)[node.level - 1 : node.level] if node.level else folders
            yield from _files_of(starts, [module + alias.name for alias in node.names])
        elif isinstance(node, ast.Call) and _name_of(node.func) in IMPORT_FUNCTIONS:
            name = node.args[0].value if node.args and isinstance(node.args[0], ast.Constant) else None
            is_plain = isinstance(name, str) and not name.startswith(".")
            yield from _files_of(folders, [str(name)]) if is_plain else _every_module(folders)


def _files_of(folders: Iterable[Path], names: list[str]) -> Iterator[Path]:
    """Where each dotted name could be, with the packages on the way to it."""
    for folder in folders:
        for name in names:
            if name.startswith("molecule_assets"):
                continue
            place = folder
            for part in name.split("."):
                if part == "*":
                    yield from place.glob("*.py") if place != folder else ()
                else:
                    yield from (place / f"{part}.py", (place := place / part) / "__init__.py")


def _every_module(folders: list[Path]) -> Iterator[Path]:
    """For an import by a computed name."""
    for folder in folders:
        yield from folder.glob("*.py")
        for below in _subfolders(folder):
            yield from below.rglob("*.py") if (below / "__init__.py").is_file() else below.glob("*.py")


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.is_dir() and path.name[0] != "." and path.name not in NOT_CODE]


def _name_of(function: ast.expr) -> str | None:
    return function.attr if isinstance(function, ast.Attribute) else getattr(function, "id", None)
