"""The keys of one entry in a domain's list of sources."""

import re
from typing import Literal

from molecule_assets.recipe.sections import PLUGIN, Name, Positive, Section

Format = Literal[
    "jsonl", "json", "csv", "tsv", "parquet", "arrow", "spreadsheet", "notebook", "text", "document", "html", "warc",
    "pdf", "docx", "epub",
]  # fmt: skip
NAME_PART = re.compile(r"\{([a-z_][a-z0-9_]*)\}")  # in a pattern
OPTIONAL_PARTS = ("system", "reasoning", "history", "options", "gold", "scores")  # which a row may lack
SPEECH_PARTS = ("audio", "speaker", "begin_time", "end_time", "duration", "channel", "ref_audio")


class Fields(Section, frozen=True):
    """Which keys hold a record's parts. Several keys for one part are joined by newlines."""

    text: Name | tuple[Name, ...] = ()
    prompt: Name | tuple[Name, ...] = ()
    response: Name | tuple[Name, ...] = ()
    system: Name | tuple[Name, ...] = ()
    reasoning: Name | tuple[Name, ...] = ()
    history: Name | tuple[Name, ...] = ()
    options: Name | tuple[Name, ...] = ()  # the key of a list of them, or a key for each
    gold: Name | tuple[Name, ...] = ()
    answers: Name | tuple[Name, ...] = ()  # a key for each answer, or the key of a list of them
    scores: Name | tuple[Name, ...] = ()  # the same for their scores, which become the column `score`
    # For speech, with `text`.
    audio: Name | tuple[Name, ...] = ()
    speaker: Name | tuple[Name, ...] = ()
    begin_time: Name | tuple[Name, ...] = ()
    end_time: Name | tuple[Name, ...] = ()
    duration: Name | tuple[Name, ...] = ()
    channel: Name | tuple[Name, ...] = ()
    ref_audio: Name | tuple[Name, ...] = ()

    @property
    def are_for_speech(self) -> bool:
        return bool(self.keys(*SPEECH_PARTS))

    def __post_init__(self) -> None:
        is_document = self.are_for_speech or (self.text and self.keys() == self.keys("text"))
        if not (is_document or (self.prompt and not self.text and not (self.response and self.answers))):
            raise ValueError("Set either text alone, or prompt and response. For several answers, set answers instead")
        if self.scores and not self.answers:
            raise ValueError("scores goes with answers. For one answer, list its score under columns")
        answer_keys = len(self.keys("answers"))
        if isinstance(self.scores, tuple) and self.scores and answer_keys > 1 and answer_keys != len(self.scores):
            raise ValueError('scores needs a key for each key of answers. For one list of them, write scores = "key"')

    def keys(self, *parts: str) -> list[str]:
        """The keys that are set for these parts, or for every part if none is named."""
        keys: list[str] = []
        for part in parts or self.__struct_fields__:
            value = getattr(self, part)
            keys += [value] if isinstance(value, str) else value
        return keys


class SourceSettings(Section, frozen=True):
    path: Name
    exclude: tuple[Name, ...] = ()
    format: Format | None = None
    encoding: Name | None = None
    records: Name | None = None
    fields: Fields | None = None
    split: Literal["group", "file", "line", "blank-line"] = "group"
    numbered_answers: Literal["from-0", "from-1", "text"] | None = None
    requests: Name | None = None
    columns: tuple[Name, ...] = ()
    ignore: tuple[Name, ...] = ()
    header: tuple[Name, ...] = ()
    prepare: Name | None = None
    use: Literal["train", "val"] | None = None
    name: Name | None = None
    limit: Positive | None = None
    tasks: tuple[Literal["stt", "tts-a", "vc"], ...] = ()
    pattern: Name | None = None
    license: Name | None = None
    origin: Name | None = None

    def __post_init__(self) -> None:
        parts = NAME_PART.findall(self.pattern or "")
        if self.pattern and ("text" not in parts or len(set(parts)) < len(parts) or "}{" in self.pattern):
            raise ValueError('Write pattern as "{text}_{speaker}_{take}.wav": with {text}, each part once, and apart')
        if re.search("[{}*]", NAME_PART.sub("", self.pattern or "")):
            raise ValueError("Write each part of a pattern in lower case, as {speaker}. In place of *, write {rest}")
        if self.prepare and not re.fullmatch(PLUGIN, self.prepare):
            raise ValueError('Write prepare as "my.module:unpack"')
        if len({name.lower() for name in self.header}) < len(self.header):
            raise ValueError("header has one name twice. Rename one")
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f'{self.encoding} is not an encoding. Try "gb18030", "big5" or "cp1252"') from None


Paths = Name | tuple[Name | SourceSettings, ...] | None  # None: the default paths


Scalar = bool | int | float | str
BUILT_IN_COLUMNS = ("chars", "teacher")
