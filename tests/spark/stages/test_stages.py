import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import StopWordsRemover
from pyspark.ml.tuning import ParamGridBuilder
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import _create_converter_from_pandas, from_arrow_type

import sparkprep as sp
from sparkprep.spark.transport import opaque


def texts(spark, *rows):
    return spark.createDataFrame([(row,) for row in rows], "text string")


def words_pipeline(**indexing):
    return Pipeline(
        stages=[
            sp.WordTokenizer(inputCol="text", outputCol="tokens", mode="whitespace"),
            sp.WordIndexer(inputCol="tokens", outputCol="ids", **indexing),
            sp.SequenceShaper(inputCol="ids", outputCol="input_ids", length=3),
        ]
    )


def jobs_started(spark):
    return len(spark.sparkContext.statusTracker().getJobIdsForGroup())


@pytest.mark.slow
@pytest.mark.parametrize("partitions", [1, 7])
def test_ids_go_by_count_then_utf8_bytes(spark, partitions):
    frame = texts(spark, "b a", "a b", "d c", "😀 ～ null <PAD>").repartition(partitions)
    tokens = ["<PAD>", "<UNK>", "a", "b", "c", "d", "null", "～", "😀"]
    assert sp.fit(words_pipeline(), frame).stages[1].vocabulary.tokens == tokens
    assert words_pipeline(maxWords=6).fit(frame).stages[1].vocabulary.tokens == tokens[:-1]


def test_item_ids_come_back_exact(spark):
    big = 2**62 + 1
    frame = spark.createDataFrame([([big, 5, big],), (None,)], "items array<long>")
    model = sp.WordIndexer(inputCol="items", outputCol="ids").fit(frame)
    assert [row.ids for row in model.transform(frame).collect()] == [[2, 3, 2], None]
    assert model.vocabulary.decode([2, 3]) == [big, 5]


def test_extending_keeps_ids_and_gaps(spark):
    old = sp.Vocabulary({"<PAD>": 0, "<UNK>": 1, "cat": 4})
    model = sp.fit(words_pipeline(vocabulary=old), texts(spark, "dog cat cat")).stages[1]
    assert model.vocabulary.tokens == ["<PAD>", "<UNK>", None, None, "cat", "dog"]


def test_a_model_is_made_from_a_list_of_tokens(spark):
    model = sp.WordIndexerModel.from_vocabulary(["<PAD>", "<UNK>", "a"], inputCol="words", outputCol="ids")
    assert model.transform(spark.createDataFrame([(["a", "z"],)], "words array<string>")).first().ids == [
        2,
        1,
    ]


def test_labels_are_sorted_and_held_out_ones_come_last(spark):
    train, test = (
        spark.createDataFrame([(y,) for y in ys], "y string") for ys in (["10", "9.0", " 9"], ["1"])
    )
    (model,) = sp.fit([sp.LabelIndexer(inputCol="y", outputCol="y")], {"train": train, "test": test}).stages
    assert (model.vocabulary.tokens, model.vocabulary.counts.tolist()) == (["9", "10", "1"], [2, 1, 0])


def test_independent_estimators_read_the_rows_once(spark, tmp_path):
    def noted(batches):
        for batch in batches:
            with open(tmp_path / "reads", "a") as file:
                file.write("x" * batch.num_rows)
            yield batch

    frame = spark.createDataFrame([("a b", "x"), ("a", "y")], "text string, y string")
    stages = [*words_pipeline(maxWords=5).getStages(), sp.LabelIndexer(inputCol="y", outputCol="label")]
    sp.fit(stages, frame.mapInArrow(noted, frame.schema))
    assert (tmp_path / "reads").read_text() == "xx"


def test_a_wrong_pipeline_fails_before_any_job(spark):
    stages = [*words_pipeline().getStages(), sp.TextFeatureToSample(inputCol="tokens")]
    frame, before = texts(spark, "a"), jobs_started(spark)
    with pytest.raises(sp.ParameterError, match=r"'tokens' holds array<string>.*Put a WordIndexer before"):
        sp.fit(Pipeline(stages=stages), frame)
    wide = sp.LabeledSentenceToSample(dataCol="ids", labelCol="ids", vocabLength=500_000, fixDataLength=100)
    with pytest.raises(sp.ParameterError, match="191 MiB"):
        sp.fit([*stages[:2], wide], frame)
    assert jobs_started(spark) == before


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"length": 0}, "SequenceShaper: length must be a whole number from 1 to .*, not 0"),
        ({"length": 2.5}, "not 2.5"),
        ({"length": None}, "not None"),
        ({"length": 2, "tooLong": "cut"}, "tooLong must be one of 'keep-head', .*not 'cut'"),
        ({"lenght": 2}, "Did you mean length"),
        ({}, "length is not set"),
    ],
)
def test_a_bad_parameter_is_named_with_its_value(parameters, message):
    with pytest.raises(sp.ParameterError, match=message):
        sp.SequenceShaper(inputCol="a", outputCol="b", **parameters).step()


def test_a_grid_of_parameters_reaches_the_stages(spark):
    pipeline = words_pipeline()
    grid = ParamGridBuilder().addGrid(pipeline.getStages()[1].maxWords, np.array([1, 2])).build()
    assert [len(model.stages[1].vocabulary) for model in pipeline.fit(texts(spark, "a b c"), grid)] == [3, 4]


