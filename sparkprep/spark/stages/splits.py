"""Assign rows to train, validation and test, and check that no text is in two of them."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Bools, Ints, from_numpy, to_numpy
from sparkprep.corpus.grouping import PAIRS, aggregated, grouped, integers, looked_up, run_starts
from sparkprep.corpus.protocol import Decision, Keys
from sparkprep.executors.base import Batches, Rows
from sparkprep.finding import Finding, serious
from sparkprep.kernels.batch import SPLITS
from sparkprep.kernels.curation.overlap import CompareTexts
from sparkprep.kernels.curation.splitting import DropHeldOut, Split, SplitByTime, Stratify, sortable
from sparkprep.spark.stages.base import CorpusStage, Stage

_TRAIN, _VALIDATION, _TEST = range(len(SPLITS))
# A unit is the `rows` that have one place and one label. `size` counts all the rows of that place, which must stay
# together, and `stratum` is the least of their labels.
_UNITS = pa.schema(dict.fromkeys(["place", "label", "rows", "size", "stratum", "goes_to"], pa.int64()))
# A kind of text: the splits that it occurs in, one bit for each, and whether it has several labels.
_KINDS = pa.schema(
    {
        "splits": pa.int64(),
        "conflict": pa.bool_(),
        "texts": pa.int64(),
        "rows": pa.int64(),
        "example": pa.string(),
    }
)


class DatasetSplitter(Stage):
    """Assign each row to train, validation or test, by a hash of its text or of its group.

    With validation=0.1, about one text in ten gets "validation", and all copies of a text get the same split.
    `write` puts each split in its own folder. The pipeline that is saved with a dataset omits this stage.

    The estimators after this stage in a pipeline learn only from train.
    """

    kernel = Split


class HeldOutFilter(Stage):
    """Drop the training rows whose text an earlier dataset holds out. A refresh uses it."""

    kernel = DropHeldOut


class TimeSplitter(CorpusStage):
    """Hold out the latest rows, so that a model is tested on what came after its training data.

    With validation="2024-03-01" and test="2024-04-01", March goes to validation, and all later rows to test.
    With test=0.1, the latest tenth does. Rows with the same time stay together.
    """

    kernel = SplitByTime

    def decide(self, keys: Keys) -> Decision:
        rows, dates = keys.rows.hold(), cast(SplitByTime, self.step()).dates
        starts, end = {}, 2**63 - 1
        shares = {name: cut for name in ("test", "validation") if (cut := self.getOrDefault(name))}
        total = int(_histogram(rows, -end, end, 63)[1].sum()) if len(shares) > len(dates) else 0
        for name, share in shares.items():
            start = (
                dates[name] if name in dates else _start_of_latest(rows, max(1, round(share * total)), end)
            )
            starts[name] = end = min(start, end)
        schema = pa.schema([rows.schema.field("row"), ("goes_to", pa.int64())])
        facts = {
            "shares": {name: share for name, share in shares.items() if name not in dates},
            "starts": {name: _shown(start) for name, start in reversed(starts.items())},
        }
        return Decision(rows.map(partial(_from_their_starts, starts, schema), schema), facts)


def _start_of_latest(rows: Rows, wanted: int, end: int) -> int:
    """The time at which the latest rows before `end` start. Each pass finds 16 more of its bits, so none sorts."""
    low, high = -(2**63), end - 1
    for shift in (48, 32, 16, 0):
        bins, counts = _histogram(rows, low, high, shift)
        if not len(bins):
            return end
        place = min(int(np.searchsorted(np.cumsum(counts), wanted)), len(bins) - 1)
        wanted -= int(counts[:place].sum())
        low = int(bins[place]) << shift
        high = min(high, low + (1 << shift) - 1)
    return low


def _histogram(rows: Rows, low: int, high: int, shift: int) -> tuple[Ints, Ints]:
    """Of the times from `low` to `high`, less their last `shift` bits. The latest come first."""

    def counted(keys: Batches) -> Batches:
        for times in (integers("time", batch) for batch in keys):
            bins = np.unique(times[(times >= low) & (times <= high)] >> shift, return_counts=True)
            yield pa.record_batch([*map(from_numpy, bins)], schema=PAIRS)

    found = (
        grouped(rows.map(counted, PAIRS), ["id"], {"value": "sum"}).collect().sort_by([("id", "descending")])
    )
    return integers("id", found), integers("value", found)


def _from_their_starts(starts: Mapping[str, int], schema: pa.Schema, keys: Batches) -> Batches:
    for batch in keys:
        times = integers("time", batch)
        goes_to = np.select([times >= start for start in starts.values()], [*map(SPLITS.index, starts)])
        yield pa.record_batch([batch["row"], from_numpy(goes_to)], schema=schema).filter(goes_to > 0)


def _shown(key: int) -> str:
    """Times are microseconds since 1970. Other numbers that order rows are seldom as large."""
    value = float(sortable(np.array([key])).view(np.float64)[0])
    return (
        str(np.datetime64(int(value), "us")).removesuffix(".000000")
        if 1e14 < abs(value) < 1e17
        else f"{value:.15g}"
    )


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


class OverlapCheck(CorpusStage):
    """Report texts that occur in two splits, or that occur with different labels. No row is changed.

    With "Lost card" in train and "lost  card" in test, the summary and the manifest's findings name that
    text. The check runs in `sparkprep.write`, not in `transform`.
    """

    kernel = CompareTexts

    def decide(self, keys: Keys) -> Decision:
        splits, most = list(keys.splits), self.getOrDefault("mostRepeats")
        if len(splits) == 1 and not self.getOrDefault("labelCols") and most is None:
            return Decision()
        counts = [f"in_{number}" for number in range(len(splits))]
        schema = pa.schema(
            dict.fromkeys(["text", "low", "high", *counts], pa.int64()) | {"example": pa.string()}
        )
        how = {"low": "min", "high": "max", "example": "min"} | dict.fromkeys(counts, "sum")
        marked = keys.rows.map(partial(_marked, splits, schema), schema)
        texts = grouped(marked, ["text"], how, partial(integers, "text"))
        kinds = texts.map(partial(_kinds, counts), _KINDS).collect().to_pylist()
        return Decision(
            findings=_shared(kinds, splits), warnings=[] if most is None else _repeats(kinds, most)
        )


def _marked(splits: Sequence[str], schema: pa.Schema, keys: Batches) -> Batches:
    for batch in keys:
        numbers = to_numpy(pc.index_in(batch["split"], pa.array(splits)))
        counts = [from_numpy((numbers == number).astype(np.int64)) for number in range(len(splits))]
        # A text in two splits has a row outside train, so unlabelled training rows need not carry an example.
        shown = pc.if_else((numbers > 0) | to_numpy(batch["label"].is_valid()), batch["example"], None)
        yield pa.record_batch([batch["text"], batch["label"], batch["label"], *counts, shown], schema=schema)


def _kinds(counts: Sequence[str], texts: Batches) -> Batches:
    """How many texts there are of each kind, and how many training rows they have."""

    def described(batch: pa.RecordBatch) -> pa.RecordBatch:
        splits = np.zeros(len(batch), np.int64)
        for number, name in enumerate(counts):
            splits |= (integers(name, batch) > 0).astype(np.int64) << number
        conflict = pc.not_equal(batch["low"], batch["high"]).fill_null(False)
        columns = [from_numpy(splits), conflict, pa.repeat(1, len(batch)), batch[counts[0]], batch["example"]]
        return pa.record_batch(columns, schema=_KINDS)

    how = {"texts": "sum", "rows": "sum", "example": "min"}
    return aggregated(["splits", "conflict"], how, map(described, texts))


def _shared(kinds: list[dict[str, Any]], splits: Sequence[str]) -> dict[str, Any]:
    def summed(own: list[dict[str, Any]]) -> dict[str, Any]:
        examples = [each["example"] for each in own if each["example"] is not None]
        return {"texts": sum(each["texts"] for each in own), "example": min(examples, default="")}

    facts: dict[str, Any] = {}
    for later, second in enumerate(splits):
        for earlier, first in enumerate(splits[:later]):
            both = 1 << earlier | 1 << later
            if own := [kind for kind in kinds if kind["splits"] & both == both]:
                facts.setdefault("overlap", []).append({"splits": [first, second], **summed(own)})
    if own := [kind for kind in kinds if kind["conflict"]]:
        facts["conflicts"] = summed(own)
    return facts


def _repeats(kinds: list[dict[str, Any]], most: float) -> list[Finding]:
    rows, distinct = sum(kind["rows"] for kind in kinds), sum(kind["texts"] for kind in kinds if kind["rows"])
    if distinct >= (1 - most) * rows:
        return []
    share = 1 - distinct / rows
    message = (
        f"About {share:.0%} of the rows repeat another, and equal rows get the same random draws. Name a column "
        "that identifies each row with --key-col."
    )
    return [serious("repeated_rows", message, value=share)]
