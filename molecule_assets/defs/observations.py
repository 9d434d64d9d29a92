"""Observations of the file assets, so that lineage shows which files there are, and which changed when."""

from datetime import UTC, datetime

import dagster as dg

from molecule_assets.defs.metadata import as_dagster_values
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.stage import Metadata
from molecule_assets.graph import Files
from molecule_assets.reading.discovery.build_sources import sources_of
from molecule_assets.reading.discovery.changes import stamp_or_none
from molecule_assets.reading.discovery.discover import Source
from molecule_assets.store.digests import key_of
from molecule_assets.store.public_names import PublicNames
from molecule_assets.store.snapshots import Stamp

MOST_FILES_SHOWN = 50
EVERY_DOMAIN = "(all)"  # the domain of a benchmark
NO_STAMP = Stamp(0, 0, 0, 0)  # of a folder that is a source by its files' names


def observe(
    files: Files, key: dg.AssetKey, build: Build, instance: dg.DagsterInstance
) -> list[dg.AssetObservation | dg.AssetMaterialization]:
    """Every domain's files of this kind as they are now, whichever the run covers. Nothing if that is no news.

    The UI calls an asset that it cannot observe itself "never materialized", so each is a materialization too.
    Neither has a data version: Dagster takes those before a step runs, and would call its result out of date.
    """
    names = PublicNames.of(build.project)
    found = [
        (domain, names.name(source.name), stamp_or_none(source.path) or NO_STAMP)
        for domain, source in _sources(files, build)
    ]
    listing = key_of([(domain, name, (stamp.size, stamp.mtime)) for domain, name, stamp in found])
    last = instance.get_latest_materialization_event(key)
    shown = last.asset_materialization.metadata if last and last.asset_materialization else {}
    if "listing" in shown and shown["listing"].value == listing:
        return []
    newest = sorted(found, key=lambda file: -file[2].mtime)[:MOST_FILES_SHOWN]
    heading = "list" if len(found) <= MOST_FILES_SHOWN else f"newest_{MOST_FILES_SHOWN}"
    metadata: Metadata = {
        "files": len(found),
        "bytes": sum(stamp.size for _, _, stamp in found),
        heading: [
            {"file": build.masked(name), "domain": domain, "bytes": stamp.size, "modified": _time(stamp.mtime)}
            for domain, name, stamp in newest
        ],
        "listing": listing,
    }
    values = as_dagster_values(metadata)
    return [dg.AssetObservation(key, metadata=values), dg.AssetMaterialization(key, metadata=values)]


def _sources(files: Files, build: Build) -> list[tuple[str, Source]]:
    sources = sources_of(build)
    if files.kind is None:
        return [(EVERY_DOMAIN, source) for source in sources.benchmarks]
    return [(domain, source) for domain in build.project.domains for source in sources.of(domain, files.kind)]


def _time(nanoseconds: int) -> str:
    return datetime.fromtimestamp(nanoseconds // 10**9, UTC).isoformat(" ") if nanoseconds else ""
