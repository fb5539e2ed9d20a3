from functools import partial

import pyarrow as pa

from sparkprep.corpus.grouping import integers, led, with_column
from sparkprep.corpus.protocol import Decision, Keys
from sparkprep.executors.base import Batches
from sparkprep.kernels.curation.duplicates import Deduplicate
from sparkprep.spark.stages.base import CorpusStage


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
