"""Control tokens, and users' spellings of them.

Those spellings are hidden while a template renders, so every control token in the result is the template's.
"""

import re
from collections.abc import Mapping
from typing import Any

from molecule_assets.tokenizing.own.rendering import Refused

HIDE, HIDDEN = "\ufdd2", re.compile("\ufdd2(\\d+)\ufdd2")
THINK, END_THINK = "<think>", "</think>"  # hidden too, or a template would take prose that quotes one for reasoning


class Controls:
    def __init__(self, ids: Mapping[str, int]) -> None:
        self.ids = ids
        longest_first = sorted(ids, key=len, reverse=True)
        self._spellings = list(dict.fromkeys([*longest_first, THINK, END_THINK]))
        self._numbers = {spelling: number for number, spelling in enumerate(self._spellings)}
        self._to_hide = re.compile("|".join([*map(re.escape, self._spellings), *"\ufdd0\ufdd1\ufdd2"]))
        self.pattern = re.compile(f"({'|'.join(map(re.escape, longest_first))})")

    def hide(self, text: str) -> str:
        return self._to_hide.sub(self._hidden, text)

    def hide_within(self, value: Any) -> Any:
        """In every text of parsed JSON."""
        if isinstance(value, dict):
            return {self.hide(key): self.hide_within(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.hide_within, value))
        return self.hide(value) if isinstance(value, str) else value

    def reveal(self, text: str) -> list[str]:
        """The text in parts, cut inside each control token's spelling so that no encoder can take it for the token."""
        first, *rest = HIDDEN.split(text)
        parts = [first]
        for number, following in zip(rest[::2], rest[1::2], strict=True):
            spelling = self._spellings[int(number)]
            cut = 1 if spelling in self.ids else len(spelling)
            parts[-1] += spelling[:cut]
            if spelling[cut:]:
                parts.append(spelling[cut:])
            parts[-1] += following
        return parts

    def _hidden(self, match: re.Match[str]) -> str:
        if match[0] not in self._numbers:
            raise Refused("it holds one of the noncharacters U+FDD0 to U+FDD2")
        return f"{HIDE}{self._numbers[match[0]]}{HIDE}"
