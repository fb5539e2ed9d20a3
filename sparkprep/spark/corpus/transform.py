"""`transform` for a corpus stage."""

from __future__ import annotations

from pyspark.sql import DataFrame

from sparkprep.spark import transport
from sparkprep.spark.corpus.addresses import TASK, told
from sparkprep.spark.corpus.branches import Branch
from sparkprep.spark.corpus.corpus import Corpus
from sparkprep.spark.corpus.merging import Merging
from sparkprep.spark.corpus.parts import Part
from sparkprep.spark.corpus.protocol import Deciding
from sparkprep.spark.row_source import RowSource


def transform_corpus(frame: DataFrame, stage: Deciding) -> DataFrame:
    """Nothing is persisted, since nothing would release it: the result reads `frame` again."""
    step = stage.step()
    plan = transport.planned(frame, step)
    if not plan.steps or not step.changes_rows:
        return frame
    if frame.isStreaming:
        step.refuse("a stream has no end to decide on. Transform each batch in foreachBatch.")
    if step.merges_rows:
        branch = Branch(Part(RowSource(frame, frame.schema), "train", True), plan)
        return Merging.decided(stage, [branch], None).frame("train")
    # Rows are not sent to the splits of an earlier stage here, so none is marked as one that trains.
    (branch,) = Corpus([Part(RowSource.of(frame), "train", trains=False)], drop_nulls=False).branches([stage])
    rows = told(branch.part.source, branch.decisions).for_user()
    return transport.transform(rows, branch.plan.steps[-1]).drop(TASK, *branch.decisions)
