"""The keys that say which teachers to ask, for what, and how much an unattended run may spend."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta

from molecule_assets.core.errors import MoleculeError
from molecule_assets.recipe.sections import Name, Positive, Section

Money = Annotated[float, Meta(ge=0, le=1e12)]
PLACEHOLDER = re.compile(r"\{(text|prompt|answer|reasoning)\}")
OUR_PARAMS = {"model": "Set model beside params", "messages": "Use instruction", "n": "Use samples"}


class Price(Section, frozen=True):
    """For a million tokens."""

    input: Money
    output: Money

    def of(self, input_tokens: int, output_tokens: int) -> float:
        return (input_tokens * self.input + output_tokens * self.output) / 1e6


class TeacherSettings(Section, frozen=True):
    url: Name
    model: Name
    key_env: Name | None = None
    params: dict[str, Any] | None = None
    price: Price | None = None
    concurrency: Annotated[int, Meta(ge=1, le=10_000)] = 16
    requests_per_minute: Positive | None = None
    tokens_per_minute: Positive | None = None
    timeout: Annotated[float, Meta(gt=0, le=86_400)] = 600

    def __post_init__(self) -> None:
        """No message quotes a value, since a key may have been put in its place."""
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError('Write url as "https://host/v1"')
        if "@" in parts.netloc or parts.query:
            raise ValueError("url must have no user, password or query. Put the key in the variable that key_env names")
        if self.key_env and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", self.key_env):
            raise ValueError(
                'key_env is the name of a variable, in capitals, such as "DEEPSEEK_API_KEY", and not the key'
            )
        for name, value in (self.params or {}).items():
            if name in OUR_PARAMS and (name, value) != ("n", 1):
                raise ValueError(f"params cannot have {name}. {OUR_PARAMS[name]}")
            if re.search(r"(?i)api.?key|authorization", name):
                raise ValueError("params is written to the journal, so it cannot hold a key. Use key_env")
        limits = [*self._output_limits(), (self.params or {}).get("thinking_budget") or 1]
        if any(type(limit) is not int or limit < 1 for limit in limits):
            raise ValueError("params: a limit on tokens must be a whole number above 0")

    @property
    def most_output_tokens(self) -> int | None:
        """DashScope's thinking has a limit of its own, beside that of the answer."""
        limits = self._output_limits()
        return max(limits) + int((self.params or {}).get("thinking_budget") or 0) if limits else None

    def _output_limits(self) -> list[int]:
        params = self.params or {}
        return [params[name] for name in ("max_tokens", "max_completion_tokens") if name in params]


class AskEntry(Section, frozen=True):
    teacher: Name
    samples: Annotated[int, Meta(ge=1, le=100_000)] = 1
    until_right: Positive | None = None
    instruction: Name | None = None
    over: Literal["prompts", "raw"] = "prompts"
    template: Name | None = None
    makes: Literal["document", "prompts"] | None = None
    max_chars: Positive = 8000

    def __post_init__(self) -> None:
        if self.over == "prompts" and (self.template or self.makes):
            raise ValueError('template and makes go with over = "raw". For prompts, use instruction')
        if self.over == "raw" and set(PLACEHOLDER.findall(self.template or "")) != {"text"}:
            raise ValueError('over = "raw" needs a template with {text}, where the document goes')
        if self.over == "raw" and (self.until_right or self.instruction):
            raise ValueError('until_right and instruction are for prompts, and not for over = "raw"')
        if self.until_right and self.until_right > self.samples:
            raise ValueError("until_right is over samples, which is the most that are asked for. Raise samples")


@dataclass
class Allowance:
    """What an `ask` has left for the build that ends it, and what that build's scoring then spends."""

    caps: "Caps"
    requests: int = 0
    cost: float = 0.0


class Caps(Section, frozen=True):
    max_cost: Money | None = None
    max_requests: Annotated[int, Meta(ge=0)] | None = None

    @classmethod
    def of(cls, max_cost: float | None, max_requests: int | None) -> Self:
        """Caps that the user gave outside the recipe."""
        try:
            return msgspec.convert({"max_cost": max_cost, "max_requests": max_requests}, cls)
        except msgspec.ValidationError:
            raise MoleculeError("max_cost must be a number and max_requests a whole one, both 0 or more.") from None

    def after(self, requests: int, cost: float) -> "Caps":
        """What is left of them."""
        return Caps(
            None if self.max_cost is None else max(0.0, self.max_cost - cost),
            None if self.max_requests is None else self.max_requests - requests,
        )

    @property
    def is_set(self) -> bool:
        return self.max_cost is not None or self.max_requests is not None
