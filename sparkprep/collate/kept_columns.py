"""A column that is only carried along, such as an id, as numpy."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkprep.columnar.ragged import Ragged, is_list, to_numpy


def carried(array: pa.Array, stack: bool) -> NDArray[Any]:
    """Any column, with every value exact. With `stack`, lists of numbers of one length become a matrix."""
    type_ = array.type
    if pa.types.is_dictionary(type_):
        return carried(array.dictionary_decode(), stack)
    if pa.types.is_struct(type_):
        fields = {f.name: carried(values, True) for f, values in zip(type_, array.flatten(), strict=True)}
        records = np.empty(len(array), [(name, v.dtype, v.shape[1:]) for name, v in fields.items()])
        for name, values in fields.items():
            records[name] = values
        return records
    if is_list(type_) and not array.null_count and (stack or pa.types.is_fixed_size_list(type_)):
        rows = Ragged.of(array)
        width = int(rows.lengths.max(initial=0))
        if len(rows.values) == len(rows) * width:
            values = carried(rows.values, True)
            return values.reshape(len(rows), width, *values.shape[1:])
    # numpy has no null integer, and floats would round an id above 2^53.
    if pa.types.is_nested(type_) or (array.null_count and pa.types.is_integer(type_)):
        return np.fromiter(array.to_pylist(), object, len(array))
    return np.require(to_numpy(array), requirements="W")
