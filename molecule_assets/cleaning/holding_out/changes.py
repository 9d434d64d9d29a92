"""What the other domains' records mean for some of a domain's own."""

from enum import IntEnum

import numpy as np

from molecule_assets.core.columns import pack_columns, unpack_columns
from molecule_assets.engine.exchange import Table, joined, take
from molecule_assets.engine.inputs import StoredFile
from molecule_assets.store.atomic import Draft
from molecule_assets.store.objects import Store


class Revision(IntEnum):
    """Of several for one record, the highest counts."""

    COPY = 0  # dropped, since an earlier domain has its text
    KEPT_FROM_VAL = 1  # dropped, since it matches a record that its hash put in validation, and cannot join that
    JOINS_VAL = 2
    MATCHES_VAL = 3  # dropped, since it matches a declared validation record
    MATCHES_TEST = 4  # dropped, and in no file of the release


NO_CHANGES: Table = {"record": np.empty(0, np.int64), "change": np.empty(0, np.uint8), "detail": np.empty(0, object)}


def write_changes(draft: Draft, name: str, changes: Table) -> None:
    draft.write(name, pack_columns({**changes, "detail": changes["detail"].tolist()}))


def read_changes(store: Store, files: list[StoredFile]) -> Table:
    """The changes in the order of their records. A record that is in several files has that of the first."""
    tables = [unpack_columns(file.read(store)) for file in files]
    typed = [{name: np.asarray(table[name], blank.dtype) for name, blank in NO_CHANGES.items()} for table in tables]
    changes = joined([NO_CHANGES, *typed])
    return take(changes, np.unique(changes["record"], return_index=True)[1])
