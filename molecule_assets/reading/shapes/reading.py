"""A reading: which key of a row holds which part of its record."""

from functools import cached_property

import msgspec

# The part of `fields` that states each part of a reading. One that has any other cannot be stated.
FIELD_OF_PART = {
    "text": "text",
    "system": "system",
    "history": "history",
    "passage": "prompt",
    "prompt": "prompt",
    "context": "prompt",
    "options": "options",
    "reasoning": "reasoning",
    "response": "response",
    "samples": "answers",
    "gold": "gold",
}
SECOND_GOLD = "reference"  # the part of any gold after the first, such as a worked solution. Nothing uses it


class Reading(msgspec.Struct, frozen=True, dict=True):
    """A key that it does not map is unread. Its keys are in lower case, and those of one part are in order."""

    shape: str
    keys: tuple[tuple[str, str], ...] = ()  # each key, with its part

    @cached_property
    def parts(self) -> dict[str, str]:
        """Each key's part."""
        return dict(self.keys)

    @cached_property
    def _by_part(self) -> dict[str, list[str]]:
        by_part: dict[str, list[str]] = {}
        for key, part in self.keys:
            by_part.setdefault(part, []).append(key)
        return by_part

    def of(self, part: str) -> list[str]:
        """The keys that hold a part."""
        return self._by_part.get(part, [])

    def first(self, part: str) -> str | None:
        return self._by_part[part][0] if part in self._by_part else None

    def as_fields(self) -> dict[str, object] | None:
        """The setting `fields` that would state it, if there is one."""
        if not self.keys or not self._by_part.keys() <= {*FIELD_OF_PART, SECOND_GOLD}:
            return None
        fields: dict[str, list[str]] = {}
        for part, field in FIELD_OF_PART.items():
            if self.of(part):
                fields.setdefault(field, []).extend(self.of(part))
        return {field: keys if keys[1:] else keys[0] for field, keys in fields.items()}
