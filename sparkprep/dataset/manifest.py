"""`manifest.json`: what a dataset holds. Writing it is the commit."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

import pyarrow as pa

from sparkprep.accounting.ledger import Ledger
from sparkprep.accounting.profile import Profile
from sparkprep.assets.base import Asset
from sparkprep.dataset.pipeline_files import AssetStore, plan_steps
from sparkprep.display import html_block, html_table
from sparkprep.errors import DatasetError
from sparkprep.finding import Finding, Severity
from sparkprep.formats.seals import CHECKSUM, MARK, is_intact, seal
from sparkprep.kernels.base import Kernel, type_name
from sparkprep.kernels.column import Column
from sparkprep.storage import Location

FORMAT = 1
MANIFEST = "manifest.json"
DROPPED = "dropped"  # The folder of the dropped rows, if they were saved.
RECORD = "record"  # The folder of what --append needs to know of earlier runs.


@dataclass(frozen=True)
class Shard:
    """One Parquet file. Its pages carry their own CRCs, so a reader checks just the part that it reads."""

    path: str  # Relative to the dataset.
    rows: int
    bytes: int
    checksum: str  # Of the whole file, as `shards.checksum` gives it.
    footer_checksum: str  # Of the file's Parquet metadata, with the 8 bytes that follow it.


@dataclass(frozen=True)
class DataFile:
    """A file of a dataset's record: the input files of a run, or the keys or decisions of a corpus stage."""

    path: str
    bytes: int
    checksum: str
    holds: str = ""
    run: int = 0  # 0 for the run that made the dataset, 1 for the first that appended to it, and so on.


@dataclass(frozen=True)
class StoredSplit:
    rows: int
    shards: list[Shard]
    fingerprint: str
    ledger: Ledger
    profile: Profile = field(default_factory=Profile)


@dataclass(frozen=True)
class Manifest:
    columns: dict[str, Column]
    splits: dict[str, StoredSplit]
    plan: str | None = None  # The plan's path. None when the pipeline had stages that only Spark can run.
    task: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    reported: list[Finding] = field(default_factory=list)  # What the job's steps found.
    inputs: pa.Schema = field(default_factory=lambda: pa.schema([]))  # The columns that the plan was given.
    findings: dict[str, Any] = field(default_factory=dict)  # The job's facts, such as overlap of splits.
    dropped: list[Shard] = field(default_factory=list)
    record: list[DataFile] = field(default_factory=list)
    sealed: bool = field(default=True, compare=False)  # False if it was read from a file with no checksum.

    def __post_init__(self) -> None:
        # `findings["notes"]` follows `reported`, as `warnings` does.
        facts = {name: fact for name, fact in self.findings.items() if name != "notes"}
        if notes := self._messages("note"):
            facts["notes"] = notes
        object.__setattr__(self, "findings", facts)

    @property
    def warnings(self) -> list[str]:
        """The messages of the serious findings in `reported`."""
        return self._messages("serious")

    def _messages(self, severity: Severity) -> list[str]:
        return [finding.message for finding in self.reported if finding.severity == severity]

    @property
    def schema(self) -> pa.Schema:
        return pa.schema({name: column.type for name, column in self.columns.items()})

    def to_pandas(self) -> Any:
        """A row for each split: its samples, shards and bytes, and its ledger's totals."""
        import pandas as pd  # The loader and serving start faster without it.

        header, rows = self._by_split()
        return pd.DataFrame(rows, columns=header).set_index("split")

    def __repr__(self) -> str:
        task = f"task={self.task!r}, " if self.task else ""
        rows = {name: split.rows for name, split in self.splits.items()}
        return f"Manifest({task}splits={rows}, columns={list(self.columns)})"

    def _repr_html_(self) -> str:
        columns = [
            [name, type_name(c.type), c.role, c.width, None if c.vocabulary is None else len(c.vocabulary)]
            for name, c in self.columns.items()
        ]
        return html_block(
            "Manifest",
            f"of a {self.task} dataset" if self.task else "of a dataset",
            html_table(*self._by_split()),
            html_table(["column", "type", "role", "width", "vocabulary"], columns),
            html_table(["warning"], [[each] for each in self.warnings]) if self.warnings else "",
        )

    def _by_split(self) -> tuple[list[str], list[list[Any]]]:
        totals = ["rows_read", "rows_kept", "tokens_read", "tokens_kept", "tokens_unknown"]
        return ["split", "samples", "shards", "bytes", *totals], [
            [
                name,
                s.rows,
                len(s.shards),
                sum(shard.bytes for shard in s.shards),
                *(s.ledger.shown(t) for t in totals),
            ]
            for name, s in self.splits.items()
        ]

    def to_bytes(self) -> bytes:
        data = {
            "format": FORMAT,
            "versions": self.versions,
            "task": self.task,
            "options": self.options,
            "plan": self.plan,
            "columns": {name: _describe(column) for name, column in self.columns.items()},
            "arrow_schema": _encode(self.schema),
            "input_schema": _encode(self.inputs),
            "findings": self.findings,
            "warnings": self.warnings,
            "reported": [finding._asdict() for finding in self.reported],
            "splits": {name: _describe_split(split) for name, split in self.splits.items()},
        }
        if self.dropped:
            data[DROPPED] = [asdict(shard) for shard in self.dropped]
        if self.record:
            data[RECORD] = [asdict(file) for file in self.record]
        # A tally's pairs stay on a line each.
        return re.sub(r"\[\n +(.*),\n +(\d+)\n +\]", r"[\1, \2]", json.dumps(seal(data), indent=1)).encode()


