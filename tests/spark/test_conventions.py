"""What a user of MLlib expects of a stage."""

import warnings
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import IndexToString, SQLTransformer

import sparkprep as sp
from sparkprep.engine import runner
from sparkprep.engine.plan import Plan
from sparkprep.report import summary
from sparkprep.spark import transport


@dataclass(frozen=True, kw_only=True)
class NoteRows(sp.Kernel):
    name = "RowNoter"
    changes_rows = False

    input_col: str
    output_col: str
    file: str

    def describe(self, columns):
        return {self.output_col: sp.Column(pa.string())}

    def run(self, batch):
        with open(self.file, "a") as file:
            file.write("x" * batch.size)
        return sp.Result({self.output_col: batch[self.input_col]})


class RowNoter(sp.Stage):
    kernel = NoteRows


def rows_of(spark, schema, *rows):
    return spark.createDataFrame(list(rows), schema).coalesce(1)


def plan_of(frame, capsys):
    frame.explain()
    return capsys.readouterr().out


def indexer(column="tokens"):
    return sp.WordIndexerModel.from_vocabulary(["a", "b"], inputCol=column, outputCol="ids")


def test_a_users_stage_runs_once_on_a_row(spark, tmp_path):
    stages = [
        RowNoter(inputCol="text", outputCol="noted", file=str(tmp_path / "rows")),
        sp.WordTokenizer(inputCol="noted", outputCol="tokens"),
        indexer(),
        sp.SequenceShaper(inputCol="ids", outputCol="input_ids", length=3, lengthCol="length"),
        sp.SequenceOneHotEncoder(inputCol="input_ids", outputCol="hot"),
    ]
    result = PipelineModel(stages).transform(rows_of(spark, "text string", ("a b",), ("b",)))
    (row,) = result.where("length > 1 and noted != ''").collect()
    assert (row.noted, row.tokens, row.input_ids) == ("a b", ["a", "b"], [2, 3, 0])
    assert (tmp_path / "rows").read_text() == "xx"


def test_a_models_tokenizer_is_planned_once_and_words_stay_in_python(spark, capsys):
    rows = rows_of(spark, "text string", ("a b",))
    words = PipelineModel([sp.WordTokenizer(inputCol="text", outputCol="tokens"), indexer()])
    plan = plan_of(words.transform(rows).select("ids"), capsys)
    assert "WordIndexer(text" in plan and "WordTokenizer" not in plan
    pytest.importorskip("tokenizers")
    stages = [
        sp.SubwordTokenizer(inputCol="text", outputCol="ids", tokenizer="google-bert/bert-base-cased"),
        sp.SequenceShaper(inputCol="ids", outputCol="short", length=2),
        sp.SequenceShaper(inputCol="short", outputCol="long", length=4),
    ]
    assert plan_of(PipelineModel(stages).transform(rows), capsys).count("(text") == 1


def test_skip_grams_are_named_in_the_plan_and_carry_only_what_is_selected(spark, tmp_path, capsys):
    path = str(tmp_path / "rows")
    rows_of(spark, "ids array<int>, bulky string", ([*range(5000)], "x"), (None, "y")).write.parquet(path)
    pairs = sp.SkipGramExploder(inputCol="ids", maxSkips=1).transform(spark.read.parquet(path))
    assert pairs.columns == ["bulky", "token", "context"]
    plan = plan_of(pairs.select("token", "context"), capsys)
    assert "SkipGramExploder(ids" in plan and "bulky" not in plan
    expected = [("x", *pair) for n in range(4999) for pair in ((n, n + 1), (n + 1, n))]
    assert [tuple(row) for row in pairs.collect()] == expected


def test_rows_that_multiply_leave_the_udf_whole_and_in_order(monkeypatch):
    monkeypatch.setattr(runner, "BATCH_BYTES", 1)
    step = sp.SequenceShaper(inputCol="ids", outputCol="out", length=2, tooLong="window").step()
    plan = Plan.of([step], {"ids": sp.Column(pa.list_(pa.int32()))}).select(["out"])
    type_ = pa.list_(pa.struct({"_0": plan.schema.types[0]}))
    parts = list(transport._evaluate(plan, type_, iter([pd.Series([[1, 2, 3], [4], [5, 6, 7, 8]])])))
    rows = [[window["_0"] for window in row] for part in parts for row in part.tolist()]
    assert len(parts) > 1 and rows == [[[1, 2], [3, 0]], [[4, 0]], [[5, 6], [7, 8]]]


