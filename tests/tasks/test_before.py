"""A task takes stages of one's own."""

import pytest
from pyspark.ml.feature import SQLTransformer

import sparkprep as sp

classify = sp.tasks.classify
LINES = ["subject,body,label", "Hi,card lost,x", "Hi,card lost,x", "Re,parcel late,y", "Re,pin lost,x"]
JOIN = sp.TextJoiner(inputCols=["subject", "body"], outputCol="both")


def test_they_run_first_are_served_and_come_again_in_a_refresh(file, words):
    before = [sp.Deduplicator(inputCols=["body"]), JOIN]
    data = classify(file("a.csv", *LINES), "old", before=before, text_col="both", length=3)
    assert words(data, "input_ids") == [
        ["Hi", "card", "lost"],
        ["Re", "parcel", "late"],
        ["Re", "pin", "lost"],
    ]
    served = sp.load_pipeline("old")
    assert served.decode(served.transform({"subject": ["Re"], "body": ["card"]})["input_ids"]) == ["Re card"]

    assert len(classify("a.csv", "new", pipeline="old", validation=0.01)) == 4
    assert len(sp.load(["old", "new"])) == 7
    with pytest.raises(sp.ParameterError, match="not those of pipeline"):
        classify("a.csv", "other", pipeline="old", before=[JOIN.copy().setSeparator("-")])


def test_a_column_that_the_task_would_pass_over_is_refused(file):
    with pytest.raises(
        sp.ParameterError, match="TextJoiner makes the column 'both', which the task does not read"
    ):
        classify(file("a.csv", *LINES), "out", before=[JOIN])


def test_a_stage_of_spark_is_counted(spark, file):
    short = SQLTransformer(statement="SELECT * FROM __THIS__ WHERE subject = 'Re'")
    data = classify(file("a.csv", *LINES), "out", before=[short], length=2)
    assert (len(data), data.ledger.rows_dropped) == (2, {"unaudited_stage": 2})
