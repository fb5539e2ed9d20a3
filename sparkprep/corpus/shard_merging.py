"""Merge small shards. Each task writes its own, so many tiny partitions, or a small held-out split, leave many."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import pyarrow as pa

from sparkprep.accounting.outcome import Outcome
from sparkprep.dataset.manifest import Shard
from sparkprep.dataset.shards import SHARD_BYTES, ShardReader, ShardWriter
from sparkprep.dataset.staging import Staging
from sparkprep.executors.base import Batches, Executor

SMALL_BYTES = SHARD_BYTES // 8
FEW = 8
_MERGED = pa.schema({"first": pa.string(), "shards": pa.string()})


def groups(sizes: Sequence[int], cores: int) -> list[list[int]]:
    """Which shards to join, by their places. A small shard for each core is not worth a second pass.

    >>> groups([1 << 20] * 8, cores=2)
    []
    >>> groups([200 << 20, *[20 << 20] * 10], cores=2)
    [[1, 2, 3, 4, 5], [6, 7, 8, 9, 10]]
    """
    small = [place for place, size in enumerate(sizes) if size < SMALL_BYTES]
    if len(small) <= max(FEW, cores):
        return []
    total = sum(sizes[place] for place in small)
    count = max(1, -(-total // SHARD_BYTES), min(cores, total // SMALL_BYTES))
    found: list[list[int]] = [[] for _ in range(count)]
    done = 0
    for place in small:
        found[done * count // total].append(place)
        done += sizes[place]
    return [group for group in found if len(group) > 1]


def merge_small(
    executor: Executor, outcomes: Mapping[str, Outcome], schema: pa.Schema, staging: Staging
) -> None:
    """Replace the outcomes' small shards. Merged ones take the place of their first member."""
    work: list[list[Shard]] = []
    for outcome in outcomes.values():
        for group in groups([shard["bytes"] for shard in outcome.shards], executor.cores):
            work.append([Shard(**outcome.shards[place]) for place in group])
    if not work:
        return
    logging.getLogger("sparkprep").info("Merging small shards")
    size = sum(shard.bytes for shards in work for shard in shards)
    written = executor.each(work, partial(_merge, schema, staging), _MERGED, size).collect()
    merged: dict[str, list[Any]] = {shard.path: [] for shards in work for shard in shards}
    merged |= {row["first"]: json.loads(row["shards"]) for row in written.to_pylist()}
    for outcome in outcomes.values():
        outcome.shards = [new for old in outcome.shards for new in merged.get(old["path"], [old])]


def _merge(schema: pa.Schema, staging: Staging, shards: Sequence[Shard]) -> Batches:
    with (
        staging.attempt("merged") as prefix,
        # Groups are sized already, and one that runs a little over must not leave a sliver.
        ShardWriter(staging.root, f"{prefix}part", 2 * SHARD_BYTES) as writer,
    ):
        for shard in shards:
            reader = ShardReader(staging.root, shard, schema)
            count = len(reader.groups())
            for start in range(0, count, 64):
                for batch in reader.read(range(start, min(count, start + 64))).to_batches():
                    writer.write(batch)
        written = json.dumps([*map(asdict, writer.close())])
    yield pa.record_batch([[shards[0].path], [written]], schema=_MERGED)
