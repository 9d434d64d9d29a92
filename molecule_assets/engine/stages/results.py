"""Which results a release was made of, so that the report can find in the store what the release does not hold."""

from molecule_assets.engine.tasks import Task
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store
from molecule_assets.store.refs import recent_builds


class ListResults(Task[dict[str, str]], frozen=True):
    step, version, activity, is_quick = "list results", 1, "Releasing", True
    keys: dict[str, str]  # by the names of their refs

    def run(self, store: Store, draft: Draft) -> dict[str, str]:
        return self.keys


def results_of_release(store: Store, release: str) -> dict[str, str]:
    """Empty unless one of the recent builds made it."""
    builds = [build for build in recent_builds(store) if build.release == release]
    return (store.find(builds[-1].results, dict[str, str]) or {}) if builds else {}
