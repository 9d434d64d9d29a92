"""`diff` and `releases`."""

from argparse import Namespace
from datetime import datetime
from pathlib import Path

from molecule_assets.core.errors import MoleculeError, printable_name
from molecule_assets.core.terminal import one_line, say, say_json, table
from molecule_assets.inspection.diff import Diff, diff_releases
from molecule_assets.release.reader import Release, open_release
from molecule_assets.store.objects import Store
from molecule_assets.store.releases import (
    MANIFEST_FILE,
    current_release,
    find_release,
    pinned_releases,
    publication_times,
)
from molecule_assets.store.resumable import resumable_releases

MOST_SOURCES = 20


def diff(arguments: Namespace) -> None:
    with (
        _open(arguments.project, arguments.after) as after,
        _open(arguments.project, arguments.before or _previous(arguments.project, after)) as before,
    ):
        changes = diff_releases(before, after, arguments.limit or (1000 if arguments.json else 5))
    if arguments.json:
        say_json(changes)
    else:
        _say_diff(changes)


def _open(project: str, release: str | None) -> Release:
    """Open a release that is given by its id or by its folder."""
    if release and Path(release, MANIFEST_FILE).is_file():
        return open_release(release)
    return open_release(project, release)


def _previous(project: str, after: Release) -> str:
    known = list(publication_times(Store.of(Path(project).expanduser())))
    if after.id not in known[1:]:
        raise MoleculeError(f"There is no release before {after.id} to compare it with. Name one with --from.")
    return known[known.index(after.id) - 1]


def _say_diff(changes: Diff) -> None:
    is_changed = {
        "tokenizer": changes.tokenizer_changed,
        "speech codec": changes.codec_changed,
        "scoring of log-probabilities": changes.logprobs_changed,
        "recipe": changes.recipe_changed,
    }
    notes = "".join(f" The {name} changed." for name in is_changed if is_changed[name])
    say(f"From {changes.before} to {changes.after}.{notes}")
    if not changes.tokenizer_changed:
        say("The tokenizer is the same.")
    for name, change in list(changes.sources.items())[:MOST_SOURCES]:
        say(f"  {change:8}{printable_name(name)}")
    if len(changes.sources) > MOST_SOURCES:
        say(f"  and {len(changes.sources) - MOST_SOURCES:,} more files")
    rows = []
    for domain in changes.domains:
        before, after = domain.tokens_before, domain.tokens_after
        rows.append([domain.domain, domain.added, domain.removed, before, after, f"{after - before:+,}"])
    say(f"\n{table(['domain', 'added', 'removed', 'tokens before', 'tokens after', 'change'], rows)}\n")
    for domain in changes.domains:
        if domain.pairs_added or domain.pairs_removed:
            say(f"{domain.domain}: {domain.pairs_added:,} preference pairs added, {domain.pairs_removed:,} removed.")
        for sign, records in (("-", domain.removed_records), ("+", domain.added_records)):
            for record in records:
                say(f"{sign} {printable_name(record.file)}:{record.line}  {one_line(record.text, 100)}")


def releases(arguments: Namespace) -> None:
    store = Store.of(Path(arguments.project).expanduser().resolve())
    find_release(store, None)  # raises if there is none
    listed = []
    resumable = {
        name: datetime.fromtimestamp(end).date().isoformat() for name, end in resumable_releases(store).items()
    }
    for name, when in publication_times(store).items():
        with open_release(arguments.project, name) as release:
            listed.append(
                {
                    "id": name,
                    "published": datetime.fromtimestamp(when).astimezone().isoformat(" ", "seconds"),
                    "tokens": sum(domain.tokens for domain in release.contents.domains.values()),
                    "tokenizer": release.contents.tokenizer.digest[:8],
                    "current": name == current_release(store),
                    "pinned": name in pinned_releases(store),
                    "kept_for_a_run_until": resumable.get(name),
                }
            )
    if arguments.json:
        say_json(listed)
        return
    rows = []
    for row in listed:
        flags = [flag for flag in ("current", "pinned") if row[flag]]
        if row["kept_for_a_run_until"]:
            flags.append(f"kept until {row['kept_for_a_run_until']} for a run's saved state")
        rows.append([row["id"], row["published"], row["tokens"], row["tokenizer"], ", ".join(flags)])
    say(table(["release", "published", "tokens", "tokenizer", ""], rows))
