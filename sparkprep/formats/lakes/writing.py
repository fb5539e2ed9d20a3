"""Rows as a new version of a table in a folder, without Spark. One commit holds them and the table's properties."""

from __future__ import annotations

import json
import uuid
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from sparkprep.errors import DatasetError
from sparkprep.formats.files.listing import names_in
from sparkprep.formats.lakes.history import delta_log, iceberg_metadata
from sparkprep.formats.lakes.libraries import Refused, reached
from sparkprep.storage import Location

FINGERPRINT = "sparkprep.fingerprint"
_PLAIN = {"appendOnly", "invariants", "timestampNtz"}  # Delta's features that ask nothing of an overwrite.


def check_replaceable(table: object, properties: Mapping[str, str], overwrite: bool) -> None:
    if FINGERPRINT not in properties:
        raise DatasetError(
            f"{table} is not an earlier export in this format, so it is left alone. Name a new table."
        )
    if not overwrite:
        raise DatasetError(f"{table} holds an earlier export. Pass --overwrite (overwrite=True).")


def write_delta(
    root: Location, rows: pa.RecordBatchReader, properties: dict[str, str], overwrite: bool
) -> None:
    """`deltalake` refuses properties that it does not know. So it writes a draft, whose commit becomes the table's."""
    from deltalake import DeltaTable, write_deltalake

    url, settings = reached("delta", root)
    old = DeltaTable(url, storage_options=settings) if names_in(root / "_delta_log") else None
    if root.files():
        check_replaceable(root, old.metadata().configuration if old else {}, overwrite)
    folder = f"data-{uuid.uuid4().hex[:12]}"
    draft, version = root / folder, old.version() + 1 if old else 0
    try:
        write_deltalake(f"{url}/{folder}", rows, storage_options=settings)
        lines = (draft / delta_log(-1, 0)[0]).read().to_pybytes().splitlines()
        (draft / "_delta_log").delete(folder=True)
        actions = [json.loads(line) for line in lines]
        for action in actions:
            if "add" in action:
                action["add"]["path"] = f"{folder}/{action['add']['path']}"
            if "metaData" in action:
                action["metaData"]["configuration"] = properties
        text = "\n".join(map(json.dumps, _replacing(old, actions) if old else actions))
        _commit(root / delta_log(version - 1, version)[0], text)
    except BaseException:
        draft.delete(folder=True)
        raise


def _replacing(old: Any, actions: list[Any]) -> list[Any]:
    """A new table's first commit, as the next one of the table `old`."""
    protocol, metadata = old.protocol(), old.metadata()
    if protocol.min_writer_version not in (1, 2, 7) or set(protocol.writer_features or ()) - _PLAIN:
        raise Refused("only Spark knows the features that it was given since")
    by_kind = {kind: action for each in actions for kind, action in each.items()}
    by_kind["commitInfo"]["operationParameters"]["mode"] = "Overwrite"
    by_kind["metaData"]["id"] = str(metadata.id)
    by_kind["metaData"]["configuration"] = metadata.configuration | by_kind["metaData"]["configuration"]
    if by_kind["protocol"]["minWriterVersion"] <= protocol.min_writer_version:
        actions = [each for each in actions if "protocol" not in each]
    removal = {"dataChange": True, "deletionTimestamp": by_kind["commitInfo"]["timestamp"]}
    paths = pa.table(old.get_add_actions())["path"].to_pylist()
    return actions + [{"remove": {"path": path} | removal} for path in paths]


def write_iceberg(
    root: Location, rows: pa.RecordBatchReader, properties: dict[str, str], overwrite: bool
) -> None:
    """The folder is laid out as by a catalog of the type `hadoop`, so it needs no catalog to be read."""
    from pyiceberg.catalog.noop import NoopCatalog
    from pyiceberg.io import load_file_io
    from pyiceberg.partitioning import PartitionSpec
    from pyiceberg.schema import Schema
    from pyiceberg.table import StaticTable
    from pyiceberg.table.metadata import new_table_metadata
    from pyiceberg.table.sorting import SortOrder

    url, settings = reached("iceberg", root)
    names, version = names_in(root / "metadata"), 1
    if any(name.endswith(".metadata.json") for name in names):
        newest = iceberg_metadata(root, names)
        version += int(newest.removeprefix("metadata/v").partition(".")[0])
        table = StaticTable.from_metadata(f"{url}/{newest}", settings)
        check_replaceable(root, table.properties, overwrite)
    else:
        if root.files():
            check_replaceable(root, {}, overwrite)
        first = new_table_metadata(Schema(), PartitionSpec(), SortOrder(), url, {})
        table = StaticTable(("export",), first, url, load_file_io(settings, url), NoopCatalog("none"))
    change = table.transaction()
    with change.update_schema() as columns:  # A column's type may be another than in the earlier export.
        for column in table.schema().fields:
            columns.delete_column((column.name,))
    with change.update_schema() as columns:
        columns.union_by_name(rows.schema)
    try:
        (change.overwrite if table.current_snapshot() else change.append)(rows)
    except BaseException:
        if version == 1:  # Its files would keep the next try out of the folder.
            root.delete(folder=True)
        raise
    change.set_properties(properties)
    _commit(root / f"metadata/v{version}.metadata.json", change.table_metadata.model_dump_json())
    (root / "metadata/version-hint.text").write(str(version).encode())


def _commit(file: Location, text: str) -> None:
    if file.exists():
        raise DatasetError(f"Another writer made {file} during the export. Run it again.")
    file.write(text.encode())
