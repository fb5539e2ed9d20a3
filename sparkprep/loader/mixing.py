"""`mix`: several datasets as one, each with a given share of the samples or the tokens.

Each source is an endless run of passes, every one in a new order. An epoch of the mix takes the next stretch
of each run, so no row comes twice before all the rows of its source have come once.
"""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import fs

from sparkprep.collate.arrays import Stored
from sparkprep.columnar.ragged import Ints, is_list
from sparkprep.dataset.shards import nullable
from sparkprep.display import html_block, html_table, text_table, visible
from sparkprep.errors import DatasetError, ParameterError, shorten
from sparkprep.kernels.column import Column
from sparkprep.loader.dataset import Dataset, column_difference, load
from sparkprep.loader.order import BUFFER_BYTES, Order, Spans
from sparkprep.loader.windows import Cursor, Source, arrange, concatenate, read_passes, within
from sparkprep.options import Rule
from sparkprep.storage import PathLike


def mix(
    sources: Mapping[Any, float] | Sequence[PathLike | Dataset],
    samples: int | None = None,
    *,
    by: Literal["samples", "tokens"] = "samples",
    temperature: float | None = None,
    split: str = "train",
    filesystem: fs.FileSystem | None = None,
) -> Mix:
    """Combine several datasets into one, with a given share for each.

    The datasets must have the same columns and vocabularies.

    Args:
        sources: A dict from each dataset to its weight, such as `{"web": 0.7, "books": 0.3}`, or a list of
            datasets, which are then weighted by size. A dataset is a path or a loaded `Dataset`.
        samples: The number of samples in an epoch. The default is the total of the sources whose weight is
            not 0.
        by: Whether weights and sizes count "samples" or "tokens". Padding does not count.
        temperature: With a list of sources, each share is proportional to size ** (1 / temperature). The
            default is 1, and a higher value gives small sources more.
        split: The split to open, for sources that are given as paths.
        filesystem: A pyarrow file system that holds those paths.
    """
    by = Rule(str, one_of=("samples", "tokens")).check("mix: by", by)
    samples = Rule(int | None, at_least=1).check("mix: samples", samples)
    temperature = Rule(float | None, at_least=0.01).check("mix: temperature", temperature)
    if isinstance(sources, str | bytes) or not isinstance(sources, Mapping | Sequence) or not sources:
        raise ParameterError(
            f"mix: sources must be like {{'web': 0.7, 'books': 0.3}} or ['web', 'books'], not {shorten(sources)}."
        )
    if isinstance(sources, Mapping) and temperature is not None:
        raise ParameterError("mix: temperature derives the weights from sizes. Give the sources as a list.")
    datasets = [_opened(source, split, filesystem) for source in sources]
    for other in datasets[1:]:
        if difference := column_difference(datasets[0].columns, other.columns):
            raise DatasetError(
                f"{_name(datasets[0])} and {_name(other)} cannot be mixed: {difference}. Prepare both with the"
                f" same tokenizer, length and kept columns, or the second with --pipeline {datasets[0].paths[0]}."
            )
    sizes = [count_tokens(data._source) if by == "tokens" else len(data) for data in datasets]
    if isinstance(sources, Mapping):
        weights = [*map(_weight, datasets, sizes, sources.values())]
    else:
        weights = _tempered(sizes, temperature or 1)
    if not any(weights):
        raise ParameterError("mix: every source is empty or has the weight 0. Give one of them a share.")
    # A source of short rows needs more of them for its share of the tokens.
    weights = [w and w * len(data) / size for w, data, size in zip(weights, datasets, sizes, strict=True)]
    samples = samples or sum(len(data) for data, weight in zip(datasets, weights, strict=True) if weight)
    counts = apportion(samples, weights)
    for data, weight, count in zip(datasets, weights, counts, strict=True):
        if weight and not count:
            warnings.warn(
                f"mix: {_name(data)} gets none of the {samples:,} samples. Raise its weight, or samples.",
                stacklevel=2,
            )
    return Mix(datasets, counts, weights, sizes if by == "tokens" else None)


