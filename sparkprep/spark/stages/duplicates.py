"""Drop rows that repeat an earlier row, exactly or nearly."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.hashing import hash_rows
from sparkprep.columnar.ragged import Ints, Ragged, from_numpy
from sparkprep.corpus.grouping import (
    PAIRS,
    connected,
    first_rows,
    integers,
    led,
    looked_up,
    only,
    with_column,
)
from sparkprep.corpus.protocol import Decision, Keys
from sparkprep.executors.base import Batches, Rows
from sparkprep.kernels.curation.duplicates import Deduplicate
from sparkprep.kernels.similarity.near_duplicates import NearDeduplicate
from sparkprep.kernels.similarity.survivors import decided
from sparkprep.spark.stages.base import CorpusStage

EXAMPLES = 5
_MEMBERS = pa.schema({"band": pa.int64(), "id": pa.int64()})
_SHOWN = ("similarity", "example", "kept_example")


class Deduplicator(CorpusStage):
    """Remove exact duplicates, and count them as `duplicate`.

    The rows "a", "b", "a" become "a", "b". For input read from files, the first copy is kept. For a table,
    which has no order, the copy whose other columns sort first is kept. `preferCol` goes before both.

    If the input is a dict of splits, each split is deduplicated separately. This stage only selects training
    rows, so the pipeline that is saved with a dataset omits it.
    """

    kernel = Deduplicate

    def decide(self, keys: Keys) -> Decision:
        row = keys.rows.schema.field("row").type
        schema = pa.schema({"row": row, "reason": pa.string(), "kept_row": row, "kept_split": pa.string()})
        rows, order = keys.rows, ["hash", "check", "row"]
        if "preference" in rows.schema.names:
            rows = with_column(rows, "part", pa.int32(), partial(integers, "row.part"))
            order = ["hash", "check", "part", "preference", "row"]
        copies = rows.exchange(partial(integers, "hash"), order=order)
        return Decision(copies.map(partial(_later_copies, schema), schema))


def _later_copies(schema: pa.Schema, keys: Batches) -> Batches:
    for rows, firsts, is_first in led(keys, ["hash", "check", "row.part"], ["row", "split"]):
        columns = [rows["row"], pa.repeat("duplicate", len(rows)), *firsts.columns]
        yield from pa.table(columns, schema=schema).filter(~is_first).to_batches()


class NearDeduplicator(CorpusStage):
    """Drop each row whose text is very similar to an earlier kept row's, and count it as `near_duplicate`.

    Of "The cat sat on the mat today." and "the cat sat on the mat, today", only the first is kept.
    With `preferCol`, a row with a higher value there counts as earlier.

    If the input is a dict of splits, validation and test count as earlier than train, and none of their rows
    are dropped. This stage only selects training rows, so the pipeline that is saved with a dataset omits it.
    """

    kernel = NearDeduplicate

    def decide(self, keys: Keys) -> Decision:
        """Rows that are linked through shared bands form a group. A task streams through each group in order."""
        rows = keys.with_may_go(self.getKeepHeldOut())
        members = rows.map(_members, _MEMBERS).exchange(partial(integers, "band"), order=["band", "id"])
        candidates = looked_up(rows, _ids, connected(members.map(_edges, PAIRS)), "group")
        own = [rows.schema.field(name) for name in ("row", "split", "example")]
        kept = [field.with_name(f"kept_{field.name}") for field in own]
        schema = pa.schema([*own, *kept, ("similarity", pa.float64()), ("undecided", pa.bool_())])
        order = [name for name in ("group", "may_go", "preference", "row") if name in candidates.schema.names]
        groups = candidates.exchange(partial(integers, "group"), order=order)
        found = groups.map(partial(decided, threshold=self.getThreshold(), schema=schema), schema).hold()
        facts = {"near_duplicates": _examples(found)} if keys.reports else {}
        told = pa.schema([own[0], ("reason", pa.string()), schema.field("undecided"), *kept[:2]])
        return Decision(found.map(partial(_with_reasons, told), told), facts)


def _ids(keys: pa.RecordBatch) -> Ints:
    """Two rows with one id would only put their groups together, which changes no decision."""
    return hash_rows(keys["row"].flatten()).view(np.int64)


def _members(keys: Batches) -> Batches:
    for batch in keys:
        bands = Ragged.of(batch["bands"])
        yield pa.record_batch(
            [bands.values, from_numpy(np.repeat(_ids(batch), bands.lengths))], schema=_MEMBERS
        )


def _edges(members: Batches) -> Batches:
    """Each row of a band is linked to the band's first."""
    for rows, firsts, is_first in led(members, ["band"], ["id"]):
        yield from pa.table([rows["id"], firsts["id"]], schema=PAIRS).filter(~is_first).to_batches()


def _with_reasons(schema: pa.Schema, found: Batches) -> Batches:
    for batch in found:
        reason = pc.if_else(batch["undecided"], None, "near_duplicate")
        yield pa.record_batch([reason if n == "reason" else batch[n] for n in schema.names], schema=schema)


def _examples(found: Rows) -> list[dict[str, Any]]:
    """The least similar pairs, which show best whether the threshold is right."""
    dropped = only(found, lambda batch: pc.invert(batch["undecided"])).select(_SHOWN)
    pairs = first_rows(dropped, [(name, "ascending") for name in _SHOWN], EXAMPLES).to_pylist()
    return [
        {
            "dropped": each["example"],
            "kept": each["kept_example"] or "(a row of an earlier run)",
            "similarity": round(each["similarity"], 3),
        }
        for each in pairs
    ]