def unclassified(warnings: Iterable[str], notes: Iterable[str] = ()) -> list[Finding]:
    """Findings of which only the message is known, as releases before 0.2 stored them."""
    serious = [Finding("unclassified", "serious", message) for message in warnings]
    return serious + [Finding("unclassified", "note", message) for message in notes]


def check_not_overwritten(root: Location, path: str) -> None:
    """For a reader that misses a file which its manifest lists."""
    with suppress(OSError):
        if path.encode() not in (root / MANIFEST).read().to_pybytes():
            raise DatasetError(f"{root} was overwritten after it was opened. Open it again.") from None


def read_manifest(root: Location, assets: AssetStore | None = None) -> Manifest:
    """Read a dataset's manifest, with the vocabularies and vectors of its columns."""
    file = root / MANIFEST
    if not file.exists():
        why = (
            f"it has no {MANIFEST}, so no run finished there" if root.exists() else "there is no such folder"
        )
        raise DatasetError(f"{root} is not a dataset: {why}.")
    try:
        data = json.loads(file.read().to_pybytes())
        if data["format"] > FORMAT:
            raise DatasetError(f"{root} has format {data['format']}, newer than {FORMAT}. Upgrade sparkprep.")
        if not is_intact(data):
            raise DatasetError(
                f"{file} was altered: its checksum is wrong or missing. Copy or write the dataset again."
            )
        return _parse(data, root, AssetStore(root) if assets is None else assets)
    except DatasetError:
        check_not_overwritten(root, data.get(CHECKSUM, ""))
        raise
    except (ValueError, KeyError, TypeError, AttributeError, OSError) as error:
        raise DatasetError(f"{file} is damaged or not sparkprep's ({error!r}).") from None


def read_pipeline(root: Location) -> tuple[Manifest, list[Kernel]]:
    """A dataset's manifest and the steps of its plan."""
    assets = AssetStore(root)
    manifest = read_manifest(root, assets)
    if manifest.plan is None:
        raise DatasetError(
            f"{root} was written by a pipeline with stages that are not sparkprep's, so it holds no plan. "
            "Keep that pipeline with model.save, and run it in Spark."
        )
    try:
        return manifest, plan_steps(root, manifest.plan, assets)
    except DatasetError:
        check_not_overwritten(root, manifest.plan)
        raise


def _parse(data: dict[str, Any], root: Location, assets: AssetStore) -> Manifest:
    schema = _decode(data["arrow_schema"])
    columns = {}
    for name, facts in data["columns"].items():
        loaded = {key: assets[facts[key]] for key in ("vocabulary", "vectors") if key in facts}
        columns[name] = Column(**{**facts, **loaded, "type": schema.field(name).type})
    splits = {
        name: StoredSplit(
            split["rows"],
            [Shard(**shard) for shard in split["shards"]],
            split["fingerprint"],
            Ledger.from_dict(split["ledger"] | split.get("characters", {})),
            Profile.from_dict(split["profile"]),
        )
        for name, split in data["splits"].items()
    }
    dropped = [Shard(**shard) for shard in data.get(DROPPED, ())]
    paths = [
        shard.path for shards in (dropped, *(split.shards for split in splits.values())) for shard in shards
    ]
    record = [DataFile(**file) for file in data.get(RECORD, ())]
    for path in [*paths, *(file.path for file in record), data["plan"] or ""]:
        if path.startswith("/") or ".." in path.split("/"):
            raise DatasetError(f"{root} names a file outside itself: {path!r}. Write the dataset again.")
    plain = {key: data[key] for key in ("plan", "task", "options", "findings")}
    if "reported" in data:
        plain["reported"] = [Finding(*(each[key] for key in Finding._fields)) for each in data["reported"]]
    else:
        plain["reported"] = unclassified(data["warnings"], data["findings"].get("notes", ()))
    plain["versions"] = {name: version for name, version in data["versions"].items() if name != MARK}
    plain["sealed"] = CHECKSUM in data
    return Manifest(
        columns, splits, inputs=_decode(data["input_schema"]), dropped=dropped, record=record, **plain
    )


def _encode(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def _decode(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


def _describe_split(split: StoredSplit) -> dict[str, Any]:
    facts = asdict(replace(split, profile=Profile())) | {"profile": split.profile.to_dict()}
    # These are stored outside the ledger, because older releases refuse a ledger with unknown keys.
    characters = [name for name in facts["ledger"] if name.startswith("characters_")]
    return facts | {"characters": {name: facts["ledger"].pop(name) for name in characters}}


def _describe(column: Column) -> dict[str, Any]:
    facts = {f.name: getattr(column, f.name) for f in fields(column)} | {"type": str(column.type)}
    return {
        key: fact.name if isinstance(fact, Asset) else fact for key, fact in facts.items() if fact is not None
    }
