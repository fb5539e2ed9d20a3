"""`write` and `audit`: a fitted pipeline's samples as a dataset, or only its ledger."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import pyarrow as pa
from pyarrow import fs

from sparkprep import __version__
from sparkprep.accounting.ledger import Ledger
from sparkprep.accounting.outcome import Outcome, Outcomes
from sparkprep.assets.base import Asset
from sparkprep.assets.vectors import Vectors
from sparkprep.dataset.commit import Output, output_location
from sparkprep.dataset.manifest import DROPPED, Manifest, Shard, StoredSplit, unclassified
from sparkprep.dataset.pipeline_files import asset_path, plan_file
from sparkprep.dataset.staging import Staging
from sparkprep.engine.plan import Plan
from sparkprep.errors import ParameterError
from sparkprep.kernels.base import type_name
from sparkprep.kernels.column import Column
from sparkprep.kernels.curation.splitting import HoldOut
from sparkprep.options import Rule
from sparkprep.spark.columns import lost_vocabularies
from sparkprep.spark.corpus.branches import Branch
from sparkprep.spark.corpus.corpus import Corpus
from sparkprep.spark.corpus.execution import as_json, shards_of
from sparkprep.spark.corpus.parts import Data, parts_of
from sparkprep.spark.corpus.segments import segments, with_earlier
from sparkprep.spark.session.failures import plain_errors
from sparkprep.spark.session.sail import check_io
from sparkprep.spark.writing.dropped import write_dropped
from sparkprep.spark.writing.shard_merging import merge_small
from sparkprep.spark.writing.shuffling import shuffle_shards
from sparkprep.spark.writing.spark_writer import write_with_spark
from sparkprep.storage import Location, PathLike

log = logging.getLogger("sparkprep")


def audit(model: Any, data: Data) -> Any:
    """Run a fitted pipeline and return its `Ledger`, without writing anything.

    If `data` is a dict or the pipeline makes several splits, the result is a dict of ledgers by split.
    """
    with Corpus(parts_of(data)) as corpus:
        found = segments(model, corpus, None)
        outcomes = with_earlier(found, found[-1].execution(samples=False).audit())
    ledgers: dict[str, Ledger] = {split: outcome.ledger for split, outcome in outcomes.items()}
    return ledgers if isinstance(data, Mapping) or len(ledgers) > 1 else ledgers["train"]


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
    save_dropped: bool = False,
    shuffle: bool = False,
    seed: int = 0,
) -> Manifest:
    """Run a fitted pipeline and write its samples as a dataset. A run that fails changes nothing.

    Args:
        model: A `PipelineModel`, a fitted stage, or a list of fitted stages.
        data: A DataFrame, which becomes the split "train", or a dict of DataFrames by split.
        path: The output folder, or a URI that pyarrow can open.
        columns: The columns to store. The default is all of them, including intermediate ones such as lists
            of words, which is much slower.
        overwrite: Replace an existing dataset. A folder that holds other files and no dataset is always
            refused.
        writer: With "arrow", the executors write through pyarrow. "spark" uses Spark's own writer.
        vectors: Pretrained vectors to store, by the name of their column of ids, for the loader's `embed`.
        filesystem: A pyarrow file system. If it is given, `path` is a path within it.
        save_dropped: Also write each dropped row, with its reason, to `dropped/`.
        shuffle: Write each split in a random order that does not depend on the partitioning.
        seed: The seed of that order.

    Returns:
        The dataset's manifest, which has the number of samples and the ledger of each split.
    """
    shuffle, seed = Rule(bool).check("write: shuffle", shuffle), Rule(int).check("write: seed", seed)
    if shuffle and writer == "spark":
        raise ParameterError(
            "write: shuffle writes through pyarrow. Leave out either writer='spark' or shuffle."
        )
    with Corpus(parts_of(data)) as corpus:
        job = Job(model, corpus, columns, writer, vectors)
        with Output(output_location(path, filesystem), overwrite) as output:
            return output.commit(job.run(output, save_dropped, seed if shuffle else None), job.files)


class Job:
    """A write, checked and ready.

    `files` are the saved pipeline's, by their paths: the stages of `saved`, or else of `model`, less those that
    only select training rows.
    """

    def __init__(
        self,
        model: Any,
        corpus: Corpus,
        columns: Sequence[str] | None,
        writer: str = "arrow",
        vectors: Mapping[str, Vectors] | None = None,
        saved: Sequence[Any] | None = None,
    ) -> None:
        self._writer = Rule(str, one_of=("arrow", "spark")).check("write: writer", writer)
        if not (columns := Rule(list[str] | None).check("write: columns", columns)) and columns is not None:
            raise ParameterError("write: columns is empty. Name what to store.")
        self._parts, self._segments = corpus.parts, segments(model, corpus, columns)
        self._spark, last = self._parts[0].source.frame.sparkSession, self._segments[-1]
        check_io(self._spark, self._writer)
        branches = [branch.select(last.columns) for branch in last.checked]
        self._columns, self._inputs = _stored(branches, vectors or {}), _saved_inputs(branches[0].plan)
        self.files: dict[str, bytes | pa.Buffer] = {}
        self._plan = None
        assets: list[Asset] = [
            asset for c in self._columns.values() for asset in (c.vocabulary, c.vectors) if asset is not None
        ]
        if len(self._segments) == 1:
            steps = [stage.step() for stage in (last.stages if saved is None else saved)]
            self._plan, self.files[self._plan], own = plan_file(
                [kept for step in steps if (kept := step.saved())]
            )
            assets += own
        self.files |= {asset_path(asset.name): asset.data for asset in assets}

    @property
    def schema(self) -> pa.Schema:
        return pa.schema({name: column.type for name, column in self._columns.items()})

    def run(self, output: Output, save_dropped: bool = False, shuffle_seed: int | None = None) -> Manifest:
        """Stage the shards, shuffled if there is a seed, and give the manifest to commit."""
        if save_dropped and self._segments[1:]:
            raise ParameterError(
                f"save_dropped cannot follow rows through {self._segments[1].after[0]}, which is not a stage of "
                "sparkprep's. Run that stage on the input first."
            )
        if save_dropped and any(part.split == DROPPED for part in self._parts):
            raise ParameterError(f"save_dropped writes the folder {DROPPED!r}. Give that split another name.")
        last = self._segments[-1]
        try:
            progress, branches = last.corpus.progress, last.corpus.branches(last.stages)
            key = ["samples", [branch.plan.steps for branch in branches]]
            staged = progress.kept(
                key, lambda: as_json(self._stage(output.staging, shuffle_seed, key)), shards_of
            )
            outcomes = {split: Outcome.from_dict(outcome) for split, outcome in staged.items()}
            manifest = self._manifest(outcomes)
            if save_dropped:
                log.info("Saving the dropped rows")
                branches = [each.select(last.columns) for each in branches]
                manifest = replace(
                    manifest, dropped=write_dropped(branches, outcomes, output.staging, progress)
                )
        except Exception:
            self._check_inputs()
            raise
        self._check_inputs()
        return manifest

    def preview(self, rows: int) -> tuple[Manifest, pa.Table]:
        """The manifest that a write would give, less its shards, and the first samples."""
        execution = self._segments[-1].execution()
        manifest = self._manifest(execution.execute(None))
        with plain_errors():
            first = execution.frame(self._parts[0].split).take(rows)
        return manifest, pa.Table.from_pylist([row.asDict(True) for row in first], manifest.schema)

    def _stage(self, target: Staging, shuffle_seed: int | None, key: Any) -> Outcomes:
        log.info("Writing")
        execution = self._segments[-1].execution()
        if self._writer == "spark":
            return write_with_spark(execution, target)
        outcomes = execution.execute(target, self._segments[-1].corpus.progress, key)
        if shuffle_seed is None:
            merge_small(self._spark, outcomes, self.schema, target)
        else:
            shuffle_shards(self._spark, outcomes, self.schema, target, shuffle_seed)
        return outcomes

    def _manifest(self, outcomes: Outcomes) -> Manifest:
        outcomes = with_earlier(self._segments, outcomes)
        order = [split for branch in self._segments[-1].checked for split in branch.splits]
        splits = {
            name: StoredSplit(
                o.rows, [Shard(**shard) for shard in o.shards], f"{o.fingerprint:016x}", o.ledger, o.profile
            )
            for name, o in ({name: outcomes[name] for name in order if name in outcomes} | outcomes).items()
        }
        checks = [found for segment in self._segments for found in segment.corpus.check(segment.stages)]
        warnings = [
            *(w for part in self._parts for w in part.source.warnings),
            *(w for c in checks for w in c.warnings),
        ]
        findings = {name: fact for check in checks for name, fact in check.findings.items()}
        for step in (stage.step() for segment in self._segments for stage in segment.stages):
            if isinstance(step, HoldOut) and step.splits[1:]:
                findings["shares"] = {name: getattr(step, name) for name in step.splits[1:]}
        if any(part.source.filtered == "uncounted" for part in self._parts):
            findings["uncounted_filter"] = True
        warnings += [
            f"The ids in {name!r} are stored without their vocabulary, because the model that made them has "
            "not been used in this program. Put that model in the pipeline."
            for name in lost_vocabularies(self._segments[-1].corpus.parts[0].source.schema)
            if name in self._inputs.names
        ]
        versions = {"sparkprep": __version__, "spark": self._spark.version}
        versions["kernels"] = ", ".join(sorted({name for each in outcomes.values() for name in each.kernels}))
        return Manifest(
            self._columns,
            splits,
            self._plan,
            versions=versions | {name: version(name) for name in ("pyarrow", "numpy")},
            reported=unclassified(dict.fromkeys(warnings)),
            inputs=self._inputs,
            findings=findings,
        )

    def _check_inputs(self) -> None:
        for part in self._parts:
            if part.source.check_unchanged:
                part.source.check_unchanged()


def _saved_inputs(plan: Plan) -> pa.Schema:
    """The columns that the saved steps read. Some may come from steps that are not saved."""
    given, saved = dict(plan.given), []
    for number, (step, made) in enumerate(zip(plan.steps, plan.made, strict=True)):
        if not step.saved():
            given |= made
        else:
            saved.append(number)
    return pa.schema({name: given[name].type for name in replace(plan.only(saved), given=given).inputs})


def _stored(branches: Sequence[Branch], vectors: Mapping[str, Vectors]) -> dict[str, Column]:
    (first, *others), plan = branches, branches[0].plan
    for other in others:
        for name, column in plan.columns.items():
            if (theirs := other.plan.columns[name].type) != column.type:
                raise ParameterError(
                    f"Column {name!r} holds {type_name(column.type)} in split {first.part.split!r}, but "
                    f"{type_name(theirs)} in {other.part.split!r}. Cast one of them."
                )
    columns = {
        name: replace(
            column,
            role="other" if column.role == "split" else column.role,
            length_column=column.length_column if column.length_column in plan.columns else None,
        )
        for name, column in plan.columns.items()
    }
    for name, matrix in vectors.items():
        if name not in columns or len(columns[name].vocabulary or ()) > len(matrix.matrix):
            raise ParameterError(
                f"write: vectors[{name!r}] must be for a stored column, with a row for each id."
            )
        columns[name] = replace(columns[name], vectors=matrix)
    return columns