class Mix(Dataset):
    """The dataset that `sparkprep.mix` returns. An epoch takes `counts[i]` samples from `sources[i]`.

    `head`, `to_arrow` and the other conversions return the first epoch. `ledger` is the sum of the sources'
    ledgers.
    """

    def __init__(
        self, sources: list[Dataset], counts: list[int], weights: list[Fraction], tokens: list[int] | None
    ) -> None:
        self.sources, self.counts, self._tokens = sources, counts, tokens
        self._weights = weights  # In proportion to `counts`, but not rounded.
        self.manifest, self.split, self.columns = sources[0].manifest, sources[0].split, sources[0].columns
        self.paths = [path for data in sources for path in data.paths]
        self._parts = [part for data in sources for part in data._parts]
        self._splits = [split for data in sources for split in data._splits]
        parts = [data._source for data, count in zip(sources, counts, strict=True) if count]
        shards = [shard for part in parts for shard in part.shards]
        self._source = MixedSource(shards, self.columns, parts, [count for count in counts if count])

    @property
    def fingerprint(self) -> str:
        """A hash of the sources' fingerprints and counts."""
        facts = sorted(zip((data.fingerprint for data in self.sources), self.counts, strict=True))
        return hashlib.blake2b(repr(facts).encode(), digest_size=8).hexdigest()

    def __repr__(self) -> str:
        header, rows = self._usage()
        return "\n".join([f"Mix({visible(self._title())})", *text_table([header, *rows])])

    def _repr_html_(self) -> str:
        return html_block("Mix", self._title(), html_table(*self._usage()))

    def _title(self) -> str:
        return f"{len(self):,} samples an epoch"

    def _usage(self) -> tuple[list[str], list[list[Any]]]:
        passes = [count / max(1, len(data)) for data, count in zip(self.sources, self.counts, strict=True)]
        rows: list[list[Any]] = [
            [_name(data), len(data), count, f"{count / len(self):.1%}", f"{min(1, n):.1%}", f"{n:,.2f}"]
            for data, count, n in zip(self.sources, self.counts, passes, strict=True)
        ]
        header = ["source", "rows", "samples", "share", "rows used", "passes"]
        if self._tokens is None:
            return header, rows
        tokens = [size * n for size, n in zip(self._tokens, passes, strict=True)]
        return [*header, "tokens", "token share"], [
            [*row, round(own), f"{own / sum(tokens):.1%}"] for row, own in zip(rows, tokens, strict=True)
        ]


def _opened(source: Any, split: str, filesystem: fs.FileSystem | None) -> Dataset:
    if isinstance(source, Mix):
        raise ParameterError(
            "mix: a source is itself a mix. List its sources, with their weights multiplied."
        )
    return source if isinstance(source, Dataset) else load(source, split, filesystem=filesystem)


def _name(data: Dataset) -> str:
    return " + ".join(data.paths)


def _weight(data: Dataset, size: int, given: Any) -> Fraction:
    weight = Rule(float, at_least=0).check(f"mix: the weight of {_name(data)}", given)
    if weight and not size:
        raise DatasetError(
            f"Split {data.split!r} of {_name(data)} is empty, so it cannot fill its share. Leave it out."
        )
    return Fraction(str(weight))  # As it was typed: 0.7 is seven tenths.


def _tempered(sizes: Sequence[int], temperature: float) -> list[Fraction]:
    if temperature == 1:
        return [*map(Fraction, sizes)]
    # Rounded, since machines differ in the last digit of a power, and all ranks must agree.
    return [Fraction(f"{size and (size / max(sizes)) ** (1 / temperature):.10g}") for size in sizes]


def count_tokens(source: Source) -> int:
    """Of every sequence in every row, without padding. Only the lengths are read, where they are stored."""
    names = {
        column.length_column or name
        for name, column in source.columns.items()
        if is_list(column.type) and (column.role == "ids" or column.start_id is not None)
    }
    if not names:
        raise ParameterError("mix: these rows have no sequence of ids to count. Leave by='tokens' out.")
    narrow = replace(source, columns={name: source.columns[name] for name in names})

    def count(shard: int) -> int:
        total = 0
        for table in narrow.open(shard).stream(1 << 12):
            for name, column in narrow.columns.items():
                values = pc.list_flatten(table[name]) if is_list(column.type) else table[name]
                total += len(values) if name not in lengths else pc.sum(values, min_count=0).as_py()
        return total

    lengths = {column.length_column for column in source.columns.values()}
    with ThreadPoolExecutor(8) as pool:
        return sum(pool.map(count, range(len(source.shards))))


# The rows at given positions of a mix

WINDOW_BYTES = 2 << 20  # The sources have shuffled already, so a window only spreads the cost of a call.


