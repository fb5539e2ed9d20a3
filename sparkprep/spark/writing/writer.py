"""`write` and `audit`: a fitted pipeline's samples as a dataset, or only its ledger."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import pyarrow as pa
from pyarrow import fs

from sparkprep import __version__
from sparkprep.accounting.ledger import Ledger
from sparkprep.assets.base import Asset
from sparkprep.assets.vectors import Vectors
from sparkprep.dataset.asset_files import asset_path
from sparkprep.dataset.commit import Output, output_location
from sparkprep.dataset.manifest import Manifest, Shard, Split
from sparkprep.dataset.plan_files import plan_file
from sparkprep.dataset.staging import Staging
from sparkprep.errors import ParameterError
from sparkprep.kernels.base import type_name
from sparkprep.kernels.column import Column
from sparkprep.options import Rule
from sparkprep.spark.corpus.execution import Fused, Outcomes, execute
from sparkprep.spark.corpus.packing import Packing, is_packed, packing
from sparkprep.spark.corpus.parts import Data, parts_of
from sparkprep.spark.corpus.segments import Segment, segments
from sparkprep.spark.session.failures import plain_errors
from sparkprep.spark.writing.shard_merging import merge_small
from sparkprep.spark.writing.spark_writer import write_with_spark
from sparkprep.storage import Location, PathLike

log = logging.getLogger("sparkprep")


def audit(model: Any, data: Data) -> Any:
    """The `Ledger` that `write` would give, writing nothing. A dict of DataFrames gives a dict of ledgers."""
    found = segments(model, parts_of(data), None)
    whole = [(part, replace(plan, columns={})) for part, plan in found[-1].work]
    outcomes = _with_earlier(found, Packing(whole).outcomes if is_packed(whole) else execute(whole, None))
    ledgers: dict[str, Ledger] = {split: outcome.ledger for split, outcome in outcomes.items()}
    return ledgers if isinstance(data, Mapping | list) else ledgers["train"]


def write(
    model: Any,
    data: Data,
    path: PathLike | Location,
    columns: Sequence[str] | None = None,
    *,
    overwrite: bool = False,
    writer: str = "arrow",
    vectors: Mapping[str, Vectors] | None = None,
    filesystem: fs.FileSystem | None = None,
) -> Manifest:
    """Run a fitted pipeline, fused, and write its samples as a dataset. A failed run changes nothing.

    Args:
        data: A DataFrame, which becomes the split "train", or a dict of them by split.
        path: A folder, or a URI that pyarrow opens; with `filesystem`, a path within that file system.
        columns: What to store. By default every column, words and all, which is much slower.
        overwrite: Replace a dataset. A folder that holds anything else is always refused.
        writer: "arrow" has the executors write through pyarrow; "spark" uses Spark's writer.
        vectors: Pretrained vectors to store for columns of ids, for the loader's `embed`.
    """
    job = Job(model, data, columns, writer, vectors)
    with Output(output_location(path, filesystem), overwrite) as output:
        return output.commit(job.run(output), job.files)


class Job:
    """A write, checked and ready. `files` are the pipeline's, by their paths: of `saved`, or else `model`."""

    def __init__(
        self,
        model: Any,
        data: Data,
        columns: Sequence[str] | None,
        writer: str = "arrow",
        vectors: Mapping[str, Vectors] | None = None,
        saved: Sequence[Any] | None = None,
    ) -> None:
        self._writer = Rule(str, one_of=("arrow", "spark")).check("write: writer", writer)
        if not (columns := Rule(list[str] | None).check("write: columns", columns)) and columns is not None:
            raise ParameterError("write: columns is empty. Name what to store.")
        self._segments = segments(model, parts_of(data), columns)
        self._work = self._segments[-1].work
        self._columns = _stored(self._segments[-1], vectors or {})
        self.files: dict[str, bytes | pa.Buffer] = {}
        self._plan = None
        assets: list[Asset] = [
            asset for c in self._columns.values() for asset in (c.vocabulary, c.vectors) if asset is not None
        ]
        if len(self._segments) == 1:
            steps = self._segments[0].steps if saved is None else [stage.step() for stage in saved]
            self._plan, self.files[self._plan], own = plan_file(steps)
            assets += own
        self.files |= {asset_path(asset.name): asset.data for asset in assets}

    def run(self, output: Output) -> Manifest:
        """Stage the shards, and give the manifest to commit."""
        log.info("Writing")
        try:
            outcomes = _with_earlier(self._segments, self._stage(output.staging))
        except Exception:
            self._check_inputs()
            raise
        self._check_inputs()
        return self._manifest(outcomes)

    def preview(self, rows: int) -> tuple[Manifest, pa.Table]:
        """The manifest that a write would give, less its shards, and the first samples."""
        with self._running() as run, plain_errors():
            manifest = self._manifest(run.execute(None))
            first = run.frame(self._work[0][0].splits[0]).take(rows)
        return manifest, pa.Table.from_pylist([row.asDict(True) for row in first], manifest.schema)

    def _manifest(self, outcomes: Outcomes) -> Manifest:
        splits = {
            name: Split(
                o.rows, [Shard(**shard) for shard in o.shards], f"{o.fingerprint:016x}", o.ledger, o.profile
            )
            for name, o in outcomes.items()
        }
        part, plan = self._work[0]
        versions = {"sparkprep": __version__, "spark": part.source.frame.sparkSession.version}
        return Manifest(
            self._columns,
            splits,
            self._plan,
            versions=versions | {name: version(name) for name in ("pyarrow", "numpy")},
            warnings=list(
                dict.fromkeys(each for part, _ in self._segments[0].work for each in part.source.warnings)
            ),
            inputs=pa.schema({name: plan.given[name].type for name in plan.inputs}),
        )

    def _stage(self, target: Staging) -> Outcomes:
        plans = {split: plan for part, plan in self._work for split in part.splits}
        with self._running() as run:
            if self._writer == "spark":
                frames = {split: run.frame(split) for split in plans}
                return write_with_spark(frames, plans, run.execute(None), target)
            outcomes = run.execute(target)
        schemas = {split: plan.schema for split, plan in plans.items()}
        merge_small(self._work[0][0].source.frame.sparkSession, outcomes, schemas, target)
        return outcomes

    def _check_inputs(self) -> None:
        for part, _ in self._segments[0].work:
            if part.source.check_unchanged:
                part.source.check_unchanged()

    def _running(self) -> AbstractContextManager[Fused | Packing]:
        return packing(self._work) if is_packed(self._work) else nullcontext(Fused(self._work))


