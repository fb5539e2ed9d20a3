"""Keep the ledger and the profile while a plan runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from sparkprep.accounting.ledger import Ledger, StepLedger, count
from sparkprep.accounting.profile import LONG_TEXT, Profile
from sparkprep.accounting.token_tracking import Stream, Streams, count_id
from sparkprep.columnar.characters import character_counts
from sparkprep.columnar.ragged import Bools, Ints, Ragged, is_list, whole
from sparkprep.engine.plan import Plan
from sparkprep.kernels.base import IDS, TOKENS
from sparkprep.kernels.batch import Batch, Flow, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.hiding import hidden_texts


class Auditor:
    """One task's counts. Tokens are read where a tokenizer makes them or a step first takes an input list."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._ledger = Ledger(steps=[StepLedger(step.name) for step in plan.steps])
        self.profile = Profile()
        self._before: list[dict[str, Column]] = []
        self._inputs: list[set[str]] = []
        columns, inputs = plan.given, set(plan.given)
        for made in plan.made:
            self._before.append(columns)
            self._inputs.append(inputs)
            columns, inputs = columns | made, inputs - set(made)
        self._texts = {
            name
            for step, given in zip(plan.steps, self._inputs, strict=True)
            for name in given & {*step.texts}
        }

    @property
    def ledger(self) -> Ledger:
        for step in self._ledger.steps:
            step.rows_added = step.rows_out + sum(step.rows_dropped.values()) - step.rows_in
            step.tokens_added = step.tokens_out + sum(step.tokens_dropped.values()) - step.tokens_in
        return self._ledger

    def record(self, number: int, batch: Batch, streams: Streams, result: Result) -> Streams:
        """Count one call of a step, and say where the tokens are now."""
        step = self._ledger.steps[number]
        step.rows_in += batch.size
        step.rows_out += batch.size if result.repeats is None else int(result.repeats.sum())
        for reason, rows in result.dropped.items():
            count(step.rows_dropped, reason, rows.sum())
        for note, amount in result.notes.items():
            count(step.notes, note, amount)
        for kind, (values, weight) in result.tallies.items():
            values = self._plan.hidden(values) if kind == "lines" else values
            self.profile.tally(kind, next(iter(result.columns), step.stage), values, weight)

        flows = self._inferred(number, result) if result.flows is None else result.flows
        streams = dict(streams)
        for flow in flows:
            if (
                flow.source
                and flow.source not in streams
                and flow.source in self._inputs[number]
                and not flow.aligned
            ):
                streams[flow.source] = Stream.whole(batch.ragged(flow.source, spans=True).lengths)
                self._ledger.tokens_read += int(streams[flow.source].size.sum())
        for reason, rows in result.dropped.items():
            for stream in streams.values():
                count(self._ledger.tokens_dropped, reason, stream.counted and stream.real[rows].sum())

        parents = None
        if result.repeats is not None and result.more is None:
            parents = np.repeat(np.arange(batch.size), result.repeats)
        moved = {}
        for flow in flows:
            if flow.source is None and flow.target:
                moved[flow.target] = self._read(number, flow, result)
            elif flow.source in streams:
                stream = self._move(number, flow, streams[flow.source], batch, result, parents)
                streams[flow.source] = replace(streams[flow.source], counted=False)
                if flow.target is None:
                    self.settle({"": stream})
                else:
                    # Two columns may end in one sample.
                    moved[flow.target + "'" * (flow.target in moved)] = stream
        if result.more is not None:
            self.settle({name: _survivors(stream, result) for name, stream in streams.items()})
            return {}
        needed = self._plan.needed(number + 1)
        streams = {name: stream for name, stream in streams.items() if stream.counted or name in needed}
        if parents is not None:
            streams = {name: stream.copied(parents) for name, stream in streams.items()}
        return streams | moved

    def more_rows(self, number: int, rows: int) -> None:
        self._ledger.steps[number].rows_out += rows

    def hand_over(self, other: Auditor, streams: Streams) -> None:
        """These tokens go to another split, so they count as read there."""
        tokens = sum(int(stream.real.sum()) for stream in streams.values() if stream.counted)
        self._ledger.tokens_read -= tokens
        other._ledger.tokens_read += tokens

    def settle(self, streams: Streams) -> None:
        """Count tokens that no later step can drop."""
        for stream in streams.values():
            if stream.counted:
                kept = int(stream.real.sum())
                self._ledger.tokens_kept += kept
                self._ledger.tokens_added += int(stream.weight.sum()) - kept
                self._ledger.tokens_unknown += int(stream.unknown.sum() + np.sum(stream.unknown_ahead))

    def characters(self, data: pa.RecordBatch) -> Ints:
        """Those of each input row."""
        return sum(
            (character_counts(whole(data[name])) for name in self._texts), np.zeros(len(data), np.int64)
        )

    def close(
        self,
        data: pa.RecordBatch,
        read: Bools,
        kept: Bools,
        dropped: dict[str, Ints],
        place: Callable[[int], str],
        details: Mapping[tuple[str, int], str],
    ) -> None:
        """Count this split's share of a batch of input rows, once all its output is made."""
        characters = self.characters(data)
        if (long := read & (characters > LONG_TEXT)).any():
            self.profile.tally("long_texts", "characters", pa.array(characters[long]))
        self._ledger.rows_read += int(read.sum())
        self._ledger.rows_kept += int(kept.sum())
        self._ledger.characters_read += int(characters.sum(where=read))
        self._ledger.characters_kept += int(characters.sum(where=kept))
        shown = next((step.inputs[0] for step in self._plan.steps[:1]), None)
        for reason, rows in dropped.items():
            count(self._ledger.rows_dropped, reason, len(rows))
            count(self._ledger.characters_dropped, reason, characters[rows].sum())
            for row in rows[: self.profile.wanted(reason)].tolist():
                value = self._plan.hidden(data[shown].slice(row, 1))[0] if shown else None
                where, detail = hidden_texts(self._plan.steps, [place(row), details.get((reason, row), "")])
                self.profile.add_example(reason, where, value, detail)

    def _inferred(self, number: int, result: Result) -> list[Flow]:
        source, made = self._plan.steps[number].inputs[0], self._plan.made[number]
        lists = [name for name, column in made.items() if is_list(column.type)]
        if not lists:
            return []
        return [Flow(source if TOKENS.accepts(self._before[number][source].type) else None, lists[0])]

    def _read(self, number: int, flow: Flow, result: Result) -> Stream:
        assert flow.target
        rows = _ragged(result, flow.target)
        stream = Stream.whole(rows.lengths)
        if flow.stop is not None:
            stream = replace(stream, start=stream.start + flow.start, stop=flow.stop)
        stream = self._with_unknown(stream, flow, self._plan.made[number][flow.target], rows)
        step, read = self._ledger.steps[number], int(stream.real.sum()) + sum(flow.lost.values())
        self._ledger.tokens_read += read
        step.tokens_in += read
        step.tokens_out += int(stream.size.sum())
        for reason, amount in flow.lost.items():
            count(step.tokens_dropped, reason, amount)
            count(self._ledger.tokens_dropped, reason, amount)
        return stream

    def _move(
        self, number: int, flow: Flow, stream: Stream, batch: Batch, result: Result, parents: Ints | None
    ) -> Stream:
        assert flow.source
        step, counted = self._ledger.steps[number], stream.counted
        step.tokens_in += int(stream.weight.sum())
        for reason, dropped in result.dropped.items():
            count(step.tokens_dropped, reason, stream.weight[dropped].sum())
        source = self._before[number][flow.source]
        left = _survivors(stream, result)
        weight, real = int(left.weight.sum()), int(left.real.sum())

        def lose(reason: str, weight_now: int, real_now: int) -> None:
            nonlocal weight, real
            count(step.tokens_dropped, reason, weight - weight_now)
            count(self._ledger.tokens_dropped, reason, counted and real - real_now)
            weight, real = weight_now, real_now

        before, gone = stream, None
        for reason, removed in flow.removed.items():
            gone = removed if gone is None else np.union1d(gone, removed)
            stream = before.without(gone)
            left = _survivors(stream, result)
            lose(reason, int(left.weight.sum()), int(left.real.sum()))
        if flow.target is None:
            step.tokens_out += weight
            if gone is not None and stream.unknown.any():
                given = batch.ragged(flow.source)
                given = given.filter(np.bincount(gone, minlength=len(given.values)) == 0)
                return _survivors(replace(stream, unknown=_unknown(stream, source, given)), result)
            return left

        target = self._plan.made[number][flow.target]
        rows = None if flow.size is not None else _ragged(result, flow.target)
        size = rows.lengths if rows is not None else flow.size
        assert size is not None
        if parents is not None:
            stream = stream.take(parents)
        if flow.stop is not None or not np.array_equal(stream.size, size):
            stream, held = stream.sliced(flow, size)
            lose(flow.reason, int(held.sum()), int(stream.real.sum()))
            if stream.unknown.any():
                stream = self._with_unknown(stream, flow, source, batch.ragged(flow.source), parents)
            part, stream = stream, stream.shifted(np.subtract(flow.lead, flow.start), size)
            if rows is not None and np.min(flow.lead, initial=0) < 0:
                inside = _unknown(stream, target, rows)
                stream = replace(
                    stream, unknown=inside, unknown_ahead=part.unknown_ahead + part.unknown - inside
                )
                # Only the input's tokens are followed ahead of their column. An added one ends here.
                count(
                    step.tokens_dropped,
                    "shifted_out",
                    ((held > part.ahead) & (stream.ahead == part.ahead)).sum(),
                )
        elif rows is not None:
            stream = self._with_unknown(stream, flow, target, rows)
        step.tokens_out += int(stream.weight.sum())
        return stream

    @staticmethod
    def _with_unknown(
        stream: Stream, flow: Flow, column: Column, rows: Ragged, parents: Ints | None = None
    ) -> Stream:
        unknown = _unknown(stream, column, rows, parents) if flow.unknown is None else flow.unknown
        return replace(stream, unknown=unknown)


def _unknown(stream: Stream, column: Column, rows: Ragged, parents: Ints | None = None) -> Ints:
    """Each row's unknown tokens: counted afresh if the column holds ids, and else as they were."""
    if column.vocabulary is None or column.vocabulary.unknown_id is None or not IDS.accepts(column.type):
        return stream.unknown
    return count_id(rows, column.vocabulary.unknown_id, stream, parents)


def _ragged(result: Result, name: str) -> Ragged:
    rows = result.columns[name]
    return rows if isinstance(rows, Ragged) else Ragged.of(rows)


def _survivors(stream: Stream, result: Result) -> Stream:
    if not result.dropped:
        return stream
    return stream.take(~np.logical_or.reduce(list(result.dropped.values())))
