"""When a file stops the build. A few bad records are dropped; many mean that we misunderstand the file."""

from collections.abc import Iterable, Iterator, Mapping

from molecule_assets.core.errors import counted, printable_name, raise_together
from molecule_assets.core.records import PREPARE_FAILED, UNREADABLE, Drop
from molecule_assets.reading.discovery.discover import Source
from molecule_assets.reading.discovery.recipe_lines import recipe_line, toml_pairs
from molecule_assets.reading.rows.advice import MOST_FILES_ADVISED, advise, lines_for
from molecule_assets.reading.stages.parsed_file import ParsedFile
from molecule_assets.recipe.settings import ReadSettings

MAX_UNREADABLE, MAX_UNREADABLE_FRACTION = 10, 0.05
LEAST_OF_A_MAJORITY = 3
HOLLOW = ("empty", "no_prompt", "missing_field", "audio_command", "unsupported_audio")


def require_readable(files: Mapping[Source, ParsedFile], limits: ReadSettings) -> None:
    problems: list[str] = []
    for source, file in files.items():
        problem = _problem_with(file, limits)
        if problem is None:
            continue
        name = printable_name(file.name)
        if len(problems) < MOST_FILES_ADVISED:
            headline, advice = problem
            line, drop = min(file.first_drops, key=_gravest_first)
            problems.append(f"{name}: {headline}.\n  Line {line}: {explain(source, drop, advice)}")
        else:
            problems.append(name)
    raise_together(problems, MOST_FILES_ADVISED)


def unreadable_prompts(files: Iterable[ParsedFile]) -> Iterator[str]:
    """A warning for each file of prompts that has lost some. `ask` would otherwise say that nothing is left to ask."""
    for file in files:
        lost = [(line, drop) for line, drop in file.first_drops if drop.reason in UNREADABLE]
        if lost and any(chunk.has_prompts_to_ask for chunk in file.chunks):
            line, drop = min(lost, key=lambda first: first[0])
            count = sum(file.dropped[reason] for reason in UNREADABLE)
            yield (
                f"{printable_name(file.name)}: {counted(count, 'unreadable row')} cannot be asked. "
                f"Line {line}: {drop.detail}. Correct the file."
            )


def explain(source: Source, drop: Drop, otherwise: str) -> str:
    """Why a record is unreadable, and what to do about it."""
    if drop.reason == PREPARE_FAILED:
        return drop.detail
    if drop.reason == "bad_encoding":
        return f"{drop.detail}.\n  It goes {recipe_line(source, {'encoding': '...'})}"
    advice = advise(source) if not source.corpus and drop.reason in ("unknown_shape", "bad_record", "bad_row") else None
    cause = f"{drop.detail}, and {advice.cause}." if advice and advice.cause else f"{drop.detail}."
    if advice and advice.settings:
        return f"{cause} Set {toml_pairs(advice.settings)}.\n  That goes {recipe_line(source, advice.settings)}"
    if advice and advice.examples and drop.reason == "unknown_shape":
        width = max(map(len, advice.examples))
        examples = "".join(f"\n    {key:{width}}  {example}" for key, example in advice.examples.items())
        lines = "".join(f"{line}\n" for line in lines_for(source, advice.choices))
        return (
            f"{cause} Which key holds what?{examples}\n{lines}"
            "  Name the text, or the prompt and the response, with fields; or turn each row into a known shape with "
            f"prepare.\n  Either goes beside the file's path, under {source.listing.key} in molecule.toml."
        )
    return f"{cause}\n  {otherwise}"


def _problem_with(file: ParsedFile, limits: ReadSettings) -> tuple[str, str] | None:
    """Why the file stops the build, if it does, and what to do where `explain` has nothing better."""
    if not file.first_drops:
        return None
    dropped = file.dropped
    if dropped[PREPARE_FAILED]:
        return "could not be prepared", ""
    unreadable = sum(dropped[reason] for reason in UNREADABLE)
    hollow = unreadable + sum(dropped[reason] for reason in HOLLOW)
    if hollow and hollow + dropped["incomplete"] == file.rows:
        advice = "Correct the file or its settings, reshape its rows with prepare, or remove it."
        return "has no readable record", advice
    if _is_too_many(unreadable, file.rows, limits):
        advice = "Correct them, or raise max_unreadable under [read] in molecule.toml to build without them."
        return f"{unreadable:,} of its {file.rows:,} records are unreadable", advice
    return None


def _gravest_first(drop_at_line: tuple[int, Drop]) -> tuple[bool, bool, int]:
    """A sort key: failures of `prepare`, then unreadable records, then the rest, each by its line."""
    line, drop = drop_at_line
    return drop.reason != PREPARE_FAILED, drop.reason not in UNREADABLE, line


def _is_too_many(unreadable: int, rows: int, limits: ReadSettings) -> bool:
    most, fraction = limits.max_unreadable, limits.max_unreadable_fraction
    if most is None and fraction is None and unreadable >= LEAST_OF_A_MAJORITY and 2 * unreadable > rows:
        return True
    most = MAX_UNREADABLE if most is None else most
    return unreadable > most and unreadable > (MAX_UNREADABLE_FRACTION if fraction is None else fraction) * rows
