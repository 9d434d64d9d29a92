"""`build`: run the asset graph, and say what came of it."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from molecule_assets import api
from molecule_assets.cli.summary import domains_table, files_table, headline, logprobs_table, teachers_table
from molecule_assets.core.terminal import say
from molecule_assets.recipe.project import load_project
from molecule_assets.release.reader import open_release
from molecule_assets.store.lock_folder import ENTRY_FILE, LOCK_FOLDER
from molecule_assets.store.objects import Store
from molecule_assets.store.releases import current_release


def build(arguments: Namespace) -> None:
    with showing_the_release(arguments.project):
        api.build(
            arguments.project,
            workers=arguments.workers,
            scheduler=arguments.scheduler,
            retrain_tokenizer=arguments.retrain_tokenizer,
            refit_codec=arguments.refit_codec,
            repair=arguments.repair,
        ).close()


@contextmanager
def showing_the_release(project: str) -> Iterator[None]:
    """Describe the release that is current once the block has built the project."""
    root = load_project(project).root
    release_before = current_release(Store.of(root))
    lock_before = _lock_entries(root)
    yield
    with open_release(root) as release:
        say(files_table([source for _, source in release.sources()]))
        say(f"\n{teachers_table(release)}{logprobs_table(release)}{domains_table(release)}\n")
        say(f"{headline(release)}, in build/current{' (unchanged)' if release.id == release_before else ''}")
    if _lock_entries(root) != lock_before:
        say(f"Commit {LOCK_FOLDER}/, so that the ids stay if build/ is lost.")


def _lock_entries(root: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in (root / LOCK_FOLDER).glob(f"[!.]*/{ENTRY_FILE}")}
