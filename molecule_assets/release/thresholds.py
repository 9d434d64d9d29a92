"""`<domain>.quality.json`: what each of the filters' thresholds costs, and the records nearest to it."""

import msgspec


class NearThreshold(msgspec.Struct, frozen=True):
    file: str
    line: int
    sample: int
    value: float | None
    passes: bool


class ThresholdCost(msgspec.Struct, frozen=True):
    name: str  # its key under [filter], such as "min_chars" or "quality.words"
    min: float | None
    max: float | None
    applies_to: str
    judged: int  # the records that it judges and that pass every other filter
    alone: int  # those of them that fail it
    with_others: int  # the records that fail it and another filter too
    edges: list[float]  # of the histogram of those judged. The first and the last bar also hold all that lies beyond
    passing: list[int]  # for each bar
    failing: list[int]
    examples: list[NearThreshold]  # only records whose text the report may show


class ThresholdSurvey(msgspec.Struct, frozen=True):
    thresholds: list[ThresholdCost] = []


def survey_name(domain: str) -> str:
    return f"{domain}.quality.json"
