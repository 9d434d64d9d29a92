"""Tasks that encode use the fast encoder, until some text shows it to differ from `tokenizers`."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.tasks import Result, Task
from molecule_assets.tokenizing.encoder import FastEncoderUnfit

S = TypeVar("S")
T = TypeVar("T", bound=Task[Any])
Plan = Callable[[Build, str, bool], T]  # a domain's task, with the fast encoder or without it


def plan_as_built(build: Build, domain: str, plan: Plan[T]) -> T:
    """The task that uses the fast encoder, unless this very result had to be made without it."""
    fast = plan(build, domain, True)
    if build.store.has(fast.key):
        return fast
    slow = plan(build, domain, False)
    return slow if build.store.has(slow.key) else fast


def make_falling_back(build: Build, domains: Sequence[str], plan: Plan[Task[S]]) -> list[Result[S]]:
    """Each domain's result. If one chunk shows the fast encoder to be wrong, unfinished domains do without it."""
    tasks = {domain: plan_as_built(build, domain, plan) for domain in domains}
    try:
        return build.runner.make(list(tasks.values()))
    except FastEncoderUnfit as unfit:
        build.notice(f"Encoded with the slower tokenizers library: {unfit}.")
        for domain in domains:
            if not build.store.has(tasks[domain].key):
                tasks[domain] = plan(build, domain, False)
        return build.runner.make(list(tasks.values()))
