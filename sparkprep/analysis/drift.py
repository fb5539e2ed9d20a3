"""How far a run's rows are from the earlier data, in words, labels and lengths."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.analysis.measures import Figures
from sparkprep.columnar.ragged import is_list
from sparkprep.dataset.manifest import Manifest
from sparkprep.dataset.shards import ShardReader
from sparkprep.errors import DatasetError
from sparkprep.kernels.column import Column
from sparkprep.storage import Location

_COMMONEST = 100  # The values that are compared one by one. The others count as one.
_GROUPS = 32  # The row groups that are read of each dataset.


class Distance(NamedTuple):
    value: float
    chance: float  # About what two samples of these sizes from one source would give.


def drift(old_root: Location, old: Manifest, root: Location, new: Manifest) -> dict[str, Distance | None]:
    """The largest distance of each kind over the columns, or None if no column has that kind in both."""
    labels, lengths = [], []
    for figures in (Figures(old), Figures(new)):
        labels.append({each.column: sum(each.counts.values(), Counter[str]()) for each in figures.balances})
        lengths.append(figures.tallies("lengths"))
    pairs: dict[str, Any] = {
        "word_drift": (variation, _tokens(old_root, old), _tokens(root, new)),
        "label_drift": (variation, *labels),
        "length_drift": (largest_gap, *lengths),
    }
    return {
        code: max((distance(before[name], now[name]) for name in now if name in before), default=None)
        for code, (distance, before, now) in pairs.items()
    }


def variation(old: Counter[Any], new: Counter[Any]) -> Distance:
    """The total variation distance: the share of the new values that must change to give the old mix.

    >>> variation(Counter(a=50, b=50), Counter(a=75, c=25)).value
    0.5
    """
    shares = np.array([_shares(counts, old | new) for counts in (old, new)])
    shares = shares[:, np.argsort(-shares.max(axis=0), kind="stable")[:_COMMONEST]]
    gaps = shares[0] - shares[1]
    chance = 0.4 * np.sqrt(shares.mean(axis=0) * (1 / old.total() + 1 / new.total())).sum()
    return Distance(float(abs(gaps).sum() + abs(gaps.sum())) / 2, float(chance))


def largest_gap(old: Counter[int], new: Counter[int]) -> Distance:
    """The Kolmogorov-Smirnov distance: the most that the shares of the rows up to any one length differ.

    >>> largest_gap(Counter({1: 2, 2: 2}), Counter({2: 1, 3: 3})).value
    0.75
    """
    before, now = (np.cumsum(_shares(counts, sorted(old | new))) for counts in (old, new))
    return Distance(float(abs(before - now).max()), (1 / old.total() + 1 / new.total()) ** 0.5)


def _shares(counts: Counter[Any], values: Iterable[Any]) -> Any:
    return np.array([counts[value] for value in values]) / counts.total()


def _tokens(root: Location, manifest: Manifest) -> dict[str, Counter[Any]]:
    """Each column's tokens, less padding, in row groups that are spread evenly over the samples."""
    columns = {
        name: column
        for name, column in manifest.columns.items()
        if column.role == "ids" and column.vocabulary is not None
    }
    shards = [shard for split in manifest.splits.values() for shard in split.shards if shard.rows]
    ends = list(accumulate(shard.rows for shard in shards))
    places = (np.arange(_GROUPS) + 0.5) / _GROUPS * ends[-1] if shards and columns else np.zeros(0)
    owners, tables = np.searchsorted(ends, places), []
    for number in set(owners.tolist()):
        try:
            reader = ShardReader(root, shards[number], manifest.schema)
            group_ends = np.cumsum([rows for rows, _ in reader.groups()]) + ends[number] - shards[number].rows
            tables.append(
                reader.read(np.unique(np.searchsorted(group_ends, places[owners == number])).tolist())
            )
        except DatasetError:  # A refresh needs only the earlier dataset's pipeline.
            return {}
    found = {name: _counted(pa.concat_tables(tables)[name], columns[name]) for name in columns if tables}
    return {name: counts for name, counts in found.items() if counts}


def _counted(ids: pa.ChunkedArray, column: Column) -> Counter[Any]:
    while is_list(ids.type):
        ids = pc.list_flatten(ids)
    assert column.vocabulary is not None
    tokens, counts = column.vocabulary.tokens, pc.value_counts(ids.drop_null()).to_pylist()
    wanted = (
        each for each in counts if each["values"] != column.pad_id and 0 <= each["values"] < len(tokens)
    )
    return Counter({tokens[each["values"]]: each["counts"] for each in wanted})
