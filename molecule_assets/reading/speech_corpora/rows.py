"""One row of a speech manifest as utterances, whatever its corpus calls the keys. The audio is looked at later."""

import math
import re
from dataclasses import dataclass, field

from molecule_assets.core.records import Clip, Drop, Record, Utterance
from molecule_assets.core.redaction import excerpt
from molecule_assets.core.speech_tasks import LAYOUTS, TEXT, streams_of
from molecule_assets.reading.rows.labels import is_seconds
from molecule_assets.reading.shapes.values import Row, Unusable, as_row, as_text, clean_key, is_blank, look_up
from molecule_assets.recipe.sources import SourceSettings

WHOLE_FILE = -1
NEMO_AUDIO = "audio_filepath"
# For each part of a row, the keys that may hold it. The first that has a value is taken.
KEYS = {
    "audio": ("audio", NEMO_AUDIO, "wav", "file_name", "path", "file", "audio_path", "audio_file", "wav_path"),
    "text": ("text", "txt", "sentence", "transcription", "transcript", "normalized_text", "text_normalized"),
    "speaker": ("speaker", "speaker_id", "speaker_name", "spk", "spk_id", "client_id"),
    "begin_time": ("begin_time", "start_time", "start", "begin", "offset", "start_ms"),
    "end_time": ("end_time", "end", "end_ms"),
    "duration": ("duration", "duration_ms"),
    "channel": ("channel_selector",),  # `channel` alone may be a count, or a broadcaster
    "ref_audio": ("ref_audio",),
    "vc_audio": ("vc_audio",),
}
TIMES = ("begin_time", "end_time", "duration")


@dataclass
class SpeechRow:
    records: list[Record] = field(default_factory=list)
    taken: list[str] = field(default_factory=list)  # the keys that were read, though no record holds their text
    # Set where a reference voice is still to be chosen: the speaker, or "" if that is not known.
    voice_of: str | None = None


def read_speech_row(value: object, settings: SourceSettings, audio_field: str) -> SpeechRow:
    """An utterance for each task of a manifest's row, or Drops in their place if the row is unusable."""
    if isinstance(value, Drop):
        return SpeechRow([value])
    try:
        reader = _Reader(as_row(value, "the row"), settings, clean_key(audio_field))
        reader.result.records = [reader.utterance(task) for task in reader.tasks()]
    except Unusable as unusable:
        return SpeechRow([unusable.drop] * max(1, len(settings.tasks)))
    return reader.result


class _Reader:
    def __init__(self, row: Row, settings: SourceSettings, audio_field: str) -> None:
        self._row = row
        self._settings = settings
        self._audio_field = audio_field
        self.result = SpeechRow(taken=[*KEYS["audio"], *KEYS["speaker"], "task"])

    def tasks(self) -> list[str]:
        """The row's own task, or else its source's tasks, or else stt."""
        stated = self._row.get("task", "")
        if stated in ("", None) and self._settings.tasks:
            return list(self._settings.tasks)
        task = (clean_key(stated) or "stt") if isinstance(stated, str) else None
        if task not in LAYOUTS:
            shown = "null" if stated is None else excerpt(repr(stated), 40)
            raise Unusable("unknown_task", f"the task is {shown}. Choose from: {', '.join(LAYOUTS)}")
        return [task]

    def utterance(self, task: str) -> Utterance:
        audio = self._audio(task)
        clips = {}
        for role in streams_of(task):
            if role == "ref_audio" and task == "tts-a" and task in self._settings.tasks and not self._find(role)[0]:
                file = audio.file  # until a reference voice is chosen
                self.result.voice_of = as_text(self._find("speaker")[1], "speaker")
            elif role == "audio":
                file = audio.file
            else:
                file = self._required(role, task)
            # A reference that is the audio's own file means that same segment, not the whole recording.
            clips[role] = audio if file == audio.file and role != "vc_audio" else Clip(file)
        has_text = any(TEXT in part for part in LAYOUTS[task])
        return Utterance(task, self._required("text", task) if has_text else "", clips)

    def _audio(self, task: str) -> Clip:
        """The row's audio, with its cut and channel.

        A duration with no start is the whole file's, and is checked against it. To NeMo it is also a cut.
        """
        file = self._required("audio", task)
        begin, end, duration = map(self._seconds, TIMES)
        stated_channel = as_text(self._find("channel")[1], "channel")
        channel = int(stated_channel) if stated_channel.isdecimal() else None
        if duration and end is None and (begin is not None or NEMO_AUDIO in self._row):
            end = round((begin or 0) + duration, 6)
        return Clip(file, begin, end, seconds=duration if duration and begin is None else 0.0, channel=channel)

    def _find(self, part: str) -> tuple[str | None, object]:
        """The key that holds a part, and its value."""
        named = self._settings.fields.keys(part) if self._settings.fields and part != "vc_audio" else []
        if part == "audio" and not named and self._audio_field != "audio":
            named = [self._audio_field] if self._audio_field in self._row else []
        for key in named or KEYS[part]:
            value = look_up(self._row, key) if named else self._row.get(key)
            if value in (None, ""):
                continue
            # Under any name but begin_time and end_time, a time must look like one. A date is only a label.
            if named or part not in TIMES or (key == part and part != "duration") or is_seconds(value):
                self.result.taken.append(key)
                return key, value
        return None, None

    def _required(self, part: str, task: str) -> str:
        key, value = self._find(part)
        if isinstance(value, dict) and part != "text":  # as `datasets` writes audio
            value = value.get("path")
            if not value:
                raise Unusable("unsupported_audio", f"{key} holds samples, not a file. Save them as audio files first")
        text = as_text(value, part)
        if is_blank(text):
            found = ", ".join(list(self._row)[:12])
            advice = ""
            if part != "vc_audio":
                advice = f'. If it has another name, set fields = {{ {part} = "..." }} for this source'
            raise Unusable("missing_field", f"{task} needs {part} (found keys {found}){advice}")
        return text

    def _seconds(self, part: str) -> float | None:
        """A time in seconds, from a number or from a form such as 1:02.5. None if it is absent or WHOLE_FILE."""
        key, value = self._find(part)
        text = as_text(value, part)
        is_clock_time = re.fullmatch(r"[\d:]+:[\d.,]+", text)
        steps = text.replace(",", ".").split(":") if is_clock_time else [text or str(WHOLE_FILE)]
        try:
            seconds = sum(float(step) * 60**power for power, step in enumerate(reversed(steps)))
        except ValueError:
            seconds = math.nan
        if seconds != WHOLE_FILE and not 0 <= seconds < 1e9:
            raise Unusable("bad_segment", f"{key} is {excerpt(text, 40)}. Give seconds, or -1 for the whole file")
        if seconds == WHOLE_FILE:
            return None
        return seconds / 1000 if str(key).endswith("_ms") else seconds
