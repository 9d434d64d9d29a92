"""What an asset gets when it takes `release` as an input."""

from pathlib import Path

import dagster as dg

from molecule_assets.core.errors import MoleculeError
from molecule_assets.release.reader import Release, open_release

RELEASES = "molecule_releases"  # the resource's key. Our assets name it so that no I/O manager of the user's sees them


class ReleaseLoader(dg.IOManager):
    def __init__(self, root: Path) -> None:
        self._root = root

    def handle_output(self, context: dg.OutputContext, obj: object) -> None:
        """The store holds everything already."""

    def load_input(self, context: dg.InputContext) -> Release:
        """The release that this run made, even if a later one is current by now. Otherwise the current one."""
        if context.asset_key.path[-1] != "release":
            raise dg.Failure(f"{context.asset_key.to_user_string()} has no value. Take release, or list it under deps.")
        ids: list[str] = []
        run: dg.DagsterRun | None = context.step_context.dagster_run
        while run and not ids:  # a run that executes another again has that one's release
            events = context.instance.all_logs(run.run_id, dg.DagsterEventType.ASSET_MATERIALIZATION)
            made = [event.asset_materialization for event in events]
            ids = [str(asset.metadata["id"].value) for asset in made if asset and asset.asset_key == context.asset_key]
            run = context.instance.get_run_by_id(run.parent_run_id) if run.parent_run_id else None
        try:
            return open_release(self._root, ids[-1] if ids else None)
        except MoleculeError as error:
            raise dg.Failure(str(error), allow_retries=False) from None
