"""`trace`, `diff`, `report` and `releases`."""

from argparse import Namespace
from datetime import datetime
from pathlib import Path

from molecule_assets.core.columns import Value
from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.terminal import one_line, say, say_json, table
from molecule_assets.inspection.diff import Diff, diff_releases
from molecule_assets.inspection.report import render_report, report_domains
from molecule_assets.inspection.trace import Omission, Origin, trace_line, trace_offset, trace_positions, trace_row
from molecule_assets.recipe.cleaning import WEB
from molecule_assets.release.reader import Release, open_release
from molecule_assets.store.atomic import replace_file
from molecule_assets.store.objects import Store
from molecule_assets.store.outputs import require_own_place
from molecule_assets.store.releases import current_release, find_release, pinned_releases, publication_times

MOST_SOURCES = 20


def trace(arguments: Namespace) -> None:
    with open_release(arguments.project, arguments.release) as release:
        found = _trace(release, arguments)
    if arguments.json:
        say_json({"release": release.id, "records": found})
        return
    for one in found:
        place = f"{one.file}:{one.line}" + (f", sample {one.sample}," if one.sample else "")
        if isinstance(one, Omission):
            say(f"{place} was dropped from {one.domain}'s {one.shard} as {one.reason}: {one.detail}")
        else:
            window = "" if one.position is None else f"window {one.position:,}: "
            say(
                f"{window}{place} is row {one.row:,} of {one.domain}'s {one.split} {one.shard}, "
                f"tokens {one.start:,} to {one.end - 1:,}, id {one.id}"
            )
            if one.window_text is None:
                say(f"  {one_line(one.text, 160 if len(found) > 2 else 2000)}")
            else:  # uncut, since what made the loss spike may be anywhere in the window
                say(f"  {one_line(one.window_text, len(one.window_text))}")
            _say_columns(one.columns)


def _say_columns(columns: dict[str, Value]) -> None:
    """The quality signals share a line."""
    signals = {name: columns[name] for name in WEB} if columns.keys() >= WEB.keys() else {}
    for name, value in columns.items():
        if name not in signals:
            say(f"  {name}: {one_line(str(value))}")
    if signals:
        say(f"  quality: {', '.join(f'{name} {value}' for name, value in signals.items())}")


def _trace(release: Release, given: Namespace) -> list[Origin | Omission]:
    def needed(asked: str, name: str) -> object:
        if (value := getattr(given, name)) is None:
            raise MoleculeError(f"--{asked} needs --{name.replace('_', '-')} too.")
        return value

    if given.file:
        needed("file", "line")
        return trace_line(release, given.file.removeprefix("./"), given.line)
    if given.offset is not None:
        needed("offset", "domain")
        return [trace_offset(release, given.domain, given.split, given.offset)]
    if given.step is None:
        rows = {"sft": given.sft, "speech": given.speech, "preference": given.preference}
        kind, row = next((kind, row) for kind, row in rows.items() if row is not None)
        return [trace_row(release, kind, given.domain, given.split, row)]
    needed("step", "batch_size")
    needed("step", "seq_len")
    size = given.batch_size * given.world_size
    positions = range(given.step * size, (given.step + 1) * size)
    return list(
        trace_positions(
            release,
            positions,
            given.seq_len,
            given.seed,
            given.weights,
            dict(given.phase),
            given.split,
            given.shift_labels,
        )
    )


def diff(arguments: Namespace) -> None:
    with (
        _open(arguments.project, arguments.after) as after,
        _open(arguments.project, arguments.before or _previous(arguments.project, after)) as before,
    ):
        found = diff_releases(before, after, arguments.limit or (1000 if arguments.json else 5))
    if arguments.json:
        say_json(found)
    else:
        _say_diff(found)


def _open(project: str, release: str | None) -> Release:
    """By id, or by its folder."""
    return (
        open_release(release)
        if release and Path(release, "manifest.json").is_file()
        else open_release(project, release)
    )


def _previous(project: str, after: Release) -> str:
    known = list(publication_times(Store.of(Path(project).expanduser())))
    if after.id not in known[1:]:
        raise MoleculeError(f"There is no release before {after.id} to compare it with. Name one with --from.")
    return known[known.index(after.id) - 1]


def _say_diff(found: Diff) -> None:
    flags = {"tokenizer": found.tokenizer_changed, "speech codec": found.codec_changed, "recipe": found.recipe_changed}
    say(
        f"From {found.before} to {found.after}."
        + "".join(f" The {name} changed." for name, changed in flags.items() if changed)
    )
    if not found.tokenizer_changed:
        say("The tokenizer is the same.")
    for name, change in list(found.sources.items())[:MOST_SOURCES]:
        say(f"  {change:8}{name}")
    if len(found.sources) > MOST_SOURCES:
        say(f"  and {len(found.sources) - MOST_SOURCES:,} more files")
    rows = [
        [d.domain, d.added, d.removed, d.tokens_before, d.tokens_after, f"{d.tokens_after - d.tokens_before:+,}"]
        for d in found.domains
    ]
    say(f"\n{table(['domain', 'added', 'removed', 'tokens before', 'tokens after', 'change'], rows)}\n")
    for domain in found.domains:
        if domain.pairs_added or domain.pairs_removed:
            say(f"{domain.domain}: {domain.pairs_added:,} preference pairs added, {domain.pairs_removed:,} removed.")
        for sign, records in (("-", domain.removed_records), ("+", domain.added_records)):
            for record in records:
                say(f"{sign} {record.file}:{record.line}  {one_line(record.text, 100)}")


def report(arguments: Namespace) -> None:
    with open_release(arguments.project, arguments.release) as release:
        domains = report_domains(release)
        if arguments.json:
            as_json = [vars(domain) | {"entry": domain.entry.as_written()} for domain in domains]
            say_json({"release": release.id, "warnings": release.contents.warnings, "domains": as_json})
        if arguments.out or not arguments.json:
            out = Path(arguments.out or ".").expanduser().absolute()
            out = out / f"report-{release.id}.html" if out.is_dir() or str(arguments.out).endswith("/") else out
            _require_place_for_report(out, release)
            replace_file(out.parent, out, render_report(release, domains).encode())
    if not arguments.json:
        say(f"Wrote {out}")


def _require_place_for_report(out: Path, release: Release) -> None:
    require_own_place(out.resolve(), release.path, release.inputs())
    if out.exists() and not (out.is_file() and _is_empty_or_a_report(out)):
        raise MoleculeError(f"{out}: exists, and is not an earlier report. Give --out another name, or remove it.")


def _is_empty_or_a_report(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(1000)
    return not start or b"<title>Release " in start


def releases(arguments: Namespace) -> None:
    store = Store.of(Path(arguments.project).expanduser().resolve())
    find_release(store, None)
    listed = []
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
                }
            )
    if arguments.json:
        say_json(listed)
        return
    rows = []
    for row in listed:
        flags = ", ".join(flag for flag in ("current", "pinned") if row[flag])
        rows.append([row["id"], row["published"], row["tokens"], row["tokenizer"], flags])
    say(table(["release", "published", "tokens", "tokenizer", ""], rows))
