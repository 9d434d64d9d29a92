"""What lets a release explain itself: where its data is from, its settings, and its data card."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.contents import Contents
from molecule_assets.reading.discovery.build_sources import sources_of
from molecule_assets.reading.discovery.discover import Source
from molecule_assets.recipe.project import RECIPE_FILE
from molecule_assets.recipe.sources import SourceSettings
from molecule_assets.release.card import BENCHMARK, data_card
from molecule_assets.release.manifest import CARD_FILE, Credit, Manifest
from molecule_assets.shards.published_recipe import public_origin, public_path, published_recipe


def with_its_card(build: Build, contents: Contents, manifest: Manifest) -> Manifest:
    """Add the recipe and the card to `contents`, and return the manifest that lists them."""
    contents.write(RECIPE_FILE, published_recipe(build, contents))
    manifest = replace(manifest, credits=list(_credits(build, contents, manifest)), files=dict(contents.digests))
    contents.write(CARD_FILE, data_card(manifest))
    return replace(manifest, files=dict(sorted(contents.digests.items())))


def _credits(build: Build, contents: Contents, manifest: Manifest) -> Iterator[Credit]:
    """One for each entry of the recipe that gave some file."""
    sources = sources_of(build)
    read: Counter[tuple[str | None, str, str]] = Counter()
    for name, domain in manifest.domains.items():
        read.update(
            {(name, source.kind, source.file): source.read for source in domain.sources + domain.speech_sources}
        )
    places: list[tuple[tuple[str | None, str], list[Source]]] = [*sources.by_place.items()]
    for (its_domain, kind), listed in [*places, ((None, BENCHMARK), sources.benchmarks)]:
        by_entry: dict[tuple[SourceSettings, bool], list[str]] = defaultdict(list)
        for source in listed:
            by_entry[source.settings, source.is_prompts].append(contents.names.name(source.name))
        for (entry, is_prompts), files in by_entry.items():
            from_its_card = build.mirror.index.licenses.get(entry.path, [])
            yield Credit(
                domain=its_domain,
                kind="prompts" if is_prompts else kind,
                path=public_path(build, contents, files[0] if len(files) == 1 else entry.path),
                files=len(files),
                records=sum(read[its_domain, kind, file] for file in files),
                licenses=list(map(build.masked, [entry.license] if entry.license else from_its_card)),
                origin=entry.origin and public_origin(build, entry.origin),
            )
