"""The sensor's look at a project: what the release lacks, and since when the inputs have been as they are."""

import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from molecule_assets.core.errors import MoleculeError, describe_os_error
from molecule_assets.defs.domains import RELOAD
from molecule_assets.defs.history import Stop
from molecule_assets.defs.loading import checked
from molecule_assets.defs.remote_watch import RemoteLook, look_at_remote
from molecule_assets.reading.discovery.changes import Changes, find_changes, stamp_or_none
from molecule_assets.reading.discovery.strays import stray_warnings
from molecule_assets.recipe.project import RECIPE_FILE, Project, load_project
from molecule_assets.store.digests import key_of
from molecule_assets.store.lock_folder import new_locks
from molecule_assets.store.objects import Store
from molecule_assets.store.snapshots import Snapshots, Stamp

BUSY_AFTER = 10  # a file that has grown at this many looks is being written to, and not mended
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
    looks: int = 0  # at how many in a row of those that found it changed it had only grown


@dataclass(frozen=True)
class Seen:
    """Some files, as they have been for a while."""

    digest: str = ""
    since: float = 0.0


@dataclass(frozen=True)
class Watch:
    """What the sensor remembers from one tick to the next: its cursor."""

    looked: float = 0.0
    inputs: Seen = Seen()  # the recipe and all that a build reads
    beside: Seen = Seen()  # the files that a failed build may have lacked
    tries: int = 0  # how many runs it has asked for since either changed
    last_try: float = 0.0
    growth: dict[str, Growth] = field(default_factory=dict)
    remote: RemoteLook = field(default_factory=RemoteLook)

    @property
    def busy(self) -> dict[str, Growth]:
        return {name: growth for name, growth in self.growth.items() if growth.looks >= BUSY_AFTER}


def look_at(loaded: Project, remote: RemoteLook) -> Look:
    """`loaded` is the project as the definitions have it, and `remote` the last look at its remote sources."""
    now = time.time()
    try:
        project = checked(load_project(loaded.root))
        if project.domains == loaded.domains:
            remote = look_at_remote(project, remote)
            store = Store.of(project.root)
            changes, locks = find_changes(project, Snapshots(store)), new_locks(project.root, store)
            changes = replace(changes, names=[*changes.names, *locks], paths=changes.paths | locks)
            return Look(project, now, list(dict.fromkeys([*remote.names, *changes.names])), remote, changes)
        mistake = RELOAD
    except MoleculeError as error:
        mistake = str(error)
    except OSError as error:
        mistake = describe_os_error(error)
    at_fault = RECIPE_FILE if mistake == RELOAD or mistake.startswith(RECIPE_FILE) else "its files"
    return Look(loaded, now, [at_fault], remote, mistake=mistake)


def follow(watch: Watch, look: Look, stop: Stop | None) -> Watch:
    """The watch after a look at a project for which a run is due.

    After a `stop`, a busy file is left out of what is compared. It would start a run at every tick, and each would
    leave unreleased work on the disk.
    """
    root = look.project.root
    inputs = {RECIPE_FILE: root / RECIPE_FILE} | (look.changes.paths if look.changes else {})
    beside = {name: path for name, path in _files_beside(look).items() if name not in inputs}
    stamps = {name: stamp_or_none(path) for name, path in (inputs | beside).items()}
    followed = [name for name in look.changed if name != RECIPE_FILE]
    if stop and not stop.is_cancelled:
        followed += beside
    growth = _growth(watch.growth, {name: stamp for name in followed if (stamp := stamps.get(name))}, beside)
    watch = replace(watch, growth=growth if stop else {})
    busy = watch.busy

    def seen(before: Seen, paths: dict[str, Path], *more: object) -> Seen:
        steady = sorted(paths.keys() - busy.keys())
        digest = key_of([(name, stamps[name]) for name in steady], *more)
        if digest == before.digest:
            return before
        # The files' own times tell whether a run since the last look came before the change or after it.
        newest = _newest_change(root, [paths[name] for name in steady])
        is_told = newest < look.time and (watch.looked < newest or not (before.digest or look.remote.names))
        return Seen(digest, newest if is_told else look.time)

    folders = [source.names_digest for source in look.changes.sources.every()] if look.changes else []
    seen_inputs = seen(watch.inputs, inputs, look.mistake, folders, look.remote.state)
    seen_beside = seen(watch.beside, beside)
    tries = watch.tries if (seen_inputs, seen_beside) == (watch.inputs, watch.beside) else 0
    return replace(watch, looked=look.time, inputs=seen_inputs, beside=seen_beside, tries=tries, remote=look.remote)


def _files_beside(look: Look) -> dict[str, Path]:
    """The JSON and Python files beside the recipe, the tokenizer and any source of JSON.

    What a failed build lacked, such as a request file or a module, is in no release. Its arrival is a change too.
    """
    if look.changes is None:
        return {}
    project = look.project
    folders = {project.root, project.locate(project.recipe.tokenizer.path or "")}
    folders.update(source.path.parent for source in look.changes.sources.every() if ".json" in source.path.name)
    found = [path for folder in folders for pattern in ("*.json*", "*.py") for path in folder.glob(pattern)]
    return {project.name_of(path): path for path in found}


def _growth(before: dict[str, Growth], stamps: dict[str, Stamp], beside: Collection[str]) -> dict[str, Growth]:
    """An input has grown if it is the same file, and longer. Any change counts of a file that is only `beside` them."""
    growth = {}
    for name in sorted(stamps, key=lambda name: -stamps[name].ctime)[:MOST_FILES_FOLLOWED]:
        stamp, earlier = stamps[name], before.get(name)
        if earlier and earlier.stamp == stamp:
            growth[name] = earlier
        elif earlier and (name in beside or (earlier.stamp.inode == stamp.inode and earlier.stamp.size < stamp.size)):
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
