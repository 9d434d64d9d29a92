"""`build`: run the asset graph, and say what came of it."""

from argparse import Namespace

from molecule_assets.cli.summary import domains_table, files_table, headline
from molecule_assets.cli.terminal import Progress, say
from molecule_assets.recipe import load_project
from molecule_assets.release.reader import open_release
from molecule_assets.sources.discover import discover, require_data
from molecule_assets.store.objects import Store
from molecule_assets.store.releases import current_release


def build(arguments: Namespace) -> None:
    project = load_project(arguments.project)
    store = Store.of(project.root)
    if not store.root.exists():
        require_data(project, discover(project))  # before we leave a store in what may be the wrong folder
    before = current_release(store)
    with Progress() as progress:
        from molecule_assets.defs.run import materialize_everything

        built = materialize_everything(
            project,
            progress,
            workers=arguments.workers,
            scheduler=arguments.scheduler,
            retrain=arguments.retrain_tokenizer,
            refit=arguments.refit_codec,
            repair=arguments.repair,
        )
    with open_release(project.root, built) as release:
        say(files_table([source for _, source in release.sources()]))
        say(f"\n{domains_table(release)}\n")
        say(f"{headline(release)}, in build/current{' (unchanged)' if built == before else ''}")
