"""Every command and flag. They are public: add to them, but never rename one."""

import os
import re
from argparse import ArgumentParser, ArgumentTypeError

MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def index(text: str) -> int:
    digits = text.replace(",", "")
    if not digits.isdecimal() or len(digits) > 15:
        raise ArgumentTypeError(f"{text} is not a whole number, 0 or more")
    return int(digits)


def phase(text: str) -> tuple[int, dict[str, float]]:
    position, _, rest = text.partition(":")
    return positive(position), weights(rest)


def token_count(text: str) -> int:
    match = re.fullmatch(r"(\d[\d_]*\.?\d*(?:e\d\d?)?)([kmbt]?)", text.lower().replace(",", ""))
    if not match:
        raise ArgumentTypeError(f"{text} is not a number of tokens, such as 500000, 20M or 1.5B")
    number, suffix = match.groups()
    return positive(str(round(float(number) * MULTIPLIERS[suffix])))


def weights(text: str) -> dict[str, float]:
    pairs = [pair.split("=") for pair in text.split(",")]
    try:
        return {name.strip(): float(weight) for name, weight in pairs}
    except ValueError:
        raise ArgumentTypeError(f"{text} is not a list of weights, such as math=2,code=1") from None


def parser() -> ArgumentParser:
    """The parser of the command line. Each command sets `handler` to the `module:function` in cli/ that runs it."""
    top = ArgumentParser(prog="molecule-assets", description="Corpora and teacher output to training-ready tokens.")
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, handler: str, summary: str, *, reads_release: bool = False) -> ArgumentParser:
        sub = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
        )
        sub.set_defaults(handler=handler)
        what = "the project's folder, or a release's" if reads_release else "the project's folder"
        default = os.environ.get("MOLECULE_PROJECT") or "."
        sub.add_argument("project", nargs="?", default=default, metavar="PROJECT", help=f"{what} (default: {default})")
        if reads_release:
            sub.add_argument("--release", metavar="ID", help="a release's id, or its start (default: the current one)")
        return sub

    init = command("init", "init:init", "write a commented recipe and the data folders")
    init.add_argument("--sample", action="store_true", help="add the starter corpus")

    build = command("build", "build:build", "rebuild what has changed, and release it")
    build.add_argument("--workers", type=positive, metavar="N", help="worker processes (default: one for each core)")
    build.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, such as tcp://127.0.0.1:8786")
    build.add_argument("--retrain-tokenizer", action="store_true", help="train a new tokenizer, which changes the ids")
    build.add_argument("--refit-codec", action="store_true", help="fit a new speech codebook, which changes the codes")
    build.add_argument("--repair", action="store_true", help="rehash everything, and rebuild what is damaged")

    ask = command("ask", "ask:ask", "ask the teachers what the journal lacks, and then build")
    ask.add_argument("--dry-run", action="store_true", help="show the requests, tokens and most cost, and send nothing")
    ask.add_argument("--max-cost", type=float, metavar="X", help="spend no more than this, in the unit of price")
    ask.add_argument("--max-requests", type=index, metavar="N", help="send no more requests than this")
    ask.add_argument("--write-batch", metavar="DIR", help="write the requests as OpenAI batch files, and send nothing")
    ask.add_argument("--workers", type=positive, metavar="N", help="worker processes (default: one for each core)")

    summary = "show how a file would be read, without building"
    preview = commands.add_parser("preview", help=summary, description=f"S{summary[1:]}.", allow_abbrev=False)
    preview.set_defaults(handler="preview:preview")
    preview.add_argument("file", metavar="FILE", help="a path, or one file's URL")
    preview.add_argument(
        "project", nargs="?", metavar="PROJECT", help="whose recipe to follow (default: the project that holds FILE)"
    )
    preview.add_argument("--limit", type=positive, default=3, metavar="N", help="how many records (default: 3)")

    ui = command("ui", "ui:ui", "serve the Dagster UI and daemon on 127.0.0.1")
    ui.add_argument("--port", type=positive, default=3000, help="(default: 3000)")

    command("verify", "upkeep:verify", "recheck every digest and count of a release", reads_release=True)

    pin = command("pin", "upkeep:pin", "keep a release whatever gc is told")
    pin.add_argument("--release", metavar="ID", help="a release's id, or its start (default: the current one)")
    pin.add_argument("--remove", action="store_true", help="unpin it")

    gc = command("gc", "upkeep:gc", "free what nothing needs")
    gc.add_argument("--at", metavar="URL", help="a bucket or a folder that was pushed to, in place of the project")
    gc.add_argument("--keep", type=positive, metavar="N", help="releases to keep (default: the recipe's keep_releases)")
    gc.add_argument("--dry-run", action="store_true", help="say what would go, and remove nothing")

    push = command("push", "transfer:push", "copy a release to object storage or a folder", reads_release=True)
    push.add_argument("--to", metavar="URL", help="s3://, gs://, az:// or a folder (default: the recipe's push_to)")
    pull = command("pull", "transfer:pull", "copy a release into PROJECT, a folder that need not exist yet")
    pull.add_argument("--from", dest="origin", required=True, metavar="URL", help="where it was pushed to")
    pull.add_argument("--release", metavar="ID", help="a release's id, or its start (default: the current one)")
    pull.add_argument("--no-records", action="store_true", help="leave out records/, which no loader needs")
    for subparser in (push, pull):
        subparser.add_argument("--repair", action="store_true", help="trust no file that the other side has already")

    show = command("show", "show:show", "look inside a release", reads_release=True)
    show.add_argument("--domain", help="show this domain's files, drops and first documents")
    show.add_argument("--token", type=index, metavar="N", help="with --sft: the teacher's alternatives from token N on")
    show.add_argument("--split", choices=("train", "val"), default="train")
    show.add_argument("--limit", type=positive, default=3, metavar="N", help="how many documents (default: 3)")
    show.add_argument(
        "--sft",
        dest="kind",
        action="store_const",
        const="sft",
        help="show fine-tuning examples, with their labels marked",
    )
    show.add_argument("--speech", dest="kind", action="store_const", const="speech", help="show speech examples")
    show.add_argument("--audio", metavar="DIR", help="with --speech: write each as a WAV file, beside its transcript")
    show.add_argument("--preference", dest="kind", action="store_const", const="preference", help="show pairs")
    show.add_argument("--text", help="split this text with the release's tokenizer")

    plan = command("plan", "training:plan", "what a token budget takes from each domain", reads_release=True)
    plan.add_argument("--tokens", type=token_count, required=True, metavar="N", help="the budget, such as 2B")
    plan.add_argument("--seq-len", type=positive, default=1024, metavar="N", help="(default: 1024)")
    plan.add_argument("--max-epochs", type=float, metavar="N", help="find weights that repeat no domain more often")

    export = command("export", "training:export", "write a release in another trainer's layout", reads_release=True)
    formats = ("nanogpt", "megatron", "nanotron", "parquet", "datasets", "llamafactory", "verl")
    export.add_argument("--format", required=True, choices=formats)
    export.add_argument("--out", required=True, metavar="DIR")
    export.add_argument("--overwrite", action="store_true", help="replace DIR and all that it holds")
    export.add_argument("--tokens", type=token_count, metavar="N", help="for nanogpt, the size of train.bin")
    export.add_argument(
        "--weights", type=weights, metavar="D=W,...", help="for nanogpt, megatron and nanotron (default: the recipe's)"
    )

    trace = command("trace", "trace:trace", "from a token, row or step to its source line, or back", reads_release=True)
    start = trace.add_mutually_exclusive_group(required=True)
    start.add_argument("--offset", type=index, metavar="N", help="a token's offset in --domain's bin")
    start.add_argument("--sft", type=index, metavar="ROW", help="a row of SFTDataset, or of --domain's shard")
    start.add_argument("--speech", type=index, metavar="ROW", help="a row of SpeechDataset, or of --domain's shard")
    start.add_argument("--preference", type=index, metavar="ROW", help="a row of PreferenceDataset, or of a shard")
    start.add_argument("--step", type=index, metavar="N", help="a step of MixedTokenDataset's loader, from 0")
    start.add_argument("--position", type=index, metavar="N", help="the same by its first window, as a state has it")
    start.add_argument("--file", help="a source file, with --line")
    trace.add_argument("--line", type=positive, metavar="N")
    trace.add_argument("--domain")
    trace.add_argument("--split", choices=("train", "val"), default="train")
    trace.add_argument("--batch-size", type=positive, metavar="N", help="for each rank")
    trace.add_argument("--world-size", type=positive, default=1, metavar="N")
    trace.add_argument("--seq-len", type=positive, metavar="N")
    trace.add_argument("--seed", type=index, default=42, metavar="N", help="(default: 42)")
    trace.add_argument("--state", metavar="FILE", help="a loader's state as JSON, in place of its settings")
    trace.add_argument("--shift-labels", action="store_true")

    diff = command("diff", "inspect:diff", "what differs between two releases")
    diff.add_argument("--from", dest="before", metavar="ID", help="(default: the one before --to)")
    diff.add_argument("--to", dest="after", metavar="ID", help="(default: the current one)")
    diff.add_argument(
        "--limit", type=positive, metavar="N", help="records to name (default: 5 of each, or 1000 in JSON)"
    )

    report = command("report", "report:report", "write one HTML page about a release", reads_release=True)
    report.add_argument("--out", metavar="FILE", help="(default: report-<id>.html)")
    report.add_argument("--tokens", type=token_count, metavar="N", help="the run whose epochs it gives, such as 2B")

    releases = command("releases", "inspect:releases", "list the releases, oldest first")

    for subparser in (plan, trace):
        subparser.add_argument("--weights", type=weights, metavar="D=W,...", help="(default: the recipe's)")
        subparser.add_argument("--phase", type=phase, action="append", default=[], metavar="POSITION:D=W,...")
    for subparser in (preview, show, plan, trace, diff, report, releases):
        subparser.add_argument("--json", action="store_true", help="print JSON")
    return top
