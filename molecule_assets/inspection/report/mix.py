"""Will the mix repeat a domain? Each one's epochs in a run, as `plan` gives them."""

from dataclasses import dataclass

from molecule_assets.core.errors import MoleculeError
from molecule_assets.mixing.planning import HEAVY_EPOCHS, DomainPlan, TokenBudget, shares_of
from molecule_assets.mixing.windows import weights_of_text
from molecule_assets.release.reader import Release

SEQ_LEN = 1024  # as in `plan`, unless a domain has no window that long


@dataclass(frozen=True)
class Mix:
    tokens: int
    is_one_pass: bool  # whether that is simply as many as the mixed domains have
    seq_len: int
    plans: list[DomainPlan]  # the most repeated first
    left_out: dict[str, str]  # why, by domain
    most_tokens: int  # the longest run that takes no domain past HEAVY_EPOCHS
    problem: str | None = None


def mix_of(release: Release, tokens: int | None) -> Mix | None:
    shares = shares_of(release.contents)
    if not shares:
        return None
    available = {name: release.domain(name).tokens for name in shares}
    left_out = {
        name: "its weight is 0" if not release.weights[name] else "it has no training text"
        for name in release.domains
        if name not in shares
    }
    seq_len = min(SEQ_LEN, 1 << (min(available.values()).bit_length() - 1))
    budget = TokenBudget(release, tokens or sum(available.values()), seq_len, {})
    most = min(int(HEAVY_EPOCHS * (count - count % seq_len) / shares[name].weight) for name, count in available.items())
    try:
        plans = sorted(budget.plans(weights_of_text(release)[0]), key=lambda plan: -plan.epochs)
    except MoleculeError as error:
        return Mix(budget.tokens, not tokens, seq_len, [], left_out, most, str(error))
    return Mix(budget.tokens, not tokens, seq_len, plans, left_out, most)
