"""What a file's reading left, where that is no doubt. `[read] strict` makes each warning an error."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from molecule_assets.core.errors import counted, printable_name, raise_together
from molecule_assets.core.records import NO_SCORE, NOT_FOR_TRAINING
from molecule_assets.reading.discovery.discover import BENCHMARKS, Source, SourceList
from molecule_assets.reading.discovery.recipe_lines import recipe_line
from molecule_assets.reading.files.layout import PAGE_SUFFIXES, suffix_of
from molecule_assets.reading.rows.audit import OTHER_KEYS, KeyAudit
from molecule_assets.reading.rows.evidence import END_TOKEN, HELD_OUT_SHEETS, UNPAIRED
from molecule_assets.reading.shapes.vocabulary import suggested_part
from molecule_assets.reading.stages.doubts import doubtful_keys
from molecule_assets.reading.stages.parsed_file import ParsedFile
from molecule_assets.recipe.settings import ReadSettings
from molecule_assets.recipe.sources import OPTIONAL_PARTS, SPEECH_PARTS
from molecule_assets.release.manifest import ReadWarning

REAL_SHARE = 0.05  # of a file's text
# Whole sentences are worth naming at a smaller share, as a passage is beside pages of reasoning.
SENTENCE_CHARACTERS, SHARE_OF_SENTENCES = 40, 0.005
MOST_NAMED = 3
PROBLEMS = {
    "verdict": ("seems to say that an answer is bad", "name it in filter.where"),
    "scores": ("scores one of several answers", "name it in fields.scores, and in select.by or filter.where"),
    "spans": ("marks parts of a turn, so such turns get no labels", "split those turns with prepare"),
}
NOT_DATA = {
    "about a data set": "describes a data set, and is not read as data",
    "no manifest": "is no manifest, or stands beside a corpus that has its own, and is not read",
    "no page": "is no web page, and is not read",
}
SPLIT_NOTES = {"test": "is a test split, and is not trained on", "val": "is the validation split"}
NEED_NO_NOTE = ("unanswered", "bad_json", NO_SCORE, *NOT_FOR_TRAINING)  # as the reasons that a file gives no record
PASSED_OVER = {"not text": "images and other files that are not text", "unfinished": "unfinished downloads"}


def read_warnings(files: Mapping[Source, ParsedFile], listing: SourceList) -> list[ReadWarning]:
    """One for each cause and entry of the recipe, however many of its files have it."""
    alike: dict[object, list[ReadWarning]] = defaultdict(list)
    by_entry: dict[object, dict[Source, KeyAudit]] = defaultdict(dict)
    for source, file in files.items():
        by_entry[source.settings][source] = file.audit
        for warning in warnings_of(source, file.audit):
            alike[source.settings, warning.cause, warning.key] += [warning] * len(file.members())
    warnings = [replace(first, more_files=len(others)) for first, *others in alike.values()]
    for audits in by_entry.values():
        warnings += _missing_columns(audits)
    return warnings + list(_passed_over(listing))


def warnings_of(source: Source, audit: KeyAudit) -> Iterator[ReadWarning]:
    keys = named_keys(audit, source)
    line = recipe_line(source, {"ignore": [*source.settings.ignore, *keys]}, whole_entry=True) if keys else ""
    for key in keys:
        unread, share = audit.keys[key], audit.share(audit.keys[key])
        amount = f"{max(share, 0.01):.0%} of the file's text"
        problem, remedy = PROBLEMS.get(unread.concern, (f"holds {amount}", "name it in fields, or use prepare"))
        advice = f"To use it, {remedy}. To leave it out, put {line}"
        if key == OTHER_KEYS:
            problem, advice = f"stands for many more, which hold {amount}", "Use records or prepare."
        problem = f"the key {key} was not read, and {problem}"
        yield ReadWarning(
            source.name, unread.concern, key, problem, advice, unread.line, unread.example, round(share, 4)
        )
    if audit.implausible:
        problem = f"the transcript is implausibly long or short for its audio in {counted(audit.implausible, 'row')}"
        advice = "Check that they belong together, and that each segment has its times."
        yield ReadWarning(source.name, "length", "", problem, advice, *audit.first_implausible)
    if END_TOKEN in audit.sightings and not source.is_benchmark:
        seen = audit.sightings[END_TOKEN]
        problem = f"{seen.rows:,} of its answers end in a special token's spelling, {seen.example}"
        yield ReadWarning(source.name, "end_token", "", problem, "That is trained on as text. Cut it off with prepare.")


def named_keys(audit: KeyAudit, source: Source) -> list[str]:
    """The unread keys that are no doubt but are worth a warning, the largest first."""
    named = []
    doubts = doubtful_keys(source, audit)
    for key, unread in audit.unread_keys().items():
        if unread.concern == "text":
            share = audit.share(unread)
            has_sentences = unread.characters >= SENTENCE_CHARACTERS * unread.rows and share >= SHARE_OF_SENTENCES
            is_named = share >= REAL_SHARE or has_sentences or bool(suggested_part(key) and not source.settings.fields)
        else:
            is_named = not (source.is_benchmark or unread.is_a_doubt or (source.selects and unread.concern != "spans"))
        if is_named and key not in doubts:
            named.append(key)
    return named


def read_notes(files: Sequence[ParsedFile], listing: SourceList) -> Iterator[str]:
    """What was decided from the files themselves. None of these is a doubt."""
    for reason, note in NOT_DATA.items():
        yield from _note_on(_passed_over_as(reason, listing), note)
    yield from _hint_at_pages(files, listing)
    if listing.kind != BENCHMARKS:  # which are never trained on, whatever their names and answers
        yield from _notes_on_splits(files)
        yield from _notes_on_sheets(files)
        yield from _notes_on_files_without_records(files)
        yield from _notes_on_unpaired_rows(files)
        yield from _note_on_bad_answers(files)


def _note_on(names: Sequence[str], note: str) -> Iterator[str]:
    if names:
        yield f"{_some_of(names)}{': each' if names[1:] else ''} {note}."


def _notes_on_splits(files: Sequence[ParsedFile]) -> Iterator[str]:
    times_read = Counter(member.name for file in files for member in file.members())
    for use, note in SPLIT_NOTES.items():
        names = [member.name for file in files if file.use == use for member in file.members()]
        names = [f"Part of {name}" if times_read[name] > 1 else name for name in names]  # a transcript of two splits
        yield from _note_on(list(map(printable_name, names)), note)


def _notes_on_sheets(files: Sequence[ParsedFile]) -> Iterator[str]:
    for file in files:
        if file.layout.format == "spreadsheet" and file.use != "test":
            sheets = [drop.detail for _, drop in file.first_drops if drop.reason == "hidden_sheet"]
            if HELD_OUT_SHEETS in file.audit.sightings:
                sheets.insert(0, file.audit.sightings[HELD_OUT_SHEETS].example)
            yield from (f"{printable_name(file.name)}: {detail}." for detail in dict.fromkeys(sheets))


def _notes_on_files_without_records(files: Sequence[ParsedFile]) -> Iterator[str]:
    all_dropped = [file for file in files if file.rows == file.dropped.total() > 0 and file.shapes]
    for file in all_dropped[:MOST_NAMED]:
        reasons = ", ".join(reason for reason in file.dropped if reason not in NEED_NO_NOTE)
        if reasons:
            yield f"{file.name} gives no record ({reasons}). To see why, run: molecule-assets preview {file.name}"


def _notes_on_unpaired_rows(files: Sequence[ParsedFile]) -> Iterator[str]:
    unpaired = [file for file in files if UNPAIRED in file.audit.sightings]
    for file in unpaired[:MOST_NAMED]:
        seen = file.audit.sightings[UNPAIRED]
        yield (
            f"{file.name}: no pair comes of {counted(seen.rows, 'row')} with chosen and rejected, as at line "
            f"{seen.line}. The rejected side is empty, is not one answer, or has another prompt."
        )


def _note_on_bad_answers(files: Sequence[ParsedFile]) -> Iterator[str]:
    """For the first file that has any."""
    for file in files:
        for _, drop in file.first_drops:
            if drop.reason == "marked_bad":
                yield f"{file.name}: {file.dropped['marked_bad']:,} answers are dropped as marked_bad ({drop.detail})."
                return


def _hint_at_pages(files: Sequence[ParsedFile], listing: SourceList) -> Iterator[str]:
    """Setting `format = "document"` says that their source code is what is wanted."""
    entries = {entry.path: entry for entry in listing.entries if not entry.format}
    listed = ((member.name, file.origin) for file in files if file.origin in entries for member in file.members())
    pages = [(name, origin) for name, origin in listed if suffix_of(name) in PAGE_SUFFIXES]
    if 2 * len(pages) > sum(file.rows for file in files):
        yield (
            f"{listing.key} is mostly web pages, such as {pages[0][0]}, which are read as source code. For their "
            f'main text, list {{ path = "{pages[0][1]}", format = "html" }} there; to keep the code, "document".'
        )


def require_no_warnings(warnings: Sequence[ReadWarning], settings: ReadSettings) -> None:
    if settings.strict and warnings:
        raise_together(
            [f"{warning.in_words()}\n  This stops the build because read.strict is set." for warning in warnings]
        )


def _missing_columns(audits: dict[Source, KeyAudit]) -> list[ReadWarning]:
    source = next(iter(audits))
    if not any(audit.read_characters for audit in audits.values()):
        return []
    settings = source.settings
    columns = {name for audit in audits.values() for name in audit.columns}
    found = {key for audit in audits.values() for key in audit.found_fields}
    missing = [("columns", name) for name in settings.columns if name not in columns]
    if settings.fields:
        parts = (*OPTIONAL_PARTS, *SPEECH_PARTS)
        missing += [(f"fields.{part}", key) for part in parts for key in settings.fields.keys(part) if key not in found]
    return [
        ReadWarning(settings.path, "column", name, f"{setting} names {name}, which no row has", "Correct it.")
        for setting, name in missing
    ]


def _passed_over(listing: SourceList) -> Iterator[ReadWarning]:
    for reason, words in PASSED_OVER.items():
        names = _passed_over_as(reason, listing)
        if names:
            endings = ", ".join(sorted({f'"*.{name.rpartition(".")[2]}"' for name in names}))
            advice = f"To leave them out in silence, set exclude = [{endings}] for their folder in molecule.toml."
            yield ReadWarning(names[0], "passed_over", "", f"{words} are passed over: {_some_of(names, 10)}", advice)


def _passed_over_as(reason: str, listing: SourceList) -> list[str]:
    return [name for name, why in listing.passed_over.items() if why == reason]


def _some_of(names: Sequence[str], most: int = MOST_NAMED) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")
