"""Run a plan on Arrow batches. All three runners come down to this."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import starmap

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.accounting.token_tracking import Streams, take_streams
from sparkprep.columnar.ragged import (
    Ints,
    Ragged,
    cuts,
    from_numpy,
    is_list,
    is_string,
    offsets_of,
    to_numpy,
    whole,
)
from sparkprep.engine.auditor import Auditor
from sparkprep.engine.plan import Plan
from sparkprep.errors import InputError, RowError, RowTooLarge
from sparkprep.kernels.batch import SPLITS, Batch, Result, rows_by_reason
from sparkprep.kernels.corpus import Apply, RowNumbers

BATCH_BYTES = 16 << 20  # What a step may need at once, by its own `row_bytes`.
MAX_CARRIED_BYTES = 2 << 30  # The copies of one row's other columns, when a step multiplies it.


@dataclass(frozen=True)
class Piece:
    """Rows part-way through a plan, and the input rows that they came from."""

    batch: Batch
    sources: Ints
    repeats: Ints | None = None  # Rows of each source. Pairs are too many to note an origin for each.
    streams: Streams = field(default_factory=dict)
    split: int = 0  # Its place in SPLITS, once a step has assigned one. 0 is the split that the input is of.

    @property
    def origins(self) -> Ints:
        return self.sources if self.repeats is None else np.repeat(self.sources, self.repeats)

    def cut(self, weights: Ints | int) -> Iterator[Piece]:
        """In parts of about `BATCH_BYTES`, given each row's."""
        size = self.batch.size
        if (weights * size if isinstance(weights, int) else weights.sum()) <= BATCH_BYTES:
            yield self
            return
        spelled_out = replace(self, sources=self.origins, repeats=None)
        yield from starmap(spelled_out.slice, cuts(offsets_of(np.broadcast_to(weights, size)), BATCH_BYTES))

    def slice(self, start: int, stop: int) -> Piece:
        streams = take_streams(self.streams, slice(start, stop))
        return Piece(self.batch.slice(start, stop), self.origins[start:stop], None, streams, self.split)


class Runner:
    """Holds no state of its own between batches, so threads may share one that has no auditor.

    If it `splits`, rows go on in the split that a step assigns them, and each split has its own auditor.
    `skips` names steps, by number, that a split's rows do without. A `lenient` one counts a row that is past
    a limit on size, where another stops.
    """

    def __init__(
        self,
        plan: Plan,
        auditor: Auditor | None = None,
        drop_nulls: bool = True,
        splits: bool = False,
        skips: Mapping[int, Container[int]] | None = None,
        lenient: bool = False,
    ) -> None:
        self.plan, self.splits, self.skips, self.lenient = plan, splits, skips or {}, lenient
        # The steps that held-out rows skip.
        self.spared = {n for n, step in enumerate(plan.steps) if not step.sees_held_out and not step.splits}
        self.auditors = {0: auditor} if auditor else {}
        self.schema, self.inputs = plan.schema, plan.inputs
        self.essential = plan.essential if drop_nulls else []
        self.needed = [plan.needed(number + 1) for number in range(len(plan.steps))]

    def run(
        self,
        data: pa.RecordBatch,
        place: Callable[[int], str] = "row {}".format,
        skipped: pa.Array | None = None,
        example_place: Callable[[int], str] | None = None,
    ) -> Run:
        """`place` names a row of `data` for an error; `skipped` gives a reason for the rows to leave out."""
        return Run(self, data, place, skipped, example_place or place)

    def to_arrow(self, piece: Piece) -> pa.RecordBatch:
        if not self.schema.names:  # Made of no arrays, a batch would have no rows to count.
            return pa.RecordBatch.from_arrays([pa.nulls(piece.batch.size)], ["_"]).select([])
        arrays = [piece.batch[name] for name in self.schema.names]
        arrays = [a if a.type == t else a.cast(t) for a, t in zip(arrays, self.schema.types, strict=True)]
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)


