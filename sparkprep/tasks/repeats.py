"""Find texts that come more than once: in two splits, with different labels, or so often that draws repeat."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import LongType, StringType, StructType

from sparkprep.columnar.hashing import hash_rows
from sparkprep.columnar.ragged import from_numpy, is_list, is_string
from sparkprep.kernels.curation.text_identity import text_hashes
from sparkprep.kernels.labels.classes import canonical
from sparkprep.spark.corpus.parts import Part, by_split, skipped
from sparkprep.spark.row_source import Batches
from sparkprep.spark.session.failures import plain_errors
from sparkprep.tasks.column_inference import Inputs

_SCHEMA = (
    StructType()
    .add("text", LongType())
    .add("split", LongType())
    .add("label", LongType())
    .add("example", StringType())
)
HEAVY = 0.2  # The share of rows that repeat another, past which a missing key is worth a warning.


def find_repeats(parts: Sequence[Part], inputs: Inputs, labels: bool) -> dict[str, Any]:
    """The findings "overlap" and, with `labels`, "conflicts". Hashes are shuffled, not texts."""
    splits = [name for part in parts for name in part.splits]
    rows = reduce(lambda a, b: a.union(b), (_hashed(part, inputs, splits, labels) for part in parts))
    texts = rows.groupBy("text").agg(
        F.bit_or("split").alias("splits"),
        F.coalesce(F.min("label") != F.max("label"), F.lit(False)).alias("conflict"),
        F.min("example").alias("example"),
    )
    repeated = texts.where((F.bit_count("splits") > 1) | F.col("conflict"))
    with plain_errors():
        found = (
            repeated.groupBy("splits", "conflict")
            .agg(F.count("*").alias("texts"), F.min("example").alias("example"))
            .collect()
        )

    def summed(groups: list[Any]) -> dict[str, Any]:
        return {
            "texts": sum(group.texts for group in groups),
            "example": min(group.example or "" for group in groups),
        }

    findings: dict[str, Any] = {}
    for later, second in enumerate(splits):
        for earlier, first in enumerate(splits[:later]):
            if groups := [group for group in found if group.splits >> earlier & group.splits >> later & 1]:
                findings.setdefault("overlap", []).append({"splits": [first, second], **summed(groups)})
    if groups := [group for group in found if group.conflict]:
        findings["conflicts"] = summed(groups)
    return findings


def duplication_warning(part: Part, inputs: Inputs) -> list[str]:
    hashed = _hashed(part, inputs, part.splits, False)
    with plain_errors():
        ((rows, distinct),) = hashed.agg(F.count("*"), F.approx_count_distinct("text", 0.02)).collect()
    if distinct >= (1 - HEAVY) * rows:
        return []
    return [
        f"About {1 - distinct / rows:.0%} of the rows repeat another, and equal rows draw alike. "
        "Name a key with --key-col."
    ]


def _hashed(part: Part, inputs: Inputs, splits: Sequence[str], labels: bool) -> DataFrame:
    text, own = inputs.text, part.splits
    labelled = [name for name in inputs.labels if name and labels]

    def hashed(batches: Batches) -> Batches:
        for batch in batches:
            reasons = skipped(batch)
            for split, rows in by_split(batch if reasons is None else batch.filter(reasons.is_null()), own):
                size = rows.num_rows
                label, example = pa.nulls(size, pa.int64()), pa.nulls(size, pa.string())
                if labelled:
                    values = [rows[n] if is_list(rows[n].type) else canonical(rows[n]) for n in labelled]
                    label = pc.if_else(
                        values[0].is_null(), None, from_numpy(hash_rows(values).view(np.int64))
                    )
                if labelled or split != "train":
                    example = _start(rows[text[0]])
                hashes = text_hashes([rows[name] for name in text]).view(np.int64)
                marks = np.full(size, 1 << splits.index(split))
                yield pa.RecordBatch.from_arrays(
                    [from_numpy(hashes), from_numpy(marks), label, example], _SCHEMA.names
                )

    return part.select([*text, *labelled]).source.then(hashed, _SCHEMA).rows()


def _start(text: pa.Array) -> pa.Array:
    if is_list(text.type) and is_string(text.type.value_type):
        text = pc.binary_join(text.cast(pa.list_(pa.string())), " ")
    return (
        pc.utf8_slice_codeunits(text, 0, 80).cast(pa.string())
        if is_string(text.type)
        else pa.nulls(len(text), pa.string())
    )
