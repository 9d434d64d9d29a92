"""What the user is shown of a release, and warned of: how it differs from the last, and what it left out."""

from contextlib import suppress

import msgspec

from molecule_assets.core.errors import MoleculeError, counted
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.stage import CheckSpec, Findings, Metadata, MetadataTable, counts_in_words
from molecule_assets.engine.tasks import Result
from molecule_assets.inspection.release_changes import ReleaseChanges, changes_between
from molecule_assets.mixing.planning import shares_of
from molecule_assets.reading.discovery.build_sources import sources_of
from molecule_assets.reading.discovery.changes import files_left_behind, find_changes, last_read
from molecule_assets.reading.discovery.strays import stray_warnings
from molecule_assets.release.manifest import Manifest
from molecule_assets.release.reader import Release, open_release
from molecule_assets.release.totals import RECORD_KINDS, ledger_of, totals_by_domain, totals_of
from molecule_assets.store.notes import read_note, write_note
from molecule_assets.store.releases import current_release, release_path

CHANGES_FILE = "succession.json"
KEEPS_ITS_DATA = CheckSpec(
    "keeps_its_data",
    "Every domain of the release before is here, with at least half of each kind of its tokens.",
    blocking=False,
)
HAS_THE_LATEST_FILES = CheckSpec(
    "has_the_latest_files", "The release was built from the files and the recipe as they are now.", blocking=False
)
READS_EVERY_FILE = CheckSpec("reads_every_file", "Every file under data/ is read, or is excluded.", blocking=False)
RELEASE_CHECKS = (KEEPS_ITS_DATA, HAS_THE_LATEST_FILES, READS_EVERY_FILE)


def describe_release(build: Build, result: Result[Manifest]) -> Metadata:
    """What the UI shows of a release."""
    manifest = result.summary
    rebuilt = last_changes(build).rebuilt if build.has_moved_current else {}
    metadata: Metadata = {"id": result.key, "path": release_path(build.store, result.key)}
    metadata |= {name.replace(" ", "_"): figure for name, figure in totals_of(manifest).items()}
    teachers = [teacher for entry in manifest.domains.values() for teacher in entry.teachers.values()]
    if any(teacher.input_tokens for teacher in teachers):
        metadata["cost_of_its_answers"] = sum(teacher.cost for teacher in teachers)
    metadata["rebuilt"] = [{"domain": name, "why": why} for name, why in rebuilt.items()]
    if build.request.repair:
        metadata["verified"] = True
    if build.project.destination:
        metadata["pushed_to"] = build.project.destination
    by_domain = totals_by_domain(manifest)
    metadata["domains"] = [
        {"domain": name, **by_domain[name], "why dropped": counts_in_words(ledger_of([entry], *RECORD_KINDS).dropped)}
        for name, entry in manifest.domains.items()
    ]
    metadata["mix"] = _mix_table(manifest)
    metadata["report"] = "To see why records were dropped, run: molecule-assets report"
    # Dagster plots a partitioned asset across its partitions. Here each domain gets a plot over time.
    for figure in ("tokens", "dropped"):
        metadata |= {f"{figure}_{name}": totals[figure] for name, totals in by_domain.items()}
    return metadata


def release_findings(build: Build) -> Findings:
    """The problems for each of RELEASE_CHECKS. Files that were left behind are also given as a warning."""
    changes = find_changes(build.project, build.snapshots, sources_of(build))
    behind = files_left_behind(changes, build.request.started)
    problems = []
    if behind:
        problems.append(
            f"This release lacks the latest changes to {counted(len(behind), 'file')}, such as {behind[0]}, which "
            "this run did not read. Materialize every asset for every domain, after whatever writes the file."
        )
        build.notice(problems[0], is_warning=True)
    return {
        KEEPS_ITS_DATA.name: last_changes(build).losses,
        HAS_THE_LATEST_FILES.name: problems,
        READS_EVERY_FILE.name: build.once(strays_of),
    }


def strays_of(build: Build) -> list[str]:
    """The warnings of files that the release, once it is current, has not read."""
    return stray_warnings(build.project, sources_of(build), last_read(build.project).inputs)


def note_changes(build: Build, release: str) -> bool:
    """Compare a release that is about to become current with the one that is. Returns whether they differ."""
    store = build.store
    if current_release(store) == release:
        return False
    with Release(release_path(store, release)) as after:
        found = changes_between(None, after)
        with suppress(MoleculeError, OSError, msgspec.DecodeError), open_release(build.project.root) as before:
            found = changes_between(before, after)
    write_note(store, store.root / CHANGES_FILE, found)
    return True


def last_changes(build: Build) -> ReleaseChanges:
    """How the current release differs from the one before. It is kept, so that an idle build hides no loss."""
    current = current_release(build.store) or ""
    found = read_note(build.store.root / CHANGES_FILE, ReleaseChanges)
    return found if found and found.release == current else ReleaseChanges(current, {}, [])


def _mix_table(manifest: Manifest) -> MetadataTable:
    """How often each domain's text comes, in a run as long as all the text that is mixed."""
    return [
        {"domain": name, "share of the mix": f"{share.weight:.1%}", "share of the text": f"{share.text:.1%}"}
        | {"epochs in one pass": round(share.epochs, 2)}
        for name, share in shares_of(manifest).items()
    ]
