"""Where a speech row's audio is, when its manifest or the audio itself is remote."""

import posixpath
from collections.abc import Collection

from molecule_assets.core.urls import is_url, parts_of, problem_with, public_name, root_of
from molecule_assets.engine.stages.build import Build
from molecule_assets.reading.discovery.discover import Source

FOLDERS_ABOVE = 3  # a manifest's own, from which its paths may start
PATHS_TRIED = 5


def remote_names(build: Build, manifest: Source, paths: Collection[str]) -> dict[str, str]:
    """The name of each of these paths that leads to a remote file.

    A remote manifest may name files only in its own bucket, host or repository, so that somebody else's data set
    cannot make this machine send requests of their choosing, or read its own disk.
    """
    is_remote = is_url(manifest.name)
    names = {}
    for url in paths:
        if not is_url(url) or problem_with(url):
            continue
        if not is_remote or root_of(public_name(url)) == root_of(manifest.name):
            names[url] = public_name(url)
            if url != names[url]:
                build.services.signed[names[url]] = url
    if not is_remote:
        return names
    relative = [path for path in paths if not (is_url(path) or path.startswith(("/", "~")))]
    return names | _relative_names(build, f"{manifest.name}/" if manifest.names_digest else manifest.name, relative)


def _relative_names(build: Build, manifest: str, paths: list[str]) -> dict[str, str]:
    """The names of a remote manifest's relative paths, from the nearest folder that has some, or else from its own."""
    if not paths:
        return {}
    candidates = []
    for folder in _folders_of(manifest):
        joined = {path: _joined(folder, path) for path in paths}
        candidates.append({path: name for path, name in joined.items() if name})
    for names in candidates:
        if not build.mirror.index.copies.keys().isdisjoint(names.values()):
            return names
    for names in candidates:
        if build.mirror.has_any(list(names.values())[:PATHS_TRIED]):
            return names
    return candidates[0] if candidates else {}


def _folders_of(name: str) -> list[str]:
    """A file's folder and those above it, nearest first, within its bucket, host or repository."""
    parts = name.split("/")[:-1]
    least = root_of(name).count("/") + 1
    return ["/".join(parts[:end]) for end in range(len(parts), least - 1, -1)][: FOLDERS_ABOVE + 1]


def _joined(folder: str, path: str) -> str | None:
    scheme, host, rest = parts_of(folder)
    name = f"{scheme}://{host}/{posixpath.normpath(posixpath.join(rest, path))}"
    is_usable = not problem_with(name) and public_name(name) == name and root_of(name) == root_of(folder)
    return name if is_usable else None
