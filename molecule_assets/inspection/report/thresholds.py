"""Is this threshold too strict? What each one alone costs, the dearest first, and the records on both sides of it."""

from dataclasses import dataclass

import msgspec

from molecule_assets.core.records import text_of
from molecule_assets.inspection.report.causes import GRAM_SIGNAL, Runs, showing_the_cause
from molecule_assets.inspection.report.excerpts import MOST_EXAMPLES, Room
from molecule_assets.inspection.report.plots import Plot, histogram, plain
from molecule_assets.inspection.report.stored import Address, StoredDomain
from molecule_assets.release.reader import Release
from molecule_assets.release.thresholds import NearThreshold, ThresholdCost, ThresholdSurvey, survey_name

MEANINGS = {
    "min_chars": "The characters in a record",
    "max_chars": "The characters in a record",
    "max_repetition": "The share of a document or an answer, or of its end, that repeats what it already said",
    "languages": "The language that a record is in",
    "words": "The words and numbers in a document. Each Chinese character is one",
    "word_length": "The mean length of its words",
    "letter_share": "The share of its words and marks that have a letter. Tables, code and figures lower it",
    "hash_signs": "How many # it has for each word or mark",
    "ellipses": "How many … it has for each word or mark",
    "bullet_lines": "The share of its lines that start with a bullet",
    "ellipsis_lines": "The share of its lines that end in …",
    "stop_words": "How many different stop words it has, such as the and 的",
    "stop_word_share": "The share of its words that are stop words",
    "prose_share": "The share of it that is in sentences, unlike a menu or a list of keywords",
    "repeated_lines": "The share of its lines that it has had before",
    "repeated_paragraphs": "The share of its paragraphs that it has had before",
    "repeated_line_chars": "The share of its characters that are in lines that it has had before",
    "repeated_paragraph_chars": "The share of its characters that are in paragraphs that it has had before",
    "line_length": "The mean number of words in a line",
    "unfinished_lines": "The share of its lines that do not end a sentence",
    "sentences": "The sentences in a document",
    "curly_brackets": "How many { it has",
    "lorem_ipsum": "How often it says lorem ipsum",
    "chinese_share": "The share of its words that are Chinese",
}
ONLY_IN = {"Chinese": ". For Chinese documents only", "others": ". For documents that are not Chinese"}


@dataclass(frozen=True)
class Quoted:
    near: NearThreshold
    runs: Runs  # empty without the project's store


@dataclass(frozen=True)
class ThresholdReport:
    name: str
    keeps: str  # such as "0.8 or more"
    meaning: str
    judged: int
    alone: int
    with_others: int
    plot: Plot | None
    examples: list[Quoted]


def thresholds_of(release: Release, domain: str, stored: StoredDomain | None, room: Room) -> list[ThresholdReport]:
    if survey_name(domain) not in release.contents.files:
        return []
    survey = msgspec.json.decode((release.path / survey_name(domain)).read_bytes(), type=ThresholdSurvey)
    costs = [cost for cost in survey.thresholds if cost.judged or cost.with_others]
    costs.sort(key=lambda cost: (-cost.alone, -cost.with_others))
    quoted = [cost for cost in costs if cost.alone or cost.with_others][: 2 * room.examples]
    found = stored.find({Address.of(near) for cost in quoted for near in cost.examples}) if stored else {}

    def quote(cost: ThresholdCost, near: NearThreshold) -> Quoted:
        record = found.get(Address.of(near))
        if record is None or (near.passes and record.is_filtered):  # as what a dropped document gave is
            return Quoted(near, [])
        return Quoted(near, showing_the_cause(cost.name.removeprefix("quality."), text_of(record.record)))

    return [
        ThresholdReport(
            cost.name,
            _keeps(cost),
            _meaning(cost),
            cost.judged,
            cost.alone,
            cost.with_others,
            _plot(cost) if cost in quoted or room.examples >= MOST_EXAMPLES // 2 else None,
            [quote(cost, near) for near in cost.examples] if cost in quoted else [],
        )
        for cost in costs
    ]


def _keeps(cost: ThresholdCost) -> str:
    if cost.min is not None and cost.max is not None:
        return f"{plain(cost.min)} to {plain(cost.max)}"
    if cost.min is not None:
        return f"{plain(cost.min)} or more"
    return "" if cost.max is None else f"{plain(cost.max)} or less"


def _meaning(cost: ThresholdCost) -> str:
    signal = cost.name.removeprefix("quality.")
    gram = GRAM_SIGNAL.fullmatch(signal)
    if cost.name.startswith("where."):
        return "A condition on this column. What it drops is never quoted"
    if gram:
        runs = "its commonest run" if gram[1] == "top" else "repeated runs"
        return f"The share of its characters that are in {runs} of {gram[2]} words, or {2 * int(gram[2])} in Chinese"
    return MEANINGS.get(signal, "") + ONLY_IN.get(cost.applies_to, "")


def _plot(cost: ThresholdCost) -> Plot | None:
    limits = [limit for limit in (cost.min, cost.max) if limit is not None]
    return histogram(cost.edges, {"kept": cost.passing, "dropped": cost.failing}, limits) if cost.edges else None
