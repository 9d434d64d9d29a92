"""The rows of a `prompts` file. Whatever else a row holds, only its prompt and its gold are taken."""

from molecule_assets.core.records import TO_ASK, Conversation, Drop, Record, Turn
from molecule_assets.reading.shapes.prompts import as_context
from molecule_assets.reading.shapes.reading import Reading
from molecule_assets.reading.shapes.values import Row
from molecule_assets.reading.shapes.vocabulary import keys_of

NO_QUESTION = Drop("no_prompt", "it has nothing that a user asks")


def prompt_to_ask(record: Record, reading: Reading | None, row: Row) -> Record:
    """A text is a question. What is under a key such as `answer` or `solution` is the gold, if there is no other."""
    if isinstance(record, str):
        is_with_its_solution = reading and reading.first("text") == "prompt" and isinstance(row.get("prompt"), str)
        question = str(row["prompt"]) if is_with_its_solution else record  # as in HumanEval
        return Conversation((Turn("user", question),), fault=TO_ASK)
    if not isinstance(record, Conversation):
        return record if isinstance(record, Drop) else NO_QUESTION
    turns = record.turns[: record.prompt_length]
    if not turns or turns[-1].role != "user":
        return NO_QUESTION
    is_a_reference = bool(reading and reading.first("response") in keys_of("result", "working")) and not record.fault
    gold = record.gold or (record.last_answer.content if is_a_reference else None)
    return Conversation(tuple(as_context(turns)), record.tools, gold=gold, fault=TO_ASK)
