"""What a run of `ask` comes to, for the caller, the terminal and the UI."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from molecule_assets.core.errors import counted, money
from molecule_assets.distilling.asking.budget import Budget
from molecule_assets.distilling.asking.costs import estimates, most_cost, noun_of, plan_in_words, purpose_of
from molecule_assets.distilling.asking.planning import Plan
from molecule_assets.distilling.asking.sending import Totals
from molecule_assets.distilling.asking.wanted import Tally
from molecule_assets.recipe.asking import Allowance


@dataclass(frozen=True)
class AskResult:
    """`answered`, `failed` and `waiting` count a prompt, document or record once for each entry or judge."""

    answered: int
    failed: int
    waiting: int
    most_requests: int  # these two for what is still wanted
    most_cost: float | None
    requests: int  # these two for this run
    cost: float
    tallies: list[Tally] = field(repr=False)
    totals: Totals = field(repr=False)
    plan: str = field(repr=False)  # what is still wanted, in words
    batches: dict[Path, int] = field(default_factory=dict)  # how many requests each file has
    scoring: Allowance | None = field(default=None, repr=False)
    windows_to_score: int = 0

    @classmethod
    def of(
        cls,
        plan: Plan,
        totals: Totals | None = None,
        spent: Budget | None = None,
        batches: dict[Path, int] | None = None,
    ) -> Self:
        tallies, recipe = plan.tallies, plan.project.recipe
        planned = estimates(recipe, tallies)
        return cls(
            answered=sum(tally.answered for tally in tallies),
            failed=sum(tally.failed for tally in tallies),
            waiting=sum(tally.waiting for tally in tallies),
            most_requests=sum(estimate.requests for estimate in planned),
            most_cost=most_cost(planned),
            requests=spent.requests if spent else 0,
            cost=spent.cost if spent else 0.0,
            tallies=tallies,
            totals=totals or Totals(),
            plan=plan_in_words(recipe, tallies),
            batches=batches or {},
        )

    def with_scoring(self, windows: int, cost: float) -> Self:
        """This plan, and that of having a server score the shards."""
        lines = [self.plan] if self.most_requests or not windows else []
        if windows:
            lines.append(
                f"Log-probabilities: {counted(windows, 'request')} for the records so far, which could cost "
                f"{money(cost)}."
            )
        if self.most_requests:
            lines.append("Scoring the answers that are still to come is on top of that. A cap covers it too.")
        return replace(
            self,
            most_requests=self.most_requests + windows,
            most_cost=None if self.most_cost is None else self.most_cost + cost,
            plan="\n".join(lines),
            windows_to_score=windows,
        )

    def after_the_build(self) -> Self:
        """With what its scoring has spent."""
        if self.scoring is None:
            return self
        return replace(self, requests=self.requests + self.scoring.requests, cost=self.cost + self.scoring.cost)

    def standing(self) -> list[str]:
        """A line for each entry and judge."""
        lines = []
        for tally in self.tallies:
            left_out = f" {tally.left_out:,} more are filtered, held out or without a gold." if tally.left_out else ""
            lines.append(
                f"{tally.domain}, {purpose_of(tally)} from {tally.teacher}: {counted(tally.answered, noun_of(tally))} "
                f"answered, {tally.failed:,} failed, {tally.waiting:,} waiting.{left_out}"
            )
        return lines

    def in_words(self) -> str:
        totals = self.totals
        tokens = f"{totals.input_tokens:,} tokens in and {totals.output_tokens:,} out"
        lines = [
            *self.standing(),
            f"Sent {counted(self.requests, 'request')}: {tokens}, at a cost of {money(self.cost)}.",
        ]
        if self.scoring and self.scoring.requests:
            scoring = f"{counted(self.scoring.requests, 'request')} and {money(self.scoring.cost)}"
            lines.append(f"Of that, {scoring} went on log-probabilities, whose tokens are not counted.")
        if totals.failures:
            lines.append(f"{counted(totals.failures, 'request')} got no reply. The first: {totals.first_failure}")
        if totals.is_capped:
            lines.append("It stopped at its limit on cost or requests. A later run goes on from there.")
        return "\n".join(lines)
