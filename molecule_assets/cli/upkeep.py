"""`verify`, `pin` and `gc`."""

import sys
from argparse import Namespace
from functools import partial

from molecule_assets.core.errors import MoleculeError, counted
from molecule_assets.core.terminal import say, size
from molecule_assets.recipe.project import load_project
from molecule_assets.release.reader import open_release
from molecule_assets.release.verify import require_disjoint, require_whole
from molecule_assets.remote.prune import prune
from molecule_assets.store.gc import Collected, collect_garbage
from molecule_assets.store.lock import writer_lock
from molecule_assets.store.objects import Store
from molecule_assets.store.releases import find_release, set_pin
from molecule_assets.store.resumable import forget_saved_states


def verify(arguments: Namespace) -> None:
    with open_release(arguments.project, arguments.release) as release:
        require_whole(release)
        require_disjoint(release)
        files = [digest for name, digest in release.contents.files.items() if not release.is_left_out(name)]
        say(
            f"Release {release.id} is whole: {len(files):,} files, {size(sum(file.bytes for file in files))}, "
            "every digest and count as recorded."
        )
        if len(files) < len(release.contents.files):
            say("note: it was pulled with --no-records, so trace and some exports cannot use it.", file=sys.stderr)


def pin(arguments: Namespace) -> None:
    store = Store.of(load_project(arguments.project).root)
    release = find_release(store, arguments.release)
    with writer_lock(store, "molecule-assets pin", partial(say, file=sys.stderr)):
        set_pin(store, find_release(store, release), pinned=not arguments.remove)
        if arguments.remove:
            forget_saved_states(store, release)
    say(f"{'Unpinned' if arguments.remove else 'Pinned'} release {release}.")


def gc(arguments: Namespace) -> None:
    if arguments.at is None:
        _gc_project(arguments)
    else:
        _gc_destination(arguments)


def _gc_project(arguments: Namespace) -> None:
    project = load_project(arguments.project)
    store = Store.of(project.root)
    if not store.root.is_dir():
        raise MoleculeError(f"{project.root}: has no store yet, so there is nothing to free.")
    with writer_lock(store, "molecule-assets gc", partial(say, file=sys.stderr)):
        keep = arguments.keep or project.recipe.store.keep_releases
        garbage = collect_garbage(store, project.domains, keep, dry_run=arguments.dry_run)
    _say_releases(garbage, dry_run=arguments.dry_run)
    say(
        f"{'Would free' if arguments.dry_run else 'Freed'} {size(garbage.bytes)}. Releases: {len(garbage.releases):,}, "
        f"cached objects: {garbage.objects:,}, leftovers of stopped builds: {garbage.leftovers:,}."
    )


def _gc_destination(arguments: Namespace) -> None:
    if not arguments.at:  # as from a shell variable that is not set
        raise MoleculeError("--at is empty. Give the URL or the folder that was pushed to.")
    keep = arguments.keep or load_project(arguments.project).recipe.store.keep_releases
    garbage = prune(arguments.at, keep, partial(say, file=sys.stderr), dry_run=arguments.dry_run)
    _say_releases(garbage, dry_run=arguments.dry_run)
    verb = "Would free" if arguments.dry_run else "Freed"
    say(f"{verb} {size(garbage.bytes)} in {arguments.at}: {counted(len(garbage.releases), 'release')}.")


def _say_releases(garbage: Collected, *, dry_run: bool) -> None:
    for release in garbage.releases:
        say(f"{'Would remove' if dry_run else 'Removed'} release {release}.")
    for release in garbage.pinned:
        say(f"Kept release {release}: it is pinned.")
    for release in garbage.resumable:
        say(f"Kept release {release}: a training run has saved a state from it. pin --remove lets it go.")
    for release in garbage.in_use:
        say(f"Kept release {release}: a reader has it open.")
