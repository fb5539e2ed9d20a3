"""Drop documents by the quality rules of Gopher, C4 and FineWeb.

>>> batch = Batch({"text": pa.array(["Home\\nIt rains today.[1]", "var a = {};\\nlorem ipsum dolor."])}, 2)
>>> result = Quality(input_col="text", rules=["c4"], thresholds=["min_sentences=1"]).run(batch)
>>> result.columns["text"].to_pylist(), list(result.dropped)
(['It rains today.'], ['c4_lorem_ipsum'])
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import is_string
from sparkprep.errors import ParameterError
from sparkprep.kernels.base import Kernel, Schema
from sparkprep.kernels.batch import Batch, Result
from sparkprep.kernels.column import Column
from sparkprep.kernels.quality.measures import Survey, measure
from sparkprep.kernels.text_steps import TextReader
from sparkprep.options import setting
from sparkprep.quality_rules import RULE_SETS, STOP_WORDS, THRESHOLDS, checked, rule_sets


@dataclass(frozen=True, kw_only=True)
class Quality(TextReader):
    name = "QualityFilter"
    training_only = True
    in_place = True

    rules: Sequence[str] = setting(f"Rule sets to apply: {', '.join(RULE_SETS)}.", ("gopher",))
    thresholds: Sequence[str] = setting(
        "Thresholds to change, each as NAME=VALUE. NAME=off disables that rule.", ()
    )
    stop_words: Sequence[str] | None = setting(
        "Stop words, of which Gopher requires two in each document. By default, eight English words.", None
    )
    output_col: str | None = setting(
        "Output column for the text after c4 has removed lines. By default, it replaces inputCol.", None
    )

    @property
    def survey(self) -> Survey:
        try:
            limits = checked(self.rules, self.thresholds, self.stop_words)
        except ParameterError as error:
            raise ParameterError(f"{self.name}: {error}") from None
        return Survey(
            rule_sets(self.rules), limits, STOP_WORDS if self.stop_words is None else self.stop_words
        )

    @property
    def changes_rows(self) -> bool:
        limits = self.survey.limits
        return any(each.reason and each.name in limits for each in THRESHOLDS)

    def saved(self) -> Kernel | None:
        """The step to save: C4's edits to the text, with every rule that drops a row turned off."""
        if "c4" not in self.rules:
            return None
        limits = self.survey.limits
        in_force = {t: None if t.reason else limits.get(t.name) for t in THRESHOLDS if t.rule_set == "c4"}
        thresholds = [
            f"{each.name}={'off' if value is None else value}"
            for each, value in in_force.items()
            if value != each.default
        ]
        return replace(self, rules=["c4"], thresholds=thresholds, stop_words=None)

    def describe(self, columns: Schema) -> dict[str, Column]:
        self.expect_text(columns)
        if "c4" not in self.survey.rule_sets:
            if self.output_col not in (None, self.input_col):
                self.refuse("only the rule set c4 changes the text. Add it, or leave outputCol out.")
            return {}
        if self.other_cols or self.in_json or not is_string(columns[self.input_col].type):
            self.refuse(
                "the rule set c4 removes lines, so it needs one column of plain text, not lists, messages or "
                f"several columns ({', '.join(map(repr, self.inputs))}). Choose gopher or fineweb."
            )
        return {self.output_col or self.input_col: Column(pa.string())}

    def run(self, batch: Batch) -> Result:
        survey, text = self.survey, self.text(batch)
        stays, dropped, notes = np.ones(batch.size, bool), {}, {}
        if batch.size:
            counts, text = survey.of(text)
            for each in THRESHOLDS:
                if each.reason and (limit := survey.limits.get(each.name)) is not None:
                    value = measure(each.name, counts)
                    fires = stays & (value < limit if each.name.startswith("min_") else value > limit)
                    if fires.any():
                        dropped[each.reason] = fires
                        stays &= ~fires
            removed = {n: int(count[stays].sum()) for n, count in counts.items() if n.startswith("removed_")}
            notes = {name: count for name, count in removed.items() if count}
        columns = {}
        if "c4" in survey.rule_sets:
            if (given := batch[self.input_col]).null_count:
                text = pc.if_else(given.is_null(), None, text)
            columns[self.output_col or self.input_col] = text.filter(pa.array(stays)) if dropped else text
        return Result(columns, [], stays.astype(np.int64) if dropped else None, dropped, notes)
