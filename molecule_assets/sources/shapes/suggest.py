"""For a record of no known shape, the line of the recipe that would read it."""

import json

from molecule_assets.sources.shapes.values import Row, clean_key, is_message

PROMPT_HINTS = ("instruction", "prompt", "question", "query", "problem", "input", "q", "user", "human", "问题", "问")
MOST_KEYS_SHOWN = 12
LONG_TEXT = 8  # shorter values are more likely labels or ids


def describe_unknown(row: Row) -> str:
    keys = ", ".join(key[:40] for key in list(row)[:MOST_KEYS_SHOWN]) or "none"
    path, inner = wrapped_records(row)
    settings = [f"records = {_quoted(path)}"] if path else []
    if fields := _likely_fields(inner):
        settings.append(f"fields = {{ {', '.join(f'{part} = {_quoted(key)}' for part, key in fields.items())} }}")
    advice = (
        f"Set {', '.join(settings)}" if settings else 'Name the key that holds its text with fields = { text = "..." }'
    )
    return f"no known record shape (found keys {keys}). {advice}"


def wrapped_records(row: Row) -> tuple[str, Row]:
    """The path down to the objects that hold most of `row`'s text, and one of them. No path: `row` itself."""
    sizes = {key: _text_size(value) for key, value in row.items()}
    if sizes and all(isinstance(value, dict) for value in row.values()) and len(row) > MOST_KEYS_SHOWN:
        return "*", _cleaned(next(iter(row.values())))
    if not sizes or 2 * sizes[key := max(sizes, key=sizes.__getitem__)] <= sum(sizes.values()):
        return "", row
    value = row[key]
    if isinstance(value, list) and isinstance(value[0], dict) and not is_message(value[0]):
        below, inner = wrapped_records(_cleaned(value[0]))
        return f"{key}[].{below}".rstrip("."), inner
    if isinstance(value, dict):
        below, inner = wrapped_records(_cleaned(value))
        return f"{key}.{below}".rstrip("."), inner
    return "", row


def _likely_fields(row: Row) -> dict[str, str]:
    if {"messages", "conversations", "conversation"} & row.keys() or {"instruction", "output"} <= row.keys():
        return {}
    sizes = {key: size for key, value in row.items() if (size := _text_size(value)) and not isinstance(value, dict)}
    by_size = sorted(sizes, key=sizes.__getitem__, reverse=True)
    prompt = next((key for key in PROMPT_HINTS if key in sizes), None)
    if prompt is None and len(row) == len(sizes) == 2 and all(isinstance(value, str) for value in row.values()):
        first = next(iter(sizes))
        prompt = first if sizes[first] >= LONG_TEXT and first not in ("id", "title", "url") else None
    if prompt and len(sizes) > 1:
        return {"prompt": prompt, "response": next(key for key in by_size if key != prompt)}
    return {"text": by_size[0]} if by_size else {}


def _text_size(value: object, depth: int = 0) -> int:
    if isinstance(value, dict | list) and depth < 8:
        return sum(_text_size(item, depth + 1) for item in (value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str) else 0


def _cleaned(value: object) -> Row:
    return {clean_key(key): item for key, item in value.items()} if isinstance(value, dict) else {}


def _quoted(text: str) -> str:
    return json.dumps(text[:200], ensure_ascii=False)
