"""A user's plain function as a step. Its arguments name the columns that it reads.

>>> def size(text: str) -> int:
...     return len(text)
>>> step = Function(input_cols=["text"], output_col="size", function_name="size", function=UserFunction(size))
>>> step.run(Batch({"text": pa.array(["abc", None])}, 2)).columns["size"].to_pylist()
[3, None]
"""

from __future__ import annotations

import ast
import copy
import inspect
import re
import textwrap
import traceback
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import pyarrow as pa

from sparkprep.columnar.ragged import is_list, is_string, to_numpy, whole
from sparkprep.errors import ParameterError, RowError, shorten
from sparkprep.kernels.base import ANYTHING, Kernel, Schema
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import Column
from sparkprep.options import setting
from sparkprep.redaction import short_hash

_TYPES = {"int": "int64", "long": "int64", "float": "double", "str": "string", "boolean": "bool"}
_PLACES = ("__module__", "__firstlineno__", "__slotnames__")  # They say nothing of what a class does.
_ready: dict[str, Any] = {}  # What this process calls for each `UserFunction`, so that a model loads once.


class UserFunction:
    """A function, an object that can be called, or the class of one. One that `may_filter` does if it gives bool."""

    def __init__(self, function: Any, returns: str | None = None, may_filter: bool = False) -> None:
        if not callable(function):
            raise ParameterError(f"A {type(function).__name__} is not a function or a stage of pyspark.ml.")
        self._function, self._token, self.may_filter = function, uuid.uuid4().hex, may_filter
        inner = function.func if isinstance(function, partial) else function
        self.name: str = getattr(inner, "__name__", type(inner).__name__).strip("<>")
        self.mark = short_hash(list(_fingerprint(function, getattr(inner, "__module__", ""), set())))
        self.source = _source_hash(inner if hasattr(inner, "__name__") else type(inner))
        try:
            signature = inspect.signature(
                partial(function.__call__, None) if inspect.isclass(function) else function
            )
        except ValueError:  # It is built in.
            signature = inspect.Signature()
        needed = [each for each in signature.parameters.values() if each.default is each.empty]
        self.columns = [each.name for each in needed]
        self._by_name = any(each.kind is each.KEYWORD_ONLY for each in needed)
        hints = " ".join(str(each.annotation) for each in needed)
        self._takes = "pandas" if "Series" in hints else "arrow" if "Array" in hints else "rows"
        self.returns = _type_named(returns or inspect.formatannotation(signature.return_annotation))
        if returns and self.returns is None:
            raise ParameterError(
                f"returnType must be a type such as 'double' or 'array<string>', not {returns!r}."
            )

    def try_on(self, types: Sequence[pa.DataType]) -> None:
        """Learn the type of the result from one made-up row. If that gives an empty list, it is like the first."""
        row: list[Any] = ["A sample of text." if is_string(t) else [] if is_list(t) else 1 for t in types]
        found = self([pa.array([value], type_) for value, type_ in zip(row, types, strict=True)]).type
        found = types[0] if found == pa.list_(pa.null()) and is_list(types[0]) else found
        if found in (pa.null(), pa.list_(pa.null())):
            raise ValueError("it gave nothing")
        self.returns = pa.string() if is_string(found) else found

    def __call__(self, arrays: Sequence[pa.Array]) -> pa.Array:
        if self._token not in _ready:  # A copy, so that what it loads is never pickled.
            _ready[self._token] = (
                self._function() if inspect.isclass(self._function) else copy.copy(self._function)
            )
        function = partial(self._with_names, _ready[self._token]) if self._by_name else _ready[self._token]
        if self._takes == "rows":
            made: Any = list(map(function, *(array.to_pylist() for array in arrays)))
            made = list(map(bool, made)) if self.returns == pa.bool_() else made
        else:
            made = function(*(array.to_pandas() if self._takes == "pandas" else array for array in arrays))
            made = made.sort_index() if hasattr(made, "sort_index") else made
        if not isinstance(made, pa.Array | pa.ChunkedArray):
            # Given a type of whole numbers, Arrow would cut off a fraction. The cast refuses one.
            is_nested = self.returns is not None and pa.types.is_nested(self.returns)
            made = pa.array(made, self.returns if is_nested else None, from_pandas=True)
        if len(made) != len(arrays[0]):
            raise ValueError(f"it gave {len(made):,} values for {len(arrays[0]):,} rows")
        try:
            return whole(made).cast(self.returns or made.type)
        except pa.ArrowException:
            raise ValueError(
                f"its result is {made.type}, not {self.returns}. Annotate it, as in -> float"
            ) from None

    def _with_names(self, function: Any, *values: Any) -> Any:
        return function(**dict(zip(self.columns, values, strict=True)))


