"""A request, from any kind of table, as Arrow arrays of the types that kernels take; and the steps for prompts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.choices import PadSide
from sparkprep.columnar.ragged import is_list, whole
from sparkprep.engine.plan import Plan, find
from sparkprep.errors import ParameterError
from sparkprep.kernels.base import Kernel, Schema
from sparkprep.kernels.batch import Batch
from sparkprep.kernels.column import Column
from sparkprep.kernels.packing.sequences import PackOptions
from sparkprep.kernels.shaping import Cutting, NextWord, Shape
from sparkprep.kernels.text.chat import Chat

_PLAIN = {"large_string": pa.string(), "string_view": pa.string(), "binary_view": pa.binary()}


class ServingRequest:
    """A dict of columns, or a pandas, Arrow or Polars table. Only the columns that are asked for are converted."""

    def __init__(self, data: Any, example: str) -> None:
        if hasattr(data, "sparkSession"):
            raise ParameterError(
                "transform runs without Spark. Pass df.toPandas(), or call the Spark model's transform."
            )
        if isinstance(data, pa.RecordBatchReader):
            data = data.read_all()
        elif hasattr(type(data), "collect"):  # A LazyFrame of Polars.
            data = data.collect()
        if isinstance(data, pa.Table | pa.RecordBatch):
            names = data.schema.names
        elif isinstance(data, Mapping) or hasattr(data, "columns"):
            names = data if isinstance(data, Mapping) else data.columns
        else:
            raise ParameterError(f"transform takes a dict of columns, such as {{{example!r}: [...]}}.")
        self._data, self._names = data, [name for name in names if isinstance(name, str)]

    def get(self, name: str, type_: pa.DataType, case_sensitive: bool) -> pa.Array | None:
        """A column, or a struct's field by its dotted name. Values that show no type get `type_`."""
        if name in self._names:
            return _typed(self._array(name), type_)
        spelled = name.replace("`", "").lower() + "."
        roots = {each: self._array(each) for each in self._names if spelled.startswith(f"{each.lower()}.")}
        if not (found := find(name, {root: array.type for root, array in roots.items()}, case_sensitive)):
            untyped = (
                a for root, a in roots.items() if a.null_count == len(a) and name.startswith(f"{root}.")
            )
            return next((pa.nulls(len(array), type_) for array in untyped), None)
        (root, *fields), _ = found
        array = roots[root]
        for field in fields:
            array = pc.struct_field(array, [array.type.get_field_index(field)])
        return _typed(array, type_)

    def _array(self, name: str) -> pa.Array:
        if self._names.count(name) > 1:
            raise ParameterError(f"transform: two columns are named {name!r}. Drop one.")
        values = self._data[name]
        if isinstance(values, str | bytes):
            raise ParameterError(f"transform: {name!r} must be a list with an item for each row.")
        try:
            if hasattr(values, "to_arrow"):
                values = values.to_arrow()
            elif not isinstance(values, pa.Array | pa.ChunkedArray):
                values = pa.array(values, from_pandas=True)
            return _plain(whole(values))
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise ParameterError(f"transform: {name!r} must hold values of one type ({error}).") from None


def _plain(array: pa.Array) -> pa.Array:
    """Without categories, views or 64-bit offsets, at any depth. Arrow cannot cast all of those in one step."""
    type_ = array.type
    if pa.types.is_dictionary(type_):
        return _plain(array.dictionary).take(array.indices)
    if pa.types.is_struct(type_) and type_.num_fields:
        fields = [_plain(field) for field in array.flatten()]
        return pa.StructArray.from_arrays(fields, [field.name for field in type_], mask=array.is_null())
    if hasattr(type_, "value_field") and not pa.types.is_fixed_size_list(type_):
        values = _plain(array.flatten())
        if pa.types.is_list(type_) and values.type == type_.value_type:
            return array
        ends = pc.cumulative_sum(pc.list_value_length(array).fill_null(0)).cast(pa.int32())
        offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
        return pa.ListArray.from_arrays(offsets, values, mask=array.is_null())
    if pa.types.is_fixed_size_list(type_) and not pa.types.is_primitive(type_.value_type):
        return _plain(array.cast(pa.list_(type_.value_type)))
    return array.cast(_PLAIN[str(type_)]) if str(type_) in _PLAIN else array


def _typed(array: pa.Array, type_: pa.DataType) -> pa.Array:
    """pandas takes a column with no rows, or with only missing values, for floats."""
    if pa.types.is_null(type_):
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), type_)
    if is_list(array.type) and is_list(type_) and not len(array.flatten()):
        return pa.array([[]], type_).take(pc.if_else(array.is_null(), None, 0))
    if pa.types.is_fixed_size_list(array.type) and pa.types.is_list(type_):  # A dataset stores plain lists.
        return array.cast(pa.list_(array.type.value_type))
    if pa.types.is_integer(array.type) and pa.types.is_integer(type_):
        with suppress(pa.ArrowInvalid):  # A number that the stored type cannot hold stays as it is.
            return array.cast(type_)
    untyped = is_list(array.type) and is_list(type_) and pa.types.is_null(array.type.value_type)
    return array.cast(type_) if untyped else array


def holds_prompts(steps: Sequence[Kernel], task: str | None, request: pa.RecordBatch) -> bool:
    """Whether the request is for generation, if the caller does not say."""
    given = {field.name: Column(field.type) for field in request.schema}
    for step in steps:
        if isinstance(step, Chat) and isinstance(chat := step.bind(given, unlabelled=True), Chat):
            return chat.asks(Batch({name: whole(request[name]) for name in given}, len(request)))
    return task == "lm" or any(isinstance(step, NextWord) for step in steps)


def for_prompts(plan: Plan) -> Iterator[Kernel]:
    """The steps for prompts, which a language model is to continue.

    Training frames a whole text, and cuts its end. A prompt keeps its latest tokens, and nothing comes after them:

        training   BOS  once  upon  a     time  EOS   PAD
        a prompt   PAD  PAD   BOS   once  upon  a     time
    """
    for step, made in zip(plan.steps, plan.made, strict=True):
        if isinstance(step, Chat):
            yield step.for_generation()
        elif isinstance(step, NextWord):  # With no end token, a row's last token would be a target alone.
            yield replace(step, eos_id=step.eos_id or 0)
        elif isinstance(step, PackOptions):
            shape = {name: getattr(step, name) for name in ("input_col", "output_col", "length", "bos_id")}
            pad = made[step.output_col].pad_id or 0
            yield _Prompt(**shape, too_long="keep-tail", pad_side="none", pad_id=pad)
        elif isinstance(step, Cutting) and step.length:
            side: PadSide = "none" if step.pad_side == "none" else "left"
            prompt = replace(step, too_long="keep-tail", stride=0, pad_side=side)
            if isinstance(prompt, Shape):
                prompt = _Prompt(**vars(replace(prompt, eos_id=None, after_eos=None)))
            yield prompt
        else:
            yield step


class _Prompt(Shape):
    """Rows that are stored without padding get theirs on the left too."""

    def describe(self, columns: Schema) -> dict[str, Column]:
        return {
            name: replace(c, pad_side=c.pad_side and "left") for name, c in super().describe(columns).items()
        }
