"""One row of a speech manifest as an utterance. The audio itself is looked at later."""

import math

from molecule_assets.records import Clip, Drop, Record, Utterance
from molecule_assets.sources.shapes.values import Row, Unusable, as_row, as_text, clean_key, is_blank
from molecule_assets.speech.layouts import LAYOUTS, TEXT, streams_of

WHOLE_FILE = -1


def to_utterance(value: object, audio_field: str) -> tuple[str | None, list[Record]]:
    if isinstance(value, Drop):
        return None, [value]
    try:
        utterance = _read(as_row(value, "the row"), clean_key(audio_field))
    except Unusable as unusable:
        return None, [unusable.drop]
    return utterance.task, [utterance]


def _read(row: Row, audio_field: str) -> Utterance:
    stated = row.get("task", "")
    task = (clean_key(stated) or "stt") if isinstance(stated, str) else None
    if task not in LAYOUTS:
        shown = "null" if stated is None else repr(stated)[:40]
        raise Unusable("unknown_task", f"the task is {shown}. Choose from: {', '.join(LAYOUTS)}")

    def required(key: str) -> str:
        if is_blank(text := as_text(row.get(key), key)):
            advice = ". If it has another name, set audio_field under [speech]" if key == audio_field else ""
            raise Unusable("missing_field", f"{task} needs {key} (found keys {', '.join(list(row)[:12])}){advice}")
        return text

    audio = Clip(required(audio_field), _seconds(row, "begin_time"), _seconds(row, "end_time"))
    clips = {}
    for role in streams_of(task):
        file = audio.file if role == "audio" else required(role)
        # A reference that is the audio's own file means that same segment, not the whole recording.
        clips[role] = audio if file == audio.file and role != "vc_audio" else Clip(file)
    return Utterance(task, required("text") if TEXT in sum(LAYOUTS[task], ()) else "", clips)


def _seconds(row: Row, key: str) -> float | None:
    text = as_text(row.get(key), key)
    try:
        seconds = float(text or WHOLE_FILE)
    except ValueError:
        seconds = math.nan
    if seconds != WHOLE_FILE and not 0 <= seconds < 1e9:
        raise Unusable("bad_segment", f"{key} is {text[:40]}. Give seconds, or -1 for the whole file")
    return None if seconds == WHOLE_FILE else seconds
