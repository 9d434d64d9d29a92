"""Have a vLLM server score windows. One that has a price is under the rules of `ask`."""

import time
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path

import msgspec

from molecule_assets.core.errors import MoleculeError, counted, money
from molecule_assets.distilling.asking.budget import Budget, DailyBudget
from molecule_assets.distilling.asking.client import Server
from molecule_assets.distilling.asking.journal import Journal, asking_lock
from molecule_assets.distilling.asking.progress import send_with_progress
from molecule_assets.distilling.asking.sending import Request, TeacherState, Totals
from molecule_assets.distilling.logprobs import vllm
from molecule_assets.distilling.logprobs.windows import ScoringKey, Window
from molecule_assets.engine.models.result_cache import write_pack
from molecule_assets.engine.stages.build import Build
from molecule_assets.reading.discovery.answers import paid_logprobs_path
from molecule_assets.reading.replies import Kind, Reply
from molecule_assets.recipe.asking import Caps, TeacherSettings
from molecule_assets.shards.logprobs.checkpoint import other_vocabulary
from molecule_assets.shards.logprobs.parts import SomeWindows, load_windows
from molecule_assets.store.digests import key_of
from molecule_assets.tokenizing.encoder import parsed_tokenizer
from molecule_assets.tokenizing.stages.prepare import current_tokenizer

PACK_SECONDS = 30
PACK_BYTES = 64 << 20
WORKS_LOADED_AT_ONCE = 256
WITHIN_ITS_LIMITS = "Under [logprobs], top_k must be within its --max-logprobs, and context under its --max-model-len."


class PaidScores(msgspec.Struct, frozen=True):
    """A line of the file that keeps what was paid for. Users keep these, so fields may only be added."""

    window: str  # its name, in hex
    scores: str  # in base64


class _Packs:
    """Stores scores every half minute, which is the most that a kill loses."""

    def __init__(self, build: Build, scoring: ScoringKey) -> None:
        self._store = build.store
        self._scoring = scoring
        self._results: dict[bytes, bytes] = {}
        self._size = 0
        self._started = time.monotonic()

    def add(self, name: bytes, result: bytes) -> None:
        self._results[name] = result
        self._size += len(result)
        if self._size > PACK_BYTES or time.monotonic() - self._started > PACK_SECONDS:
            self.close()

    def close(self) -> None:
        if self._results:
            write_pack(self._store, self._scoring, self._results)
        self._results, self._size, self._started = {}, 0, time.monotonic()


def server_of(build: Build) -> tuple[str, TeacherSettings]:
    assert build.recipe.logprobs and build.recipe.logprobs.teacher
    name = build.recipe.logprobs.teacher
    return name, build.recipe.teacher(name)


def most_cost_of(settings: TeacherSettings, work: Sequence[SomeWindows]) -> float:
    """Each window may get a BOS, and its request has the server write one token."""
    windows, tokens = sum(some.item_count for some in work), int(sum(some.size for some in work))
    return settings.price.of(tokens + windows, windows) if settings.price else 0.0


def restore_paid_scores(build: Build, scoring: ScoringKey, work: Sequence[SomeWindows]) -> bool:
    """Put back in the store those of these windows that were paid for before. Returns whether there were any."""
    path = _paid_path(build, scoring)
    if not path.exists():
        return False
    wanted = {name.ljust(16, b"\0").hex() for some in work for name in some.listed["name"].tolist()}
    count = len(wanted)
    with closing(_Packs(build, scoring)) as packs, path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):  # a kill has cut it
                break
            try:
                paid = msgspec.json.decode(line, type=PaidScores)
                if paid.window in wanted:
                    packs.add(bytes.fromhex(paid.window), b64decode(paid.scores, validate=True))
                    wanted.remove(paid.window)
            except ValueError:
                raise MoleculeError(f"{path}:{number}: is damaged. Restore the file, or delete that line.") from None
    return len(wanted) < count