def _type_named(name: str) -> pa.DataType | None:
    """
    >>> _type_named("list[str] | None") == _type_named("array<string>"), _type_named("pandas.Series")
    (True, None)
    """
    name = re.sub(r"^(?:typing\.)?Optional\[(.*)\]$", r"\1", name.strip("'")).removesuffix(" | None")
    if inner := re.fullmatch(r"(?:list|List|array)[\[<](.*)[\]>]", name):
        return (item := _type_named(inner[1])) and pa.list_(item)
    try:
        return pa.type_for_alias(_TYPES.get(name, name))
    except ValueError:
        return None


def _source_hash(definition: Any) -> str | None:
    """Of the code without its comments and layout. Unlike the mark, it is the same under every Python."""
    with suppress(OSError, TypeError, SyntaxError):
        if definition.__name__ != "<lambda>":  # A lambda's source is all of its line.
            return short_hash(ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(definition)))))
    return None


def _fingerprint(value: Any, module: str, seen: set[int]) -> Iterator[Any]:
    """A function's code, and the data and the definitions of its own `module` that it uses."""
    parts: Iterable[Any] = ()
    if isinstance(value, str | bytes | int | float | re.Pattern | np.generic | None):
        yield repr(getattr(value, "pattern", value))
    elif isinstance(value, np.ndarray):
        parts = [value.tolist()]
    elif isinstance(value, set | frozenset):
        yield sorted(str([*_fingerprint(each, module, seen)]) for each in value)
    elif isinstance(value, list | tuple | dict):
        parts = [*value, *value.values()] if isinstance(value, dict) else value
    elif isinstance(value, CodeType):
        parts = (value.co_code, value.co_names, value.co_consts)
    elif isinstance(value, partial):
        parts = (value.func, value.args, value.keywords)
    elif id(value) not in seen and getattr(value, "__module__", type(value).__module__) in (module, "types"):
        seen.add(id(value))
        if isinstance(value, FunctionType):
            used = [value.__globals__.get(name) for name in _names(value.__code__)]
            held = [cell.cell_contents for cell in value.__closure__ or ()]
            parts = (value.__code__, value.__defaults__, value.__kwdefaults__, used, held)
        else:
            classes = value.__bases__ if inspect.isclass(value) else [type(value)]
            own = [each for name, each in getattr(value, "__dict__", {}).items() if name not in _PLACES]
            parts = (own, classes, getattr(value, "__func__", None), getattr(value, "__self__", None))
    for part in parts:
        yield from _fingerprint(part, module, seen)


def _names(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names(each))]


