"""`release`: link results that belong together into one folder, and only then move `current`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from molecule_assets.core.errors import MoleculeError, PassingError, counted, describe_os_error, raise_together
from molecule_assets.core.terminal import size
from molecule_assets.distilling.merge.final import require_records
from molecule_assets.distilling.unused_ids import name_unused_ids
from molecule_assets.engine.stages.build import WHOLE_PROJECT, Build, ref_name, requested
from molecule_assets.engine.stages.contents import Contents
from molecule_assets.engine.stages.results import ListResults
from molecule_assets.engine.stages.stage import CheckSpec, Findings, Metadata, Stage
from molecule_assets.engine.tasks import Result
from molecule_assets.reading.discovery.build_sources import sources_of
from molecule_assets.reading.discovery.changes import recipe_digest
from molecule_assets.reading.discovery.entries import remote_entries
from molecule_assets.release.manifest import Manifest, encode_manifest
from molecule_assets.release.reader import Release
from molecule_assets.release.verify import verify_release
from molecule_assets.shards.hand_over import with_its_card
from molecule_assets.shards.kind import ShardKind
from molecule_assets.shards.readiness import check_shards, require_current, stages_to_release
from molecule_assets.shards.release_notes import (
    RELEASE_CHECKS,
    describe_release,
    last_changes,
    note_changes,
    release_findings,
    strays_of,
)
from molecule_assets.store.digests import damaged_files
from molecule_assets.store.gc import collect_garbage
from molecule_assets.store.refs import FinishedBuild, drop_ref, ref_names, remember_build
from molecule_assets.store.releases import MANIFEST_FILE, make_current, release_id, release_path
from molecule_assets.store.withheld_inputs import save_withheld_inputs


@dataclass(frozen=True, kw_only=True)
class ReleaseStage(Stage[Manifest]):
    per_domain = False

    def run(self, build: Build, domains: Sequence[str]) -> dict[str, Result[Manifest]]:
        """Publish the latest result of every other stage, if all are current and pass their checks.

        A failure at any point leaves `current` on a whole release. The result's key is the release's id.
        """
        require_current(build, self)
        require_records(build)
        warnings = check_shards(build)
        name_unused_ids(build)

        recipe = build.recipe.shaping_a_release(has_speech=bool(sources_of(build).speech_domains))
        contents = Contents(build, recipe, {stage.kind: stage.format for stage in build.stages_of(ShardKind)})
        for stage, domain in stages_to_release(build, self):
            stage.contribute(build, domain, build.result(stage, domain), contents)
        contents.versions = build.mirror.versions(contents.inputs) | contents.versions  # the benchmarks' too
        manifest = with_its_card(build, contents, contents.finish(sources_of(build).passed_over()))
        encoded = encode_manifest(manifest)
        contents.write(MANIFEST_FILE, encoded)
        name = release_id(encoded)
        reused = _write(build, release_path(build.store, name), contents)
        if build.request.repair:
            with Release(release_path(build.store, name)) as release:
                raise_together([f"{release.path}: {problem}. Check the disk." for problem in verify_release(release)])
        contents.names.save(build.store)
        build.has_moved_current = note_changes(build, name)
        make_current(build.store, name)
        save_withheld_inputs(build.store, contents.withheld_inputs())  # a kill before this leaves a build due
        for stage, domain in stages_to_release(build, self):
            stage.after_release(build, domain, build.result(stage, domain))
        _snapshot_inputs(build, contents)
        self._tidy(build, name)

        if build.has_moved_current:
            for loss in last_changes(build).losses:
                build.notice(loss, is_warning=True)
        for warning in warnings + build.once(strays_of):
            build.notice(warning)
        _push(build, name)
        return {WHOLE_PROJECT: Result(name, manifest, reused)}

    def describe(self, build: Build, domain: str, result: Result[Manifest]) -> Metadata:
        return describe_release(build, result)

    @property
    def checks(self) -> Sequence[CheckSpec]:
        return RELEASE_CHECKS

    def check(self, build: Build, domains: Sequence[str]) -> dict[str, Findings]:
        return {WHOLE_PROJECT: release_findings(build)}

    def _tidy(self, build: Build, release: str) -> None:
        """Point every ref at what was released, remember the build, and free what no recent one used."""
        store = build.store
        keep = build.recipe.store.keep_releases
        released = {}
        for stage, domain in stages_to_release(build, self):
            name = ref_name(stage.name, domain)
            result = build.result(stage, domain)
            build.record(stage, domain, result)
            released[name] = result.key
            if build.requested_ref(name):
                drop_ref(store, requested(name))
        for name in ref_names(store):
            if "/" in name and name not in released:
                drop_ref(store, name)
        results = build.runner.make_one(ListResults(released)).key
        roots = sorted({*released.values(), *build.runner.used})
        remember_build(store, FinishedBuild(release, recipe_digest(build.recipe), results, roots), keep)
        build.snapshots.save()
        collect_garbage(store, build.project.domains, keep)
        build.mirror.keep_only([entry.url for entry in remote_entries(build.recipe)], sources_of(build).speech_domains)


def _snapshot_inputs(build: Build, contents: Contents) -> None:
    """Take a snapshot of each input that has none, since the sensor knows a file only by its snapshot."""
    paths = {source.name: source.path for source in sources_of(build).every()}
    for file in contents.inputs:
        path = paths.get(file) or build.project.locate(file)
        if not (build.snapshots.taken(path) or build.snapshots.has_seen(path)):
            build.snapshots.take_if_readable(path)


def _push(build: Build, name: str) -> None:
    """Push the release, if the recipe says where. One that is not new goes too, since the last push may have failed."""
    to = build.project.destination
    if to:
        from molecule_assets.remote.transfer import push  # with `requests`, it would cost every worker 0.1 s and 10 MB

        with Release(release_path(build.store, name)) as release:
            try:
                copied = push(release, to, build.reporter)
            except (MoleculeError, OSError) as error:
                cause = describe_os_error(error) if isinstance(error, OSError) else error
                raise PassingError(f"Release {name} is current here, but was not pushed. {cause}") from None
        if copied.files:
            build.notice(f"Pushed release {name} to {to}: {counted(copied.files, 'file')}, {size(copied.bytes)}.")


def _write(build: Build, folder: Path, contents: Contents) -> bool:
    """Write the release, or mend it file by file if it exists. Returns whether it was there and whole."""
    with build.store.draft() as draft:
        if not folder.exists():
            contents.place(draft, list(contents.digests))
            draft.commit(folder)
            return False
        can_trust_times = not (
            build.request.repair or damaged_files(folder, {MANIFEST_FILE: contents.digests[MANIFEST_FILE]})
        )
        damaged = list(damaged_files(folder, contents.digests, sealed_by=MANIFEST_FILE if can_trust_times else None))
        contents.place(draft, damaged)
        for name in damaged:
            draft.commit_file(name, folder / name)
            build.notice(f"Repaired {build.project.name_of(folder / name)}.")
        return not damaged