def score_on_a_server(build: Build, scoring: ScoringKey, work: Sequence[SomeWindows]) -> None:
    """Raises unless every window is scored. Those that were are kept."""
    name, settings = server_of(build)
    server = Server(name, settings, vllm.ROUTE, vllm.is_a_completion)
    count, totals = sum(some.item_count for some in work), Totals()
    most_cost = most_cost_of(settings, work)
    with ExitStack() as stack:
        budgets = stack.enter_context(_budgets(build, count, most_cost)) if most_cost else [Budget(Caps())]
        journal = stack.enter_context(closing(Journal(_paid_path(build, scoring))))
        packs = stack.enter_context(closing(_Packs(build, scoring)))

        def keep(window: Window, result: bytes) -> None:
            if most_cost:
                journal.append(msgspec.json.encode(PaidScores(window.name.hex(), b64encode(result).decode())))
            packs.add(window.name, result)

        requests = (_request_for(build, scoring, window, keep) for window in _windows(build, work))
        send_with_progress(
            [(TeacherState(server, has_replied=True), requests)], count, budgets, totals, journal.sync, build.reporter
        )
    if most_cost:
        build.notice(f"{name} scored {counted(totals.replies, 'window')}, at a cost of {money(budgets[0].cost)}.")
    if totals.replies < count:
        waiting = counted(count - totals.replies, "window")
        raise MoleculeError(
            f"Scoring with {name} stopped at the limit on cost or requests, and {waiting} must wait. "
            "Nothing was released. To go on, run: molecule-assets ask"
        )


@contextmanager
def _budgets(build: Build, count: int, most_cost: float) -> Iterator[list[Budget]]:
    """What is left of an `ask`'s caps, or else the day's budget."""
    project, allowance = build.project, build.request.allowance
    plan = f"Scoring {counted(count, 'window')} with {server_of(build)[0]} could cost {money(most_cost)}."
    if allowance is None and not project.recipe.ask.is_set:
        raise MoleculeError(f"{plan} Nothing was sent or released. Run: molecule-assets ask, or set a budget in [ask].")
    build.notice(plan)
    if allowance is not None:
        budget = Budget(allowance.caps)
        try:
            yield [budget]
        finally:
            allowance.requests, allowance.cost = budget.requests, budget.cost
        return
    with asking_lock(project.root, None) as is_ours:  # its holder may be waiting for the store, which we have
        if not is_ours:
            raise MoleculeError(
                f"{plan} Another run is asking, and has the day's budget. Build again once it has ended."
            )
        with closing(DailyBudget(project)) as daily:
            yield [Budget(Caps()), daily]


def _windows(build: Build, work: Sequence[SomeWindows]) -> Iterator[Window]:
    for start in range(0, len(work), WORKS_LOADED_AT_ONCE):
        yield from load_windows(build.store, work[start : start + WORKS_LOADED_AT_ONCE])


def _request_for(build: Build, scoring: ScoringKey, window: Window, keep: Callable[[Window, bytes], None]) -> Request:
    name, settings = server_of(build)

    def record(reply: Reply, cost: float) -> None:
        """A release needs every window, so the first that fails ends the run."""
        if reply.response is None:
            if "out of vocabulary" in reply.message:
                raise other_vocabulary(settings.model, reply.message, is_served=True)
            fix = "Check the server, and build again." if reply.kind == Kind.PASSING else WITHIN_ITS_LIMITS
            raise MoleculeError(
                f"teachers.{name}: {settings.url} does not score a window of {len(window.ids):,} tokens "
                f"({reply.in_words}). {fix}"
            )
        try:
            entries = vllm.entries_in(reply.response, window)
            other = vllm.first_other_spelling(entries, build.once(_spellings))
            if other:
                evidence = f"it spells the id {other[0]:,} as {other[1][:40]!r}"
                raise other_vocabulary(settings.model, evidence, is_served=True)
            keep(window, msgspec.msgpack.encode(vllm.scores_of(entries, window, scoring.form)))
        except vllm.NotTheWindow as fault:
            raise MoleculeError(
                f"teachers.{name}: the reply from {settings.url} {fault}. It must be a vLLM server, with its tokenizer "
                "and its default --logprobs-mode."
            ) from None

    worst = settings.price.of(len(window.ids), 1) if settings.price else 0.0
    body = vllm.request_body(settings.model, window, scoring.form)
    return Request(window.name.hex(), body, worst, len(window.ids) + 1, False, record)


def _spellings(build: Build) -> Callable[[int], set[str]]:
    tokenizer = parsed_tokenizer(build.store.path(current_tokenizer(build).key))

    @cache
    def spellings(token: int) -> set[str]:
        return {tokenizer.decode([token], skip_special_tokens=False).strip(), tokenizer.id_to_token(token) or ""}

    return spellings


def _paid_path(build: Build, scoring: ScoringKey) -> Path:
    """Its name has no step's version in it, so that an upgrade has nobody pay again."""
    return paid_logprobs_path(build.project, key_of(scoring.teacher, scoring.form.vocab_size, scoring.form.top_k)[:16])
