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
    """Subclass as a frozen dataclass whose fields are JSON values or assets; write `describe` and `run`.

    Defining a subclass with a `name` registers it, which is how a saved plan finds it.
    """

    name: ClassVar[str]  # The stage's name, in messages, ledgers and saved plans.
    reads: ClassVar[tuple[str, ...]] = ("input_col",)  # The fields that name input columns, main one first.
    takes_nulls: ClassVar[bool] = False  # Whether a row whose main input is null still makes a sample.
    in_place: ClassVar[bool] = False  # Whether an output may replace the main input.
    merges_rows: ClassVar[bool] = False  # Whether it needs the whole corpus, so that no `Runner` can run it.
    training_only: ClassVar[bool] = (
        False  # Whether it only selects training rows, so that no dataset saves it.
    )
    cheap_to_rerun: ClassVar[bool] = False  # Whether later stages of `transform` make its output again.
    registry: ClassVar[dict[str, type[Kernel]]] = {}

    optional_cols: Sequence[str] = ()

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            Kernel.registry[cls.name] = cls

    @property
    def inputs(self) -> list[str]:
        named = [getattr(self, field) for field in self.reads]
        return [name for value in named if value for name in ([value] if isinstance(value, str) else value)]

    @property
    def changes_rows(self) -> bool:
        """Whether `run` may drop or multiply rows. If not, a runner skips it where nobody wants its columns.

        Our own kernels say when they do. Any other is taken to, unless it sets `changes_rows = False`.
        """
        return not type(self).__module__.startswith("sparkprep.")

    @property
    def texts(self) -> list[str]:
        """The inputs whose characters the ledger counts, if they hold any."""
        return self.inputs[:1]

    @property
    def splits(self) -> tuple[str, ...]:
        """If `run` gives each row a split, those that the dataset has even when no row goes to them."""
        return ()

    @property
    def sees_held_out(self) -> bool:
        """Whether it runs on the rows that were held out before it, by their input or by an earlier step."""
        return not self.splits

    def carries(self, name: str) -> bool:
        """Whether an input column is still there after this step."""
        return True

    def saved(self) -> Kernel | None:
        """What a dataset's pipeline keeps of this step. A filter that also changes the text keeps that part."""
        return None if self.training_only else self

    def hidden(self, texts: pa.Array) -> pa.Array:
        """Strings without what this step takes out of the samples for privacy, for wherever else they show."""
        return texts

    def describe(self, columns: Schema) -> dict[str, Column]:
        """Check the options and the input columns, and say what the new columns are. No row is seen."""
        raise NotImplementedError

    def run(self, batch: Batch) -> Result:
        raise NotImplementedError

    def row_bytes(self, batch: Batch) -> Ints | int:
        """About how much memory `run` needs for each row. The runner cuts batches by it."""
        return 0

    def bind(self, columns: Schema, unlabelled: bool = False) -> Kernel | None:
        """This step for rows with these columns: None without its main input, if that is optional.

        When serving `unlabelled` rows, labels are optional, and so is a branch that starts from them.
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
        return expect(self.name, columns, name, kind)

    def check_distinct(self, *outputs: str | None) -> None:
        for name in outputs:
            if name and outputs.count(name) > 1:
                self.refuse(f"two output columns are both named {name!r}. Rename one.")

    def check_tokens(self, name: str, type_: pa.DataType, known: pa.DataType) -> None:
        """Refuse to look numbers up among words, or words among numbers."""
        if is_string(type_.value_type if is_list(type_) else type_) != is_string(known):
            self.refuse(
                f"column {name!r} holds {type_name(type_)}, but the vocabulary holds "
                f"{type_name(known)} tokens. Cast the column."
            )

    def refuse(self, message: str) -> NoReturn:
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
        needed = ["a WordTokenizer"] * is_string(type_) + ["a WordIndexer"] * index
        way = f"Put {' and '.join(needed)} before this stage."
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
