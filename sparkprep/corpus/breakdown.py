"""The ledger for each value of a column. It takes a pass of its own, so it is exact for any number of values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.accounting.ledger import count
from sparkprep.columnar.ragged import from_numpy, to_numpy
from sparkprep.corpus.branches import Branch, BranchWork
from sparkprep.corpus.grouping import aggregated, first_rows, grouped
from sparkprep.engine.auditor import Auditor
from sparkprep.executors.base import Batches, Rows, union
from sparkprep.kernels.base import expect
from sparkprep.kernels.labels import canonical
from sparkprep.kernels.text_steps import ONE_VALUE

MOST_VALUES = 50
_SUMS = {"rows": "sum", "characters": "sum"}
_COUNTS = pa.schema({"value": pa.string(), "reason": pa.string()} | dict.fromkeys(_SUMS, pa.int64()))
_OTHERS = ""  # No value is empty.


@dataclass(frozen=True)
class Breakdown:
    """`earlier` is the breakdown of the dataset that is appended to, to which this one will be added."""

    column: str
    earlier: Mapping[str, Any]

    def of(self, branches: Sequence[Branch]) -> dict[str, Any]:
        """The totals of the commonest `values`, of all the `others`, and of the rows where it is `missing`."""
        counts = grouped(union(map(self._counts, branches)), ["value", "reason"], _SUMS).hold()
        sizes = grouped(counts.select(["value", "rows"]), ["value"], {"rows": "sum"})
        order = [("rows", "descending"), ("value", "ascending")]
        commonest = first_rows(sizes, order, MOST_VALUES + 1)["value"].drop_null().to_pylist()
        # A value that is new in the list may have rows among an earlier run's others.
        listed = [*self.earlier.get("values", ()), *([] if "others" in self.earlier else commonest)]
        listed = list(dict.fromkeys(listed))[:MOST_VALUES]
        table = counts.map(partial(_only_listed, listed)).collect()
        found: dict[str | None, dict[str, Any]] = {}
        for each in table.sort_by([("value", "ascending"), ("reason", "ascending")]).to_pylist():
            totals = found.setdefault(each["value"], {})
            for unit in _SUMS:
                dropped = totals.setdefault(f"{unit}_dropped", {})
                count(dropped, each["reason"], each["reason"] and each[unit])
                totals[f"{unit}_read"] = totals.get(f"{unit}_read", 0) + each[unit]
                totals[f"{unit}_kept"] = totals[f"{unit}_read"] - sum(dropped.values())
        rest = {
            name: found.pop(key) for name, key in (("others", _OTHERS), ("missing", None)) if key in found
        }
        return {"column": self.column, "values": found, **rest}

    def _counts(self, branch: Branch) -> Rows:
        """The value is the input's, or else that of the first step that makes the column."""
        plan, name = branch.plan, self.column
        makers = [number for number, made in enumerate(plan.made) if name in made]
        steps = 0 if name in plan.given else makers[0] + 1
        column = expect("--by", plan.made[steps - 1] if steps else plan.given, name, ONE_VALUE)
        valuing = replace(branch, plan=replace(plan.only(range(steps)), columns={name: column}))
        work = partial(_counted, branch.task(), valuing.task(drop_nulls=False), name)
        return branch.source([name]).rows().map(work, _COUNTS)


def _counted(task: BranchWork, valuing: BranchWork, name: str, batches: Batches) -> Batches:
    """A row that is dropped before its value is made has none."""
    runner, values_runner, auditor = task.runner(), valuing.runner(), Auditor(task.plan)
    for batch in batches:
        for _ in (run := task.run(runner, batch)):
            pass
        reasons = np.full(len(batch), None, object)
        for reason, rows in run.dropped.items():
            reasons[rows] = reason
        if valuing.plan.steps:
            made = np.full(len(batch), None, object)
            for piece in valuing.run(values_runner, batch):
                made[piece.origins] = to_numpy(canonical(piece.batch[name]))
            values = pa.array(made, pa.string())
        else:
            values = canonical(batch[name])
        shown = pc.utf8_slice_codeunits(task.plan.hidden(values), 0, 200)
        sizes = [pa.repeat(1, len(batch)), from_numpy(auditor.characters(batch))]
        yield pa.record_batch([shown, pa.array(reasons, pa.string()), *sizes], schema=_COUNTS)


def _only_listed(listed: Sequence[str], counts: Batches) -> Batches:
    def renamed(batch: pa.RecordBatch) -> pa.RecordBatch:
        values = pc.if_else(
            pc.is_in(batch["value"], pa.array([*listed, None], pa.string())), batch["value"], _OTHERS
        )
        return pa.record_batch([values, *batch.columns[1:]], schema=_COUNTS)

    return aggregated(["value", "reason"], _SUMS, map(renamed, counts))
