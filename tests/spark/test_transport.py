"""How `transform` carries rows to a kernel."""

import pytest

import sparkprep as sp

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
