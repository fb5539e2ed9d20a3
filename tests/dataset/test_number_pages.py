"""Our own Parquet pages are read back by pyarrow and by Spark as they were given."""

import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import given
from hypothesis import strategies as st

from sparkprep.dataset.number_pages import NumberWriter, holds_only_numbers

SCHEMA = pa.schema(
    {"ids": pa.list_(pa.int32()), "a é": pa.int64(), "x": pa.list_(pa.float32()), "y": pa.float64()}
)
INTS, FLOATS = st.integers(-(2**31), 2**31 - 1), st.floats(allow_nan=False, width=32)
GAPPY = st.tuples(
    st.none() | st.lists(st.none() | INTS), st.none() | INTS, st.none() | st.lists(FLOATS), st.none() | FLOATS
)
FULL = st.tuples(st.lists(INTS, min_size=1), INTS, st.lists(FLOATS, min_size=1), FLOATS)


def written(groups, compression):
    tables = [
        pa.table([[None, *column] for column in zip(*rows, strict=True)], SCHEMA).slice(1) for rows in groups
    ]
    writer = NumberWriter(sink := pa.BufferOutputStream(), SCHEMA, compression)
    for table in tables:
        writer.write_table(table, len(table))
    writer.close()
    return sink.getvalue(), pa.concat_tables(tables)


@given(
    st.lists(st.lists(GAPPY, min_size=1) | st.lists(FULL, min_size=1), min_size=1),
    st.sampled_from(["lz4", "snappy"]),
)
def test_pyarrow_reads_the_same_rows(groups, compression):
    data, table = written(groups, compression)
    file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
    assert file.read().equals(table) and file.num_row_groups == len(groups)


def test_spark_reads_the_same_rows(spark, tmp_path):
    groups = [
        [([1, None], None, None, 0.5), (None, 2**40, [], None)],
        *[[([7] * 300, 1, [1.5], 2.0)] * 9] * 20,
    ]
    for compression in ("lz4", "snappy"):
        (tmp_path / compression).write_bytes(written(groups, compression)[0])
        rows = spark.read.parquet(str(tmp_path / compression)).collect()
        assert [*map(tuple, rows)] == [row for group in groups for row in group]


def test_other_columns_are_left_to_pyarrow():
    assert holds_only_numbers(SCHEMA)
    for type_ in (pa.string(), pa.int8(), pa.list_(pa.list_(pa.int32())), pa.list_(pa.int32(), 2)):
        assert not holds_only_numbers(SCHEMA.append(pa.field("other", type_)))
