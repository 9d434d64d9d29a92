"""Stop a build at a doubt that could change what is trained on, with the line of the recipe that settles it."""

from collections import Counter
from collections.abc import Iterator, Mapping

from molecule_assets.core.errors import printable_name, raise_together
from molecule_assets.reading.discovery.discover import Source
from molecule_assets.reading.discovery.recipe_lines import recipe_line
from molecule_assets.reading.rows import evidence
from molecule_assets.reading.rows.advice import MOST_FILES_ADVISED, first_rows, lines_for
from molecule_assets.reading.rows.audit import OTHER_KEYS, KeyAudit, UnreadKey
from molecule_assets.reading.rows.candidates import Choice, choices_beside, leaves_of, settings_for
from molecule_assets.reading.shapes.reading import Reading
from molecule_assets.reading.shapes.table import PLAIN_TEXT, TASK_AND_CODE
from molecule_assets.reading.shapes.vocabulary import suggested_part
from molecule_assets.reading.stages.parsed_file import ParsedFile

MOST_KEYS_NAMED = 12
LEAST_ROWS = 3  # for a whole file's lengths to say anything
LEAST_PLACES = 20  # for it to be strange that none of a file's answers is the first option
CONTENT_ALONE = Reading(PLAIN_TEXT, (("content", "text"),))
CONCERNS = {
    "text": "may be part of the prompt, the answer or the reasoning",
    "verdict": "seems to say that the answer is bad",
    "stop": "says that the answer was not finished",
    "split": "puts the row in a test split",
    "time": "may be a time within the recording",
}
AGAINST_A_ROW = ("verdict", "stop", "split")
OTHER_WAYS = {
    "text": "To read it, name it in fields, or use prepare.",
    "verdict": "To keep only the good rows, name it in filter.where.",
    "stop": "To drop those rows, name it in filter.where, or use prepare.",
    "split": "To drop those rows, name it in filter.where.",
    "time": "To use it, name it in fields.",
}


def require_no_doubts(files: Mapping[Source, ParsedFile]) -> None:
    doubtful = [(source, file) for source, file in files.items() if has_doubts(source, file.audit)]
    alike = Counter((source.settings, frozenset(doubtful_keys(source, file.audit))) for source, file in doubtful)
    problems = []
    for source, file in doubtful[:MOST_FILES_ADVISED]:
        is_one_of_several = alike[source.settings, frozenset(doubtful_keys(source, file.audit))] > 1
        problems.append(f"{printable_name(file.name)}: {explain_doubt(source, file.audit, is_one_of_several)}")
    raise_together(
        problems + [printable_name(file.name) for _, file in doubtful[MOST_FILES_ADVISED:]], MOST_FILES_ADVISED
    )


def has_doubts(source: Source, audit: KeyAudit) -> bool:
    return bool(doubtful_keys(source, audit) or any(_two_readings(source, audit)))


def concerns_settled(source: Source) -> list[str]:
    """The doubts that the recipe settles: `verify` replaces a row's verdict, and `use` its split."""
    settled = {"verdict": source.verifies, "split": source.use or source.settings.use}
    return [concern for concern, is_settled in settled.items() if is_settled]


def doubtful_keys(source: Source, audit: KeyAudit) -> dict[str, UnreadKey]:
    """The unread keys that stop the build."""
    settled = concerns_settled(source)
    if all(reading.first("text") for reading in audit.readings):  # they are documents
        settled.append("text")
    keys = {} if source.is_benchmark else audit.unread_keys()
    return {key: unread for key, unread in keys.items() if unread.is_a_doubt and unread.concern not in settled}


def explain_doubt(source: Source, audit: KeyAudit, whole_entry: bool = False) -> str:
    """The first of a file's doubts, and a line for each way to settle it.

    With `whole_entry`, the line that leaves keys out is for all of the folder or glob that the file is from.
    """
    for problem, choices in _two_readings(source, audit):
        return "\n".join([f"{problem}.", *lines_for(source, choices)])
    keys = doubtful_keys(source, audit)
    named = list(keys.items())[:MOST_KEYS_NAMED]
    problems = [
        f'the key {key} is not read, and {CONCERNS[unread.concern]} (line {unread.line}: "{unread.example}").'
        for key, unread in named
    ]
    lines = lines_for(source, _choices_that_read(source, audit, keys))
    it = "them" if len(keys) > 1 else "it"
    if OTHER_KEYS not in keys:
        ignoring = recipe_line(source, {"ignore": [*source.settings.ignore, *keys]}, whole_entry=whole_entry)
        is_against_rows = all(unread.concern in AGAINST_A_ROW for unread in keys.values())
        aim = "train on such rows anyway" if is_against_rows else f"leave {it} out"
        lines.append(f"  To {aim}, put {ignoring}")
    other_ways = dict.fromkeys(OTHER_WAYS[unread.concern] for unread in keys.values())
    return "\n".join(
        ["\n  ".join(problem.replace("\n", "\\n") for problem in problems), *lines, f"  {' '.join(other_ways)}"]
    )


