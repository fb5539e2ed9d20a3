"""Strategies for rows, the many ways that Arrow can hold them, and a short way to run steps."""

import numpy as np
import pyarrow as pa
from hypothesis import strategies as st

from sparkprep.engine.plan import Plan
from sparkprep.engine.runner import Runner
from sparkprep.kernels.column import Column

SEEDS = st.integers(-(2**63), 2**63 - 1)
WORDS = ["a", "b", "the", "The", "null", "NaN", "é", "कि", "sevenly", "eightish", "x" * 16, "y" * 40]


def lists_of(items, longest=9, shortest=0):
    return st.lists(st.sampled_from(items), min_size=shortest, max_size=longest)


def rows_of(items, longest=9):
    """Up to a dozen lists, with empty and null ones among them."""
    row = st.integers(0, longest).flatmap(
        lambda size: lists_of(items, size, size)
    )  # Long ones as often as short.
    return st.lists(
        st.sampled_from([row] * 5 + [st.none()]).flatmap(lambda each: each), min_size=1, max_size=12
    )


def large(type_):
    if pa.types.is_list(type_):
        return pa.large_list(large(type_.value_type))
    return pa.large_string() if type_ == pa.string() else type_


def layouts(rows, type_):
    """The same rows whole, sliced, chunked, as `large_*` types, and with values hidden under the nulls."""
    plain = pa.array(rows, type_)
    yield plain
    yield pa.array(rows[::-1] + rows + rows[:2], type_).slice(len(rows), len(rows))
    yield pa.chunked_array([plain[:1], plain[:0], plain[1:]])
    yield pa.array(rows[::-1] + rows, large(type_)).slice(len(rows))
    filler = next((row for row in rows if row), None)
    if plain.null_count and filler:
        full = pa.array([filler if row is None else row for row in rows], type_)
        children = [full.values] if pa.types.is_list(type_) else None
        buffers = [plain.buffers()[0], *full.buffers()[1 : type_.num_buffers]]
        yield pa.Array.from_buffers(type_, len(rows), buffers, children=children)


def plan_of(steps, table):
    return Plan.of(steps, {field.name: Column(field.type) for field in table.schema})


def run(*steps, **columns):
    """Every output column as a list. Null rows go through, as they do in `transform`."""
    table = pa.table(columns)
    runner = Runner(plan_of(steps, table), drop_nulls=False)
    output = pa.Table.from_batches([runner.to_arrow(piece) for piece in runner.run(table)], runner.schema)
    output.validate(full=True)
    return output.to_pydict()


def assert_shares(drawn, chances):
    """Each value's share is within five standard deviations of its chance, and no other value came."""
    values, counts = np.unique(drawn, return_counts=True)
    seen, size = dict(zip(values.tolist(), counts.tolist(), strict=True)), len(drawn)
    assert set(seen) <= set(chances)
    for value, chance in chances.items():
        assert abs(seen.get(value, 0) - size * chance) <= 5 * (size * chance * (1 - chance)) ** 0.5, value
