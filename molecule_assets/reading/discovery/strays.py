"""Files under `data/` that no domain reads, and the sources that a build cannot start with."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

from molecule_assets.core.errors import (
    MoleculeError,
    counted,
    did_you_mean,
    printable_name,
    raise_together,
    without_surrogates,
)
from molecule_assets.reading.discovery.discover import Source, Sources
from molecule_assets.reading.discovery.entries import is_excluded, remote_entries, source_tables
from molecule_assets.reading.discovery.passed_over import is_audio
from molecule_assets.reading.discovery.recipe_lines import recipe_line
from molecule_assets.reading.discovery.splits import is_in_a_test_split
from molecule_assets.reading.discovery.walk import files_in
from molecule_assets.recipe.project import RECIPE_FILE, Project

MOST_STRAYS_NAMED = 10


def stray_warnings(project: Project, sources: Sources, inputs: Iterable[str]) -> list[str]:
    """Warnings of the files under data/ that are neither sources nor among a release's `inputs`.

    Audio gets one line, since a corpus may have a million files that its manifest does not name.
    """
    passed_over = sources.passed_over()
    known = {*inputs, *(source.name for source in sources.every() + sources.benchmarks)}
    strays = _stray_files(project, known | {name for name, why in passed_over.items() if why != "audio"})
    audio = {name for name in strays if is_audio(Path(name))}
    strays = [name for name in strays if name not in audio]
    audio |= {name for name, why in passed_over.items() if why == "audio"} - known
    warnings = [_stray_warning(project, stray) for stray in strays[:MOST_STRAYS_NAMED]]
    if len(strays) > MOST_STRAYS_NAMED:
        warnings.append(f"{len(strays) - MOST_STRAYS_NAMED:,} more files under data/ belong to no domain.")
    audio = {name for name in audio if not is_in_a_test_split(name)}
    if audio:
        warnings.append(
            f"Left out, for lack of a transcript: {counted(len(audio), 'audio file')}, such as {min(audio)}."
        )
    return warnings


def _stray_files(project: Project, used: set[str]) -> list[str]:
    """Files under `data/` that no domain reads or excludes. `data/README.md` is for people."""
    tables = source_tables(project.recipe)
    names = map(project.name_of, files_in(f"{project.root}/data")) if (project.root / "data").is_dir() else ()
    return [
        without_surrogates(name)
        for name in sorted(names)
        if name not in used and name != "data/README.md" and not any(is_excluded(name, table) for table in tables)
    ]


def _stray_warning(project: Project, name: str) -> str:
    """A message that says why a file under `data/` was not read, and what to do about it."""
    name = printable_name(name)
    places = []
    for domain in project.domains:
        places += [f"data/teacher_{domain}.jsonl", f"data/raw/{domain}/", f"data/speech_{domain}.jsonl"]
        places.append(f"data/prompts_{domain}.jsonl")
    if name.startswith(tuple(places)):
        return f"{name} was not read, because {RECIPE_FILE} gives that domain other paths. List it there too."
    guess = did_you_mean("/".join(name.split("/")[:3]), places)
    named = re.match(r"data/(?:teacher_|speech_|prompts_|raw/|answers/)([\w-]+)[./]", name)
    if named and not get_close_matches(named[1], project.domains):
        return f"{name} was not read, because {RECIPE_FILE} has no domain {named[1]}. Add [domains.{named[1]}] there."
    advice = guess if guess.endswith("?") else "Move it under data/raw/<domain>/."
    return f"{name} belongs to no domain and was not read. {advice} Or list it in {RECIPE_FILE}."


def require_data(project: Project, sources: Sources) -> None:
    """Raise if no domain has a source, local or remote, or if one may be a test split."""
    _require_clear_splits(sources.every())
    if sources.every() or remote_entries(project.recipe):
        return
    lines = [
        f"{project.root}: has no data. "
        "Put files under data/raw/<domain>/ or in data/teacher_<domain>.jsonl, "
        f"where <domain> is one of: {', '.join(project.domains)}.",
        *(_stray_warning(project, name) for name in _stray_files(project, set())[:5]),
        "To try it on the starter corpus, run: molecule-assets init --sample",
    ]
    raise MoleculeError("\n".join(lines))


def _require_clear_splits(sources: list[Source]) -> None:
    by_entry: dict[tuple[str, str], list[Source]] = {}
    for source in sources:
        if source.may_be_test_split:
            by_entry.setdefault((source.listing.key, source.settings.path), []).append(source)
    problems = []
    for first, *others in by_entry.values():
        more = f" (and {len(others):,} more)" if others else ""
        problems.append(
            f"{printable_name(first.name)}{more}: is named as a test split, but no file is named as a train split. "
            'If it is one, exclude it, or list it under benchmarks. To train on it, set use = "train".\n'
            f"  That goes {recipe_line(first, {'use': 'train'}, whole_entry=bool(others))}"
        )
    raise_together(problems)