@dataclass(frozen=True, kw_only=True)
class Function(Kernel):
    name = "FunctionTransformer"
    reads = ("input_cols",)
    takes_nulls = True
    in_place = True
    is_costly = True

    input_cols: Sequence[str] = setting(
        "Columns to pass to the function. By default, those that its arguments name.", ()
    )
    output_col: str | None = setting("Output column. By default, it has the function's name.", None)
    function_name: str | None = setting(
        "Name in the ledger and in a saved pipeline. By default, its own.", None
    )
    source_hash: str | None = setting(
        "Hash of the function's source, by which a changed one is refused.", None
    )
    function: Any = field(default=None, compare=False)  # A `UserFunction`. No saved pipeline holds it.

    def __post_init__(self) -> None:
        vars(self).update(name=self.function_name)

    @property
    def inputs(self) -> list[str]:
        return sorted(self.input_cols, key=lambda name: name != self.output_col)

    @property
    def changes_rows(self) -> bool:
        return bool(self.function and self.function.may_filter and self.function.returns == pa.bool_())

    @property
    def texts(self) -> list[str]:
        return self.inputs[:1] if self.function and self.function.returns == pa.string() else []

    def saved(self) -> Kernel | None:
        return None if self.changes_rows else self

    def bind(self, columns: Schema, unlabelled: bool = False) -> Kernel | None:
        """A request may lack what the function makes or edits, such as a label."""
        is_absent = self.output_col not in columns and not all(name in columns for name in self.input_cols)
        return None if unlabelled and is_absent else self

    def describe(self, columns: Schema) -> dict[str, Column]:
        if self.function is None:
            self.refuse(
                "a saved pipeline holds no code, so it needs this function from you. Pass it in functions= when "
                "you load the pipeline, or give it to the task again."
            )
        if not self.input_cols:
            self.refuse(
                "the function has no argument. Give it one for each column that it reads, such as text."
            )
        types = [self.expect(columns, name, ANYTHING).type for name in self.input_cols]
        if self.function.returns is None:
            try:
                self.function.try_on(types)
            except Exception as error:
                self.refuse(
                    f"a made-up row did not show the type of its result ({_said(error)}). Annotate the result, as "
                    "in -> float, or pass FunctionFilter(function) or FunctionTransformer(function, returnType=...)."
                )
        return {} if self.changes_rows else {str(self.output_col): Column(self.function.returns)}

    def run(self, batch: Batch) -> Result:
        """A row that has only nulls is not passed to the function. It stays, and its result is null."""
        is_given = np.logical_or.reduce([to_numpy(batch[name].is_valid()) for name in self.input_cols])
        rows = np.flatnonzero(is_given)
        arrays = [batch[name].take(rows) for name in self.input_cols]
        made = self._called(arrays, rows) if len(rows) else pa.nulls(0, self.function.returns)
        made = made.take(pa.array(np.cumsum(is_given) - 1, mask=~is_given))
        if not self.changes_rows:
            return Result({str(self.output_col): made})
        goes = is_given & ~to_numpy(made.fill_null(False))
        return Result({}, [], 1 - goes.astype(np.int64), {self.name: goes})

    def _called(self, arrays: list[pa.Array], rows: Any) -> pa.Array:
        """After an exception, each half of the rows is tried by itself, to find the row that raises it."""
        try:
            return self.function(arrays)
        except Exception as error:
            if half := len(rows) // 2:
                for part in (slice(half), slice(half, None)):
                    self._called([array[part] for array in arrays], rows[part])
            raise RowError(_said(error), int(rows[0])) from None


def _said(error: Exception) -> str:
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__][:1]
    places = [
        f", at line {frame.lineno} of {frame.filename}" for frame in own if frame.filename.endswith(".py")
    ]
    return f"{type(error).__name__}: {shorten(str(error), 200)}{''.join(places)}"


def with_functions(steps: Sequence[Kernel], functions: Iterable[UserFunction]) -> list[Kernel]:
    """A saved pipeline's steps, with these functions in the places of their names."""
    functions, found = list(functions), []
    for step in steps:
        if isinstance(step, Function) and (named := [each for each in functions if each.name == step.name]):
            if named[1:]:
                step.refuse("two of the given functions have this name. Define each under its own.")
            if len({step.source_hash, named[0].source} - {None}) > 1:
                step.refuse(
                    "its code is not what the pipeline was made with, so the samples could differ. Pass the function "
                    "as it was, or make the dataset again."
                )
            step = replace(step, function=named[0])
        found.append(step)
    return found


def check_names(steps: Sequence[Kernel]) -> None:
    names = [step.name for step in steps if isinstance(step, Function)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ParameterError(
            f"Two functions are named {twice[0]}, and a saved pipeline knows them only by name. Define each under its "
            "own name, and give its column with FunctionTransformer(function, outputCol=...)."
        )


def to_serve(steps: Sequence[Kernel], functions: Iterable[Callable[..., Any]]) -> list[Kernel]:
    """A function that was not given is left out if it only adds a column that no step reads. Otherwise it is needed."""
    served: list[Kernel] = []
    for step in reversed(with_functions(steps, map(UserFunction, functions))):
        if isinstance(step, Function) and step.function is None:
            # Nothing tells what a stage of MLlib's reads.
            if not any(
                step.output_col in getattr(each, "inputs", [step.output_col]) for each in (step, *served)
            ):
                continue
            step.describe({})
        served.insert(0, step)
    return served
