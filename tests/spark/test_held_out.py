"""No estimator learns from held-out rows, and no earlier split changes a fit in silence."""

import pytest
from pyspark.ml import Pipeline
from pyspark.ml.classification import NaiveBayes
from pyspark.ml.feature import StringIndexer

import sparkprep as sp
from sparkprep.errors import ParameterError


@pytest.fixture
def rows(spark):
    return spark.createDataFrame([(f"w{n}", "ab"[n % 2]) for n in range(40)], "text string, label string")


def training_words(splitter, rows):
    return {row.text for row in splitter.transform(rows).where("split = 'train'").collect()}


@pytest.mark.parametrize("stratified", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_stock_fit_gives_mllib_only_the_training_rows(rows, stratified):
    shares = {"inputCols": ["text"], "validation": 0.5}
    splitter = (
        sp.StratifiedSplitter(labelCols=["label"], **shares) if stratified else sp.DatasetSplitter(**shares)
    )
    model = Pipeline(
        stages=[Pipeline(stages=[splitter]), StringIndexer(inputCol="text", outputCol="id")]
    ).fit(rows)
    assert set(model.stages[-1].labels) == training_words(splitter, rows)
    assert 0 < len(model.stages[-1].labels) < model.stages[0].transform(rows).count() == 40


def test_a_fit_on_rows_that_already_have_splits_asks(rows):
    splitter = sp.DatasetSplitter(inputCols=["text"], validation=0.5)
    stages = [
        sp.WordTokenizer(inputCol="text", outputCol="words"),
        sp.WordIndexer(inputCol="words", outputCol="ids"),
    ]
    split, training = splitter.transform(rows), training_words(splitter, rows)
    for fit in (Pipeline(stages=stages).fit, lambda frame: sp.fit(stages, frame)):
        with pytest.raises(ParameterError, match="marks some of these rows as held out"):
            fit(split)

    def words(model):
        return set(model.stages[-1].vocabulary.words.to_pylist())

    assert words(sp.fit([sp.DatasetSplitter(splitCol="split"), *stages], split)) == training
    assert len(words(sp.fit(stages, split.where("split != 'train'")))) == 40 - len(training)


@pytest.mark.slow
def test_a_saved_model_with_mllibs_stages_scores(rows, tmp_path):
    model = Pipeline(
        stages=[
            sp.WordTokenizer(inputCol="text", outputCol="words"),
            sp.LabelIndexer(inputCol="label", outputCol="class"),
            sp.WordIndexer(inputCol="words", outputCol="ids"),
            sp.BagOfWords(inputCol="ids", outputCol="features"),
            NaiveBayes(labelCol="class"),
        ]
    ).fit(rows)
    model.save(str(tmp_path / "model"))
    scoring = sp.load_spark_pipeline(tmp_path / "model")
    null = scoring.transform(rows.selectExpr("string(null) AS text")).first()
    assert null.features.numNonzeros() == 0 and null.prediction in (0, 1)
    scored = scoring.transform(rows.drop("label"))
    assert sorted(scored.select("text", "prediction").collect()) == sorted(
        model.transform(rows).select("text", "prediction").collect()
    )
