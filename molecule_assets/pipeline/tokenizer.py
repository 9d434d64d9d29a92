"""`tokenizer`: train one or adopt one, and then keep it until the user asks."""

from functools import partial
from pathlib import Path

from msgspec.structs import replace

from molecule_assets.errors import MoleculeError
from molecule_assets.pipeline.build import Build, Built
from molecule_assets.pipeline.kept import find_kept, has_outgrown
from molecule_assets.pipeline.merge import Merge
from molecule_assets.pipeline.sample import sample_texts
from molecule_assets.release.manifest import TokenizerEntry
from molecule_assets.settings import TokenizerSettings
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store
from molecule_assets.tokenizing.bundle import TOKENIZER_FILE, Bundle, special_tokens
from molecule_assets.tokenizing.existing import COMPANIONS, adopt, tokenizer_files
from molecule_assets.tokenizing.hub import download, is_hub_id
from molecule_assets.tokenizing.kinds import plan_training
from molecule_assets.tokenizing.special import IM_END, IM_START

RETRAIN = "molecule-assets build --retrain-tokenizer (which changes the ids, so old checkpoints will not fit)"


def settings_digest(settings: TokenizerSettings) -> str:
    return key_of(replace(settings, retrain="on-request"))


def current_tokenizer(build: Build) -> TokenizerEntry:
    return build.store.summary(build.upstream("tokenizer"), TokenizerEntry)


def prepare_tokenizer(build: Build, *, retrain: bool = False) -> Built[TokenizerEntry]:
    settings = build.project.recipe.tokenizer
    if settings.path and retrain:
        raise MoleculeError(
            "molecule.toml: tokenizer.path is set, so there is nothing to retrain. Remove path to train one."
        )
    built = (None if retrain else _kept(build)) or (
        _adopted(build, settings.path) if settings.path else _trained(build)
    )
    build.store.set_ref("tokenizer", built.key)
    for warning in built.summary.warnings:
        build.notice(warning)
    return built


def require_records(build: Build) -> None:
    merges = [build.store.summary(build.upstream("teacher_merge", domain), Merge) for domain in build.project.domains]
    manifests = [source.path for domain in build.project.domains for source in build.sources.of(domain, "speech")]
    if not any(merge.kept for merge in merges) and not any(path.stat().st_size for path in manifests):
        reasons = ", ".join(sorted({reason for merge in merges for reason in merge.dropped}))
        files = ", ".join(sorted({file for merge in merges for file, _ in merge.chunks})[:5])
        cause = f"every record of {files} was dropped ({reasons})" if reasons else "its files are empty"
        raise MoleculeError(f"{build.project.root}: has no data to build from: {cause}. Add records and build again.")


def _kept(build: Build) -> Built[TokenizerEntry] | None:
    """The last build's tokenizer, if it was trained or downloaded under these same settings."""
    settings = build.project.recipe.tokenizer
    if not (
        is_hub_id(settings.path, build.project.locate(settings.path))
        if settings.path
        else settings.retrain == "on-request"
    ):
        return None
    way_on = f"Restore a copy and set path to it, or run: {RETRAIN}"
    kept = find_kept(build.store, "tokenizer", TokenizerEntry, lambda manifest: manifest.tokenizer, way_on)
    if kept is None or kept.settings != settings_digest(settings) or kept.inputs:
        return None
    now = sum(merge.train_bytes for merge in build.summaries("teacher_merge", Merge))
    if has_outgrown(kept.corpus_bytes, kept.budget_bytes, now):
        raise MoleculeError(
            f"The tokenizer was trained on {kept.corpus_bytes:,} bytes, and the corpus has since grown to {now:,}. "
            "Either:\n"
            f"  retrain it: {RETRAIN}\n"
            f"  or keep it: copy {build.project.name_of(build.store.path(kept.key))} to my_tokenizer, "
            'and set path = "my_tokenizer" under [tokenizer] in molecule.toml'
        )
    return Built(kept.key, kept, reused=True)


