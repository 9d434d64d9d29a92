"""The columns `language` and `language_confidence`, and the filter `languages`."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from molecule_assets.cleaning.annotate import Annotation, Annotations, Annotator, Limit, Rule, TextRecord
from molecule_assets.cleaning.coverage import Coverage
from molecule_assets.cleaning.text.language import LEAST_CONFIDENCE, known_languages, language_of
from molecule_assets.core.columns import Columns
from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.records import Drop
from molecule_assets.engine.stages.build import Build
from molecule_assets.store.objects import Store


class IdentifyLanguage(Annotator, frozen=True):
    step, version, covers = "language", 2, Coverage.PROMPTS

    def __call__(self, records: Sequence[TextRecord], store: Store) -> Annotations:
        found = [language_of(_spoken_text(record)) for record in records]
        confidences = np.array([language.confidence for language in found], "<f8")
        return Annotations({"language": [language.code for language in found], "language_confidence": confidences})


class WantedLanguages(Rule, frozen=True):
    step, version, covers = "wanted languages", 2, Coverage.PROMPTS
    codes: tuple[str, ...]

    def drops(self, columns: Columns) -> Iterator[tuple[int, Drop]]:
        for row, (code, confidence) in enumerate(zip(columns["language"], columns["language_confidence"], strict=True)):
            if code not in self.codes and confidence >= LEAST_CONFIDENCE:  # type: ignore[operator]
                detail = f"it is {code} (confidence {confidence:.2f}), not {' or '.join(self.codes)}"
                yield row, Drop("language", detail)

    def limits(self, columns: Columns, fails: np.ndarray) -> list[Limit]:
        return [Limit("languages", fails)]


def plan(build: Build, domain: str) -> list[Annotation]:
    wanted = build.recipe.filter_of(domain).languages
    if not wanted:
        return []
    codes: tuple[str, ...] = ()
    if wanted != "any":
        codes = (wanted,) if isinstance(wanted, str) else wanted
    for code in sorted(set(codes) - {"zh", "en"}):  # those need no model loaded to check them
        if code not in known_languages():
            start = re.split("[-_]", code.lower())[0]
            advice = f"Write {start}" if start in known_languages() else "Give ISO 639-1 codes, such as zh, en and ja"
            raise MoleculeError(f'molecule.toml: filter.languages: no language is called "{code}". {advice}.')
    return [Annotation(IdentifyLanguage(), WantedLanguages(codes) if codes else None, is_released=True)]


def _spoken_text(record: TextRecord) -> str:
    """What the user and the assistant say. A system prompt, reasoning and tools are often in English regardless."""
    if isinstance(record, str):
        return record
    return "\n".join(turn.content for turn in record.turns if turn.role in ("user", "assistant"))
