"""The keys of `[logprobs]`: which teacher scores the shards, and what is kept of its distributions."""

from typing import Annotated, Literal

from msgspec import Meta

from molecule_assets.recipe.sections import Name, Positive, Section

InAByte = Annotated[int, Meta(ge=1, le=255)]


class LogprobSettings(Section, frozen=True):
    model: Name | None = None
    teacher: Name | None = None
    top_k: InAByte | None = None
    draws: InAByte | None = None
    shards: Annotated[tuple[Literal["sft", "bin"], ...], Meta(min_length=1)] = ("sft",)
    context: Annotated[int, Meta(ge=8)] | None = None
    workers: Positive | None = None

    def __post_init__(self) -> None:
        if bool(self.model) == bool(self.teacher):
            raise ValueError("Set either model, to a folder or a hub id, or teacher, to the name of a vLLM server")
        if self.top_k and self.draws:
            raise ValueError("Set either top_k or draws")
        if self.draws and self.teacher:
            raise ValueError("draws needs the whole distribution, which a server does not give. Use top_k, or model")

    @property
    def default_top_k(self) -> int:
        """vLLM gives no more than 20 unless it is started otherwise."""
        return 20 if self.teacher else 32
