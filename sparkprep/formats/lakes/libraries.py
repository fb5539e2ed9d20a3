"""Tables without Spark: the files of a version, as `deltalake` and `pyiceberg` list them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from sparkprep.errors import InputError, SparkPrepError
from sparkprep.formats.files.listing import parent
from sparkprep.formats.lakes.history import NotAppended, delta_additions, delta_log, iceberg_appends
from sparkprep.formats.lakes.rows import LakeFile, identity
from sparkprep.formats.tables import holds_variant
from sparkprep.storage import Location

LIBRARIES = {"delta": "deltalake", "iceberg": "pyiceberg"}  # The extras have the same names.
# The names of an S3 client's settings in pyarrow, and in each library.
_S3 = {
    "access_key": ("aws_access_key_id", "s3.access-key-id"),
    "secret_key": ("aws_secret_access_key", "s3.secret-access-key"),
    "session_token": ("aws_session_token", "s3.session-token"),
    "region": ("aws_region", "s3.region"),
    "endpoint_override": ("aws_endpoint_url", "s3.endpoint"),
}


class Refused(InputError):
    """Spark may still be able to. The message is a clause that says why the library is not."""


@contextmanager
def library(kind: str) -> Iterator[None]:
    """Wrap calls to a format's library. Neither has a class of its own for what it does not support."""
    name = LIBRARIES[kind]
    try:
        yield
    except ImportError:
        raise Refused(f"{name} is not installed (pip install 'sparkprep[{name}]')") from None
    except (SparkPrepError, NotAppended):
        raise
    except Exception as error:
        raise Refused(f"{name} refuses it ({' '.join(str(error).split())[:300]})") from None


def reached(kind: str, root: Location) -> tuple[str, dict[str, str]]:
    """The table's URL, and the settings with which the library reaches the same store as pyarrow does."""
    if root.is_local:
        return root.path, {}
    if getattr(root.filesystem, "type_name", None) != "s3":
        raise Refused(f"{LIBRARIES[kind]} is used only on local disks and on S3")
    given = root.filesystem.__reduce__()[1][0]
    if (host := given["endpoint_override"]) and "://" not in host:
        given["endpoint_override"] = f"{given['scheme']}://{host}"
    settings = {names[kind == "iceberg"]: given[key] for key, names in _S3.items() if given[key]}
    return f"s3://{root.path}", settings | ({"aws_allow_http": "true"} if kind == "delta" and host else {})


def _file(root: Location, url: str, size: int, **more: Any) -> LakeFile:
    """Most files lie below the table's root. Those of a shallow clone do not."""
    path = re.sub(r"^file:(//)?|^s3[an]?://", "", url)
    if path.startswith(f"{root.path}/") or (path == url and url[0] != "/"):
        name = path.removeprefix(f"{root.path}/")
        return LakeFile(root / name, name, size, **more)
    return LakeFile(Location(root.filesystem, path, url), re.sub(r"^\w+:(//[^/]*)?", "", url), size, **more)


class DeltaLibrary:
    def __init__(self, root: Location, asked: str | None) -> None:
        # The library resolves links in the paths that it gives.
        self.root = replace(root, path=os.path.realpath(root.path)) if root.is_local else root
        self.url = root.for_spark
        self._table = self._at(None if asked is None else int(asked))
        self.id, self.version = str(self._table.metadata().id), self._table.version()

    def _at(self, version: int | None) -> Any:
        from deltalake import DeltaTable

        url, settings = reached("delta", self.root)
        return DeltaTable(url, version, settings)

    def files(self, version: int, since: int | None) -> tuple[pa.Schema, list[LakeFile]]:
        table = self._table if version == self.version else self._at(version)
        if holds_variant(pa.struct(schema := pa.schema(table.schema().to_arrow()))):
            raise Refused("only Spark reads its VARIANT column")
        if since is None:
            return schema, self._of(table)
        commits = [self.root / name for name in delta_log(since, version)]
        if not commits[0].exists():
            raise NotAppended("its log no longer goes back that far")
        files, texts = [], (each.read().to_pybytes().decode() for each in commits)
        for at, added in delta_additions(since, texts).items():
            files += self._of(table if at == version else self._at(at), {unquote(a["path"]) for a in added})
        return schema, files

    def _of(self, table: Any, only: set[str] | None = None) -> list[LakeFile]:
        """`only` names files that were appended, and so have no deleted rows."""
        deleted = {}
        for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()) if only is None else ():
            for url, kept in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
                deleted[_file(self.root, unquote(url), 0).name] = np.flatnonzero(~np.asarray(kept.values))
        keys = {column.name: identity(column) for column in pa.schema(table.schema().to_arrow())}
        actions, files = pa.table(table.get_add_actions()), []
        names = {"path", "size_bytes", "partition", "deletion_vector"} & set(actions.column_names)
        for action in actions.select(list(names)).to_pylist():
            if only is None or unquote(action["path"]) in only:
                values = {keys[name]: value for name, value in (action.get("partition") or {}).items()}
                file = _file(self.root, unquote(action["path"]), action["size_bytes"], values=values)
                if action.get("deletion_vector"):
                    file = replace(file, deleted=deleted[file.name])
                files.append(file)
        return files


class IcebergLibrary:
    id = ""  # A snapshot's id is random, and so tells one table from another.

    def __init__(self, metadata: Location, asked: str | None) -> None:
        from pyiceberg.table import StaticTable

        self.root, self._asked = parent(parent(metadata)), asked
        table = self._table = StaticTable.from_metadata(*reached("iceberg", metadata))
        self.url, self.version = self.root.for_spark, table.metadata.current_snapshot_id
        self.snapshots = {
            each.snapshot_id: (each.parent_snapshot_id, each.summary.operation.value, each.summary)
            for each in table.snapshots()
            if each.summary
        }
        if asked is not None:
            self.version = table.refs()[asked].snapshot_id if asked in table.refs() else int(asked)

    def files(self, version: int, since: int | None) -> tuple[pa.Schema, list[LakeFile]]:
        from pyiceberg.io.pyarrow import _read_all_delete_files, schema_to_pyarrow

        table, scan = self._table, self._table.scan(snapshot_id=version)
        schema = table.schema() if self._asked is None else scan.projection()
        if any(schema.find_field(id_).initial_default is not None for id_ in schema.field_ids):
            raise Refused("only Spark fills in its columns' defaults")
        if any(each.names[1:] for each in table.name_mapping() or ()):
            raise Refused("only Spark finds the renamed columns of its imported files")
        if since is None:
            tasks = list(scan.plan_files())
        elif iceberg_appends(since, version, self.snapshots):
            added = table.incremental_append_scan().from_snapshot_id_exclusive(since)
            tasks = list(added.to_snapshot_id_inclusive(version).plan_files())
        else:
            tasks = []
        files, specs, deleted = [], table.specs(), _read_all_delete_files(table.io, tasks)
        for data in (task.file for task in tasks):
            if data.file_format.name != "PARQUET":
                raise Refused(f"only Spark reads its {data.file_format.name} files")
            fields = enumerate(specs[data.spec_id].fields)
            values = {
                b"%d" % f.source_id: data.partition[n] for n, f in fields if str(f.transform) == "identity"
            }
            gone = deleted.get(data.file_path)
            rows = np.unique(np.concatenate(gone)).astype(np.int64) if gone else None
            url = data.file_path if ":/" in data.file_path else os.path.abspath(data.file_path)
            files.append(_file(self.root, url, data.file_size_in_bytes, values=values, deleted=rows))
        return schema_to_pyarrow(schema), files
