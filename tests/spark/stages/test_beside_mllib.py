"""Numbers and categories in MLlib's vectors, and MLlib's habits with labels."""

import numpy as np
import pytest
from pyspark.ml import Pipeline
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.feature import StringIndexer

import sparkprep as sp

pytestmark = pytest.mark.slow

ROWS = [("a b", "x", 1.0, "web"), ("b", "y", 3.0, "web"), ("a", None, None, "fax"), ("b b", "y", 5.0, None)]


@pytest.fixture(scope="module")
def rows(spark):
    return spark.createDataFrame(ROWS, "text string, label string, amount double, channel string").coalesce(1)


def stages(**labels):
    return [
        sp.WordTokenizer(inputCol="text", outputCol="words"),
        sp.WordIndexer(inputCol="words", outputCol="ids"),
        sp.NumberScaler(inputCols=["amount"]),
        sp.CategoryIndexer(inputCol="channel", outputCol="channel_id"),
        sp.BagOfWords(inputCol="ids", weighting="tfidf", norm="l1", featureCols=["numbers", "channel_id"]),
        sp.LabelIndexer(inputCol="label", outputCol="class", **labels),
    ]


@pytest.mark.parametrize("fit", [sp.fit, lambda stages, rows: Pipeline(stages=stages).fit(rows)])
def test_numbers_and_categories_follow_the_words_in_spark_and_in_serving(rows, fit):
    model = fit(stages(), rows)
    vectors = np.array([row.features.toArray() for row in model.transform(rows).collect()])
    assert vectors[:, :4].sum(axis=1) == pytest.approx(1)
    assert vectors[:, 4:].tolist() == [[-1, 0, 0, 1], [0, 0, 0, 1], [0, 1, 1, 0], [1, 0, 1, 0]]
    served = sp.load_pipeline(model, columns=["features"]).transform(rows.toPandas(), dense=["features"])
    np.testing.assert_allclose(served["features"], vectors, rtol=1e-6)


@pytest.mark.parametrize("handling", ["skip", "keep", "error"])
def test_handle_invalid_is_that_of_string_indexer(rows, handling):
    options = {"inputCol": "label", "outputCol": "class", "handleInvalid": handling}
    known = rows.where("label = 'y'")
    ours, theirs = (kind(**options).fit(known).transform(rows) for kind in (sp.LabelIndexer, StringIndexer))
    if handling != "error":
        assert ours.collect() == theirs.collect()
        return
    with pytest.raises(Exception, match="the label is missing"):
        ours.collect()


@pytest.mark.parametrize("fit", [sp.fit, lambda stages, rows: Pipeline(stages=stages).fit(rows)])
def test_rows_that_a_classifier_cannot_take_are_named_before_it_starts(rows, fit):
    classifier = LogisticRegression(labelCol="class", maxIter=1)
    with pytest.raises(sp.ParameterError, match=r"no label in 'class'.*handleInvalid='skip'"):
        fit([*stages(), classifier], rows)
    with pytest.raises(sp.ParameterError, match="BlankRowFilter"):
        fit([*stages(handleInvalid="skip"), classifier], rows.replace("b", None, "text"))
    assert fit([*stages(handleInvalid="skip"), classifier], rows).stages[-1].numClasses == 2
