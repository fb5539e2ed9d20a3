import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkprep.dataset.shards import ShardReader
from sparkprep.errors import DatasetError
from sparkprep.storage import Location
from tests.dataset.support import write_shards


def numbers(rows):
    return pa.table({"id": np.random.default_rng(0).integers(0, 2**62, rows)})


@pytest.mark.parametrize("batch_rows", [7, 1000, 100_000])
def test_shards_hold_every_row_in_order_at_about_the_sizes_asked_for(tmp_path, batch_rows):
    table = numbers(10_001)
    shards = list(write_shards(table.to_batches(batch_rows), Location.of(tmp_path), "train/a", 20_000, 4000))
    assert [shard.path for shard in shards] == [f"train/a-00{i}.parquet" for i in range(len(shards))]
    assert pq.read_table(tmp_path / "train").equals(table)
    assert all(20_000 <= shard.bytes < 26_000 for shard in shards[:-1]) and len(shards) > 3
    for shard in shards:
        data, metadata = (tmp_path / shard.path).read_bytes(), pq.read_metadata(tmp_path / shard.path)
        assert (shard.rows, shard.bytes) == (metadata.num_rows, len(data))
        assert shard.checksum == f"crc32:{zlib.crc32(data):08x}"
        assert shard.footer_checksum == f"crc32:{zlib.crc32(data[-metadata.serialized_size - 8 :]):08x}"
        assert max(metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)) <= 500


def test_no_rows_write_no_file(tmp_path):
    empty = pa.record_batch([pa.array([], pa.int64())], ["id"])
    assert list(write_shards([empty], Location.of(tmp_path), "a")) == []
    assert not list(tmp_path.iterdir())


def test_a_row_larger_than_a_row_group_gets_its_own(tmp_path):
    table, root = pa.table({"text": ["x" * 1000] * 3}), Location.of(tmp_path)
    [shard] = write_shards(table.to_batches(), root, "a", row_group_bytes=10)
    assert [rows for rows, _ in ShardReader(root, shard, table.schema).groups()] == [1, 1, 1]


@pytest.mark.parametrize("bits", [0x01, 0x02, 0x10, 0xFF])
def test_no_altered_byte_gives_other_rows_or_an_error_without_the_name(tmp_path, bits):
    table, root = pa.table({"ids": [[1, 2], [3], [4, 5, 6]] * 2, "n": range(6)}), Location.of(tmp_path)
    [shard] = write_shards(table.to_batches(), root, "a")
    sound = (tmp_path / shard.path).read_bytes()
    for place in range(len(sound)):
        (tmp_path / shard.path).write_bytes(sound[:place] + bytes([sound[place] ^ bits]) + sound[place + 1 :])
        for read in (lambda reader: reader.read([0]), lambda reader: pa.concat_tables(reader.stream(4))):
            try:
                assert read(ShardReader(root, shard, table.schema)).equals(table), place
            except DatasetError as error:
                assert "a-000.parquet was altered" in str(error) and str(error).isprintable()
        with pytest.raises(DatasetError, match="was altered"):
            ShardReader(root, shard, table.schema).check_every_byte()
