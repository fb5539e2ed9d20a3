from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from sparkprep.columnar.ragged import Bools, Ints, from_numpy
from sparkprep.corpus.grouping import PAIRS, grouped, integers, looked_up, run_starts
from sparkprep.corpus.protocol import Decision, Keys
from sparkprep.executors.base import Batches
from sparkprep.kernels.batch import SPLITS
from sparkprep.kernels.curation.stratifying import Stratify
from sparkprep.spark.stages.base import CorpusStage

_TRAIN, _VALIDATION, _TEST = range(len(SPLITS))
# A unit is the `rows` that have one place and one label. `size` counts all the rows of that place, which must stay
# together, and `stratum` is the least of their labels.
_UNITS = pa.schema(dict.fromkeys(["place", "label", "rows", "size", "stratum", "goes_to"], pa.int64()))


class StratifiedSplitter(CorpusStage):
    """Split like `DatasetSplitter`, but hold out the given fraction of each label, to within one row.

    With validation=0.1, 200 rows of "ham" and 30 of "spam" give 20 and 3 validation rows. Copies of a text
    still get the same split, and each label keeps at least one training row. Unlike with `DatasetSplitter`, a
    row's split may change when more data is added.
    """

    kernel = Stratify

    def decide(self, keys: Keys) -> Decision:
        shares = {_VALIDATION: self.getOrDefault("validation"), _TEST: self.getOrDefault("test")}
        place, counted = partial(integers, "place"), pa.schema(list(_UNITS)[:3])
        units = grouped(keys.rows.map(_each_once, counted), ["place", "label"], {"rows": "sum"}, place)
        units = units.map(_with_sizes, _UNITS).exchange(partial(integers, "stratum"))
        units = units.map(partial(_with_groups, shares)).exchange(partial(integers, "label"))
        held_out = units.map(partial(_with_single_rows, shares), PAIRS)
        return Decision(looked_up(keys.rows, place, held_out, "goes_to").select(["row", "goes_to"]))


def _each_once(keys: Batches) -> Batches:
    for batch in keys:
        yield pa.record_batch([batch["place"], batch["label"], pa.repeat(1, len(batch))], _UNITS.names[:3])


def _with_sizes(batches: Batches) -> Batches:
    if units := _sorted(batches, ["place", "label"]):
        places = _Runs(units["place"])
        units |= {
            "size": places.total(units["rows"]),
            "stratum": units["label"][places.starts][places.numbers],
        }
        yield _as_batch(units | {"goes_to": np.full(len(places.numbers), _TRAIN)})


def _with_groups(shares: Mapping[int, float], batches: Batches) -> Batches:
    """Rows that must stay together go first. A split takes its share of them, but never more than it is to hold.

    Test takes from one end of the order and validation from the other, as in `DatasetSplitter`.
    """
    if not (units := _sorted(batches, ["stratum", "place", "label"])):
        return
    strata, size, opens_place = _Runs(units["stratum"]), units["size"], run_starts(units["place"])
    every, in_groups = strata.total(units["rows"]), strata.total(units["rows"] * (size > 1))

    def takes(split: int) -> Bools:
        room = np.minimum(shares[split] * every + 1, every - 1)
        fits = (size > 1) & (size <= room)
        weights = size * (fits & opens_place)
        upto = strata.running(weights)  # It includes all the rows of the same place.
        if split == _VALIDATION:
            upto = strata.total(weights) - upto + size
        return fits & (upto <= room) & (upto - size / 2 <= shares[split] * in_groups)

    goes_to = np.select([takes(_TEST), takes(_VALIDATION)], [_TEST, _VALIDATION], _TRAIN)
    yield _as_batch(units | {"goes_to": goes_to})


def _with_single_rows(shares: Mapping[int, float], batches: Batches) -> Batches:
    """The other rows make up each label's numbers. It gives each place that is held out, with its split."""
    if not (units := _sorted(batches, ["label", "place"])):
        return
    labels, single, goes_to = _Runs(units["label"]), units["size"] == 1, units["goes_to"]
    every, rank = labels.total(units["rows"]), labels.running(single)
    has = {split: labels.total(units["rows"] * (goes_to == split)) for split in shares}
    # A draw for each label rounds its share up or down, so that many rare labels still add up to the share.
    draw = (units["label"] % (1 << 20) + 0.5) / (1 << 20)
    spare = every - 1 - has[_TEST] - has[_VALIDATION]

    def lacks(split: int, most: Ints) -> Ints:
        wanted = np.floor(shares[split] * every + draw) - has[split]
        return np.maximum(np.minimum(wanted, most), 0)

    test = lacks(_TEST, spare)
    validation = lacks(_VALIDATION, spare - test)
    cases = [~single, rank <= test, rank > labels.total(single) - validation]
    goes_to = np.select(cases, [goes_to, _TEST, _VALIDATION], _TRAIN)
    told = (goes_to != _TRAIN) & (units["label"] == units["stratum"])  # Once for each place.
    yield pa.record_batch([from_numpy(units["place"][told]), from_numpy(goes_to[told])], schema=PAIRS)


class _Runs:
    """Sums over each run of equal values, given for each value of the run."""

    def __init__(self, values: Ints) -> None:
        opens = run_starts(values)
        self.starts, self.numbers = np.flatnonzero(opens), np.cumsum(opens) - 1

    def total(self, weights: Ints | Bools) -> Ints:
        return np.add.reduceat(weights.astype(np.int64), self.starts)[self.numbers]

    def running(self, weights: Ints | Bools) -> Ints:
        sums = np.cumsum(weights)
        return sums - (sums - weights)[self.starts][self.numbers]


def _sorted(batches: Batches, by: Sequence[str]) -> dict[str, Ints]:
    """A partition's columns, in memory. Empty if it has no rows."""
    if not (held := list(filter(len, batches))):
        return {}
    table = pa.Table.from_batches(held)
    order = np.lexsort([integers(name, table) for name in reversed(by)])
    return {name: integers(name, table)[order] for name in table.column_names}


def _as_batch(units: Mapping[str, Ints]) -> pa.RecordBatch:
    return pa.record_batch([from_numpy(units[name]) for name in _UNITS.names], _UNITS.names)
