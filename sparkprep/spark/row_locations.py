"""Name a row for an error or an example."""

from __future__ import annotations

from collections.abc import Callable

import pyarrow as pa

from sparkprep.engine.plan import Plan
from sparkprep.formats.files.column_names import FILE, OFFSET

Place = Callable[[int], str]
Locate = Callable[[str, int], str]


def by_value(batch: pa.RecordBatch, plan: Plan) -> Place:
    """A DataFrame's rows have no numbers, so show how this one starts."""

    def place(row: int) -> str:
        name = plan.steps[0].inputs[0] if plan.steps else batch.schema.names[0]
        shown = plan.hidden(batch[name].slice(row, 1))
        try:
            value = repr(shown[0].as_py())
        except UnicodeDecodeError:
            value = repr(shown.cast(pa.binary())[0].as_py())
        return f"the row with {name} = {value[:60]}{'…' * (len(value) > 60)}"

    return place


def by_file(batch: pa.RecordBatch, plan: Plan, locate: Locate | None, reach: float = float("inf")) -> Place:
    """A line's number takes reading the file up to it, which is not done past `reach` bytes."""
    if locate is None or FILE not in batch.schema.names:
        return by_value(batch, plan)

    def place(row: int) -> str:
        file, offset = batch[FILE][row].as_py(), batch[OFFSET][row].as_py()
        return locate(file, offset) if offset <= reach else f"{file}, byte {offset:,}"

    return place
