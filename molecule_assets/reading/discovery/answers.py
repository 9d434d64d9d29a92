"""Where a project keeps what its teachers said: `data/answers/<domain>/`."""

from pathlib import Path

from molecule_assets.recipe.project import Project

ANSWERS_FOLDER = "data/answers"


def journal_path(project: Project, domain: str, teacher: str) -> Path:
    return project.root / ANSWERS_FOLDER / domain / f"{teacher}.jsonl"


def kept_requests_path(project: Project, domain: str) -> Path:
    """The requests that were written as batches. It is hidden, since it holds no records."""
    return project.root / ANSWERS_FOLDER / domain / ".batches.jsonl"


def spent_path(project: Project) -> Path:
    """What unattended runs have spent today. It is not under build/, whose loss must not renew the budget."""
    return project.root / ANSWERS_FOLDER / ".spent.json"


def paid_logprobs_path(project: Project, name: str) -> Path:
    """The log-probabilities that a server was paid for. They are hidden, since they are no records."""
    return project.root / ANSWERS_FOLDER / ".logprobs" / f"{name}.jsonl"
