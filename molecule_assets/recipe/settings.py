"""Every key of the recipe, with its default and its limits. Keys are public: add to them, but never rename one."""

import datetime
import math
import re
from collections.abc import Iterator
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Meta, field
from msgspec.structs import replace

from molecule_assets.recipe.asking import PLACEHOLDER, AskEntry, Caps, TeacherSettings
from molecule_assets.recipe.cleaning import (
    LANGUAGE_COLUMNS,
    QUALITY_THRESHOLDS,
    REWRITTEN,
    Quality,
    RewriteSettings,
    thresholds_of,
)
from molecule_assets.recipe.logprobs import LogprobSettings
from molecule_assets.recipe.sections import PLUGIN, Count, Name, Positive, Section, Share, stated
from molecule_assets.recipe.sources import BUILT_IN_COLUMNS, Paths, Scalar, SourceSettings
from molecule_assets.recipe.speech import SpeechSettings

DEFAULT_WEIGHTS = {"general": 40, "math": 20, "code": 20, "reason": 10, "eq": 10}


class Condition(Section, frozen=True):
    min: float | None = None
    max: float | None = None
    in_: Scalar | tuple[Scalar, ...] | None = field(name="in", default=None)
    not_: Scalar | tuple[Scalar, ...] | None = field(name="not", default=None)

    def __post_init__(self) -> None:
        if self.min is self.max is self.in_ is self.not_ is None:
            raise ValueError("Give a value, or some of min, max, in and not")


class FilterSettings(Section, frozen=True):
    min_chars: Count = 0
    max_chars: Positive | None = None
    max_repetition: Share | None = None
    function: Name | None = None
    files: Name | tuple[Name, ...] = ()
    where: dict[str, Scalar | tuple[Scalar, ...] | Condition] | None = None
    blocked: tuple[str, ...] = ()
    languages: Name | tuple[Name, ...] = ()
    quality: Quality = False

    def __post_init__(self) -> None:
        thresholds_of(self.quality)
        if self.function and not re.fullmatch(PLUGIN, self.function):
            raise ValueError('Write function as "my.module:keep"')
        if self.files and not self.function:
            raise ValueError("files names what function reads, and no function is set. Set it, or remove files")
        for record in self.blocked:
            if not re.fullmatch("[0-9a-fA-F]{16}", record):
                raise ValueError(
                    f'blocked: "{record[:40]}" is not a record\'s id. Give the 16 digits that trace prints'
                )


BATCH_RECORDS = 256


class AnnotateSettings(Section, frozen=True):
    """A column from the user's function, or from a teacher that is asked to judge."""

    function: Name | None = None
    files: Name | tuple[Name, ...] = ()
    workers: Positive | None = None
    batch_size: Positive = BATCH_RECORDS
    teacher: Name | None = None
    template: Name | None = None
    scale: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if bool(self.function) == bool(self.teacher or self.template or self.scale):
            raise ValueError("Set either function, or teacher, template and scale")
        if self.function:
            if not re.fullmatch(PLUGIN, self.function):
                raise ValueError('Write function as "my.module:judge"')
        elif not (self.teacher and self.scale and self.scale[0] < self.scale[1]):
            raise ValueError("A judge needs a teacher, and its lowest and highest score, as in scale = [1, 5]")
        elif not PLACEHOLDER.search(self.template or ""):
            raise ValueError("A judge needs a template with {text}, or with {prompt} and {answer}")
        elif "{gold}" in (self.template or ""):
            raise ValueError("A judge's template cannot have {gold}. To check answers against golds, set verify")
        elif self.files or self.workers:
            raise ValueError("files and workers are for a function, and not for a judge")

    @property
    def judges_documents(self) -> bool:
        """Whether a judge's template needs no more than a document has."""
        return set(PLACEHOLDER.findall(self.template or "")) == {"text"}


class PassRateBounds(Section, frozen=True):
    min: Annotated[float, Meta(ge=0, le=1)] = 0.0
    max: Annotated[float, Meta(ge=0, le=1)] = 1.0

    def __post_init__(self) -> None:
        if self.min > self.max:
            raise ValueError(f"Its min of {self.min:g} is over its max of {self.max:g}")


class SelectSettings(Section, frozen=True):
    verify: Name | None = None
    files: Name | tuple[Name, ...] = ()
    keep: Positive | Literal["all"] = "all"
    by: tuple[Name, ...] = ()
    pairs: bool = False
    unchecked: Literal["drop", "keep"] = "drop"
    pass_rate: PassRateBounds | None = None

    def __post_init__(self) -> None:
        is_built_in = self.verify in (None, "math", "choice", "exact", "majority")
        if not is_built_in and not re.fullmatch(PLUGIN, self.verify or ""):
            raise ValueError(
                f'verify cannot be "{self.verify}". Choose from: math, choice, exact, majority, or "my.module:check"'
            )


