"""A problem as a Dagster failure: without our stack, and with the job that mends it."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from molecule_assets.core.errors import MoleculeError, describe_os_error
from molecule_assets.core.redaction import without_credentials
from molecule_assets.defs.placement import (
    ASK_JOB_NAME,
    JOB_NAME,
    REFIT_JOB_NAME,
    REPAIR_JOB_NAME,
    RETRAIN_JOB_NAME,
    Placement,
)

MAY_PASS = "may_pass_by_itself"  # in a failure's metadata, where the sensor finds it
CHECK_FAILED = "DagsterAssetCheckFailedError"
IN_THE_UI = "\nIn the UI, "
JOB_OF_A_COMMAND = {  # a longer command stands before one that it starts with
    "molecule-assets build --retrain-tokenizer": RETRAIN_JOB_NAME,
    "molecule-assets build --refit-codec": REFIT_JOB_NAME,
    "molecule-assets build --repair": REPAIR_JOB_NAME,
    "molecule-assets build": JOB_NAME,
    "molecule-assets ask": ASK_JOB_NAME,
}
MISTAKES_IN_A_PATH = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)


@contextmanager
def plain_failures(placement: Placement, context: dg.AssetExecutionContext) -> Iterator[None]:
    try:
        yield
    except MoleculeError as error:
        message = "\n".join([str(error), *getattr(error, "__notes__", ())])
        raise _failure(placement, context, message, may_pass=error.may_pass) from None
    except OSError as error:
        may_pass = not isinstance(error, MISTAKES_IN_A_PATH)
        raise _failure(placement, context, describe_os_error(error), may_pass=may_pass) from None


def with_the_job(placement: Placement, message: str) -> str:
    """A message with the job for any command that it names."""
    for command, job in JOB_OF_A_COMMAND.items():
        if command in message:
            return f"{message}{IN_THE_UI}that command is the job {placement.name(job)}."
    return message


def without_the_job(message: str) -> str:
    return message.partition(IN_THE_UI)[0]


def _failure(placement: Placement, context: dg.AssetExecutionContext, message: str, *, may_pass: bool) -> dg.Failure:
    description = with_the_job(placement, message)
    if description == message:
        commands = {placement.name(job): command for command, job in JOB_OF_A_COMMAND.items()}
        job = context.job_name if context.job_name in commands else placement.job_name
        description += f"{IN_THE_UI}once that is mended, launch the job {job}. Or run: {commands[job]}"
    return dg.Failure(without_credentials(description), {MAY_PASS: may_pass}, allow_retries=may_pass)
