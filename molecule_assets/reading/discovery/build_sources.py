"""A build's source files: found once in a run, with the remote ones fetched first."""

from molecule_assets.core.errors import MoleculeError
from molecule_assets.engine.stages.build import Build
from molecule_assets.reading.discovery.discover import Sources, discover
from molecule_assets.reading.discovery.entries import remote_entries, remote_settings


def sources_of(build: Build) -> Sources:
    """The build's source files. Remote ones are as they were last fetched, unless the recipe has changed them."""
    return build.once(_BuildSources).find()


def fetch_sources(build: Build) -> None:
    """Bring the copies of remote sources up to date. A stage that reads files calls this before it starts."""
    build.once(_BuildSources).fetch()


def has_speech_sources(build: Build, domain: str) -> bool:
    return bool(sources_of(build).of(domain, "speech"))


class _BuildSources:
    def __init__(self, build: Build) -> None:
        self._build = build
        self._sources: Sources | None = None
        self._has_fetched = False
        self._fetch_error: MoleculeError | None = None

    def find(self) -> Sources:
        if self._sources is None:
            if self._build.mirror.index.settings != remote_settings(self._build.recipe):
                self.fetch()
            self._sources = discover(self._build.project)
        return self._sources

    def fetch(self) -> None:
        """Fetch the remote sources, once in a run.

        A failure is kept and raised again, so that each stage does not wait out the same outage.
        """
        build = self._build
        wanted = [] if self._has_fetched else remote_entries(build.recipe)
        if wanted:
            try:
                build.mirror.fetch(wanted, remote_settings(build.recipe), build.snapshots, build.reporter.progress)
            except MoleculeError as error:
                self._fetch_error = error
            self._has_fetched = True
            self._sources = None
        if self._fetch_error:
            raise self._fetch_error.reworded(str(self._fetch_error))