class Run:
    """One batch's way through the plan. Iterate it for the output; then `dropped` is known."""

    def __init__(
        self,
        runner: Runner,
        data: pa.RecordBatch,
        place: Callable[[int], str],
        skipped: pa.Array | None,
        example_place: Callable[[int], str],
    ) -> None:
        self._example_place = example_place
        self._runner, self._data, self._place, self._skipped = runner, data, place, skipped
        self._kept = np.zeros((len(SPLITS), data.num_rows), bool)
        self._lost: list[tuple[int, str, int, Ints]] = []  # A step, a reason, a split and input rows.
        self._details: dict[tuple[str, int], str] = {}  # By reason and input row.
        self._numbers: dict[int, RowNumbers] = {}
        self.dropped: dict[str, Ints] = {}  # By reason, the input rows that gave no output at all.
        self._cut: list[Ints] = []
        self.homes = np.zeros(data.num_rows, np.int8)  # The split that each input row is counted in.

    def __iter__(self) -> Iterator[Piece]:
        for piece in self._from(0, self._start()):
            rows = piece.sources if piece.repeats is None else piece.sources[piece.repeats > 0]
            self._kept[piece.split, rows] = True
            if auditor := self._runner.auditors.get(piece.split):
                auditor.settle(piece.streams)
            yield piece
        self._close()

    @property
    def cut(self) -> list[int]:
        """The input rows that were shortened to fit."""
        return [row for rows in self._cut for row in rows.tolist()]

    def _close(self) -> None:
        """Count each input row once: in the first split that kept a part of it, or else where it was dropped."""
        kept, homes = np.logical_or.reduce(self._kept), self.homes
        for split in range(1, len(SPLITS)):
            homes[self._kept[split] & ~self._kept[:split].any(axis=0)] = split
        # Of the parts of one row that were dropped, the one that got furthest gives the reason.
        settled = kept.copy()
        for _, reason, split, rows in sorted(self._lost, key=lambda lost: lost[:3], reverse=True):
            if len(rows := rows[~settled[rows]]):
                settled[rows], homes[rows] = True, split
                self.dropped[reason] = np.union1d(self.dropped.get(reason, rows), rows)
        for split, auditor in self._runner.auditors.items():
            own = homes == split
            dropped = {reason: rows[own[rows]] for reason, rows in self.dropped.items()}
            auditor.close(self._data, own, kept & own, dropped, self._example_place, self._details)

    def _start(self) -> Piece:
        size = self._data.num_rows
        batch = Batch({name: whole(self._data[name]) for name in self._runner.inputs}, size)
        if self._skipped is not None and self._skipped.null_count < size:
            bad = rows_by_reason(whole(self._skipped))
            self._lost += [(-1, reason, 0, np.flatnonzero(rows)) for reason, rows in bad.items()]
        for name in self._runner.essential:
            if batch[name].null_count:
                self._lost.append((-2, "null_text", 0, np.flatnonzero(to_numpy(batch[name].is_null()))))
        good = np.ones(size, bool)
        for *_, rows in self._lost:
            good[rows] = False
        rows = np.flatnonzero(good)
        return Piece(batch.take(rows) if self._lost else batch, rows)

    def _from(self, number: int, piece: Piece) -> Iterator[Piece]:
        skipped, spared = self._runner.skips.get(piece.split, ()), self._runner.spared if piece.split else ()
        while number in skipped or number in spared:
            number += 1
        if not piece.batch.size:
            return
        if number == len(self._runner.plan.steps):
            yield piece
            return
        step, part = self._runner.plan.steps[number], piece
        try:
            for part in piece.cut(step.row_bytes(piece.batch)):
                for rows, result in self._results(number, part):
                    for output in self._outputs(number, rows, result):
                        yield from self._from(number + 1, output)
        except RowError as error:
            message = f"{self._place(int(part.origins[error.row]))}: {step.name}: {error}"
            if isinstance(error, RowTooLarge) and self._runner.splits:
                message += " Or skip such rows, with --on-bad-row skip."
            raise InputError(message) from None

    def _results(self, number: int, piece: Piece) -> Iterator[tuple[Piece, Result]]:
        """The step's results, each with the rows that it is for."""
        step, waiting = self._runner.plan.steps[number], [(0, piece.batch.size)]
        while waiting:
            start, stop = waiting.pop()
            if start == stop:
                continue
            rows = piece if stop - start == piece.batch.size else piece.slice(start, stop)
            try:
                if isinstance(step, Apply):
                    result = step.whole.apply(rows.batch, self._decisions(number, step.decisions_col, rows))
                else:
                    result = step.run(rows.batch)
            except RowError as error:
                error.row += start
                if not (self._runner.lenient and isinstance(error, RowTooLarge)):
                    raise
                waiting += [(error.row + 1, stop), (start, error.row)]
                rows, result = piece.slice(error.row, error.row + 1), Result.dropping(pa.array(["too_large"]))
            yield from self._by_split(rows, result)

    def _decisions(self, number: int, name: str, piece: Piece) -> Batch:
        """What a corpus stage decided on each of these rows. They are found by their input row and number."""
        origins, lists = piece.origins, Ragged.of(self._data[name])
        numbers = self._numbers.setdefault(number, RowNumbers(len(lists)))(origins, piece.split)
        told = dict(zip((field.name for field in lists.values.type), lists.values.flatten(), strict=True))
        decided = np.repeat(np.arange(len(lists)), lists.lengths) + len(lists) * to_numpy(told.pop("number"))
        found = pc.index_in(from_numpy(origins + len(lists) * numbers), from_numpy(decided))
        return Batch({name: values.take(found) for name, values in told.items()}, len(origins))

    def _by_split(self, piece: Piece, result: Result) -> Iterator[tuple[Piece, Result]]:
        if result.splits is None or not self._runner.splits:
            yield piece, result
            return
        auditors, made = self._runner.auditors, Batch(result.columns, piece.batch.size)
        for split in np.flatnonzero(np.bincount(result.splits)).tolist():
            rows = np.flatnonzero(result.splits == split)
            streams = take_streams(piece.streams, rows)
            if auditors:
                auditors[split] = auditors.get(split) or Auditor(self._runner.plan)
                auditors[piece.split].hand_over(auditors[split], streams)
            own = Piece(piece.batch.take(rows), piece.origins[rows], None, streams, split)
            yield own, Result(made.take(rows).columns, [])

    def _outputs(self, number: int, piece: Piece, result: Result) -> Iterator[Piece]:
        auditor, needed = self._runner.auditors.get(piece.split), self._runner.needed[number]
        if result.repeats is not None and result.more is None:
            unexplained = result.repeats == 0
            for rows in result.dropped.values():
                unexplained &= ~rows
            result.dropped["no_output"] = unexplained
        result.dropped = {reason: rows for reason, rows in result.dropped.items() if rows.any()}
        self._lost += [
            (number, reason, piece.split, piece.origins[rows]) for reason, rows in result.dropped.items()
        ]
        if result.cut is not None:
            self._cut.append(piece.origins[result.cut])
        if result.details:
            origins = piece.origins
            self._details |= {
                (reason, int(origins[row])): detail
                for reason, rows in result.dropped.items()
                for row, detail in result.details.items()
                if rows[row]
            }
        streams = auditor.record(number, piece.batch, piece.streams, result) if auditor else {}
        names = [name for name in piece.batch.columns if name in needed and name not in result.columns]
        carried = Batch({name: piece.batch.columns[name] for name in names}, piece.batch.size)
        if result.repeats is None:
            yield replace(piece, batch=Batch(carried.columns | result.columns, carried.size), streams=streams)
            return
        origins, weights, more = piece.origins, _row_sizes(carried), result.more or iter(())
        current: Result | None = result
        copied = np.zeros(carried.size, np.int64)
        while current is not None and current.repeats is not None:
            repeats = current.repeats
            made = Piece(Batch(current.columns, int(repeats.sum())), origins, repeats, streams, piece.split)
            if auditor and current is not result:
                auditor.more_rows(number, made.batch.size)
            if names:
                copied += np.where(weights > 1 << 16, weights * repeats, 0)
                if result.more and copied.max() > MAX_CARRIED_BYTES:
                    way = "Drop the large ones first, or name the others in keepCols."
                    raise RowError(
                        f"copying {names} to each pair takes over 2 GiB. {way}", int(copied.argmax())
                    )
                yield from _with_carried(made, carried, weights)
            else:
                yield made
            current = next(more, None)


def _with_carried(made: Piece, carried: Batch, weights: Ints) -> Iterator[Piece]:
    parents, start = np.repeat(np.arange(carried.size), made.repeats), 0  # type: ignore[arg-type]
    for part in made.cut(weights[parents]):
        size = part.batch.size
        columns = carried.take(parents[start : start + size]).columns | part.batch.columns
        yield replace(part, batch=Batch(columns, size))
        start += size


def _row_sizes(batch: Batch) -> Ints:
    """About how many bytes each row takes."""
    sizes = np.zeros(batch.size, np.int64)
    for name in batch.columns:
        array = batch.columns[name] = batch[name]
        if is_list(array.type) or is_string(array.type):
            measure = pc.list_value_length if is_list(array.type) else pc.binary_length
            lengths = to_numpy(measure(array).fill_null(0)).astype(np.int64)
            sizes += lengths * (array.nbytes // max(1, int(lengths.sum())) + 1)
        else:
            sizes += array.nbytes // batch.size
    return sizes