def _choices_that_read(source: Source, audit: KeyAudit, keys: dict[str, UnreadKey]) -> list[Choice]:
    """The readings that have some of those unread keys in them."""
    if len(audit.readings) != 1 or any(unread.concern != "text" for unread in keys.values()):
        return []
    leaves = leaves_of(first_rows(source, source.settings))
    names = []
    other_spellings = [key for key in audit.unread_keys() if key.lower() in audit.readings[0].parts]
    for key in dict.fromkeys([*keys, *other_spellings]):
        name = key if key in leaves else _as_inherited(key, source.settings.records or "")
        if name == key or name not in leaves:
            names.append(name)
    return list(choices_beside(audit.readings[0], names, leaves))


def _as_inherited(key: str, records: str) -> str:
    """A key that the path to the records passes, as `fields` names it: without the steps of that path."""
    steps = key.split(".")
    for step in records.replace("[]", "").split("."):
        if steps[1:] and steps[0].lower() == step.lower():
            del steps[0]
    return ".".join(steps)


def _two_readings(source: Source, audit: KeyAudit) -> Iterator[tuple[str, list[Choice]]]:
    """Each way in which the file could be read otherwise, with the choices."""
    rows = audit.rows_with
    if source.is_benchmark:
        return
    if audit.readings == [CONTENT_ALONE]:
        for key, unread in audit.unread_keys().items():
            if suggested_part(key) == "response" and unread.characters > audit.read_characters:
                as_a_pair = {"prompt": "content", "response": key}
                yield (
                    f"content could be a document, or the prompt that {key} answers, since that is longer",
                    [("it is the prompt", {"fields": as_a_pair}), ("it is a document", settings_for(CONTENT_ALONE))],
                )
    if not source.settings.numbered_answers and _are_numbers_in_doubt(audit):
        meanings = {
            "from-0": "it is a place counted from 0",
            "from-1": "it is a place counted from 1",
            "text": "it is the option's text",
        }
        choices: list[Choice] = [(meaning, {"numbered_answers": name}) for name, meaning in meanings.items()]
        yield "its answer is a number, which could be an option's place or its text", choices
    for reading in audit.readings:
        response, gold = reading.first("response"), reading.first("gold")
        if rows(evidence.LONGER_RESULT) >= LEAST_ROWS and not rows(evidence.LONGER_WORKING) and response and gold:
            swapped = settings_for(reading, replaced={response: "gold", gold: "response"})
            yield (
                f"{gold} is longer than {response} in every row, so either could be the answer to train on",
                [(f"it is {gold}", swapped), (f"it is {response}", settings_for(reading))],
            )
        if response == "content" and gold and rows(evidence.CONTENT_AND_ANSWER):
            as_passage = settings_for(reading, replaced={"content": "passage", gold: "response"})
            choices = [("it is the passage", as_passage), ("it is the answer", settings_for(reading))]
            yield f"content could be the answer to train on, or the passage that {gold} is about", choices
        if response == "code" and rows(evidence.ABOUT_THE_CODE) > rows(evidence.CODE) / 10:
            line = audit.sightings[evidence.ABOUT_THE_CODE].line
            problem = f"code could be the answer, or what the prompt asks about (line {line})"
            yield problem, [("it is the answer", settings_for(reading))]
        if reading.shape == TASK_AND_CODE and rows(evidence.NOT_CODE) > rows(evidence.CODE):
            choices = [("it is a label", {"fields": {"text": "text"}}), ("it is the answer", settings_for(reading))]
            yield "code could be the answer to text, or a label such as a language's code", choices


def _are_numbers_in_doubt(audit: KeyAudit) -> bool:
    """Whether some row's number could be read two ways, and the other rows do not all bear out the way that it was."""
    places, texts = audit.rows_with(evidence.PLACE), audit.rows_with(evidence.OPTION_TEXT)
    are_named_from_1 = any((reading.first("options") or "").endswith("1") for reading in audit.readings)
    may_count_from_1 = audit.rows_with(evidence.PAST_THE_OPTIONS) or places >= (1 if are_named_from_1 else LEAST_PLACES)
    if may_count_from_1 and not audit.rows_with(evidence.ZERO):
        return True
    return bool(places and texts) or bool(audit.rows_with(evidence.EITHER) and not places)
