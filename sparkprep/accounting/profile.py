"""What the data looked like, for the summary and report. Unlike the ledger, it may depend on partitioning."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from sparkprep.columnar.ragged import Ragged, from_numpy, is_list, to_numpy

EXAMPLES = 3
LONG_TEXT = 1 << 24  # Characters. Past this, some stages need more than 1 GB for the one row.
_KEPT = {"unknown": 200, "labels": 5000, "items": 1000, "shapes": 2}  # The commonest values kept.
_EXACT_LENGTHS = 4096  # Longer rows are counted in steps of a 128th of their length or less, rounded up.


@dataclass
class Profile:
    """`tallies[kind][column]` counts `lengths` before cutting, `labels`, a sample of `unknown` words, the
    benchmark `items` that rows matched, the sizes of `long_texts`, or the `shapes` of stored values.

    `examples[reason]` holds a few dropped rows, each as its place and its text. `details[reason]` is what
    a kernel said of the first, if anything.
    """

    tallies: dict[str, dict[str, Counter[Any]]] = field(default_factory=dict)
    examples: dict[str, list[list[str]]] = field(default_factory=dict)
    details: dict[str, str] = field(default_factory=dict)

    def tally(self, kind: str, column: str, values: pa.Array, weight: int = 1) -> None:
        if kind == "lengths":
            lengths = to_numpy(values)
            step = np.where(lengths > _EXACT_LENGTHS, 1 << np.maximum(np.frexp(lengths)[1] - 8, 0), 1)
            values = from_numpy(-(-lengths // step) * step)
        counted = values.value_counts()
        counts = to_numpy(counted.field("counts"))
        top = np.argsort(-counts, kind="stable")[: _KEPT.get(kind)]  # Only these are worth Python's time.
        found = counted.field("values").take(from_numpy(top)).to_pylist()
        self._add(kind, column, dict(zip(found, (counts[top] * weight).tolist(), strict=True)))

    def tally_shapes(self, column: str, values: pa.Array, nested: bool = False) -> None:
        """Count nulls as -1, and the lengths of the lists that a batch may give as a matrix."""
        if values.null_count:
            self._add("shapes", column, {-1: values.null_count})
        if pa.types.is_struct(values.type):
            for part, own in zip(values.type, values.flatten(), strict=True):
                self.tally_shapes(f"{column}.{part.name}", own, nested=True)
        elif pa.types.is_fixed_size_list(values.type) or (nested and is_list(values.type)):
            self.tally("shapes", column, from_numpy(Ragged.of(values).lengths))
            self.tally_shapes(f"{column}[]", values.flatten(), nested=True)

    def wanted(self, reason: str) -> int:
        return EXAMPLES - len(self.examples.get(reason, ()))

    def add_example(
        self, reason: str, place: str, value: pa.Scalar | None, detail: str | None = None
    ) -> None:
        try:
            text = None if value is None else value.as_py()
        except UnicodeDecodeError:
            text = None
        text = "" if text is None else str(text)
        if detail and reason not in self.examples:
            self.details[reason] = _short(detail)
        text = f"({_short(detail)}) {_short(text)}" if detail else _short(text)
        self.examples.setdefault(reason, []).append([place, text])

    def merge(self, other: Profile) -> None:
        for kind, columns in other.tallies.items():
            for column, counts in columns.items():
                self._add(kind, column, counts)
        self.details |= {
            reason: each for reason, each in other.details.items() if reason not in self.examples
        }
        for reason, examples in other.examples.items():
            self.examples[reason] = (self.examples.get(reason, []) + examples)[:EXAMPLES]

    def to_dict(self) -> dict[str, Any]:
        tallies = {
            kind: {column: _commonest(counts, _KEPT.get(kind)) for column, counts in columns.items()}
            for kind, columns in self.tallies.items()
        }
        return {"tallies": tallies, "examples": self.examples} | (
            {"details": self.details} if self.details else {}
        )

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Profile:
        tallies = {
            kind: {column: Counter(dict(pairs)) for column, pairs in columns.items()}
            for kind, columns in data["tallies"].items()
        }
        return cls(tallies, data["examples"], data.get("details", {}))

    def _add(self, kind: str, column: str, counts: dict[Any, int]) -> None:
        total = self.tallies.setdefault(kind, {}).setdefault(column, Counter())
        total.update(counts)
        if kind in _KEPT and len(total) > 50 * _KEPT[kind]:
            self.tallies[kind][column] = Counter(dict(total.most_common(10 * _KEPT[kind])))


def uneven_columns(profiles: Iterable[Profile]) -> set[str]:
    """The columns and fields that have a null somewhere, or lists of several lengths."""
    shapes: dict[str, set[int]] = {}
    for profile in profiles:
        for column, counts in profile.tallies.get("shapes", {}).items():
            shapes.setdefault(column, set()).update(counts)
    return {column for column, seen in shapes.items() if -1 in seen or len(seen) > 1}


def _short(text: str) -> str:
    text = text if len(text) <= 200 else text[:199] + "…"
    return text.encode(errors="replace").decode()  # JSON text can spell half a surrogate pair.


def _commonest(counts: Counter[Any], limit: int | None) -> list[tuple[Any, int]]:
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:limit]
