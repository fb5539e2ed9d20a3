"""The kernel: one operation, its options and its columns. An instance is a step of a plan."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, NoReturn

import pyarrow as pa

from sparkprep.columnar.ragged import Ints, is_list, is_string
from sparkprep.columnar.sparse import is_vector
from sparkprep.errors import ParameterError
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import Column

Schema = Mapping[str, Column]


class Kind(NamedTuple):
    """The types that a kernel takes for a column."""

    words: str
    accepts: Callable[[pa.DataType], bool]


def list_of(*accepts: Callable[[pa.DataType], bool]) -> Callable[[pa.DataType], bool]:
    return lambda type_: is_list(type_) and any(accept(type_.value_type) for accept in accepts)


TEXT = Kind("text", is_string)
WORDS = Kind("words", list_of(is_string))
IDS = Kind("word ids", list_of(pa.types.is_integer))
TOKENS = Kind("words or item ids", list_of(is_string, pa.types.is_integer))
ANYTHING = Kind("anything", lambda type_: True)


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """The computation of one stage, as a pure function over Arrow arrays.

    Subclass it as a frozen dataclass whose fields are JSON values or assets, such as a `Vocabulary`, and
    implement `describe` and `run`. Defining a subclass with a `name` registers it, so that a saved pipeline
    can find it.
    """

    name: ClassVar[str]  # The stage's name, in messages, ledgers and saved plans.
    reads: ClassVar[tuple[str, ...]] = ("input_col",)  # The fields that name input columns, main one first.
    takes_nulls: ClassVar[bool] = False  # Whether a row whose main input is null still makes a sample.
    in_place: ClassVar[bool] = False  # Whether an output may replace the main input.
    merges_rows: ClassVar[bool] = False  # Whether it needs the whole corpus, so that no `Runner` can run it.
    training_only: ClassVar[bool] = False  # Whether it only selects training rows. If so, it is not saved.
    cheap_to_rerun: ClassVar[bool] = False  # Whether later stages of `transform` make its output again.
    registry: ClassVar[dict[str, type[Kernel]]] = {}

    optional_cols: Sequence[str] = ()

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            Kernel.registry[cls.name] = cls

    @property
    def inputs(self) -> list[str]:
        """The names of the columns that this step reads, with the main one first."""
        named = [getattr(self, field) for field in self.reads]
        return [name for value in named if value for name in ([value] if isinstance(value, str) else value)]

    @property
    def changes_rows(self) -> bool:
        """Whether `run` may drop or multiply rows. If not, the step is skipped when its output is not needed.

        This is True for your own kernel, unless it sets `changes_rows = False`.
        """
        return not type(self).__module__.startswith("sparkprep.")

    @property
    def is_costly(self) -> bool:
        """Whether a job that takes several passes keeps this step's results, and so runs it once for each row."""
        return not type(self).__module__.startswith("sparkprep.")

    @property
    def texts(self) -> Sequence[str]:
        """The input columns whose characters the ledger counts, if they hold text."""
        return self.inputs[:1]

    @property
    def splits(self) -> tuple[str, ...]:
        """For a kernel that assigns splits, those that the dataset must have even if no row goes to them."""
        return ()

    @property
    def sees_held_out(self) -> bool:
        """Whether this step also runs on rows that are already in validation or test."""
        return not self.splits

    def carries(self, name: str) -> bool:
        """Whether the input column `name` is still there after this step."""
        return True

    def saved(self) -> Kernel | None:
        """The step that is saved with a dataset in place of this one, or None if this one only selects rows.

        A filter that also changes the text returns a step that makes only that change.
        """
        return None if self.training_only else self

    def hidden(self, texts: pa.Array) -> pa.Array:
        """Apply this step's masking of private data to `texts`, which will appear in reports or dropped rows."""
        return texts

    def describe(self, columns: Schema) -> dict[str, Column]:
        """Check the options and the input columns, and return the new columns by name. No rows are read."""
        raise NotImplementedError

    def run(self, batch: Batch) -> Result:
        """Compute the new columns for one batch of rows. The result also says which rows are dropped, and why."""
        raise NotImplementedError

    def row_bytes(self, batch: Batch) -> Ints | int:
        """Estimate the bytes of memory that `run` needs for each row. The runner sizes its batches by this."""
        return 0

    def bind(self, columns: Schema, unlabelled: bool = False) -> Kernel | None:
        """Adapt this step to the columns that are present, or return None if its optional main input is absent.

        `unlabelled` is True at serving time. The label column and the main input are then optional.
        """
        absent = [
            field
            for field in self.reads
            if isinstance(name := getattr(self, field), str)
            and name not in columns
            and (name in self.optional_cols or (unlabelled and field in (self.reads[0], "label_col")))
        ]
        if self.reads[0] in absent:
            return None
        cleared: dict[str, Any] = dict.fromkeys(absent)
        return replace(self, **cleared) if absent else self

    def expect(self, columns: Schema, name: str, kind: Kind) -> Column:
        """Return the column `name`, or raise a `ParameterError` if it is missing or is not of this `kind`.

        `sparkprep.kernels.base` defines the kinds `TEXT`, `WORDS`, `IDS`, `TOKENS` and `ANYTHING`.
        """
        return expect(self.name, columns, name, kind)

    def check_distinct(self, *outputs: str | None) -> None:
        """Raise a `ParameterError` if two of these output columns have the same name."""
        for name in outputs:
            if name and outputs.count(name) > 1:
                self.refuse(f"two output columns are both named {name!r}. Rename one.")

    def check_tokens(self, name: str, type_: pa.DataType, known: pa.DataType) -> None:
        """Raise a `ParameterError` if the column holds numbers and the vocabulary words, or the reverse."""
        if is_string(type_.value_type if is_list(type_) else type_) != is_string(known):
            self.refuse(
                f"column {name!r} holds {type_name(type_)}, but the vocabulary holds "
                f"{type_name(known)} tokens. Cast the column."
            )

    def refuse(self, message: str) -> NoReturn:
        """Raise a `ParameterError` with this message, after the stage's name."""
        raise ParameterError(f"{self.name}: {message}")


def expect(stage: str, columns: Schema, name: str, kind: Kind) -> Column:
    """The column of that name, or an error that says which stage would make it fit."""
    if name not in columns:
        raise ParameterError(f"{stage}: there is no column {name!r}. The columns are: {', '.join(columns)}.")
    type_ = columns[name].type
    if kind.accepts(type_):
        return columns[name]
    tokenize = is_string(type_) and kind.accepts(pa.list_(pa.string()))
    index = kind.accepts(pa.list_(pa.int32())) and not kind.accepts(pa.list_(pa.string()))
    if tokenize or (index and (is_string(type_) or WORDS.accepts(type_))):
        needed = {"a WordTokenizer": is_string(type_), "a WordIndexer": index}
        way = f"Put {' and '.join(filter(needed.get, needed))} before this stage."
    else:
        way = "Cast it, or name another column."
    raise ParameterError(f"{stage}: column {name!r} holds {type_name(type_)}, not {kind.words}. {way}")


def type_name(type_: pa.DataType) -> str:
    """As Spark users know it.

    >>> type_name(pa.list_(pa.int64()))
    'array<bigint>'
    """
    if is_list(type_):
        return f"array<{type_name(type_.value_type)}>"
    if is_vector(type_):
        return "vector"
    names = {"int16": "smallint", "int32": "int", "int64": "bigint", "large_string": "string"}
    return names.get(str(type_), str(type_))
