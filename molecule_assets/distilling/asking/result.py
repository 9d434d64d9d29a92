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
        if not windows:
            return self
        scoring = (
            f"Log-probabilities: {counted(windows, 'request')} for the records so far, which could cost {money(cost)}."
        )
        return replace(
            self,
            most_requests=self.most_requests + windows,
            most_cost=None if self.most_cost is None else self.most_cost + cost,
            plan=f"{self.plan}\n{scoring}" if self.most_requests else scoring,
        )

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
        if totals.failures:
            lines.append(f"{counted(totals.failures, 'request')} got no reply. The first: {totals.first_failure}")
        if totals.is_capped:
            lines.append("It stopped at its limit on cost or requests. A later run goes on from there.")
        return "\n".join(lines)
