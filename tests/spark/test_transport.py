"""How `transform` carries rows to a kernel."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import sparkprep as sp
from sparkprep.spark.transport import transform

IO = {"inputCol": "ids", "outputCol": "out"}


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("SequenceShaper", {"length": 4, **IO}),
        ("SequenceShaper", {"length": 4, "lengthCol": "n", "labelCol": "next", **IO}),
        ("SequenceOneHotEncoder", {"size": 4, **IO}),
        ("LabeledSentenceToSample", {"dataCol": "ids", "labelCol": "next", "vocabLength": 4}),
    ],
)
def test_padding_and_one_hot_stages_plan_one_pandas_udf(spark, capsys, name, parameters):
    rows = spark.createDataFrame([([1, 2], [2, 3])], "ids array<int>, next array<int>")
    getattr(sp, name)(**parameters).transform(rows).explain()
    plan = capsys.readouterr().out
    assert plan.count("ArrowEvalPython") == 1, plan
    assert "BatchEvalPython" not in plan and "MapInArrow" not in plan, plan


def test_a_column_that_a_kernel_does_not_carry_is_gone(spark):
    @dataclass(frozen=True, kw_only=True)
    class Measure(sp.Kernel):
        name = "TextMeasurer"
        input_col: str = "text"

        def carries(self, name):
            return name != self.input_col

        def describe(self, columns):
            return {"size": sp.Column(pa.int32())}

        def run(self, batch):
            return sp.Result({"size": pc.utf8_length(batch[self.input_col])})

    rows = spark.createDataFrame([(7, "abc"), (8, "d")], "id int, text string")
    found = transform(rows, Measure()).collect()
    assert [row.asDict() for row in found] == [{"id": 7, "size": 3}, {"id": 8, "size": 1}]