class DomainSettings(Section, frozen=True):
    weight: Annotated[float, Meta(ge=0)] = 1.0
    raw: Paths = None
    teacher: Paths = None
    speech: Paths = None
    prompts: Paths = None
    ask: tuple[AskEntry, ...] = ()
    # As loaded, these three hold the recipe's own keys too, where the domain does not set them.
    filter: FilterSettings | None = None
    select: SelectSettings | None = None
    rewrite: RewriteSettings | None = None

    def __post_init__(self) -> None:
        if not math.isfinite(self.weight):
            raise ValueError("The weight must be a finite number")
        for entry in _text_sources(self):
            if entry.tasks or entry.pattern or (entry.fields and entry.fields.are_for_speech):
                raise ValueError(f'"{entry.path}" has settings that are for speech. List it under speech')


def _text_sources(domain: DomainSettings) -> Iterator[SourceSettings]:
    """Those of a domain's sources of text that are tables of settings, and not bare paths."""
    for paths in (domain.raw, domain.teacher, domain.prompts):
        if isinstance(paths, tuple):
            yield from (entry for entry in paths if isinstance(entry, SourceSettings))


class TokenizerSettings(Section, frozen=True):
    kind: Literal["byte-bpe", "char-bpe"] = "byte-bpe"
    like: Name | None = None
    vocab_size: Positive = 40960
    sample_bytes: Positive | None = None
    retrain: Literal["on-request", "on-change"] = "on-request"
    path: Name | None = None
    eos: Name | None = None
    special_tokens: tuple[Name, ...] = ()

    def __post_init__(self) -> None:
        if sum([self.kind != "byte-bpe", self.like is not None, self.path is not None]) > 1:
            raise ValueError("Set only one of kind, like and path")
        if self.eos and not (self.like or self.path):
            raise ValueError("eos applies only with like or path. A tokenizer trained here ends documents with [EOS]")

    def in_effect(self) -> Self:
        """These settings, without those that do not affect the tokenizer."""
        if self.path:
            return self.reset("retrain", "vocab_size", "sample_bytes")
        return self.reset("retrain")


class SftSettings(Section, frozen=True):
    template: Literal["chatml", "human-assistant", "tokenizer"] | None = None
    max_length: Annotated[int, Meta(ge=2)] = 4096
    truncate: bool = False
    reasoning: Literal["keep", "drop"] = "keep"
    date: datetime.date = datetime.date(2024, 7, 26)  # what Llama's templates write where they are given no clock


class DedupSettings(Section, frozen=True):
    near: bool = False
    threshold: Annotated[float, Meta(ge=0.3, le=1)] = 0.8
    across_domains: bool = False


class ReadSettings(Section, frozen=True):
    """The keys of `[read]`. A file stops the build when its unreadable records exceed both limits."""

    max_unreadable: Count | None = None
    max_unreadable_fraction: Share | None = None
    strict: bool = False


class ScheduleSettings(Section, frozen=True):
    cron: Name = "0 2 * * *"
    timezone: Name = "UTC"
    remote_seconds: Count = 300

    def __post_init__(self) -> None:
        try:
            ZoneInfo(self.timezone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f'{self.timezone} is not a time zone. Use a name such as "Asia/Shanghai"') from None


class ClusterSettings(Section, frozen=True):
    scheduler: Name | None = None


class ReleaseSettings(Section, frozen=True):
    layout: Literal["flat", "segments"] = "flat"
    push_to: Name | None = None


class StoreSettings(Section, frozen=True):
    keep_releases: Positive = 5


def _default_domains() -> dict[str, DomainSettings]:
    return {name: DomainSettings(float(weight)) for name, weight in DEFAULT_WEIGHTS.items()}


