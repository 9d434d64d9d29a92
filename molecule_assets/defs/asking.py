"""The asset `teacher_generation`. Dagster inspects these annotations, so this module must not postpone them.

It is no stage: what it makes is a source under `data/`, which `teacher_corpus` then reads.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import dagster as dg

from molecule_assets.core.errors import MoleculeError
from molecule_assets.defs.domains import chosen_domains, naming_the_domain
from molecule_assets.defs.failures import plain_failures
from molecule_assets.defs.instance import close_abandoned_runs
from molecule_assets.defs.loading import checked
from molecule_assets.defs.metadata import as_dagster_values
from molecule_assets.defs.pages import ALL_DOMAINS, Shown, overview_event
from molecule_assets.defs.placement import ASK_JOB_NAME, GENERATION, Placement
from molecule_assets.defs.release_input import RELEASES
from molecule_assets.defs.resource import BUILD, StoreHold
from molecule_assets.engine.stages.stage import Metadata, MetadataTable
from molecule_assets.graph import FILES
from molecule_assets.recipe.asking import Allowance, Caps
from molecule_assets.recipe.project import Project, load_project
from molecule_assets.release.reader import open_release
from molecule_assets.store.objects import Store

if TYPE_CHECKING:
    from molecule_assets.distilling.asking.result import AskResult

OnAsked = Callable[["AskResult"], None]
OPTIONS = {
    "max_cost": dg.Field(dg.Noneable(float), default_value=None, description="The most that this run may cost."),
    "max_requests": dg.Field(dg.Noneable(int), default_value=None, description="The most requests that it may send."),
}
STATES = ("answered", "failed", "waiting")
NOTHING_TO_ASK = "the recipe asks no teacher"


def generation_asset(placement: Placement, on_asked: OnAsked | None) -> dg.AssetsDefinition:
    files = [placement.key(files.name) for files in FILES if files.kind != "speech"]

    @dg.asset(
        key=placement.key(GENERATION),
        group_name=placement.name("text"),
        description=f"Teachers' replies, in `data/answers/`. Asks in `{ASK_JOB_NAME}`, or under a budget in `[ask]`.",
        deps=[*files, *placement.writers()],
        partitions_def=placement.partitions(),
        config_schema=OPTIONS,
        backfill_policy=dg.BackfillPolicy.single_run(),
        required_resource_keys={placement.name(BUILD)},
        io_manager_key=placement.name(RELEASES),
    )
    def asset(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[Any]]:
        shown = run_step(context)
        yield shown.result
        if shown.overview:
            context.log_event(shown.overview)

    def run_step(context: dg.AssetExecutionContext) -> Shown:
        is_attended = context.job_name == placement.name(ASK_JOB_NAME)
        with plain_failures(placement, context):
            project = checked(load_project(placement.project.root))
            domains = chosen_domains(context, placement.project, project)
            skipped = why_nothing_is_sent(project, is_attended=is_attended)
            if skipped:
                return Shown(
                    dg.MaterializeResult(metadata=as_dagster_values({"skipped": skipped} | _asked_so_far(project)))
                )
            with naming_the_domain(project, domains):
                result = _ask(context, getattr(context.resources, placement.name(BUILD)), project, domains, is_attended)
        if result is None:
            return Shown(dg.MaterializeResult(metadata={"skipped": "another run is asking"}))
        (on_asked or (lambda asked: context.log.info(asked.in_words())))(result)
        for domain in domains:
            page = _of_the_run(result) | _of_a_domain(result, domain)
            context.add_asset_metadata(as_dagster_values(page), partition_key=domain)
        first = result.tallies[0].domain if result.tallies else domains[0]
        page = _of_the_run(result) | {ALL_DOMAINS: _all_domains(result)} | _of_a_domain(result, first)
        version = dg.DataVersion(context.run.run_id)
        return Shown(dg.MaterializeResult(data_version=version), overview_event(context, first, page, version))

    return asset


def why_nothing_is_sent(project: Project, *, is_attended: bool) -> str | None:
    if not project.recipe.asks:
        return NOTHING_TO_ASK
    if not is_attended and not project.recipe.ask.is_set:
        return f"[ask] sets no budget. To ask now, launch the job {ASK_JOB_NAME}"
    return None


def _ask(
    context: dg.AssetExecutionContext, hold: StoreHold, project: Project, domains: list[str], is_attended: bool
) -> "AskResult | None":
    from molecule_assets.distilling.asking.rounds import AskRun  # aiohttp takes a fifth of a second

    config = context.op_execution_context.op_config
    caps = Caps.of(config["max_cost"], config["max_requests"])
    hold.let_go()
    run = AskRun(project, domains, caps, lambda: hold.for_a_while(context), hold.reporter_for(context))
    as_the_asker = close_abandoned_runs(context.instance, Store.of(project.root), context.run.run_id, "asking")
    result = run.send(is_attended=is_attended, while_asking=as_the_asker)
    if result and is_attended:
        hold.allowance = Allowance(caps.after(result.requests, result.cost))
        return replace(result, scoring=hold.allowance)
    return result


def _of_a_domain(result: "AskResult", domain: str) -> Metadata:
    tallies = [tally for tally in result.tallies if tally.domain == domain]
    if not tallies:
        return {}
    return {"domain": domain, **{name: sum(getattr(tally, name) for tally in tallies) for name in STATES}}


def _all_domains(result: "AskResult") -> MetadataTable:
    from molecule_assets.distilling.asking.costs import noun_of, purpose_of

    return [
        {"domain": tally.domain, "teacher": tally.teacher, "for": purpose_of(tally), "counts": f"{noun_of(tally)}s"}
        | {name.replace("_", " "): getattr(tally, name) for name in (*STATES, "left_out")}
        for tally in result.tallies
    ]


def _of_the_run(result: "AskResult") -> Metadata:
    metadata: Metadata = {
        "run_cost": result.cost,
        "run_requests": result.requests,
        "run_tokens_in": result.totals.input_tokens,
        "run_tokens_out": result.totals.output_tokens,
    }
    if result.totals.is_capped:
        metadata["stopped"] = "At its limit on cost or requests. A later run goes on from there."
    if result.totals.failures:
        metadata["first_failure"] = str(result.totals.first_failure)
    if result.most_requests:
        metadata["still_wanted"] = result.plan
    return metadata


def _asked_so_far(project: Project) -> Metadata:
    """What the current release's answers have cost, so that a run that asks nothing does not hide it."""
    rows: list[dict[str, object]] = []
    with suppress(MoleculeError, OSError), open_release(project.root) as release:
        for domain, entry in release.contents.domains.items():
            rows += [
                {"domain": domain, "teacher": name, "answers": teacher.answers, "cost": teacher.cost}
                | {"tokens in": teacher.input_tokens, "tokens out": teacher.output_tokens}
                for name, teacher in entry.teachers.items()
                if teacher.input_tokens
            ]
    return {"asked_so_far": rows} if rows else {}
