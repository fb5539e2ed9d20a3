"""Our vectors beside MLlib's own."""

from pathlib import Path

import numpy as np
from pyspark.ml import Pipeline
from pyspark.ml.feature import IDF, CountVectorizer, NGram, StopWordsRemover, Tokenizer
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

import sparkprep as sp
from sparkprep.formats.stop_words import read_stop_words

TICKETS = Path(__file__).parents[3] / "examples/data/tickets.csv"


def test_vectors_equal_mllibs_and_are_the_ones_written_and_served(spark, tmp_path):
    texts = [row.text for row in sp.read(spark, TICKETS).collect()] + ["card card card card"]
    rows = spark.createDataFrame(enumerate(texts), "id int, text string").coalesce(2)
    pairs = NGram(inputCol="w", outputCol="p").transform(
        Tokenizer(inputCol="text", outputCol="w").transform(rows)
    )
    terms = pairs.withColumn("terms", F.concat("w", "p"))
    stock = [
        CountVectorizer(inputCol="terms", outputCol="counts"),
        IDF(inputCol="counts", outputCol="tfidf", minDocFreq=2),
    ]
    theirs = Pipeline(stages=stock).fit(terms)
    ours = sp.fit(
        [
            sp.WordTokenizer(inputCol="text", outputCol="words", mode="whitespace", lowercase=True),
            sp.NGramGenerator(inputCol="words", outputCol="terms"),
            sp.WordIndexer(inputCol="terms", outputCol="ids"),
            sp.BagOfWords(inputCol="ids", outputCol="counts"),
            sp.BagOfWords(inputCol="ids", outputCol="tfidf", weighting="tfidf", minDocFreq=2),
        ],
        rows,
    )
    vocabulary, names = ours.stages[2].vocabulary, ["counts", "tfidf"]
    places = [vocabulary[term] for term in theirs.stages[0].vocabulary]
    made = ours.transform(rows).select("id", *names)
    assert made.schema["tfidf"].metadata["ml_attr"] == {"num_attrs": len(places) + 2}
    found, expected = (
        sorted(frame.collect()) for frame in (made, theirs.transform(terms).select("id", *names))
    )

    sp.write(ours, rows, tmp_path / "out", ["id", *names])
    loaded = next(sp.load(tmp_path / "out").batches(100, dense=names))
    served = sp.load_pipeline(tmp_path / "out").transform({"text": [*texts, None]})
    for name in names:
        matrix = np.array([row[name].toArray() for row in found])
        np.testing.assert_allclose(matrix[:, places], [row[name].toArray() for row in expected], rtol=1e-14)
        assert not matrix[:, :2].any()
        assert np.array_equal(loaded[name], matrix.astype(np.float32)[loaded["id"]])
        assert served[f"{name}_data"].tolist() == [value for row in found for value in row[name].values]
        assert served[f"{name}_indices"].tolist() == [place for row in found for place in row[name].indices]
        assert np.diff(served[f"{name}_indptr"]).tolist() == [len(row[name].values) for row in found] + [0]
        assert served[f"{name}_shape"].tolist() == [len(texts) + 1, len(vocabulary)]


def test_sparse_dense_and_null_vectors_become_samples_and_batches(spark, tmp_path):
    vectors = [Vectors.dense(1, 0, 2), None, Vectors.sparse(3, {1: 4})]
    rows = spark.createDataFrame([(each,) for each in vectors], ["x"]).coalesce(1)
    stage = sp.TextFeatureToSample(inputCol="x", labelCol="x")
    samples = [row.sample and tuple(row.sample) for row in stage.transform(rows).collect()]
    assert samples == [([1, 0, 2], vectors[0]), None, ([0, 4, 0], vectors[2])]

    manifest = sp.write(stage.setLabelCol(None), rows, tmp_path / "out")
    assert manifest.splits["train"].ledger.rows_dropped == {"null_text": 1}
    batch = next(sp.load(tmp_path / "out").batches(2, shuffle=False, dense=["x"]))
    assert batch["x"].tolist() == batch["sample"]["features"].tolist() == [[1, 0, 2], [0, 4, 0]]
    served = sp.load_pipeline(tmp_path / "out").transform({"x": sp.load(tmp_path / "out").to_arrow()["x"]})
    assert served["x_indptr"].tolist() == [0, 3, 4]


def test_a_language_names_mllibs_stop_words(spark):
    assert read_stop_words(["german"]) == sorted(set(StopWordsRemover.loadDefaultStopWords("german")))
