import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkprep as sp

BIG = 2**62 + 1
KEPT = {
    "id": [BIG, 2, 3, 4],
    "owner": [BIG, 2, 3, None],
    "small": pa.array([1, 2, 3, 4], pa.int32()),
    "flag": [True, False, True, None],
    "tags": [[1], [2], [3, BIG], None],
    "facts": [{"n": 1, "m": 1, "v": [1]}, {"n": 2, "m": 2, "v": [2]}, {"n": 3, "m": None, "v": [3, 4]}, None],
    "pair": pa.array([[1, 2], [3, 4], [5, 6], [BIG, None]], pa.list_(pa.int64(), 2)),
}


def kinds(batch):
    return {name: (batch[name].dtype, batch[name].shape[1:]) for name in KEPT}


@pytest.fixture
def rows():
    return pa.table({"text": ["a b", "b c", "c d", "d a"], "label": list("xyxy"), **KEPT})


def prepared(rows, folder, **options):
    pq.write_table(rows, f"{folder}.parquet")
    return sp.tasks.classify(f"{folder}.parquet", folder, keep_col=list(KEPT), **options)


def test_a_kept_column_has_one_type_in_every_batch_and_in_serving(rows):
    data, pipeline = prepared(rows, "out"), sp.load_pipeline("out")
    batches = [*data.batches(1, shuffle=False)]
    served = [pipeline.transform(rows.slice(row, 1)) for row in range(4)]
    plain = [pipeline.transform(rows.slice(row, 1).to_pydict()) for row in range(4)]
    assert all(kinds(batch) == kinds(batches[0]) for batch in batches + served + plain)
    assert batches[0]["id"].dtype == "int64"
    for name in KEPT.keys() - {"facts"}:
        for found in (batches, served):
            assert [batch[name].tolist()[0] for batch in found] == rows[name].to_pylist()


def test_a_null_in_one_split_or_source_decides_the_type_for_all(rows):
    pq.write_table(rows.slice(2), "test.parquet")
    assert next(prepared(rows.slice(0, 2), "split", test="test.parquet").batches(1))["owner"].dtype == object
    whole = prepared(rows.slice(0, 2), "whole", pipeline="split")
    assert next(whole.batches(1))["owner"].dtype == "int64"
    assert {batch["owner"].dtype.kind for batch in sp.mix(["whole", "split"]).batches(1)} == {"O"}
