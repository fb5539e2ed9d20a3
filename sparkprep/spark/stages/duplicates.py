"""Drop rows that repeat an earlier row, exactly or nearly."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.hashing import hash_rows
from sparkprep.columnar.ragged import Ints, Ragged, from_numpy, to_numpy
from sparkprep.corpus.grouping import PAIRS, connected, integers, led, looked_up
from sparkprep.corpus.protocol import Decision, Keys
from sparkprep.executors.base import Batches
from sparkprep.kernels.batch import SPLITS
from sparkprep.kernels.curation.duplicates import Deduplicate
from sparkprep.kernels.similarity.near_duplicates import NearDeduplicate
from sparkprep.kernels.similarity.survivors import ORDER, decided
from sparkprep.spark.stages.base import CorpusStage

EXAMPLES = 5
_MEMBERS = pa.schema({"band": pa.int64(), "id": pa.int64()})
_SHOWN = ("similarity", "row", "example", "kept_example")


class Deduplicator(CorpusStage):
    """Remove exact duplicates, and count them as `duplicate`.

    The rows "a", "b", "a" become "a", "b". For input read from files, the first copy is kept. For a table,
    which has no order, the copy whose other columns sort first is kept.

    If the input is a dict of splits, each split is deduplicated separately. This stage only selects training
    rows, so the pipeline that is saved with a dataset omits it.
    """

    kernel = Deduplicate

    def decide(self, keys: Keys) -> Decision:
        row = keys.rows.schema.field("row").type
        schema = pa.schema({"row": row, "reason": pa.string(), "kept_row": row, "kept_split": pa.string()})
        copies = keys.rows.exchange(partial(integers, "hash"), order=["hash", "check", "row"])
        return Decision(copies.map(partial(_later_copies, schema), schema))


def _later_copies(schema: pa.Schema, keys: Batches) -> Batches:
    for rows, firsts, is_first in led(keys, ["hash", "check", "row.part"], ["row", "split"]):
        columns = [rows["row"], pa.repeat("duplicate", len(rows)), *firsts.columns]
        yield from pa.table(columns, schema=schema).filter(~is_first).to_batches()


class NearDeduplicator(CorpusStage):
    """Drop each row whose text is very similar to an earlier kept row's, and count it as `near_duplicate`.

    Of "The cat sat on the mat today." and "the cat sat on the mat, today", only the first is kept.

    If the input is a dict of splits, validation and test count as earlier than train, and none of their rows
    are dropped. This stage only selects training rows, so the pipeline that is saved with a dataset omits it.
    """

    kernel = NearDeduplicate

    def decide(self, keys: Keys) -> Decision:
        """Rows that are linked through shared bands form a group. A task streams through each group in order."""
        rows = keys.rows
        members = rows.map(_members, _MEMBERS).exchange(partial(integers, "band"), order=["band", "id"])
        candidates = looked_up(rows, _ids, connected(members.map(_edges, PAIRS)), "group")
        marking = partial(_with_may_go, keys.training_part, self.getKeepHeldOut())
        candidates = candidates.map(marking, candidates.schema.append(pa.field("may_go", pa.bool_())))
        own = [rows.schema.field(name) for name in ("row", "split", "example")]
        kept = [field.with_name(f"kept_{field.name}") for field in own]
        schema = pa.schema([*own, *kept, ("similarity", pa.float64()), ("undecided", pa.bool_())])
        groups = candidates.exchange(partial(integers, "group"), order=ORDER)
        found = groups.map(partial(decided, threshold=self.getThreshold(), schema=schema), schema).hold()
        facts = {}
        if keys.reports:
            least = found.select([*_SHOWN, "undecided"]).map(_least_similar).collect()
            facts["near_duplicates"] = _examples(least)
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


def _with_may_go(training_part: int | None, keep_held_out: bool, keys: Batches) -> Batches:
    for batch in keys:
        may_go = np.ones(len(batch), bool)
        if training_part is not None:
            may_go &= integers("row.part", batch) == training_part
        if keep_held_out:
            may_go &= ~to_numpy(pc.is_in(batch["split"], pa.array(SPLITS[1:])))
        yield pa.record_batch([*batch.columns, pa.array(may_go)], [*batch.schema.names, "may_go"])


def _with_reasons(schema: pa.Schema, found: Batches) -> Batches:
    for batch in found:
        reason = pc.if_else(batch["undecided"], None, "near_duplicate")
        yield pa.record_batch([reason if n == "reason" else batch[n] for n in schema.names], schema=schema)


def _least_similar(found: Batches) -> Batches:
    least: list[pa.RecordBatch] = []
    for batch in found:
        pairs = pa.Table.from_batches([*least, batch.filter(pc.invert(batch["undecided"]))])
        keys = pairs.select(_SHOWN[:2]).flatten()
        keys = keys.rename_columns([name.replace(".", "_") for name in keys.column_names])
        order = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names])
        least = pairs.take(order[:EXAMPLES]).to_batches()
    return iter(least)


def _examples(found: pa.Table) -> list[dict[str, Any]]:
    """The least similar pairs, which show best whether the threshold is right."""
    pairs = (pair for batch in _least_similar(iter(found.to_batches())) for pair in batch.to_pylist())
    return [
        {
            "dropped": each["example"],
            "kept": each["kept_example"] or "(a row of an earlier run)",
            "similarity": round(each["similarity"], 3),
        }
        for each in pairs
    ]
