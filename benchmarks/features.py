"""From text to MLlib vectors, fitting included, against MLlib's own stages; and a classifier on Banking77."""

from __future__ import annotations

import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from pyspark.ml import Pipeline
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.ml.feature import IDF, CountVectorizer, Tokenizer

import sparkprep
from benchmarks import corpora
from benchmarks.harness import CORES, Row, spark_session
from benchmarks.race import Race
from sparkprep.columnar.ragged import whole
from sparkprep.columnar.sparse import SparseRows

BANKING77 = corpora.BOOKS.parent / "banking77"
STRENGTH = 10  # scikit-learn's C. MLlib minimizes the same loss with regParam = 1 / (C × rows).


def ours(weighting: str) -> list[Any]:
    return [
        sparkprep.WordTokenizer(inputCol="value", outputCol="words", mode="whitespace", lowercase=True),
        sparkprep.WordIndexer(inputCol="words", outputCol="ids", specialTokens=[], handleUnknown="drop"),
        sparkprep.BagOfWords(inputCol="ids", outputCol=weighting, weighting=weighting),
    ]


def theirs(weighting: str) -> list[Any]:
    return [
        Tokenizer(inputCol="value", outputCol="words", mode="whitespace"),
        CountVectorizer(inputCol="words", outputCol="counts"),
        *[IDF(inputCol="counts", outputCol="tfidf")] * (weighting == "tfidf"),
    ]


def run(text: Path = corpora.BOOKS, megabytes: float = 50) -> list[Row]:
    with spark_session() as spark, tempfile.TemporaryDirectory() as folder:
        small, full = (
            corpora.lines(text, Path(folder, name), size)
            for name, size in (("small", megabytes / 20), ("full", megabytes))
        )
        race = Race(spark, Path(folder), small, full)
        found = [*speed(race, "counts", "Counts"), *speed(race, "tfidf", "TF-IDF")]
        return found + (accuracy(spark) if BANKING77.is_dir() and find_spec("sklearn") else [])


def speed(race: Race, weighting: str, work: str) -> list[Row]:
    """Each way fits, transforms and hands every vector to the JVM, as for a classifier. None is stored."""
    models = {}

    def way(name: str, fit: Any, path: Path, out: Path) -> None:
        lines = race.spark.read.text(str(path))
        models[name] = fit(lines)
        models[name].transform(lines).select(weighting).write.format("noop").mode("overwrite").save()

    fits = {
        "sparkprep `fit` and `transform`": partial(sparkprep.fit, ours(weighting)),
        "MLlib": Pipeline(stages=theirs(weighting)).fit,
    }
    costs = {
        name: race.time(partial(way, name, fit), 1 if name == "MLlib" else None) for name, fit in fits.items()
    }
    check_same(race, weighting, *models.values())
    first = next(iter(costs.values())).seconds
    return [
        {
            "Work": work if not place else "",
            "Way": name,
            "Seconds": cost.seconds,
            "Against the first": cost.seconds / first,
            "CPU seconds": sum(cost.cpu.values()),
        }
        for place, (name, cost) in enumerate(costs.items())
    ]


def check_same(race: Race, weighting: str, our_model: Any, their_model: Any) -> None:
    """The models fitted on the whole corpus, run on its first file. MLlib numbers tied words in its own way."""
    lines, found = race.spark.read.text(str(race.full / "0.txt")).coalesce(1), []
    for model in (our_model, their_model):
        out = race.write(
            lambda _, out, m=model: m.transform(lines).select(weighting).write.parquet(str(out)), None
        )
        found.append(SparseRows.of(whole(pq.read_table(out)[weighting])))
    (left, right), ids = found, our_model.stages[1].vocabulary.to_dict()
    indices = np.array([ids[word] for word in their_model.stages[1].vocabulary])[right.indices]
    order = np.lexsort((indices, np.repeat(np.arange(len(right)), np.diff(right.offsets))))
    exact = (left.offsets, right.offsets), (left.sizes, right.sizes), (left.indices, indices[order])
    if not all(np.array_equal(*pair) for pair in exact) or not np.allclose(
        left.values, right.values[order], 1e-14, 0
    ):
        raise RuntimeError("MLlib did not give the vectors that sparkprep gave.")


def accuracy(spark: Any) -> list[Row]:
    """The tour notebook's features. scikit-learn gets them from `load_pipeline`, which uses no Spark."""
    from scipy.sparse import csr_matrix
    from sklearn import linear_model

    train, test = (sparkprep.read(spark, BANKING77 / f"{name}.csv") for name in ("train", "test"))
    stages = [
        sparkprep.WordTokenizer(inputCol="text", outputCol="words", mode="punctuation", lowercase=True),
        sparkprep.NGramGenerator(inputCol="words", outputCol="terms"),
        sparkprep.WordIndexer(inputCol="terms", outputCol="ids", handleUnknown="drop"),
        sparkprep.BagOfWords(inputCol="ids", weighting="tfidf", norm="l2"),
        sparkprep.LabelIndexer(inputCol="category", outputCol="label"),
    ]
    model = sparkprep.fit(stages, train)
    pipeline, matrices = sparkprep.load_pipeline(model, columns=["features", "label"]), []
    for rows in (train, test):
        batch = pipeline.transform(rows.select("text", "category").toPandas())
        parts = tuple(batch[f"features_{part}"] for part in ("data", "indices", "indptr"))
        matrices.append((csr_matrix(parts, batch["features_shape"]), batch["label"]))
    scikit = linear_model.LogisticRegression(C=STRENGTH).fit(*matrices[0]).score(*matrices[1])

    classifier = LogisticRegression(
        regParam=1 / (STRENGTH * len(matrices[0][1])), standardization=False, maxIter=30
    )
    fitted = classifier.fit(model.transform(train).select("features", "label").coalesce(CORES))
    mllib = MulticlassClassificationEvaluator(metricName="accuracy").evaluate(
        fitted.transform(model.transform(test))
    )
    return [
        {"Work": "Banking77", "Way": "MLlib's `LogisticRegression`", "Accuracy, %": 100 * mllib},
        {"Way": "scikit-learn's, on the served features", "Accuracy, %": 100 * scikit},
    ]
