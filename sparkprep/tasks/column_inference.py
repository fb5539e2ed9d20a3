"""Find the columns that a task takes: the ones named, or else the obvious ones."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sparkprep.errors import ParameterError, shorten
from sparkprep.formats.files.column_names import fold, listed, resolve_column
from sparkprep.options import flag

TEXT_NAMES = (
    "text",
    "sentence",
    "review",
    "body",
    "content",
    "document",
    "message",
    "comment",
    "utterance",
    "tweet",
)
LABEL_NAMES = ("label", "labels", "category", "class", "intent", "sentiment", "topic", "target")


@dataclass(frozen=True)
class Inputs:
    """Columns by their part in a task. A label that an input lacks is None."""

    text: list[str]
    labels: list[str | None] = field(default_factory=list)
    other: list[str] = field(default_factory=list)
    types: dict[str, str] = field(default_factory=dict)  # As Spark spells them.
    label_type: str | None = None  # What the labels' values show, if no option says.

    @property
    def names(self) -> list[str | None]:
        return [*self.text, *self.labels, *self.other]


@dataclass
class Header:
    """One input's columns and their types. `chosen` notes what was picked without being named."""

    source: str
    types: dict[str, str]
    from_reader: bool
    first: Callable[[str], Any]  # From a column's name to its first values, as an Arrow array.
    original: Inputs | None = None  # What the pipeline reads, if it is an earlier dataset's.
    chosen: dict[str, str] = field(default_factory=dict)
    nested: dict[str, str] = field(default_factory=dict)  # The types of fields, by their dotted names.
    by_name: bool = False  # Whether any column was found by its name, and not by position or elimination.

    def share(self, name: str, pattern: str) -> float:
        """How many of a column's first values match, in any case. Empty ones do not count."""
        import pyarrow.compute as pc

        from sparkprep.kernels.labels import KINDS, canonical

        values = self.first(name)
        if not KINDS["class"].accepts(values.type):
            return float(not pattern and any(values.to_pylist()))
        return pc.mean(pc.match_substring_regex(canonical(values), pattern, ignore_case=True)).as_py() or 0

    def optional(self, wanted: str | None, usual: Sequence[str]) -> list[str]:
        """The column named, or else the first with a usual name, unless an earlier pipeline does without."""
        if wanted:
            return [self.named(wanted)]
        if self.original and not any(str(name).lower() in usual for name in self.original.names):
            return []
        return [name for each in usual for name in self.types if name.lower() == each][:1]

    def named(self, wanted: str) -> str:
        name = wanted
        if wanted not in self.types:
            name = resolve_column(list(self.types), wanted, self.source, list(self.nested))
        self.by_name |= fold(name) == fold(wanted)
        return name

    def find(self, option: str, wanted: str | None, usual: Sequence[str], rest: Sequence[str] = ()) -> str:
        """The column named; else the one with a usual name; else the only one of `rest`."""
        if wanted is not None:
            return self.named(wanted)
        known = [name for name in self.types if fold(name) in usual]
        found = [name for name in known if fold(name) == usual[0]] or known or list(rest)
        if len(found) != 1:
            raise ParameterError(
                f"{self.source} has the columns {listed([*self.types, *self.nested])}. Choose with {flag(option)}."
            )
        if not known and (data := next((name for name in self.types if _looks_like_data(name)), None)):
            raise ParameterError(
                f"{self.source}: the column name {shorten(data)} looks like data. Pass --no-header, or name the "
                f"column with {flag(option)}."
            )
        self.by_name |= bool(known)
        if len(self.types) > 1:
            self.chosen[option] = found[0]
        return found[0]

    def label(
        self, option: str, wanted: str | None, usual: Sequence[str], rest: Sequence[str] = ()
    ) -> str | None:
        """Like `find`, but rows that are only to be predicted may have none."""
        try:
            return self.find(option, wanted, usual, () if self.original else rest)
        except ParameterError:
            if not self.original:
                raise
            return None

    def texts(self, wanted: Sequence[str], besides: Sequence[str] = ()) -> list[str]:
        if wanted:
            return [self.named(name) for name in wanted]
        rest = [name for name, type_ in self.types.items() if type_ == "string" and name not in besides]
        return [self.find("text_col", None, TEXT_NAMES, rest)]

    def inputs(self, text: list[str], labels: Sequence[str | None] = (), other: Sequence[str] = ()) -> Inputs:
        types = self.nested | self.types
        return Inputs(
            text, [*labels], [*other], {name: types[name] for name in [*text, *labels, *other] if name}
        )


def _looks_like_data(name: str) -> bool:
    return bool(re.search(r"\S+ \S+ \S+|[.!?。]$", name))
