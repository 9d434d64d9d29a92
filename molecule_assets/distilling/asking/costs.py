"""The most that requests could cost, and the table that shows it before they are sent."""

from collections.abc import Sequence
from dataclasses import dataclass

from molecule_assets.core.errors import MoleculeError, counted, money
from molecule_assets.core.terminal import table
from molecule_assets.distilling.asking.requests import BYTES_IN_A_TOKEN, most_input_tokens
from molecule_assets.distilling.asking.wanted import Tally
from molecule_assets.recipe.asking import PLACEHOLDER, TeacherSettings
from molecule_assets.recipe.settings import Recipe

WHAT_IS_ASKED = {"answer": "answers", "document": "documents", "prompts": "prompts"}
UNKNOWN = "unknown"


@dataclass(frozen=True)
class Estimate:
    """What one entry of `ask`, or one judge, could take. None where there is no limit on tokens, or no price."""

    domain: str
    teacher: str
    purpose: str
    requests: int
    input_tokens: int  # about
    output_tokens: int | None
    cost: float | None


def worst_cost(settings: TeacherSettings, input_tokens: int, requests: int = 1) -> float | None:
    if settings.price is None or (settings.price.output and settings.most_output_tokens is None):
        return None
    return settings.price.of(input_tokens, requests * (settings.most_output_tokens or 0))


def cost_to_reserve(settings: TeacherSettings, body_bytes: int) -> float:
    """One request's worst cost, or 0 if that is not known."""
    return worst_cost(settings, most_input_tokens(body_bytes)) or 0.0


def require_a_known_cost(name: str, settings: TeacherSettings) -> None:
    if worst_cost(settings, 0) is None:
        lack = "max_tokens in its params" if settings.price else "price"
        free = "" if settings.price else " For a server of your own, that is price = { input = 0, output = 0 }."
        raise MoleculeError(
            f"molecule.toml: teachers.{name} has no {lack}, so a limit on cost could not be kept. Add it.{free}"
        )


def purpose_of(tally: Tally) -> str:
    return f"{tally.judge} scores" if tally.judge else WHAT_IS_ASKED[tally.makes]


def estimates(recipe: Recipe, tallies: Sequence[Tally]) -> list[Estimate]:
    """Those that have something to ask. A judge's counts the replies that are still to come, at their longest."""
    teachers = recipe.teachers or {}
    found = []
    for tally in tallies:
        requests, size, replies = tally.most_requests, tally.body_bytes, 0
        for other in _still_to_judge(recipe, tally, tallies):
            template = (recipe.annotate or {})[tally.judge or ""].template or ""
            copies = len(PLACEHOLDER.findall(template))
            requests += other.most_requests
            size += other.body_bytes + other.most_requests * len(template.encode())
            replies += copies * other.most_requests * (teachers[other.teacher].most_output_tokens or 0)
        if requests:
            settings = teachers[tally.teacher]
            output = settings.most_output_tokens and requests * settings.most_output_tokens
            cost = worst_cost(settings, most_input_tokens(size + replies * BYTES_IN_A_TOKEN, requests), requests)
            tokens = size // BYTES_IN_A_TOKEN + replies
            found.append(Estimate(tally.domain, tally.teacher, purpose_of(tally), requests, tokens, output, cost))
    return found


def _still_to_judge(recipe: Recipe, tally: Tally, tallies: Sequence[Tally]) -> list[Tally]:
    if not tally.judge:
        return []
    makes = ("answer", "document") if (recipe.annotate or {})[tally.judge].judges_documents else ("answer",)
    return [other for other in tallies if other.domain == tally.domain and other.makes in makes]


def most_cost(planned: Sequence[Estimate]) -> float | None:
    costs = [estimate.cost for estimate in planned if estimate.cost is not None]
    return sum(costs) if len(costs) == len(planned) else None


def plan_in_words(recipe: Recipe, tallies: Sequence[Tally]) -> str:
    planned = estimates(recipe, tallies)
    if not planned:
        return "Nothing is left to ask."
    rows = [
        [
            *(estimate.domain, estimate.teacher, estimate.purpose, estimate.requests, estimate.input_tokens),
            UNKNOWN if estimate.output_tokens is None else estimate.output_tokens,
            UNKNOWN if estimate.cost is None else money(estimate.cost),
        ]
        for estimate in planned
    ]
    headings = ["domain", "teacher", "for", "most requests", "about tokens in", "most tokens out", "most cost"]
    requests, cost = counted(sum(estimate.requests for estimate in planned), "request"), most_cost(planned)
    if cost is None:
        total = f"At most {requests}. To know their cost, give each teacher a price, and max_tokens in its params."
    else:
        total = f"At most {requests}, which could cost {money(cost)}."
    lines = [table(headings, rows), total]
    if any(tally.makes == "prompts" and tally.most_requests for tally in tallies):
        lines.append("Answering and judging the prompts that are still to be made come on top. A cap covers that too.")
    for tally in tallies:
        if tally.asked_before:
            lines.append(
                f"{tally.domain}: {counted(tally.asked_before, noun_of(tally))} had a reply to another request "
                f"(another model, instruction, parameter or rewrite), and will be paid for again with {tally.teacher}."
            )
    return "\n".join(lines)


def noun_of(tally: Tally) -> str:
    return {"answer": "prompt", "score": "record"}.get(tally.makes, "document")
