"""Load a project's `molecule.toml`, and say plainly what is wrong with it."""

import codecs
import os
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.inspect import DictType, LiteralType, StructType, Type, type_info

from molecule_assets.core.errors import MoleculeError, did_you_mean
from molecule_assets.core.urls import WEB_SCHEMES, is_url, locate, parts_of, problem_with, public_name, url_of
from molecule_assets.recipe.asking import TeacherSettings
from molecule_assets.recipe.cleaning import RewriteSettings
from molecule_assets.recipe.sections import Section
from molecule_assets.recipe.settings import AnnotateSettings, DomainSettings, FilterSettings, Recipe, SelectSettings

OF_A_RELEASE = ("manifest.json", "inputs.json", "tokenizer/tokenizer.json")
RECIPE_FILE = "molecule.toml"
# The recipe's keys that may hold a URL, and those that must be local paths.
WITH_URLS = re.compile(
    r"(benchmarks|domains\.[^.]+\.(raw|teacher|speech|prompts))(\.path|\.requests)?|release\.push_to"
)
NO_URLS = re.compile(r".*\.files|tokenizer\.(path|like)|logprobs\.model|speech\.(codebook|\w+_path)")


@dataclass(frozen=True)
class Project:
    """A project's folder and its recipe."""

    root: Path
    recipe: Recipe  # whose URLs are public names, so that no message or digest can hold a secret
    signed: dict[str, str] = field(default_factory=dict, repr=False)  # those URLs as they were written
    declares_domains: bool = False
    list_folder: Callable[[str], list[str]] = field(default=os.listdir, repr=False, compare=False)

    @property
    def domains(self) -> list[str]:
        return list(self.recipe.domains)

    def locate(self, name: str) -> Path:
        """The file that a path in the recipe, or in a ledger, stands for."""
        return locate(self.root, name)

    @property
    def destination(self) -> str | None:
        """Where releases are pushed, if anywhere: a URL, or a folder's absolute path."""
        push_to = self.recipe.release.push_to
        return push_to if not push_to or is_url(push_to) else str(self.locate(push_to))

    def name_of(self, path: Path | str) -> str:
        return name_in(self.root, path)


def name_in(root: Path, path: Path | str) -> str:
    """How ledgers and messages name a file: by its URL, or relative to the project where possible."""
    relative = str(path).removeprefix(f"{root}/")
    return url_of(relative) or relative


def load_project(root: str | Path) -> Project:
    """The project in a folder. Without a `molecule.toml` it has the default recipe."""
    root = Path(root).expanduser().resolve()
    if root.is_file():
        raise MoleculeError(f"{root}: is a file. Give the project's folder, such as {root.parent}")
    if not root.is_dir():
        raise MoleculeError(f"{root}: no such folder. Create a project with: molecule-assets init {root}")
    if all((root / name).is_file() for name in OF_A_RELEASE) and not (root / "build").exists():
        raise MoleculeError(f"{root}: is a release, which never changes. Give the folder of a project.")
    path = root / RECIPE_FILE
    signed: dict[str, str] = {}
    table = _read_toml(path.read_bytes()) if path.exists() else {}
    return Project(root, _parse(table, signed), signed, declares_domains="domains" in table)


def _read_toml(data: bytes) -> dict[str, object]:
    try:
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
        return tomllib.loads(re.sub(r"\r\n?", "\n", text))
    except UnicodeDecodeError:
        raise MoleculeError(f"{RECIPE_FILE}: its encoding is not UTF-8. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise MoleculeError(
            f'{RECIPE_FILE}: not valid TOML: {error}. Write key = "text" with straight quotes, and paths with /.'
        ) from None


def _parse(table: dict[str, object], signed: dict[str, str]) -> Recipe:
    table = {key: _with_public_names(value, key, signed) for key, value in table.items()}
    domains = table.get("domains")
    if isinstance(domains, dict):
        for name, domain in domains.items():  # one by one, because msgspec's errors leave out a dict's keys
            if isinstance(domain, dict):
                _inherit(table, domain)
            _convert(domain, DomainSettings, f"domains.{name}")
    for key, section in (("annotate", AnnotateSettings), ("teachers", TeacherSettings)):
        tables = table.get(key)
        for name, settings in tables.items() if isinstance(tables, dict) else ():
            _convert(settings, section, f"{key}.{name}")
    recipe = _convert(table, Recipe, "")
    _require_its_teachers(recipe)
    return recipe


