"""Preference pairs in the two forms that TRL takes.

>>> ids = Column(pa.list_(pa.int32()), "ids")
>>> columns = {"chosen_ids": ids, "rejected_ids": ids, "prompt_length": Column(pa.int32(), "length")}
>>> rows = pa.table({"chosen_ids": [[1, 2, 3]], "rejected_ids": [[1, 2, 4, 5]], "prompt_length": [2]})
>>> pair_examples(rows, columns, prompt_apart=True).to_pylist()
[{'prompt_ids': [1, 2], 'chosen_ids': [3], 'rejected_ids': [4, 5], 'length': 4}]
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from sparkprep.columnar.ragged import Ints, Ragged, from_numpy, offsets_of, ranges, to_numpy, whole
from sparkprep.kernels.column import Column

_SIDES = ("chosen_ids", "rejected_ids")


def holds_pairs(columns: Mapping[str, Column]) -> bool:
    return {*_SIDES, "prompt_length"} <= columns.keys()


def pair_examples(rows: pa.Table, columns: Mapping[str, Column], prompt_apart: bool) -> pa.Table:
    """Whole sequences or, with `prompt_apart`, the prompt and each reply alone. Kept columns follow."""
    sides = {name: Ragged.of(rows[name]) for name in _SIDES}
    prompt = to_numpy(whole(rows["prompt_length"]))
    found = {"prompt_ids": _part(sides["chosen_ids"], 0, prompt)} if prompt_apart else {}
    found |= {name: _part(ids, prompt if prompt_apart else 0, ids.lengths) for name, ids in sides.items()}
    found["length"] = from_numpy(np.maximum(*(ids.lengths for ids in sides.values())).astype(np.int32))
    return pa.table(found | {name: rows[name] for name, c in columns.items() if c.role == "other"} | found)


def _part(rows: Ragged, start: Ints | int, stop: Ints) -> pa.Array:
    places = ranges(rows.offsets[:-1] + start, stop - start)
    return Ragged(rows.values.take(from_numpy(places)), offsets_of(stop - start)).to_arrow()
