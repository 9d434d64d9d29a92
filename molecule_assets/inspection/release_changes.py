"""From one release to the next, by their manifests alone: which domains were rebuilt and why, and what was lost."""

from collections import Counter
from collections.abc import Iterator

import msgspec

from molecule_assets.recipe.settings import DEFAULT_WEIGHTS
from molecule_assets.release.manifest import BIN, SPLITS, Manifest, ShardEntry, ledger_name
from molecule_assets.release.reader import Release
from molecule_assets.release.totals import RECORD_KINDS, ledger_of

NAMES_SHOWN = 3
LEAST_SHARE_KEPT = 0.5
AS_A_CAUSE = {"added": "is new", "removed": "is no longer read", "changed": "changed"}
DEFAULTS_REPLACED = " Declaring any domain replaces the five default ones, so list each that you want."


class ReleaseChanges(msgspec.Struct, frozen=True):
    release: str
    rebuilt: dict[str, str]  # why, for each domain whose files changed
    losses: list[str]


def changes_between(before: Release | None, after: Release) -> ReleaseChanges:
    """Which domains of `after` were rebuilt and why, and a warning for each that is gone or more than halved."""
    if before is None:
        return ReleaseChanges(after.id, dict.fromkeys(after.domains, "this is the first release"), [])
    changed = changed_inputs(before.inputs(), after.inputs())
    rebuilt = {
        domain: _why(before, after, domain, changed)
        for domain in after.domains
        if domain not in before.domains or _files_of(before, domain) != _files_of(after, domain)
    }
    losses = []
    gone = [
        domain
        for domain in before.domains
        if domain not in after.domains and ledger_of([before.domain(domain)], *RECORD_KINDS).kept
    ]
    if gone:
        were_defaults = set(before.domains) == set(DEFAULT_WEIGHTS)
        losses.append(
            f"Release {before.id} had {', '.join(gone)}, and this one does not, because molecule.toml no longer lists "
            f"{'it' if len(gone) == 1 else 'them'}." + (DEFAULTS_REPLACED if len(gone) > 1 and were_defaults else "")
        )
    for domain in after.domains:
        if domain in before.domains and domain in rebuilt:
            losses += _halved(before, after, domain, rebuilt[domain])
    return ReleaseChanges(after.id, rebuilt, losses)


def _halved(before: Release, after: Release, domain: str, why: str) -> Iterator[str]:
    """A warning for each kind of shard that has lost over half of its tokens, unless it is made of a bin that has."""
    halved = []
    for kind in after.contents.shards:
        old, new = before.domain(domain).ledger(kind), after.domain(domain).ledger(kind)
        if _tokens(new) >= LEAST_SHARE_KEPT * _tokens(old) or (BIN in halved and kind not in RECORD_KINDS):
            continue
        halved.append(kind)
        more = Counter(new.dropped) - Counter(old.dropped)
        drops = "".join(f" {count:,} more records are dropped as {reason}." for reason, count in more.most_common(1))
        tokens = "tokens" if kind == BIN else f"{kind} tokens"
        earlier = f"release {before.id} had {_tokens(old):,}"
        yield f"{domain} has {_tokens(new):,} {tokens}, where {earlier}, because {why}.{drops}"


def _tokens(ledger: ShardEntry) -> int:
    return ledger.tokens + ledger.val_tokens


def _files_of(release: Release, domain: str) -> list[str]:
    """The digests of a domain's shards and ledgers."""
    kinds = release.contents.shards
    files = release.contents.files
    digests = []
    for kind in kinds:
        for split in SPLITS:
            digests += release.digest_of(release.shard(kind, domain, split))
    ledgers = [ledger_name(domain, kind) for kind in kinds]
    return digests + [files[name].xxh128 for name in ledgers if name in files]


def changed_inputs(before: dict[str, str], after: dict[str, str]) -> dict[str, str]:
    """Each input file that differs, as added, removed or changed."""
    changes = {}
    for name in sorted(before.keys() | after.keys()):
        if name not in before:
            changes[name] = "added"
        elif name not in after:
            changes[name] = "removed"
        elif before[name] != after[name]:
            changes[name] = "changed"
    return changes


def _why(before: Release, after: Release, domain: str, changed: dict[str, str]) -> str:
    if domain not in before.domains:
        return "the domain is new"
    old, new = before.contents, after.contents
    sources = before.sources() + after.sources()
    of_this_domain = {source.file for name, source in sources if name == domain}
    of_any_domain = {source.file for _, source in sources}
    names = [name for name in changed if name in of_this_domain]
    if not names:  # any other input, such as a benchmark, a filter's code or audio, may bear on every domain
        names = [name for name in changed if name not in of_any_domain]
    causes = [f"{name} {AS_A_CAUSE[changed[name]]}" for name in names[:NAMES_SHOWN]]
    if len(names) > NAMES_SHOWN:
        causes.append(f"{len(names) - NAMES_SHOWN:,} more files changed")
    if old.recipe != new.recipe:
        causes.append("the recipe changed")
    if old.tokenizer.digest != new.tokenizer.digest:
        causes.append("the tokenizer changed")
    if old.speech and new.speech and old.speech.codec != new.speech.codec:
        causes.append("the speech codec changed")
    if how_it_was_scored(old) != how_it_was_scored(new):
        causes.append("the scoring of log-probabilities changed")
    return "; ".join(causes) or "another version of molecule-assets built it"


def how_it_was_scored(manifest: Manifest) -> object:
    entry = manifest.logprobs
    return (entry.teacher, entry.form, entry.context, entry.shards) if entry else None