@dataclass(frozen=True)
class MixedSource(Source):
    """`shards` are those of all the `parts`. Each part gives its count of samples an epoch, at least one."""

    parts: list[Source]
    counts: list[int]

    @property
    def rows(self) -> int:
        return sum(self.counts)

    @property
    def identity(self) -> list[tuple[int, str]]:
        pairs = zip(self.parts, self.counts, strict=True)
        return [mark for part, count in pairs for mark in (*part.identity, (count, "mixed"))]

    @property
    def stored_bytes(self) -> int:
        pairs = zip(self.parts, self.counts, strict=True)
        return sum(part.stored_bytes * count // part.rows for part, count in pairs)

    def stream(self, rows: int) -> Iterator[pa.Table]:
        """The first epoch, in the order that `batches` has by default."""
        plain = {name: Column(column.type) for name, column in self.columns.items()}  # These stay in Arrow.
        order = Order(True, 0, 0, BUFFER_BYTES, 0)
        for stored, indexes in self._read(plain, order, [(0, self.rows)]):
            table = pa.table(stored, nullable(self.schema)).take(indexes)
            yield from (table.slice(start, rows) for start in range(0, len(table), rows))

    def read(self, order: Order, spans: Spans) -> Iterator[tuple[Stored, Ints]]:
        return self._read(self.columns, order, spans)

    def _read(self, columns: dict[str, Column], order: Order, spans: Spans) -> Iterator[tuple[Stored, Ints]]:
        size = order.pool_rows or max(1, WINDOW_BYTES * self.rows // max(1, self.stored_bytes))
        runs = _whole_windows(spans, size, self.rows)
        bounds = [(taken(self.counts, start), taken(self.counts, stop)) for start, stop in runs]
        cursors = []
        for number, (part, count) in enumerate(zip(self.parts, self.counts, strict=True)):
            first = order.epoch * count if order.shuffle else 0
            own = replace(order, seed=order.seed * len(self.parts) + number, pool_rows=0)
            wanted = [(first + low[number], first + high[number]) for low, high in bounds]
            cursors.append(Cursor(read_passes(replace(part, columns=columns), own, wanted)))
        for low, high in runs:
            for start in range(low, high, size):
                stop = min(start + size, high)
                needed = np.subtract(taken(self.counts, stop), taken(self.counts, start)).tolist()
                stored = concatenate([c.take(rows) for c, rows in zip(cursors, needed, strict=True) if rows])
                indexes = interleave(self.counts, start, stop)
                yield stored, arrange(stored, indexes, within(spans, start, stop), order, columns)


def _whole_windows(spans: Spans, size: int, rows: int) -> Spans:
    """`spans` rounded out to windows, and joined where they then meet.

    >>> _whole_windows([(3, 12), (15, 22), (41, 43)], 10, 45)
    [(0, 30), (40, 45)]
    """
    runs: Spans = []
    for start, stop in spans:
        start, stop = start - start % size, min(rows, stop + -stop % size)
        runs.append((runs.pop()[0] if runs and runs[-1][1] >= start else start, stop))
    return runs


# How many samples each source gives, and at which positions. Arithmetic only, and exact


def apportion(total: int, weights: Sequence[Fraction]) -> list[int]:
    """Whole numbers that add up to `total`, each less than one away from its share.

    >>> apportion(10, [Fraction(1), Fraction(1), Fraction(1)])
    [4, 3, 3]
    """
    scale = total / sum(weights, Fraction())
    counts = [int(weight * scale) for weight in weights]
    furthest_behind = sorted(range(len(weights)), key=lambda source: counts[source] - weights[source] * scale)
    for source in furthest_behind[: total - sum(counts)]:
        counts[source] += 1
    return counts


def taken(counts: Sequence[int], position: int) -> list[int]:
    """How many samples each source has given before this position.

    Half of the sources take evenly spaced positions and the other half the rest, and so on within each half.
    Each halving is off by less than one sample, and no position depends on those before it.

    >>> taken([70, 20, 10], 10)
    [7, 2, 1]
    """
    if len(counts) == 1:
        return [position]
    half = len(counts) // 2
    first = position * sum(counts[:half]) // sum(counts)
    return taken(counts[:half], first) + taken(counts[half:], position - first)


def interleave(counts: Sequence[int], start: int, stop: int) -> Ints:
    """For each of these positions, its sample's index once the sources' samples are laid end to end.

    >>> interleave([2, 4], 0, 6).tolist()
    [2, 3, 0, 4, 5, 1]
    """
    if len(counts) == 1 or start == stop:
        return np.arange(stop - start)
    half, total = len(counts) // 2, sum(counts)
    share = sum(counts[:half])
    low, rest = divmod(start * share, total)  # In Python's integers, which do not overflow.
    places = np.arange(stop - start + 1, dtype=np.int64 if total * (stop - start + 1) < 2**63 else object)
    is_first = np.diff((rest + places * share) // total).astype(bool)
    count = int(is_first.sum())
    indexes = np.empty(stop - start, np.int64)
    indexes[is_first] = interleave(counts[:half], low, low + count)
    indexes[~is_first] = count + interleave(counts[half:], start - low, stop - low - count)
    return indexes
