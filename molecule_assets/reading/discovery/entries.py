"""The entries of the recipe's lists of paths: what each excludes, and which are URLs."""

from collections.abc import Iterator
from fnmatch import fnmatch
from functools import partial

from molecule_assets.core.urls import is_url, root_of
from molecule_assets.reading.discovery.passed_over import is_hidden_file, is_hidden_folder
from molecule_assets.recipe.project import Project
from molecule_assets.recipe.settings import Recipe
from molecule_assets.recipe.sources import Paths, SourceSettings
from molecule_assets.remote import Services
from molecule_assets.remote.listing import WantedUrl, gives
from molecule_assets.remote.mirror import Mirror
from molecule_assets.store.digests import key_of


def mirror_of(project: Project) -> Mirror:
    return Mirror(project.root, Services(project.signed))


def remote_entries(recipe: Recipe) -> list[WantedUrl]:
    return [WantedUrl(entry.path, partial(_should_fetch, entry), key) for key, entry in _url_entries(recipe)]


def remote_settings(recipe: Recipe) -> str:
    """A digest of all in the recipe that decides which files are fetched."""
    return key_of([(entry.path, entry.exclude) for _, entry in _url_entries(recipe)])


def entry_for(recipe: Recipe, name: str) -> SourceSettings | None:
    """The first entry of the recipe whose URL would give this file."""
    return next((entry for _, entry in _url_entries(recipe) if gives(entry.path, name)), None)


def entries_of(declared: Paths, defaults: list[str]) -> list[SourceSettings]:
    """A list of paths as the recipe may write it, or else its `defaults`, with each entry as settings."""
    if isinstance(declared, str):
        return [SourceSettings(declared)]
    entries = defaults if declared is None else declared
    return [SourceSettings(entry) if isinstance(entry, str) else entry for entry in entries]


def source_tables(recipe: Recipe) -> list[SourceSettings]:
    """The entries of all its lists that are tables of settings, and not bare paths."""
    entries = (entry for paths in _path_lists(recipe).values() for entry in paths or ())
    return [entry for entry in entries if isinstance(entry, SourceSettings)]


def is_excluded(name: str, settings: SourceSettings) -> bool:
    """Whether a pattern of `exclude` matches the end of a file's name, or of a folder above it.

    The name of a bucket, a host or a repository is no folder, so only a pattern that is a URL matches it.
    """
    path = name.removeprefix(root_of(name)) if is_url(name) else name
    for pattern in settings.exclude:
        subject = f"/{name if is_url(pattern) else path}"
        ending = f"*/{pattern.strip('/')}"
        if fnmatch(subject, ending) or fnmatch(subject, f"{ending}/*"):
            return True
    return False


def _path_lists(recipe: Recipe) -> dict[str, Paths]:
    """Each of the recipe's lists of paths, by its key."""
    lists = {"benchmarks": recipe.benchmarks}
    for name, domain in recipe.domains.items():
        for kind in ("teacher", "raw", "speech", "prompts"):
            lists[f"domains.{name}.{kind}"] = getattr(domain, kind)
    return lists


def _url_entries(recipe: Recipe) -> Iterator[tuple[str, SourceSettings]]:
    """The entries that are URLs, request files among them, each with its key in the recipe."""
    for key, paths in _path_lists(recipe).items():
        for entry in entries_of(paths, []):
            if is_url(entry.path):
                yield key, entry
            if entry.requests and is_url(entry.requests):
                yield key, SourceSettings(entry.requests)


def _should_fetch(entry: SourceSettings, name: str) -> bool:
    """Whether to fetch a remote file. As on a disk, a hidden one counts only where the recipe spells it out."""
    spelled_out = set(entry.path.split("/"))
    *folders, file = name.split("/")
    is_hidden = any(is_hidden_folder(folder) for folder in folders if folder not in spelled_out)
    return not (is_hidden or (file not in spelled_out and is_hidden_file(file)) or is_excluded(name, entry))
