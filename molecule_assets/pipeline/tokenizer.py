"""`tokenizer`: train one or adopt one, and then keep it until the user asks."""

from functools import partial
from pathlib import Path

from msgspec.structs import replace

from molecule_assets.errors import MoleculeError
from molecule_assets.pipeline.build import Build, Built
from molecule_assets.pipeline.kept import find_kept, has_outgrown
from molecule_assets.pipeline.merge import Merge
from molecule_assets.pipeline.sample import sample_texts
from molecule_assets.recipe import TokenizerSettings
from molecule_assets.release.manifest import TokenizerEntry
from molecule_assets.store.digests import key_of
from molecule_assets.store.objects import Store
from molecule_assets.tokenizing.bundle import TOKENIZER_FILE, Bundle
from molecule_assets.tokenizing.byte_bpe import train_byte_bpe
from molecule_assets.tokenizing.existing import adopt, tokenizer_files
from molecule_assets.tokenizing.special import ROLES, SPECIAL_TOKENS

SAMPLE_BYTES = 64_000_000
RETRAIN = "molecule-assets build --retrain-tokenizer (which changes the ids, so old checkpoints will not fit)"


def settings_digest(settings: TokenizerSettings) -> str:
    return key_of(replace(settings, retrain="on-request"))


def prepare_tokenizer(build: Build, *, retrain: bool = False) -> Built[TokenizerEntry]:
    settings = build.project.recipe.tokenizer
    if settings.path and retrain:
        raise MoleculeError(
            "molecule.toml: tokenizer.path is set, so there is nothing to retrain. Remove path to train one."
        )
    built = _adopted(build, settings.path) if settings.path else _trained(build, retrain)
    build.store.set_ref("tokenizer", built.key)
    for warning in built.summary.warnings:
        build.notice(warning)
    return built


def current_tokenizer(build: Build) -> TokenizerEntry:
    return build.store.summary(build.upstream("tokenizer"), TokenizerEntry)


def _adopted(build: Build, path: str) -> Built[TokenizerEntry]:
    settings = build.project.recipe.tokenizer
    files = tokenizer_files(build.project.locate(path))
    inputs = {build.project.name_of(file): build.snapshots.take(file).digest.xxh128 for file in files}
    key = key_of("adopted tokenizer 1", settings_digest(settings), inputs)
    return build.make(
        "Loading the tokenizer", TokenizerEntry, {key: partial(_adopt, build.store, key, settings, files, inputs)}
    )[key]


def _trained(build: Build, retrain: bool) -> Built[TokenizerEntry]:
    store, recipe = build.store, build.project.recipe
    settings = recipe.tokenizer
    if not retrain and settings.retrain == "on-request":
        kept = find_kept(
            store,
            "tokenizer",
            TokenizerEntry,
            lambda manifest: manifest.tokenizer,
            f"Restore a copy with path, or run: {RETRAIN}",
        )
        if kept and kept.settings == settings_digest(settings):
            _require_not_outgrown(build, kept)
            return Built(kept.key, kept, reused=True)
    merges = [(build.upstream("teacher_merge", name), domain.weight) for name, domain in recipe.domains.items()]
    require_records(build)
    key = key_of("trained tokenizer 1", settings_digest(settings), merges)
    return build.make("Training the tokenizer", TokenizerEntry, {key: partial(_train, store, key, settings, merges)})[
        key
    ]


def require_records(build: Build) -> None:
    merges = [build.store.summary(build.upstream("teacher_merge", domain), Merge) for domain in build.project.domains]
    if not any(merge.kept for merge in merges):
        reasons = ", ".join(sorted({reason for merge in merges for reason in merge.dropped}))
        files = ", ".join(sorted({file for merge in merges for file, _ in merge.chunks})[:5])
        cause = f"every record of {files} was dropped ({reasons})" if reasons else "its files are empty"
        raise MoleculeError(f"{build.project.root}: has no data to build from: {cause}. Add records and build again.")


def _require_not_outgrown(build: Build, kept: TokenizerEntry) -> None:
    keys = [build.store.ref(f"teacher_merge/{domain}") for domain in build.project.domains]
    now = sum(merge.train_bytes for key in keys if key and (merge := build.store.find(key, Merge)))
    if has_outgrown(kept.corpus_bytes, kept.budget_bytes, now):
        raise MoleculeError(
            f"The tokenizer was trained on {kept.corpus_bytes:,} bytes, and the corpus has since grown to {now:,}. "
            "Either:\n"
            f"  retrain it: {RETRAIN}\n"
            f"  or keep it: copy {build.project.name_of(build.store.path(kept.key))} to my_tokenizer, "
            'and set path = "my_tokenizer" '
            "under [tokenizer] in molecule.toml"
        )


def _adopt(
    store: Store, key: str, settings: TokenizerSettings, files: list[Path], inputs: dict[str, str]
) -> TokenizerEntry:
    bundle = adopt(files, settings.eos)
    return _commit(store, bundle, replace(_describe(key, settings, bundle, f"path {settings.path}"), inputs=inputs))


def _train(store: Store, key: str, settings: TokenizerSettings, merges: list[tuple[str, float]]) -> TokenizerEntry:
    budget = settings.sample_bytes or SAMPLE_BYTES
    texts = list(sample_texts(store, merges, budget))
    bundle = Bundle(train_byte_bpe(texts, settings.vocab_size, SPECIAL_TOKENS), ROLES)
    entry = _describe(key, settings, bundle, settings.kind)
    too_small = (
        f"The corpus is too small for a vocabulary of {settings.vocab_size:,}: "
        f"the tokenizer has {entry.vocab_size:,} ids. "
        "Add text and retrain it, or lower tokenizer.vocab_size."
    )
    entry = replace(
        entry,
        sample_bytes=sum(len(text.encode()) for text in texts),
        budget_bytes=budget,
        corpus_bytes=sum(store.summary(merge, Merge).train_bytes for merge, _ in merges),
        warnings=[too_small] if entry.vocab_size < settings.vocab_size else [],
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
    )


def _commit(store: Store, bundle: Bundle, entry: TokenizerEntry) -> TokenizerEntry:
    with store.draft() as draft:
        for name, data in bundle.files().items():
            draft.write(name, data)
        return store.commit(draft, entry.key, replace(entry, digest=draft.files[TOKENIZER_FILE].xxh128))
