"""The shape that the recipe states, with `fields`."""

from dataclasses import replace

from molecule_assets.records import Record
from molecule_assets.settings import Fields
from molecule_assets.sources.shapes.answers import answers_from
from molecule_assets.sources.shapes.messages import require_text_only
from molecule_assets.sources.shapes.outcome import require_finished, require_good_stop, require_not_marked_bad
from molecule_assets.sources.shapes.pairs import document, finish
from molecule_assets.sources.shapes.prompts import history_turns, prompt_from, with_system_and_tools
from molecule_assets.sources.shapes.values import Row, Unusable, as_row, as_text, clean_key, look_up, to_json_text


def read_fields(written: Row, fields: Fields) -> list[Record]:
    """`written` has its keys as the file spells them. What the rest of the row says against the answer still holds."""
    if missing := [key for key in fields.keys("text", "prompt", "response") if not has_field(written, key)]:
        found = ", ".join(list(written)[:12])
        raise Unusable("unknown_shape", f"fields names {missing[0]}, but the keys are {found}. Correct fields")
    named = {clean_key(key) for key in fields.keys()}  # noqa: SIM118
    rest = {key: value for key, value in as_row(written, "the record").items() if key not in named}
    if fields.text:
        require_good_stop(rest)
        return [document(as_text(_part(written, fields, "text"), "text"))]

    require_text_only(rest)
    require_finished(rest)
    for key in fields.keys("response"):
        while "." in key:  # each object on the way to the answer may say how it ended
            if isinstance(holder := look_up(written, key := key.rpartition(".")[0]), dict):
                require_finished(as_row(holder, key))
    response = _part(written, fields, "response")
    require_not_marked_bad(rest, response if isinstance(response, str) else "")
    prompt = prompt_from(_part(written, fields, "prompt"), "prompt")
    history = [turn for key in fields.keys("history") for turn in history_turns(look_up(written, key) or [])]
    prompt = replace(prompt, turns=[*history, *prompt.turns])
    prompt = with_system_and_tools({"system": _part(written, fields, "system")}, prompt)
    reasoning, gold = (as_text(_part(written, fields, name), name) or None for name in ("reasoning", "gold"))
    return [finish(prompt, answer, gold) for answer in answers_from(response, "response", reasoning)]


def has_field(row: Row, key: str) -> bool:
    names = set(map(clean_key, row)) if key not in row else {clean_key(key)}
    return clean_key(key) in names or clean_key(key.partition(".")[0]) in names


def _part(row: Row, fields: Fields, name: str) -> object:
    """Several keys, or a list of texts, are joined by newlines. Messages and objects are left as they are."""
    values = [look_up(row, key) for key in fields.keys(name)]
    if len(values) == 1 and name in ("prompt", "response", "system"):
        items = values[0] if isinstance(values[0], list) else values
        if any(isinstance(item, dict) for item in items):
            return values[0]
    lines = []
    for value in values:
        for item in value if isinstance(value, list) else [value] * (value != ""):
            if item is not None:
                lines.append(to_json_text(item) if isinstance(item, dict) and name != "text" else as_text(item, name))
    return "\n".join(lines)