def _adopted(build: Build, path: str) -> Built[TokenizerEntry]:
    settings, project = build.project.recipe.tokenizer, build.project
    files = _files_of(build, path)
    digests = {project.name_of(file): build.snapshots.take(file).digest.xxh128 for file in files}
    key = key_of("adopted tokenizer 1", settings_digest(settings), digests)
    inputs = {} if is_hub_id(path, project.locate(path)) else digests
    return build.make(
        "Loading the tokenizer", TokenizerEntry, {key: partial(_adopt, build.store, key, settings, files, inputs)}
    )[key]


def _trained(build: Build) -> Built[TokenizerEntry]:
    recipe = build.project.recipe
    settings = recipe.tokenizer
    merges = [(build.upstream("teacher_merge", name), domain.weight) for name, domain in recipe.domains.items()]
    require_records(build)
    like = _files_of(build, settings.like) if settings.like else []
    key = key_of(
        "trained tokenizer 1", settings_digest(settings), merges, [build.snapshots.take(file).digest for file in like]
    )
    return build.make(
        "Training the tokenizer", TokenizerEntry, {key: partial(_train, build.store, key, settings, merges, like)}
    )[key]


def _files_of(build: Build, name: str) -> list[Path]:
    """A local tokenizer's files, or a hub one's. Those are fetched once and kept, so later builds cannot drift."""
    store, local = build.store, build.project.locate(name)
    if not is_hub_id(name, local):
        return tokenizer_files(local)
    key = key_of("download 1", name)
    if store.find(key, str) is None:
        build.reporter.progress(f"Downloading {name}", 0, 1)
        with store.draft() as draft:
            for file, path in download(name, [TOKENIZER_FILE], COMPANIONS).items():
                draft.copy(file, path)
            store.commit(draft, key, name)
    store.set_ref("tokenizer_download", key)
    return tokenizer_files(store.path(key))


def _adopt(
    store: Store, key: str, settings: TokenizerSettings, files: list[Path], inputs: dict[str, str]
) -> TokenizerEntry:
    bundle = adopt(files, settings.eos, settings.special_tokens)
    return _commit(store, bundle, replace(_describe(key, settings, bundle, settings.path or ""), inputs=inputs))


def _train(
    store: Store, key: str, settings: TokenizerSettings, merges: list[tuple[str, float]], like: list[Path]
) -> TokenizerEntry:
    training = plan_training(settings, like)
    texts = list(sample_texts(store, merges, training.budget))
    bundle = training.train(texts)
    too_small = (
        f"The corpus is too small for a vocabulary of {settings.vocab_size:,}: "
        f"the tokenizer has {bundle.vocab_size:,} ids. "
        "Add text and retrain it, or lower tokenizer.vocab_size."
    )
    entry = replace(
        _describe(key, settings, bundle, f"like {settings.like}" if like else settings.kind),
        sample_bytes=sum(len(text.encode()) for text in texts),
        budget_bytes=training.budget,
        corpus_bytes=sum(store.summary(merge, Merge).train_bytes for merge, _ in merges),
        warnings=[too_small] if bundle.vocab_size < settings.vocab_size else [],
    )
    return _commit(store, bundle, entry)


def _describe(key: str, settings: TokenizerSettings, bundle: Bundle, origin: str) -> TokenizerEntry:
    eos_id = bundle.id_of("eos_token")
    assert eos_id is not None
    return TokenizerEntry(
        key=key,
        settings=settings_digest(settings),
        digest="",
        origin=origin,
        vocab_size=bundle.vocab_size,
        eos_id=eos_id,
        pad_id=bundle.id_of("pad_token"),
        unk_id=bundle.id_of("unk_token"),
        has_chatml={IM_START, IM_END} <= special_tokens(bundle.tokenizer).keys(),
    )


def _commit(store: Store, bundle: Bundle, entry: TokenizerEntry) -> TokenizerEntry:
    with store.draft() as draft:
        for name, data in bundle.files().items():
            draft.write(name, data)
        return store.commit(draft, entry.key, replace(entry, digest=draft.files[TOKENIZER_FILE].xxh128))
