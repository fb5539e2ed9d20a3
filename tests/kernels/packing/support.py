"""Packing without Spark, and the plain loops that it must agree with."""

from bisect import bisect_left, insort

import numpy as np
import pyarrow as pa

from sparkprep.engine.plan import Plan
from sparkprep.engine.runner import Runner
from sparkprep.kernels.column import Column
from sparkprep.kernels.packing.pack import lay_out
from sparkprep.kernels.packing.sequences import keyed, wrap


def blocks_by_loop(lengths, length):
    """How many blocks best-fit-decreasing uses, a row at a time."""
    rooms = []
    for size in sorted(lengths, reverse=True):
        at = bisect_left(rooms, size)
        insort(rooms, (rooms.pop(at) if at < len(rooms) else length) - size)
    return len(rooms)


def pieces(rows, length):
    return [row[start : start + length] for row in rows for start in range(0, len(row), length)]


def sequences(blocks, name="input_ids"):
    """Each block's sequences, one after another."""
    found = []
    for values, lengths in zip(blocks[name], blocks["seq_lengths"], strict=True):
        assert sum(lengths) == len(values) and min(lengths) > 0
        found += [part.tolist() for part in np.split(np.array(values), np.cumsum(lengths)[:-1])]
    return found


def records_of(step, table, tasks=1):
    plan = Plan.of([step.each_row()], {field.name: Column(field.type) for field in table.schema})
    runner, records = Runner(plan), []
    for task in range(tasks):
        batches = table.take(np.arange(task, len(table), tasks)).to_batches(1000)
        rows = [keyed(step, runner.to_arrow(piece)) for batch in batches for piece in runner.run(batch)]
        records += wrap(step, rows) if rows else []
    return pa.Table.from_batches(records)


def planned(step, records, group_tokens):
    counts = records.group_by("cell").aggregate([("weight", "sum"), ("tokens", "sum")]).sort_by("cell")
    columns = (counts[name].to_numpy() for name in ("cell", "weight_sum", "tokens_sum"))
    layout, routes = lay_out(step, *columns, group_tokens)
    return layout, pa.table(routes)


def routed(records, routes, group):
    """What Spark's join and shuffle bring to one group."""
    own = routes.filter(routes["group"].to_numpy() == group)
    sent = records.filter(np.isin(records["cell"], own["cell"]))
    at = np.searchsorted(own["cell"], sent["cell"])
    return sent.append_column("start", own["start"].take(at)).append_column("stop", own["stop"].take(at))


def pack(step, tasks=1, group_tokens=1 << 20, **columns):
    """The blocks, by column."""
    table = pa.table(columns)
    schema = Plan.of([step], {field.name: Column(field.type) for field in table.schema}).schema
    records = records_of(step, table, tasks)
    layout, routes = planned(step, records, group_tokens)
    groups = (layout.fill(n, routed(records, routes, n).to_batches(50), schema) for n in range(layout.groups))
    blocks = pa.Table.from_batches(groups, schema)
    blocks.validate(full=True)
    assert len(blocks) == layout.blocks
    return blocks.to_pydict()
