"""One rank's pass over an epoch, which can stop and go on."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

from sparkprep.collate.arrays import Arrays, Stored, expand
from sparkprep.errors import DatasetError, ParameterError
from sparkprep.loader.order import Order, Schedule
from sparkprep.loader.windows import Cursor, Source

STATE_FORMAT = 1  # Raise it when the order of an epoch changes, or old states would repeat and skip samples.


class Batches(Iterator[Arrays]):
    """The iterator that `Dataset.batches` returns. `len` counts all its batches, including those already taken."""

    def __init__(
        self,
        source: Source,
        order: Order,
        options: Mapping[str, Any],
        *,
        batch_size: int,
        drop_last: bool,
        rank: int,
        world_size: int,
        state: Mapping[str, Any] | None = None,
    ) -> None:
        self.order = order
        self._source, self._options, self._rank = source, options, rank
        self._layout = batch_size, world_size, drop_last
        self._worker = 0, 1
        checksums = " ".join(f"{rows}:{checksum}" for rows, checksum in source.identity)
        self._dataset = hashlib.blake2b(checksums.encode(), digest_size=8).hexdigest()
        if state is None:
            self._schedule = Schedule([(0, source.rows)], *self._layout)
            self.seek(0)
            if not self._schedule.steps:
                why = f"{source.rows:,} rows do not fill a batch on each rank. Use drop_last=False"
                why = why if source.rows else "the split has no samples"
                warnings.warn(f"This loader gives no batches: {why}.", stacklevel=3)
        else:
            self.load_state_dict(state)

    def __len__(self) -> int:
        return len(self._steps)

    def __next__(self) -> Arrays:
        if self.step >= self._steps.stop:
            raise StopIteration
        try:
            rows = self._take(self._schedule.size(self._rank, self.step))
            options = dict(self._options)
            if masks := options.get("masks"):  # A state brings its own seed and epoch.
                options["masks"] = replace(masks, seed=self.order.seed, epoch=self.order.epoch)
            batch = expand(rows, self._source.columns, **options)
        except BaseException:
            self.close()  # The next call starts this step again, so no error or interrupt skips rows.
            raise
        self.step += 1
        if self.step == self._steps.stop:
            self.close()
        return batch

    def close(self) -> None:
        """Free the buffer and the threads now. If you iterate again, it continues from the same place."""
        self._cursor: Cursor | None = None

    def seek(self, step: int) -> None:
        """Go to batch number `step`, counted from 0, without reading the batches before it."""
        worker, workers = self._worker
        share, extra = divmod(self._schedule.steps, workers)
        first = worker * share + min(worker, extra)
        self._steps = range(first, first + share + (worker < extra))
        self.step = max(step, first)
        self.close()

    def for_worker(self, worker: int, workers: int) -> Batches:
        """Restrict this iterator to the consecutive batches of worker number `worker` of `workers`, and return it."""
        self._worker = worker, workers
        self.seek(0)
        return self

    def state_dict(self) -> dict[str, Any]:
        """Return the position in the epoch, as a small dict that can be saved as JSON.

        Ranks that have taken the same number of steps have equal states, so it is enough to save one.
        """
        return {
            "format": STATE_FORMAT,
            "dataset": self._dataset,
            "order": asdict(self.order),
            "spans": [list(span) for span in self._schedule.spans],
            "layout": list(self._layout),
            "worker": list(self._worker),
            "step": self.step,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from the result of `state_dict`.

        If the batch size or the world size has changed, the remaining samples are divided among the ranks
        again.
        """
        try:
            format_, dataset, order = state["format"], state["dataset"], Order(**state["order"])
            layout, worker, step = tuple(state["layout"]), tuple(state["worker"]), int(state["step"])
            schedule = Schedule([(int(start), int(stop)) for start, stop in state["spans"]], *layout)
        except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
            raise ParameterError(f"state is not what a loader's state_dict() returned ({error!r}).") from None
        if format_ != STATE_FORMAT:
            raise ParameterError("state comes from another version of sparkprep. Start the epoch again.")
        if dataset != self._dataset:
            raise DatasetError(
                "state comes from another dataset, split or mix, or from this one before it was written again."
                " Load the dataset that it came from, or start the epoch again."
            )
        if worker != self._worker or (worker[1] > 1 and layout != self._layout):
            raise ParameterError(
                f"state covers only one of {worker[1]} DataLoader workers. Resume with the same num_workers,"
                " batch size and world size, or start the epoch again."
            )
        if layout != self._layout:
            schedule, step = Schedule(schedule.unused(step), *self._layout), 0
        self.order, self._schedule = order, schedule
        self.seek(step)

    def _take(self, count: int) -> Stored:
        if self._cursor is None:
            spans = self._schedule.positions(self._rank, self.step, self._steps.stop)
            self._cursor = Cursor(self._source.read(self.order, spans))
        return self._cursor.take(count)
