"""What a parser is, and what it returns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import pyarrow as pa

from sparkprep.columnar.ragged import Ints
from sparkprep.formats.files.text_file import TextFile, size_limit


class Fault(NamedTuple):
    """Why a row is bad."""

    reason: str  # For the ledger.
    cause: str
    remedy: str = "Mend it"
    at: tuple[TextFile, int] | None = None  # The file and offset, if not those of the row.
    whole_file: bool = False  # Whether every row is as bad, so that skipping is no way out.

    def message(self, place: str, other_way: str = "pass --on-bad-row skip") -> str:
        other = f", or {other_way}" if other_way and not self.whole_file else ""
        return f"{place}: {self.cause}. {self.remedy}{other}."


def too_large(remedy: str = "Split it into shorter ones") -> Fault:
    return Fault("too_large", f"a record is longer than {size_limit()}", remedy)


@dataclass
class ParsedRows:
    """Rows of one file. The values of a row that has a fault mean nothing."""

    columns: dict[str, pa.Array]
    offsets: Ints
    faults: dict[int, Fault] = field(default_factory=dict)


class Parser(Protocol):
    @property
    def schema(self) -> pa.Schema: ...

    def parse(
        self, file: TextFile, start: int, stop: int | None, names: Sequence[str]
    ) -> Iterator[ParsedRows]:
        """At least the named columns of a range's rows. Ranges that tile a file give each row once."""


def strings_schema(names: Sequence[str]) -> pa.Schema:
    return pa.schema([(name, pa.string()) for name in names])