def _with_earlier(found: Sequence[Segment], last: Outcomes) -> Outcomes:
    """Steps before a foreign stage run inside Spark's plan, where they cannot report. Each run takes a pass."""
    totals, *later = [*(execute(each.work, None, drop_nulls=False) for each in found[:-1]), last]
    for segment, outcomes in zip(found[1:], later, strict=True):
        totals = {split: total.then(segment.after, outcomes[split]) for split, total in totals.items()}
    return totals


def _stored(segment: Segment, vectors: Mapping[str, Vectors]) -> dict[str, Column]:
    (first, plan), *others = segment.work
    for part, other in others:
        for name, column in plan.columns.items():
            if (theirs := other.columns[name].type) != column.type:
                raise ParameterError(
                    f"Column {name!r} holds {type_name(column.type)} in split {first.splits[0]!r}, but "
                    f"{type_name(theirs)} in {part.splits[0]!r}. Cast one of them."
                )
    columns = {
        name: column if column.length_column in plan.columns else replace(column, length_column=None)
        for name, column in plan.columns.items()
    }
    for name, matrix in vectors.items():
        if name not in columns or len(columns[name].vocabulary or ()) > len(matrix.matrix):
            raise ParameterError(
                f"write: vectors[{name!r}] must be for a stored column, with a row for each id."
            )
        columns[name] = replace(columns[name], vectors=matrix)
    return columns
