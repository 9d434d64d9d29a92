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
    is_remote, names = is_url(manifest.name), {}
    for url in (path for path in paths if is_url(path) and not problem_with(path)):
        if not is_remote or root_of(public_name(url)) == root_of(manifest.name):
            names[url] = public_name(url)
            if url != names[url]:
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
    parts, least = name.split("/")[:-1], root_of(name).count("/") + 1
    return ["/".join(parts[:end]) for end in range(len(parts), least - 1, -1)][: FOLDERS_ABOVE + 1]


def _joined(folder: str, path: str) -> str | None:
    scheme, host, rest = parts_of(folder)
    name = f"{scheme}://{host}/{posixpath.normpath(posixpath.join(rest, path))}"
    is_usable = not problem_with(name) and public_name(name) == name and root_of(name) == root_of(folder)
    return name if is_usable else None
