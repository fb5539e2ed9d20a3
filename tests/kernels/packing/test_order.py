"""The packer relies on the engine to sort each partition by group."""

import numpy as np
import pyarrow as pa
import pytest

from sparkprep.kernels.packing.pack import Pack
from tests.kernels.packing.support import planned, records_of, routed

IDS = pa.list_(pa.int32())


def packed(order, batch_rows):
    """How many blocks come of groups that arrive in this order, each as (layout, group)."""
    step = Pack(input_col="ids", length=4)
    records = records_of(step, pa.table({"ids": pa.array([[1] * 4, [2] * 3, [3] * 2], IDS)}))
    layout, routes = planned(step, records, 1)
    tables = []
    for number, group in order:
        sent = routed(records, routes, group)
        for name, value in {"layout": number, "group": group}.items():
            sent = sent.append_column(name, pa.array(np.full(len(sent), value)))
        tables.append(sent)
    batches = pa.concat_tables(tables).combine_chunks().to_batches(batch_rows)
    schema = pa.schema({"input_ids": IDS, "seq_lengths": IDS})
    return sum(len(blocks) for _, blocks in step.apply(iter(batches), [("a", layout), ("b", layout)], schema))


@pytest.mark.parametrize("batch_rows", [1, 100])
def test_groups_in_order_are_filled(batch_rows):
    assert packed([(0, 0), (0, 2), (1, 0), (1, 1)], batch_rows) == 4
