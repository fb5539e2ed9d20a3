"""`write` and `audit`: a fitted pipeline's samples as a dataset, or only its ledger."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import fs

from sparkprep import __version__
from sparkprep.accounting.ledger import Ledger
from sparkprep.accounting.outcome import Outcome, Outcomes
from sparkprep.assets.base import Asset
from sparkprep.assets.vectors import Vectors
from sparkprep.corpus.branches import Branch, Data, parts_of
from sparkprep.corpus.breakdown import Breakdown
from sparkprep.corpus.corpus import Corpus, Verdict
from sparkprep.corpus.dropped import before_merging, write_dropped
from sparkprep.corpus.execution import as_json, shards_of
from sparkprep.corpus.segments import Segment, flattened, segments, with_earlier
from sparkprep.corpus.shard_merging import merge_small
from sparkprep.corpus.shuffling import shuffle_shards
from sparkprep.dataset.commit import Output, output_location
from sparkprep.dataset.manifest import DROPPED, DataFile, Manifest, Shard, StoredSplit
from sparkprep.dataset.pipeline_files import asset_path, plan_file
from sparkprep.dataset.staging import Staging
from sparkprep.engine.plan import Plan
from sparkprep.errors import ParameterError
from sparkprep.executors.columns import lost_vocabularies
from sparkprep.finding import serious
from sparkprep.kernels.base import type_name
from sparkprep.kernels.column import Column
from sparkprep.kernels.curation.splitting import HoldOut
from sparkprep.kernels.shaping import Shape
from sparkprep.options import Rule
from sparkprep.storage import Location, PathLike

log = logging.getLogger("sparkprep")


def audit(model: Any, data: Data) -> Any:
    """Run a fitted pipeline and return its `Ledger`, without writing anything.

    If `data` is a dict or the pipeline makes several splits, the result is a dict of ledgers by split.
    """
    corpus = Corpus(parts_of(data))
    with corpus.executor:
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
        path: The output folder, or a URL that pyarrow or Hadoop opens.
        columns: The columns to store. The default is all of them, including intermediate ones such as lists
            of words, which is much slower.
        overwrite: Replace an existing dataset. A folder that holds other files and no dataset is always
            refused.
        vectors: Pretrained vectors to store, by the name of their column of ids, for the loader's `embed`.
        filesystem: A pyarrow file system. If it is given, `path` is a path within it.
        save_dropped: Also write each dropped row, with its reason, to `dropped/`.
        shuffle: Write each split in a random order that does not depend on the partitioning.
        seed: The seed of that order.

    Returns:
        The dataset's manifest, which has the number of samples and the ledger of each split.
    """
    shuffle, seed = Rule(bool).check("write: shuffle", shuffle), Rule(int).check("write: seed", seed)
    corpus = Corpus(parts_of(data))
    with corpus.executor:
        corpus.expect(list(flattened(model)), again=save_dropped)
        writing = Writing.of(model, corpus, columns, vectors)
        with Output(output_location(path, filesystem), overwrite) as output:
            manifest, _ = writing.stage(output.staging, save_dropped, seed if shuffle else None)
            return output.commit(manifest, writing.files)


