"""The sensor's look at a project: what the release lacks, and since when the inputs have been as they are."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from molecule_assets.core.errors import MoleculeError, describe_os_error
from molecule_assets.defs.domains import RELOAD
from molecule_assets.defs.loading import checked
from molecule_assets.defs.remote_watch import RemoteLook, look_at_remote
from molecule_assets.reading.discovery.changes import Changes, find_changes, recipe_digest, stamp_or_none
from molecule_assets.reading.discovery.strays import stray_warnings
from molecule_assets.recipe.project import RECIPE_FILE, Project, load_project
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store
from molecule_assets.store.snapshots import Snapshots, Stamp

GROWING_AFTER = 6  # a file that is longer at this many looks is being written to, and not mended
MOST_FILES_FOLLOWED = 100


@dataclass(frozen=True)
class Look:
    """The project at one moment."""

    project: Project
    time: float
    changed: list[str]  # what the current release lacks
    remote: RemoteLook
    changes: Changes | None = None  # None if a mistake keeps the files from being found
    mistake: str | None = None

    def strays(self) -> list[str] | None:
        if self.changes is None:
            return None
        return stray_warnings(self.project, self.changes.sources, self.changes.released)


@dataclass(frozen=True)
class Growth:
    stamp: Stamp
    looks: int = 0  # at how many in a row of those that found it changed it was longer


@dataclass(frozen=True)
class Watch:
    """What the sensor remembers from one tick to the next: its cursor."""

    looked: float = 0.0
    inputs: str = ""  # a digest of the recipe and the files' stamps, while a run is due
    since: float = 0.0  # when they last changed
    tries: int = 0  # how many runs it has asked for since
    last_try: float = 0.0
    growth: dict[str, Growth] = field(default_factory=dict)
    remote: RemoteLook = field(default_factory=RemoteLook)

    @property
    def growing(self) -> dict[str, Stamp]:
        return {name: growth.stamp for name, growth in self.growth.items() if growth.looks >= GROWING_AFTER}


def look_at(loaded: Project, remote: RemoteLook) -> Look:
    """`loaded` is the project as the definitions have it, and `remote` the last look at its remote sources."""
    now = time.time()
    try:
        project = checked(load_project(loaded.root))
        if project.domains == loaded.domains:
            remote = look_at_remote(project, remote)
            changes = find_changes(project, Snapshots(Store.of(project.root)))
            return Look(project, now, list(dict.fromkeys([*remote.names, *changes.names])), remote, changes)
        mistake = RELOAD
    except MoleculeError as error:
        mistake = str(error)
    except OSError as error:
        mistake = describe_os_error(error)
    return Look(loaded, now, [RECIPE_FILE], remote, mistake=mistake)


def follow(watch: Watch, look: Look, *, is_stuck: bool) -> Watch:
    """The watch after a look at a project for which a run is due.

    While it `is_stuck` on a run that failed or was cancelled, a file that keeps growing is not a change. It would
    start a run at every tick, and each would leave unreleased work on the disk.
    """
    paths = _watched_paths(look)
    stamps = {name: stamp_or_none(path) for name, path in paths.items()}
    changed = {name: stamp for name in look.changed if (stamp := stamps.get(name))}
    watch = replace(watch, growth=_growth(watch.growth, changed) if is_stuck else {})
    growing = watch.growing
    steady = {name: stamp for name, stamp in stamps.items() if name not in growing}
    if look.changes is None:
        inputs = key_of(look.mistake)
    else:
        folders = [source.names_digest for source in look.changes.sources.every() if source.names_digest]
        inputs = key_of(recipe_digest(look.project.recipe), sorted(steady.items()), folders, look.remote.state)
    if inputs != watch.inputs:
        # The files' own times tell whether a run since the last look came before the change or after it.
        newest = _newest_change(look.project.root, [paths[name] for name in steady])
        since = newest if watch.looked < newest < look.time else look.time
        watch = replace(watch, inputs=inputs, since=since, tries=0)
    return replace(watch, looked=look.time, remote=look.remote)


def _watched_paths(look: Look) -> dict[str, Path]:
    """The inputs, and the JSON and Python files beside the recipe, the tokenizer and any source of JSON.

    What a failed build lacked, such as a request file or a module, is in no release. Its arrival is a change too.
    """
    if look.changes is None:
        return {}
    project = look.project
    folders = {project.root, project.locate(project.recipe.tokenizer.path or "")}
    folders.update(source.path.parent for source in look.changes.sources.every() if ".json" in source.path.name)
    beside = [path for folder in folders for pattern in ("*.json*", "*.py") for path in folder.glob(pattern)]
    return {project.name_of(path): path for path in beside} | look.changes.paths


def _growth(before: dict[str, Growth], changed: dict[str, Stamp]) -> dict[str, Growth]:
    growth = {}
    for name in sorted(changed, key=lambda name: -changed[name][2])[:MOST_FILES_FOLLOWED]:
        stamp, earlier = changed[name], before.get(name)
        if earlier and earlier.stamp == stamp:
            growth[name] = earlier
        elif earlier and earlier.stamp[3] == stamp[3] and earlier.stamp[0] < stamp[0]:  # the same inode, and longer
            growth[name] = Growth(stamp, earlier.looks + 1)
        else:
            growth[name] = Growth(stamp)
    return growth


def _newest_change(root: Path, files: Iterable[Path]) -> float:
    """When the recipe or any of these files last changed. Their folders count, since a file may have gone."""
    paths = {root / RECIPE_FILE, root / "data", *files}
    paths |= {path.parent for path in paths} - {root}
    newest = 0.0
    for path in paths:
        with suppress(OSError):
            newest = max(newest, path.stat().st_ctime)
    return newest