@pytest.mark.slow
def test_stages_chain_beside_mllibs_and_know_the_vocabulary(spark):
    stages = [
        sp.WordTokenizer(inputCol="text", outputCol="all"),
        StopWordsRemover(inputCol="all", outputCol="tokens"),
        sp.WordIndexer(inputCol="tokens", outputCol="ids"),
        sp.SequenceOneHotEncoder(inputCol="ids", outputCol="hot", dtype="int32"),
    ]
    frame = texts(spark, "the cat")
    for model in (Pipeline(stages=stages).fit(frame), sp.fit(Pipeline(stages=stages), frame)):
        assert model.transform(frame).first().hot == [[0, 0, 1]]


def test_a_stage_sees_a_column_that_was_changed_since_the_last(spark):
    split = sp.WordTokenizer(inputCol="text", outputCol="tokens").transform(texts(spark, "a b"))
    model = sp.WordIndexerModel.from_vocabulary(["a", "b"], inputCol="tokens", outputCol="ids")
    assert model.transform(split.withColumn("tokens", F.reverse("tokens"))).first().ids == [3, 2]


def test_spark_passes_our_arrow_buffers_on_whole():
    """If this fails, `transform` is still right but several times slower. See `opaque`."""
    values = pa.array([[[1.0, 2.0]], None, []])
    converted = _create_converter_from_pandas(from_arrow_type(values.type), timezone=None)(opaque(values))
    passed = pa.Array.from_pandas(converted, type=values.type)
    assert passed.buffers()[-1].address == values.buffers()[-1].address


def test_a_users_udf_after_ours_gets_an_ordinary_series(spark):
    @F.pandas_udf("int")
    def count(batches: Iterator[pd.Series]) -> Iterator[pd.Series]:
        return (batch.map(len) for batch in batches)

    split = sp.WordTokenizer(inputCol="text", outputCol="tokens").transform(texts(spark, "a b"))
    assert split.select(count("tokens")).first()[0] == 2


def test_an_error_in_a_worker_names_the_row_and_stage(spark):
    model = sp.fit(words_pipeline(handleUnknown="error"), texts(spark, "a"))
    with pytest.raises(
        sp.InputError, match="the row with text = 'a z': WordIndexer: 'z' is not in the vocab"
    ):
        sp.audit(model, texts(spark, "a z"))


def test_an_unfitted_pipeline_saves_and_loads(spark, tmp_path):
    words_pipeline(maxWords=7, vocabulary=sp.Vocabulary(["x"])).save(str(tmp_path / "p"))
    indexer = Pipeline.load(str(tmp_path / "p")).getStages()[1]
    assert (indexer.getMaxWords(), indexer.vocabulary.tokens) == (7, ["x"])


@pytest.mark.slow
def test_a_saved_model_loads_in_a_fresh_process(spark, tmp_path):
    sp.fit(words_pipeline(), texts(spark, "a b b")).save(str(tmp_path / "model"))
    script = """
import sys
from pyspark.ml import PipelineModel
from pyspark.sql import SparkSession
spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
print(PipelineModel.load(sys.argv[1]).transform(spark.sql("select 'a z' as text")).first().input_ids)
"""
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model"], text=True)
    assert printed.strip() == "[3, 1, 0]"


def test_stages_run_on_a_stream(spark, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.txt").write_text("b a\n")
    stages = sp.fit(words_pipeline(), texts(spark, "a b b")).stages
    model = PipelineModel([*stages, sp.SkipGramExploder(inputCol="ids", keepCols=["input_ids"])])
    stream = spark.readStream.text(str(tmp_path / "in")).toDF("text")
    query = model.transform(stream).writeStream.trigger(availableNow=True)
    query.start(str(tmp_path / "out"), checkpointLocation=str(tmp_path / "state")).awaitTermination()
    found = spark.read.parquet(str(tmp_path / "out")).collect()
    assert sorted(map(tuple, found)) == [([2, 3, 0], 2, 3), ([2, 3, 0], 3, 2)]


def test_a_kernels_fields_give_its_stage_parameters_and_assets():
    @dataclass(frozen=True, kw_only=True)
    class Lookup(sp.Kernel):
        name = "DeclaredOnce"

        vocabulary: sp.Vocabulary | None = None
        side: Literal["left", "right"] | None = sp.setting("Where to look.", None)
        max_words: int = sp.setting("How many to take.", 3, at_least=1)

    class DeclaredOnce(sp.Stage):
        kernel = Lookup

    assert DeclaredOnce.assets == {"vocabulary": sp.Vocabulary} and not sp.Stage.assets
    assert DeclaredOnce().explainParam("maxWords") == "maxWords: How many to take. (default: 3)"
    assert DeclaredOnce(side="left").setMaxWords(5).step().max_words == 5
    with pytest.raises(sp.ParameterError, match="side must be one of 'left', 'right', not 'up'"):
        DeclaredOnce(side="up")
    with pytest.raises(sp.ParameterError, match="maxWords must be a whole number of at least 1, not 0"):
        DeclaredOnce(maxWords=0)


@pytest.mark.slow
def test_a_list_tokenizer_saved_before_it_could_split_special_tokens_does_not(spark, tmp_path):
    pytest.importorskip("tokenizers")
    stage = sp.SubwordListTokenizer(
        tokenizer="google-bert/bert-base-cased", inputCols=["a"], outputCol="ids", lengthsCol="n"
    )
    assert stage.step().split_special_tokens
    del stage._defaultParamMap[stage.getParam("splitSpecialTokens")]
    stage.save(str(tmp_path / "old"))
    assert not sp.SubwordListTokenizer.load(str(tmp_path / "old")).step().split_special_tokens
