"""Where a speech row's audio is, when its manifest or the audio itself is remote."""

import posixpath
from collections.abc import Collection

from molecule_assets.sources.discover import Source
from molecule_assets.stages.build import Build
from molecule_assets.urls import is_url, parts_of, problem_with, public_name

FOLDERS_ABOVE = 3  # a manifest's own, from which its paths may start
PATHS_TRIED = 5


def remote_names(build: Build, manifest: Source, paths: Collection[str]) -> dict[str, str]:
    """The name of each of these paths that leads to a remote file.

    A manifest from elsewhere may name files only on its own host or in its own bucket, so that somebody else's data
    set cannot make this machine send requests of their choosing.
    """
    is_remote, names = is_url(manifest.name), {}
    for url in (path for path in paths if is_url(path) and not problem_with(path)):
        if not is_remote or parts_of(url)[:2] == parts_of(manifest.name)[:2]:
            names[url] = public_name(url)
            build.services.signed[names[url]] = url
    relative = [path for path in paths if not (is_url(path) or path.startswith(("/", "~")))] if is_remote else []
    folders = _folders_of(manifest.name) if relative else []
    candidates = [{path: name for path in relative if (name := _joined(folder, path))} for folder in folders]
    known = build.mirror.index.copies
    found = next((own for own in candidates if not known.keys().isdisjoint(own.values())), None)
    found = found or next((own for own in candidates if build.mirror.has_any(list(own.values())[:PATHS_TRIED])), None)
    return names | (found or (candidates[0] if candidates else {}))


def _folders_of(name: str) -> list[str]:
    """Within its bucket, host or repository."""
    parts = name.split("/")[:-1]
    least = 3 + name.startswith("hf://") + name.startswith(("hf://datasets/", "hf://spaces/", "hf://models/"))
    return ["/".join(parts[:end]) for end in range(len(parts), least - 1, -1)][: FOLDERS_ABOVE + 1]


def _joined(folder: str, path: str) -> str | None:
    scheme, host, rest = parts_of(folder)
    name = f"{scheme}://{host}/{posixpath.normpath(posixpath.join(rest, path))}"
    return None if problem_with(name) or public_name(name) != name else name