def _require_its_teachers(recipe: Recipe) -> None:
    teachers = recipe.teachers or {}
    for name in teachers:
        if not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise MoleculeError(
                f'{RECIPE_FILE}: "{name}" cannot name a teacher. Use up to 64 letters, digits, _ and -.'
            )
    named = {f"annotate.{name}": judge.teacher for name, judge in (recipe.annotate or {}).items() if judge.teacher}
    if recipe.logprobs and recipe.logprobs.teacher:
        named["logprobs"] = recipe.logprobs.teacher
    for name, domain in recipe.domains.items():
        named |= {f"domains.{name}.ask[{place}]": entry.teacher for place, entry in enumerate(domain.ask)}
        select = recipe.select_of(name)
        if any(entry.until_right for entry in domain.ask) and not (select and select.verify):
            raise MoleculeError(
                f"{RECIPE_FILE}: domains.{name}.ask has until_right, but nothing checks its answers. "
                "Set verify under [select]."
            )
        if any(entry.until_right for entry in domain.ask) and select and select.pass_rate:
            raise MoleculeError(
                f"{RECIPE_FILE}: domains.{name}.ask has until_right, which stops at a right answer and so spoils the "
                "rates that pass_rate needs. Remove one of them."
            )
    for key, teacher in named.items():
        if teacher not in teachers:
            raise MoleculeError(
                f'{RECIPE_FILE}: {key} names the teacher "{teacher}". Add [teachers.{teacher}], with its url and model.'
            )


def _with_public_names(value: object, key: str, signed: dict[str, str]) -> object:
    """`value`, which is at `key` of the recipe, with each URL replaced by its public name.

    The URLs as they were written are added to `signed`, by those names.
    """
    if isinstance(value, dict):
        return {name: _with_public_names(item, f"{key}.{name}", signed) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_public_names(item, key, signed) for item in value]
    if not (isinstance(value, str) and is_url(value)):
        return value
    name = public_name(value)
    if NO_URLS.fullmatch(key):
        raise MoleculeError(f'{RECIPE_FILE}: {key}: "{name}" is a URL, which only sources may be. Give a local path.')
    if not WITH_URLS.fullmatch(key):
        return value
    problem = problem_with(value)
    if key == "release.push_to" and parts_of(value)[0] in ("hf", *WEB_SCHEMES):
        problem = "it cannot be pushed to. Give a folder, or an s3://, gs:// or az:// URL"
    if signed.setdefault(name, value) != value and parts_of(value)[0] in WEB_SCHEMES:
        problem = "two URLs differ only in a query, which is no part of a file's name. Download one of them"
    if problem:
        raise MoleculeError(f'{RECIPE_FILE}: {key}: "{name}": {problem}.')
    return name


def _inherit(recipe: dict[str, object], domain: dict[str, object]) -> None:
    """Merge the recipe's `filter`, `select` and `rewrite` into a domain's tables of those names, in place.

    A domain keeps the recipe's keys that it does not set, and `false` unsets one. Its `blocked` and `where` add to the
    recipe's, since to replace them would let in what the recipe keeps out. So does its table of `quality` thresholds.
    """
    for name, section in (("filter", FilterSettings), ("select", SelectSettings), ("rewrite", RewriteSettings)):
        overrides = domain.get(name)
        if isinstance(overrides, dict):
            general = recipe.get(name, {})
            _convert(general, section, name)
            assert isinstance(general, dict)
            merged = general | overrides
            if isinstance(overrides.get("blocked"), list):
                merged["blocked"] = [*general.get("blocked", []), *overrides["blocked"]]
            for key in ("where", "quality"):
                if isinstance(overrides.get(key), dict) and isinstance(general.get(key), dict):
                    merged[key] = general[key] | overrides[key]
            if any(overrides.get(key) is False for key in ("function", "verify")) and "files" not in overrides:
                merged.pop("files", None)
            domain[name] = {key: value for key, value in merged.items() if value is not False}


S = TypeVar("S", bound=Section)


def _convert(table: object, section: type[S], prefix: str) -> S:
    """`table`, which is at `prefix` of the recipe, as a `section`. An error names the key and what is allowed."""
    try:
        return msgspec.convert(table, section)
    except msgspec.ValidationError as error:
        problem, _, location = str(error).partition(" - at `$")
        path = location.rstrip("`")
        where = (prefix + path).lstrip(".")
        choices = _choices(type_info(section), re.findall(r"\.(\w+)", path))
        unknown = re.fullmatch(r"(?s)Object contains unknown field `(.*)`", problem)
        if unknown:
            key = f"{where}.{unknown[1]}".lstrip(".")
            raise MoleculeError(f"{RECIPE_FILE}: unknown key {key}. {did_you_mean(unknown[1], choices)}") from None
        invalid = re.fullmatch(r"(?s)Invalid enum value (.*)", problem)
        if invalid:
            problem = f"{invalid[1]} is not allowed. Choose from: {', '.join(choices)}"
        problem = problem.replace(" | null", "").replace("object", "table").replace("`", "")
        raise MoleculeError(": ".join(filter(None, [RECIPE_FILE, where, problem])) + ".") from None


def _choices(kind: Type, path: list[str]) -> list[str]:
    """The keys or values allowed at `path` below `kind`."""
    if isinstance(kind, LiteralType):
        return [str(value) for value in kind.values]
    if isinstance(kind, StructType):
        fields = {entry.encode_name: entry.type for entry in kind.fields}
        return _choices(fields[path[0]], path[1:]) if path else list(fields)
    if isinstance(kind, DictType):
        return _choices(kind.value_type, path)
    inner = [kind.item_type] if hasattr(kind, "item_type") else getattr(kind, "types", ())
    return [choice for member in inner for choice in _choices(member, path)]
