from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import from_numpy, to_numpy
from sparkprep.corpus.grouping import aggregated, grouped, integers
from sparkprep.corpus.protocol import Decision, Keys
from sparkprep.executors.base import Batches
from sparkprep.finding import Finding, serious
from sparkprep.kernels.curation.overlap import CompareTexts
from sparkprep.spark.stages.base import CorpusStage

# A kind of text: the splits that it occurs in, one bit for each, and whether it has several labels.
_KINDS = pa.schema(
    {
        "splits": pa.int64(),
        "conflict": pa.bool_(),
        "texts": pa.int64(),
        "rows": pa.int64(),
        "example": pa.string(),
    }
)


class OverlapCheck(CorpusStage):
    """Report texts that occur in two splits, or that occur with different labels. No row is changed.

    With "Lost card" in train and "lost  card" in test, the summary and the manifest's findings name that
    text. The check runs in `sparkprep.write`, not in `transform`.
    """

    kernel = CompareTexts

    def decide(self, keys: Keys) -> Decision:
        splits, most = list(keys.splits), self.getOrDefault("mostRepeats")
        if len(splits) == 1 and not self.getOrDefault("labelCols") and most is None:
            return Decision()
        counts = [f"in_{number}" for number in range(len(splits))]
        schema = pa.schema(
            dict.fromkeys(["text", "low", "high", *counts], pa.int64()) | {"example": pa.string()}
        )
        how = {"low": "min", "high": "max", "example": "min"} | dict.fromkeys(counts, "sum")
        marked = keys.rows.map(partial(_marked, splits, schema), schema)
        texts = grouped(marked, ["text"], how, partial(integers, "text"))
        kinds = texts.map(partial(_kinds, counts), _KINDS).collect().to_pylist()
        return Decision(
            findings=_shared(kinds, splits), warnings=[] if most is None else _repeats(kinds, most)
        )


def _marked(splits: Sequence[str], schema: pa.Schema, keys: Batches) -> Batches:
    for batch in keys:
        numbers = to_numpy(pc.index_in(batch["split"], pa.array(splits)))
        counts = [from_numpy((numbers == number).astype(np.int64)) for number in range(len(splits))]
        # A text in two splits has a row outside train, so unlabelled training rows need not carry an example.
        shown = pc.if_else((numbers > 0) | to_numpy(batch["label"].is_valid()), batch["example"], None)
        yield pa.record_batch([batch["text"], batch["label"], batch["label"], *counts, shown], schema=schema)


def _kinds(counts: Sequence[str], texts: Batches) -> Batches:
    """How many texts there are of each kind, and how many training rows they have."""

    def described(batch: pa.RecordBatch) -> pa.RecordBatch:
        splits = np.zeros(len(batch), np.int64)
        for number, name in enumerate(counts):
            splits |= (integers(name, batch) > 0).astype(np.int64) << number
        conflict = pc.not_equal(batch["low"], batch["high"]).fill_null(False)
        columns = [from_numpy(splits), conflict, pa.repeat(1, len(batch)), batch[counts[0]], batch["example"]]
        return pa.record_batch(columns, schema=_KINDS)

    how = {"texts": "sum", "rows": "sum", "example": "min"}
    return aggregated(["splits", "conflict"], how, map(described, texts))


def _shared(kinds: list[dict[str, Any]], splits: Sequence[str]) -> dict[str, Any]:
    def summed(own: list[dict[str, Any]]) -> dict[str, Any]:
        examples = [each["example"] for each in own if each["example"] is not None]
        return {"texts": sum(each["texts"] for each in own), "example": min(examples, default="")}

    facts: dict[str, Any] = {}
    for later, second in enumerate(splits):
        for earlier, first in enumerate(splits[:later]):
            both = 1 << earlier | 1 << later
            if own := [kind for kind in kinds if kind["splits"] & both == both]:
                facts.setdefault("overlap", []).append({"splits": [first, second], **summed(own)})
    if own := [kind for kind in kinds if kind["conflict"]]:
        facts["conflicts"] = summed(own)
    return facts


def _repeats(kinds: list[dict[str, Any]], most: float) -> list[Finding]:
    rows, distinct = sum(kind["rows"] for kind in kinds), sum(kind["texts"] for kind in kinds if kind["rows"])
    if distinct >= (1 - most) * rows:
        return []
    share = 1 - distinct / rows
    message = (
        f"About {share:.0%} of the rows repeat another, and equal rows get the same random draws. Name a column "
        "that identifies each row with --key-col."
    )
    return [serious("repeated_rows", message)._replace(value=share)]
