from sparkprep.dataset.shards import ROW_GROUP_BYTES, SHARD_BYTES, ShardWriter


def write_shards(batches, root, prefix, shard_bytes=SHARD_BYTES, row_group_bytes=ROW_GROUP_BYTES):
    writer = ShardWriter(root, prefix, shard_bytes, row_group_bytes)
    for batch in batches:
        writer.write(batch)
    return writer.close()
