"""For the `datasets` library: Parquet for `load_dataset`, and Arrow for `load_from_disk`."""

import json
from collections.abc import Callable, Iterator
from functools import partial

import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from molecule_assets.exports.prompts import BUILD_AGAIN, Prompts, lists_its_prompts, prompt_batches
from molecule_assets.exports.request import SPLIT_NAMES, ExportRequest
from molecule_assets.exports.rows import batches, message_batches, table_names
from molecule_assets.recipe.project import RECIPE_FILE
from molecule_assets.release.card import data_card
from molecule_assets.release.manifest import BIN, CARD_FILE, PREFERENCE, SPLITS, Split
from molecule_assets.store.digests import key_of

ARROW_FILE = "data-00000-of-00001.arrow"
PART_BYTES = 500_000_000  # as the datasets library cuts its own
COLUMNS_VERSION = 4  # raise it when the columns change, so that `datasets` does not answer from its cache


def write_parquet(request: ExportRequest) -> None:
    """Write Parquet files for each table and split, and a data card that makes each table a configuration.

    So `load_dataset(folder, "text")` works. `datasets` caches a folder's rows by its name and its configurations, so
    each description names what it holds.
    """
    description = f"Release {request.release.id}, columns version {COLUMNS_VERSION}"
    configs: list[dict[str, object]] = []
    for table, rows_of in _parquet_tables(request).items():
        files = []
        for split, name in SPLIT_NAMES.items():
            path = _write_in_parts(request, f"{table}/{name}", rows_of(split))
            if path:
                files.append({"split": name, "path": path})
        if files:
            configs.append(
                {"config_name": table, "description": description, "data_files": files, "default": not configs}
            )
    release = request.release
    request.draft.write(CARD_FILE, data_card(release.contents, configs))
    if RECIPE_FILE in release.contents.files:
        recipe = (release.path / RECIPE_FILE).read_bytes()
        request.draft.write(RECIPE_FILE, recipe.replace(b'\n[release]\nlayout = "segments"\n', b""))  # it has no layout


def _write_in_parts(request: ExportRequest, stem: str, rows: Iterator[pa.RecordBatch]) -> str | None:
    """Return the file's name, or a glob for several, or None if there is no row.

    Of several none has the name that one would, so that nobody takes a part for the whole.
    """
    count = 0
    while (first := next(rows, None)) is not None:
        with (
            request.draft.open(f"{stem}-{count}") as file,
            ParquetWriter(pa.PythonFile(file, "w"), first.schema) as writer,
        ):
            writer.write_batch(first)
            while file.size < PART_BYTES and (batch := next(rows, None)) is not None:
                writer.write_batch(batch)
        count += 1
    for number in range(count):
        ending = f"-{number:05}-of-{count:05}" if count > 1 else ""
        request.draft.rename(f"{stem}-{number}", f"{stem}{ending}.parquet")
    return f"{stem}-*.parquet" if count > 1 else f"{stem}.parquet" if count else None


def _parquet_tables(request: ExportRequest) -> dict[str, Callable[[Split], Iterator[pa.RecordBatch]]]:
    """What gives each table's rows for a split."""
    release = request.release
    tables: dict[str, Callable[[Split], Iterator[pa.RecordBatch]]] = {
        table: partial(_parquet_rows, request, table) for table in [*table_names(release), "messages"]
    }
    if "prompts" in tables:
        request.notes.append("The config prompts holds your kind of shard. Rename that, to get the prompts for RL too.")
    elif lists_its_prompts(release):
        prompts = Prompts(release)
        tables["prompts"] = lambda split: prompt_batches(release, prompts.of(split))
    else:
        request.notes.append(f"There is no config prompts, since this release {BUILD_AGAIN}")
    return tables


def _parquet_rows(request: ExportRequest, table: str, split: Split) -> Iterator[pa.RecordBatch]:
    if table in ("messages", PREFERENCE):
        return message_batches(request.release, BIN if table == "messages" else PREFERENCE, split, request.notes)
    return batches(request.release, table, split)


def write_datasets(request: ExportRequest) -> None:
    """One DatasetDict of tokenized rows: train and validation, then sft_train and so on."""
    names = []
    for table in table_names(request.release):
        if table == "text":
            continue
        for split in SPLITS:
            name = f"{table}_{SPLIT_NAMES[split]}".removeprefix("tokens_")
            if write_table(request, f"{name}/{ARROW_FILE}", batches(request.release, table, split), pa.ipc.new_stream):
                _describe_dataset(request, name)
                names.append(name)
    request.draft.write("dataset_dict.json", json.dumps({"splits": names}).encode())


def _describe_dataset(request: ExportRequest, name: str) -> None:
    """Write the two files that `load_from_disk` expects beside a dataset's Arrow file."""
    state: dict[str, object] = {
        "_data_files": [{"filename": ARROW_FILE}],
        "_fingerprint": key_of(request.release.id, name, COLUMNS_VERSION),
        "_split": name,
        "_format_columns": None,
        "_format_kwargs": {},
        "_format_type": None,
        "_output_all_columns": False,
    }
    request.draft.write(f"{name}/state.json", json.dumps(state).encode())
    request.draft.write(f"{name}/dataset_info.json", b"{}")


def write_table(
    request: ExportRequest,
    name: str,
    rows: Iterator[pa.RecordBatch],
    open_writer: Callable[..., ParquetWriter] = ParquetWriter,
) -> bool:
    """Write `rows` as one file, and return whether there were any. `datasets` refuses an empty split."""
    first = next(rows, None)
    if first is None:
        return False
    with request.draft.open(name) as file, open_writer(pa.PythonFile(file, "w"), first.schema) as writer:
        writer.write_batch(first)
        for batch in rows:
            writer.write_batch(batch)
    return True