class Recipe(Section, frozen=True):
    dtype: Literal["int32", "uint16"] = "int32"
    val_fraction: Annotated[float, Meta(ge=0, lt=1)] = 0.01
    domains: dict[str, DomainSettings] = field(default_factory=_default_domains)
    tokenizer: TokenizerSettings = TokenizerSettings()
    sft: SftSettings = SftSettings()
    dedup: DedupSettings = DedupSettings()
    filter: FilterSettings = FilterSettings()
    annotate: dict[str, AnnotateSettings] | None = None
    select: SelectSettings | None = None
    benchmarks: Paths = None
    speech: SpeechSettings = SpeechSettings()
    read: ReadSettings = ReadSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    cluster: ClusterSettings = ClusterSettings()
    store: StoreSettings = StoreSettings()
    rewrite: RewriteSettings = RewriteSettings()
    release: ReleaseSettings = ReleaseSettings()
    teachers: dict[str, TeacherSettings] | None = None
    ask: Caps = Caps()
    logprobs: LogprobSettings | None = None

    def __post_init__(self) -> None:
        for name in self.domains:
            if not re.fullmatch(r"\w[\w-]{0,63}", name):
                raise ValueError(f'"{name}" cannot name a domain. Use up to 64 letters, digits, _ and -')
        if len({name.casefold() for name in self.domains}) < len(self.domains):
            raise ValueError("Two domains differ only in case, so their files would collide. Rename one")
        if not any(domain.weight for domain in self.domains.values()):
            raise ValueError("No domain has a weight above 0. Declare one that does")
        for name, domain in self.domains.items():
            built_in = self.built_in_columns_of(name)
            taken = built_in.intersection(self.annotate or ())
            if taken:
                raise ValueError(f"annotate.{min(taken)}: that is a built-in column. Give yours another name")
            for source in _text_sources(domain):
                taken = built_in.intersection(source.columns).difference(BUILT_IN_COLUMNS)
                if taken:
                    raise ValueError(
                        f'"{source.path}" has a column {min(taken)}, and so do the languages, quality or rewrite of '
                        "its domain. Move it from columns to ignore, or rename it with prepare"
                    )

    def judges_of(self, domain: str) -> dict[str, AnnotateSettings]:
        """A judge costs money, so if any `where` or `by` names it, it serves only the domains in which one does."""
        judges = {name: settings for name, settings in (self.annotate or {}).items() if settings.teacher}
        named = {name for other in self.domains for name in self.columns_of(other)} if judges else set()
        return {name: judge for name, judge in judges.items() if name not in named or name in self.columns_of(domain)}

    @property
    def asks(self) -> bool:
        """Whether there is anything that a teacher could be asked."""
        asks_for_text = any(settings.ask or self.judges_of(domain) for domain, settings in self.domains.items())
        return asks_for_text or self.pays_for_logprobs

    @property
    def pays_for_logprobs(self) -> bool:
        teacher = (self.teachers or {}).get(self.logprobs.teacher or "") if self.logprobs else None
        return bool(teacher and teacher.price and (teacher.price.input or teacher.price.output))

    def filter_of(self, domain: str) -> FilterSettings:
        return self.domains[domain].filter or self.filter

    def teacher(self, name: str) -> TeacherSettings:
        return (self.teachers or {})[name]

    def select_of(self, domain: str) -> SelectSettings | None:
        return self.domains[domain].select or self.select

    def rewrite_of(self, domain: str) -> RewriteSettings:
        return self.domains[domain].rewrite or self.rewrite

    def built_in_columns_of(self, domain: str) -> set[str]:
        """The columns that we work out for a domain. One such as `language` is the rows' own unless it is asked for."""
        settings = self.filter_of(domain)
        return {
            *BUILT_IN_COLUMNS,
            *(LANGUAGE_COLUMNS if settings.languages else ()),
            *(QUALITY_THRESHOLDS if settings.quality is not False else ()),
            *([REWRITTEN] if stated(self.rewrite_of(domain)) else ()),
        }

    @property
    def pii_kinds(self) -> set[str]:
        """The kinds of personal data that any domain removes, and that no message may therefore quote."""
        return {kind for domain in self.domains for kind in self.rewrite_of(domain).pii_kinds}

    def columns_of(self, domain: str) -> list[str]:
        """The columns that a domain's `where` and `by` name."""
        select = self.select_of(domain)
        ranked_by = [key.removeprefix("-") for key in select.by] if select else []
        return [*(self.filter_of(domain).where or ()), *ranked_by]

    def row_columns_of(self, domain: str) -> tuple[str, ...]:
        """The columns that a domain's `where` and `by` name, and that must come from the rows."""
        return tuple(sorted(set(self.columns_of(domain)) - self.built_in_columns_of(domain) - set(self.annotate or ())))

    def deciding_a_build(self) -> Self:
        """This recipe, without the settings that only say when and where to build and what to keep."""
        annotate = self.annotate and {
            name: settings.reset("workers", "batch_size") for name, settings in self.annotate.items()
        }
        recipe = self.reset("schedule", "cluster", "store")
        logprobs = self.logprobs and self.logprobs.reset("workers")
        return replace(recipe, speech=self.speech.reset("workers"), annotate=annotate, logprobs=logprobs)

    def shaping_a_release(self, *, has_speech: bool) -> Self:
        """Only the settings that can change a release's bytes, and so may change its id."""
        return replace(
            self.deciding_a_build().reset("read", "teachers", "ask", "logprobs"),
            domains={name: domain.reset("ask") for name, domain in self.domains.items()},
            release=self.release.reset("push_to"),
            tokenizer=self.tokenizer.in_effect(),
            dedup=self.dedup if self.dedup.near else self.dedup.reset("threshold"),
            speech=self.speech.in_effect() if has_speech else SpeechSettings(),
        )
