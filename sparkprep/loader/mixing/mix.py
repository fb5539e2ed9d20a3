"""`mix`: several datasets as one, each with a given share of the samples or the tokens."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, Literal

from pyarrow import fs

from sparkprep.display import html_block, html_table, visible
from sparkprep.errors import DatasetError, ParameterError, shorten
from sparkprep.loader.dataset import Dataset, column_difference, load
from sparkprep.loader.mixing.shares import apportion
from sparkprep.loader.mixing.source import MixedSource
from sparkprep.loader.mixing.tokens import count_tokens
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
    return Mix(datasets, counts, sizes if by == "tokens" else None)


class Mix(Dataset):
    """The dataset that `sparkprep.mix` returns. An epoch takes `counts[i]` samples from `sources[i]`.

    `head`, `to_arrow` and the other conversions return the first epoch. `ledger` is the sum of the sources'
    ledgers.
    """

    def __init__(
        self, sources: Sequence[Dataset], counts: Sequence[int], tokens: Sequence[int] | None
    ) -> None:
        self.sources, self.counts, self._tokens = list(sources), list(counts), tokens
        self.manifest, self.split, self.columns = sources[0].manifest, sources[0].split, sources[0].columns
        self.paths = [path for data in sources for path in data.paths]
        self._manifests = [manifest for data in sources for manifest in data._manifests]
        self._splits = [split for data in sources for split in data._splits]
        parts = [data._source for data, count in zip(sources, counts, strict=True) if count]
        shards = [shard for part in parts for shard in part.shards]
        self._source = MixedSource(shards, self.columns, parts, [count for count in counts if count])

    def __len__(self) -> int:
        return sum(self.counts)

    @property
    def fingerprint(self) -> str:
        """A hash of the sources' fingerprints and counts."""
        facts = sorted(zip((data.fingerprint for data in self.sources), self.counts, strict=True))
        return hashlib.blake2b(repr(facts).encode(), digest_size=8).hexdigest()

    def __repr__(self) -> str:
        header, rows = self._usage()
        lines = [header, *([f"{c:,}" if isinstance(c, int) else visible(c) for c in row] for row in rows)]
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        table = ("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in lines)
        return "\n  ".join([f"Mix({self._title()})", *table])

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