@dataclass(frozen=True)
class Writing:
    """A write, checked and ready."""

    segments: list[Segment]
    columns: dict[str, Column]  # Those that are stored.
    inputs: pa.Schema  # Those that the saved pipeline reads.
    plan: str | None  # The saved pipeline's path. None if it has stages that only Spark can run.
    files: dict[str, bytes | pa.Buffer]  # The saved pipeline and the columns' assets, by their paths.
    by: Breakdown | None = None

    @classmethod
    def of(
        cls,
        model: Any,
        corpus: Corpus,
        columns: Sequence[str] | None,
        vectors: Mapping[str, Vectors] | None = None,
        saved: Sequence[Any] | None = None,
    ) -> Writing:
        """It saves the stages of `saved`, or else of `model`, less those that only select training rows."""
        columns = Rule(list[str] | None).check("write: columns", columns)
        if columns == []:
            raise ParameterError("write: columns is empty. Name what to store.")
        found = segments(model, corpus, columns)
        branches = [branch.select(found[-1].columns) for branch in found[-1].checked]
        stored = _stored(branches, vectors or {})
        assets: list[Asset] = [
            asset for c in stored.values() for asset in (c.vocabulary, c.vectors) if asset is not None
        ]
        plan, files = None, {}
        if len(found) == 1:
            steps = [stage.step().saved() for stage in (found[0].stages if saved is None else saved)]
            # A request's ids come with no vocabulary to take the padding id from.
            shaped = {s.output_col: s for s in found[0].checked[0].plan.steps if isinstance(s, Shape)}
            for place, step in enumerate(steps):
                if isinstance(step, Shape) and step.output_col in shaped:
                    steps[place] = replace(step, pad_id=shaped[step.output_col].pad_id)
            plan, data, own = plan_file([step for step in steps if step])
            files[plan] = data
            assets += own
        files |= {asset_path(asset.name): asset.data for asset in assets}
        return cls(found, stored, _saved_inputs(branches[0].plan), plan, files)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema({name: column.type for name, column in self.columns.items()})

    def stage(
        self, target: Staging, save_dropped: bool = False, shuffle_seed: int | None = None
    ) -> tuple[Manifest, dict[str, list[DataFile]]]:
        """Stage the shards, shuffled if there is a seed.

        It gives the manifest to commit, and the files of each corpus stage's recorded keys, by its name.
        """
        parts, last = self.segments[0].corpus.parts, self.segments[-1]
        if save_dropped and self.segments[1:]:
            raise ParameterError(
                f"save_dropped cannot follow rows through {self.segments[1].after[0]}, which is not a stage of "
                "sparkprep's. Run that stage on the input first."
            )
        if save_dropped and any(part.split == DROPPED for part in parts):
            raise ParameterError(f"save_dropped writes the folder {DROPPED!r}. Give that split another name.")
        try:
            progress, branches = last.corpus.progress, last.corpus.branches(last.stages)
            key = ["samples", [branch.plan.steps for branch in branches]]
            staged = progress.kept(key, lambda: as_json(self._samples(target, shuffle_seed, key)), shards_of)
            outcomes = {split: Outcome.from_dict(outcome) for split, outcome in staged.items()}
            verdicts = self._verdicts()
            manifest = self._manifest(outcomes, verdicts)
            if save_dropped:
                log.info("Saving the dropped rows")
                branches = [each.select(last.columns) for each in branches]
                manifest = replace(manifest, dropped=write_dropped(branches, outcomes, target, progress))
        except Exception:
            self._check_inputs()  # A file that changed is the likelier cause.
            raise
        self._check_inputs()
        return manifest, {each.name: each.record for each in verdicts if each.name}

    def preview(self, rows: int) -> tuple[Manifest, pa.Table]:
        """The manifest that a write would give, less its shards, and the first samples."""
        execution = self.segments[-1].execution()
        manifest = self._manifest(execution.execute(None), self._verdicts())
        return manifest, execution.samples(self.segments[0].corpus.parts[0].split).head(rows)

    def _samples(self, target: Staging, shuffle_seed: int | None, key: Any) -> Outcomes:
        log.info("Writing")
        corpus = self.segments[-1].corpus
        outcomes = self.segments[-1].execution().execute(target, corpus.progress, key)
        if shuffle_seed is None:
            merge_small(corpus.executor, outcomes, self.schema, target)
        else:
            shuffle_shards(corpus.executor, outcomes, self.schema, target, shuffle_seed)
        return outcomes

    def _verdicts(self) -> list[Verdict]:
        return [verdict for segment in self.segments for verdict in segment.corpus.verdicts(segment.stages)]

    def _manifest(self, outcomes: Outcomes, verdicts: Sequence[Verdict]) -> Manifest:
        outcomes, corpus = with_earlier(self.segments, outcomes), self.segments[0].corpus
        order = [split for branch in self.segments[-1].checked for split in branch.splits]
        splits = {
            name: StoredSplit(
                o.rows, [Shard(**shard) for shard in o.shards], f"{o.fingerprint:016x}", o.ledger, o.profile
            )
            for name, o in ({name: outcomes[name] for name in order if name in outcomes} | outcomes).items()
        }
        facts = {name: fact for verdict in verdicts for name, fact in verdict.facts.items()}
        for step in (stage.step() for segment in self.segments for stage in segment.stages):
            if isinstance(step, HoldOut) and step.splits[1:]:
                facts["shares"] = {name: getattr(step, name) for name in step.splits[1:]}
        if self.by:
            facts["by"] = self._broken_down(self.by)
        if any(part.source.filtered == "uncounted" for part in corpus.parts):
            facts["uncounted_filter"] = True
        findings = [finding for part in corpus.parts for finding in part.source.findings]
        findings += [finding for verdict in verdicts for finding in verdict.findings]
        for name in lost_vocabularies(self.segments[-1].corpus.parts[0].source.schema):
            if name in self.inputs.names:
                message = (
                    f"The ids in {name!r} are stored without their vocabulary, because the model that made them "
                    "has not been used in this program. Put that model in the pipeline."
                )
                findings.append(serious("lost_vocabulary", message))
        versions = {"sparkprep": __version__} | corpus.executor.versions
        versions["kernels"] = ", ".join(sorted({name for each in outcomes.values() for name in each.kernels}))
        return Manifest(
            self.columns,
            splits,
            self.plan,
            versions=versions | {"pyarrow": pa.__version__, "numpy": np.__version__},
            reported=list(dict.fromkeys(findings)),
            inputs=self.inputs,
            findings=facts,
        )

    def _broken_down(self, by: Breakdown) -> Any:
        last = self.segments[-1]
        if last.after:
            raise ParameterError(
                f"--by cannot follow rows through {last.after[0]}. Run that stage on the input first."
            )
        log.info(f"Counting by {by.column}")
        branches = [before_merging(each.select(last.columns)) for each in last.corpus.branches(last.stages)]
        return last.corpus.progress.kept(
            ["by", [each.plan.steps for each in branches]], lambda: by.of(branches)
        )

    def _check_inputs(self) -> None:
        for part in self.segments[0].corpus.parts:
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