def test_mllib_reads_the_labels_and_an_unseen_one_is_kept(spark):
    labels = sp.LabelIndexer(inputCol="y", outputCol="label", handleUnknown="keep")
    model = labels.fit(rows_of(spark, "y string", ("spam",), ("ham",)))
    indexed = model.transform(rows_of(spark, "y string", ("spam",), ("rare",)))
    named = IndexToString(inputCol="label", outputCol="name").transform(indexed)
    assert [tuple(row) for row in named.collect()] == [("spam", 1, "spam"), ("rare", 2, "__unknown")]


@pytest.mark.slow
def test_a_stage_reads_a_structs_field_in_any_case(spark, tmp_path):
    rows = rows_of(spark, "doc struct<text: string, y: long>", (("b a b", 7),), (("b a b", 7),), (None,))
    stages = [
        sp.WordTokenizer(inputCol="Doc.TEXT", outputCol="tokens"),
        sp.WordIndexer(inputCol="Tokens", outputCol="ids"),
        sp.LabelIndexer(inputCol="doc.y", outputCol="label"),
    ]
    model = sp.fit(stages, rows)
    result = model.transform(rows)
    assert result.columns == ["doc", "tokens", "ids", "label"]
    assert [(row.ids, row.label) for row in result.collect()] == [([2, 3, 2], 0)] * 2 + [(None, -100)]

    unique = [sp.Deduplicator(inputCols=["DOC.text"]), model]
    manifest = sp.write(unique, rows, tmp_path, save_dropped=True)
    assert list(manifest.columns) == result.columns
    assert manifest.splits["train"].ledger.rows_dropped == {"duplicate": 1, "null_text": 1}
    served = sp.load_pipeline(tmp_path).transform({"doc": [{"text": "a", "y": 7}]})
    assert (served["ids"].tolist(), served["label"].tolist()) == ([[3]], [0])


def test_a_session_that_minds_case_is_followed(spark):
    rows = rows_of(spark, "text string", ("a",))
    spark.conf.set("spark.sql.caseSensitive", "true")
    try:
        wrong = [
            sp.WordTokenizer(inputCol="TEXT", outputCol="tokens"),
            sp.WordIndexer(inputCol="tokens", outputCol="ids"),
        ]
        for run in (wrong[0].transform, Pipeline(stages=wrong).fit, lambda rows: sp.fit(wrong, rows)):
            with pytest.raises(sp.ParameterError, match="no column 'TEXT'"):
                run(rows)
        assert sp.WordTokenizer(inputCol="text", outputCol="Text").transform(rows).columns == ["text", "Text"]
    finally:
        spark.conf.unset("spark.sql.caseSensitive")


def test_a_setter_with_no_effect_warns():
    model = indexer()
    with pytest.warns(
        UserWarning, match="minCount has no effect on a fitted model. Set it on the WordIndexer"
    ):
        model.setMinCount(3)
    with pytest.warns(UserWarning, match="maxWords has no effect"):
        model.set(model.maxWords, 1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model.setMinCount(3).setHandleUnknown("drop").setOutputCol("other").copy({model.minCount: 4})
        sp.WordIndexerModel(vocabulary=model.vocabulary, minCount=2)


def test_tokens_that_a_foreign_stage_adds_count_as_read(spark, tmp_path):
    stages = [
        sp.WordTokenizer(inputCol="text", outputCol="tokens"),
        SQLTransformer(statement="select concat(tokens, tokens) as twice from __THIS__"),
        indexer("twice"),
        sp.SequenceShaper(inputCol="ids", outputCol="input_ids", length=2),
    ]
    manifest = sp.write(stages, rows_of(spark, "text string", ("a b a b a b",)), tmp_path, ["input_ids"])
    ledger = manifest.splits["train"].ledger
    assert (ledger.tokens_read, ledger.tokens_kept, ledger.tokens_dropped) == (12, 2, {"truncated": 10})
    assert "They added 6 tokens, counted as read." in summary(manifest, "out")
