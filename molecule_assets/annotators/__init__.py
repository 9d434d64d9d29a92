"""The annotators. Each is a file here whose `plan` says what the recipe asks of it, and one line in `ANNOTATORS`."""

from collections.abc import Callable
from importlib import import_module

from molecule_assets.annotators import blocked, where
from molecule_assets.stages.annotate import Annotation
from molecule_assets.stages.build import Build

ANNOTATORS: tuple[Callable[[Build, str], list[Annotation]], ...] = tuple(
    import_module(f"{__name__}.{file}").plan
    for file in (  # a record is dropped for the first rule that it fails, in this order
        "blocked",
        "decontaminate",
        "length",
        "repetition",
        "language",
        "quality",
        "where",
        "user_filter",
        "user_columns",
        "verify",
        "minhash",
    )
)
SPEECH_ANNOTATORS = (blocked.plan, where.plan_for_speech)
