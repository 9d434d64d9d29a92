"""A release's data card, in the hub's format. All its figures are the manifest's, and users' text is in code spans."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from molecule_assets.core.errors import printable_name
from molecule_assets.recipe.project import RECIPE_FILE
from molecule_assets.release.manifest import BIN, PREFERENCE, Credit, Manifest
from molecule_assets.release.teachers import grouped
from molecule_assets.release.totals import totals_of

# The commonest of the ids that the hub knows. It refuses a card with any other, so those are given as "other".
HUB_LICENSE = re.compile(
    r"mit|apache-2\.0|bsd(-[23]-clause)?|[al]?gpl-3\.0|gpl-2\.0|mpl-2\.0|cc0-1\.0|cc-by(-nc)?(-sa|-nd)?-4\.0|"
    r"cc-by(-sa|-nc|-nc-sa)?-3\.0|cc-by-2\.0|odc-by|odbl|pddl|gfdl|unlicense|openrail|cdla-permissive-[12]\.0|unknown"
)
MOST_TEACHERS = 30
BENCHMARK = "benchmark"
LOADING_A_RELEASE = """Open this folder with molecule-assets, whose loaders take the result:

```python
from molecule_assets import open_release

release = open_release("path/to/this/folder")
tokens = {domain: release.tokens(domain, "train") for domain in release.domains}
```"""


def data_card(manifest: Manifest, configs: Sequence[dict[str, object]] = ()) -> bytes:
    """`configs` are those of a Parquet export, whose card this then is."""
    header = {
        "license": _hub_licenses(manifest),
        "tags": ["molecule-assets"],
        **({"configs": configs} if configs else {}),
    }
    sections = {
        "Sizes": _sizes(manifest),
        "Sources and licences": _sources(manifest),
        "Teachers": _teachers(manifest),
        "What was cleaned and checked": _cleaning(manifest),
        "Benchmarks kept out": _benchmarks(manifest),
        "Tokens": _tokens(manifest),
        "Loading it": _loading(configs),
    }
    parts = ["---\n" + "".join(f"{key}: {json.dumps(value)}\n" for key, value in header.items()) + "---"]
    parts += ["# Training data", "molecule-assets built this data, and wrote this card."]
    for heading, paragraphs in sections.items():
        if written := list(paragraphs):
            parts += [f"## {heading}", *written]
    return ("\n\n".join(parts) + "\n").encode()


def _hub_licenses(manifest: Manifest) -> list[str]:
    stated = {name.lower() for credit in _data_credits(manifest) for name in credit.licenses or ["unknown"]}
    return sorted({name if HUB_LICENSE.fullmatch(name) else "other" for name in stated}) or ["unknown"]


def _data_credits(manifest: Manifest) -> list[Credit]:
    return [credit for credit in manifest.credits if credit.kind != BENCHMARK]


def _sizes(manifest: Manifest) -> Iterator[str]:
    rows = [
        [_code(name), kind, f"{domain.weight:g}", *ledger.counts("train")[::-1], *ledger.counts("val")[::-1]]
        for name, domain in manifest.domains.items()
        for kind in manifest.shards
        if (ledger := domain.ledger(kind)).documents or ledger.val_documents
    ]
    yield _table(
        ["Domain", "Shard", "Weight", "Train rows", "Train tokens", "Validation rows", "Validation tokens"], rows
    )
    by_content = f", and {manifest.val_fraction * 100:g}% of the other records, chosen by their content"
    yield (
        f"A `{BIN}` holds every kept text record, for pretraining, and the other shards hold examples. Validation has "
        f"the files that are marked as such{by_content if manifest.val_fraction else ''}."
    )


def _sources(manifest: Manifest) -> Iterator[str]:
    credits = _data_credits(manifest)
    if not credits:
        yield "This release was built before licences were recorded, so no source has one on record."
        return
    rows = [
        [_code(credit.domain or ""), credit.kind, _code(credit.path), credit.files, credit.records, *_licensing(credit)]
        for credit in credits
    ]
    yield _table(["Domain", "Kind", "Source", "Files", "Records read", "Licence", "Origin"], rows)
    unlicensed = dict.fromkeys(_code(credit.path) for credit in credits if not credit.licenses)
    if unlicensed:
        yield f"**These sources have no licence on record:** {', '.join(unlicensed)}."


def _licensing(credit: Credit) -> list[str]:
    return [", ".join(map(_code, credit.licenses)) or "none on record", _code(credit.origin or "")]


def _teachers(manifest: Manifest) -> Iterator[str]:
    """One that was wholly filtered out is not named."""
    rows = [
        [
            _code(name),
            _code(teacher.rpartition("/")[2] if teacher.startswith("../") else teacher),
            entry.answers,
            entry.correct,
            entry.wrong,
            entry.kept,
        ]
        for name, domain in manifest.domains.items()
        for teacher, entry in grouped(domain.teachers).items()
        if entry.kept or (entry.wrong and domain.ledger(PREFERENCE).kept)
    ]
    if rows:
        yield _table(["Domain", "Teacher", "Answers", "Found right", "Found wrong", "Kept"], rows[:MOST_TEACHERS])
    if rows[MOST_TEACHERS:]:
        yield f"The release's manifest has {len(rows) - MOST_TEACHERS:,} more."
    if manifest.logprobs:
        form = manifest.logprobs.form
        stored = f"top {form.top_k}" if form.top_k else f"{form.draws} draws"
        yield f"Each scored token has the {stored} of {_code(manifest.logprobs.teacher)}."


def _cleaning(manifest: Manifest) -> Iterator[str]:
    rows = [
        [_code(name), kind, ledger.read, ledger.kept, _counts(ledger.dropped)]
        for name, domain in manifest.domains.items()
        for kind in manifest.shards
        if (ledger := domain.ledger(kind)).read
    ]
    totals = totals_of(manifest)
    yield f"Of {totals['read']:,} records read, {totals['kept']:,} are kept and {totals['dropped']:,} dropped."
    yield _table(["Domain", "Shard", "Read", "Kept", "Dropped, by reason"], rows)
    for name, domain in manifest.domains.items():
        if domain.verify:
            yield f"The answers in {_code(name)} were checked by {_code(domain.verify)}."
        if domain.rewritten:
            yield f"{domain.rewritten:,} records of {_code(name)} were rewritten: {_counts(domain.rewrites)}."
    if manifest.credits and not any(domain.verify for domain in manifest.domains.values()):
        yield "No answer was checked against a gold."
    if RECIPE_FILE in manifest.files:
        yield f"`{RECIPE_FILE}` has the settings, and shows which filters were on."


def _benchmarks(manifest: Manifest) -> Iterator[str]:
    credits = [credit for credit in manifest.credits if credit.kind == BENCHMARK]
    if credits:
        rows = [[_code(credit.path), credit.files, *_licensing(credit)] for credit in credits]
        yield "Records that overlap these were dropped."
        yield _table(["Benchmark", "Files", "Licence", "Origin"], rows)
    elif manifest.credits:
        yield "None was named, so the data has not been checked against any."


def _tokens(manifest: Manifest) -> Iterator[str]:
    yield (
        f"The tokenizer is in `tokenizer/`, and has {manifest.vocab_size:,} ids. A document ends with the id "
        f"{manifest.eos_id}. Conversations use the template {_code(manifest.sft.template)}."
    )
    if manifest.speech:
        yield (
            f"Speech was encoded with {_code(manifest.speech.codec.name)}, so a model needs "
            f"{manifest.speech.vocabulary.embedding_size:,} embeddings."
        )


def _loading(configs: Sequence[dict[str, object]]) -> Iterator[str]:
    if not configs:
        yield LOADING_A_RELEASE
        return
    names = [str(config["config_name"]) for config in configs]
    call = f'load_dataset("this folder, or its id on the hub", "{names[0]}", split="train")'
    yield f"```python\nfrom datasets import load_dataset\n\nrows = {call}\n```"
    yield f"The configs are {', '.join(map(_code, names))}."


def _counts(by_name: dict[str, int]) -> str:
    return ", ".join(f"{_code(name)} {count:,}" for name, count in Counter(by_name).most_common())


def _table(headings: list[str], rows: Sequence[Sequence[object]]) -> str:
    """A bar in a cell is escaped, since a table is cut into cells before its code spans are read."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else str(cell).replace("|", "\\|") for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *cells])


def _code(text: str) -> str:
    """The text on one line, in a span that nothing in it can close."""
    line = printable_name(" ".join(text.split())).replace("\\|", "\\ |")  # which would undo a table's escape
    if "`" not in line:
        return f"`{line}`" if line else ""
    fence = "`" * (1 + max(map(len, re.findall("`+", line))))
    return f"{fence} {line} {fence}"
