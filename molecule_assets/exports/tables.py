"""For the `datasets` library: Parquet for `load_dataset`, and Arrow for `load_from_disk`."""

import json
from collections.abc import Callable, Iterator

import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from molecule_assets.exports.request import SPLIT_NAMES, ExportRequest
from molecule_assets.exports.rows import batches, message_batches, table_names
from molecule_assets.release.manifest import BIN, PREFERENCE, SPLITS, Split
from molecule_assets.store.digests import key_of

ARROW_FILE = "data-00000-of-00001.arrow"
COLUMNS_VERSION = 3  # raise it when the columns change, so that `datasets` does not answer from its cache


def write_parquet(request: ExportRequest) -> None:
    """The README's front matter makes each table a configuration: `load_dataset(folder, "text")`.

    `datasets` caches a folder's rows by its name and its configurations, so each description names what it holds.
    """
    description = f"Release {request.release.id}, columns version {COLUMNS_VERSION}"
    configs: list[dict[str, object]] = []
    for table in [*table_names(request.release), "messages"]:
        files = [
            {"split": name, "path": path}
            for split, name in SPLIT_NAMES.items()
            if _write(request, path := f"{table}/{name}.parquet", _parquet_rows(request, table, split), ParquetWriter)
        ]
        if files:
            configs.append(
                {"config_name": table, "description": description, "data_files": files, "default": not configs}
            )
    request.draft.write(
        "README.md", f"---\nconfigs: {json.dumps(configs)}\n---\n\nRelease {request.release.id}.\n".encode()
    )


def _parquet_rows(request: ExportRequest, table: str, split: Split) -> Iterator[pa.RecordBatch]:
    if table in ("messages", PREFERENCE):
        return message_batches(request.release, BIN if table == "messages" else PREFERENCE, split, request.notes)
    return batches(request.release, table, split)


def write_datasets(request: ExportRequest) -> None:
    """One DatasetDict of tokenized rows: train and validation, then sft_train and so on."""
    names = []
    for table in table_names(request.release):
        for split in SPLITS if table != "text" else ():
            name = f"{table}_{SPLIT_NAMES[split]}".removeprefix("tokens_")
            if _write(
                request,
                f"{name}/{ARROW_FILE}",
                batches(request.release, table, split),
                pa.ipc.new_stream,
            ):
                formatting: dict[str, object] = {
                    "_format_columns": None,
                    "_format_kwargs": {},
                    "_format_type": None,
                    "_output_all_columns": False,
                }
                state = {
                    "_data_files": [{"filename": ARROW_FILE}],
                    "_fingerprint": key_of(request.release.id, name, COLUMNS_VERSION),
                    "_split": name,
                }
                request.draft.write(f"{name}/state.json", json.dumps(state | formatting).encode())
                request.draft.write(f"{name}/dataset_info.json", b"{}")
                names.append(name)
    request.draft.write("dataset_dict.json", json.dumps({"splits": names}).encode())


def _write(
    request: ExportRequest, name: str, rows: Iterator[pa.RecordBatch], open_writer: Callable[..., ParquetWriter]
) -> bool:
    """`datasets` refuses an empty split, so none is written."""
    if (first := next(rows, None)) is None:
        return False
    with request.draft.open(name) as file, open_writer(pa.PythonFile(file, "w"), first.schema) as writer:
        writer.write_batch(first)
        for batch in rows:
            writer.write_batch(batch)
    return True
