"""A result depends on what the user passed, and not on what the program did before."""

import pickle
from dataclasses import dataclass

import pyarrow.compute as pc
import pytest
from pyspark.errors import PySparkException

import sparkprep as sp
from sparkprep.assets import base as assets
from sparkprep.executors import columns
from tests.conftest import ROOT

TOKENIZER = sp.WordTokenizer(inputCol="text", outputCol="words")
SHAPER = sp.SequenceShaper(inputCol="ids", outputCol="input_ids", length=2)


@dataclass(frozen=True, kw_only=True)
class DropShort(sp.Kernel):
    name = "ShortTextFilter"
    input_col: str

    def describe(self, columns):
        return {}

    def run(self, batch):
        return sp.Result.dropping(
            pc.if_else(pc.less(pc.utf8_length(batch[self.input_col]), 3), "short", None)
        )


class ShortTextFilter(sp.Stage):
    kernel = DropShort


@pytest.fixture(scope="module")
def rows(spark):
    return spark.createDataFrame([("a b",), ("c",), ("a b",)], "text string")


@pytest.mark.parametrize("is_large", [False, True])
def test_a_vocabulary_goes_with_a_saved_table_unless_it_is_too_large(rows, tmp_path, monkeypatch, is_large):
    monkeypatch.setattr(assets, "_MOST_TEXT", 10 if is_large else assets._MOST_TEXT)
    model = sp.WordIndexerModel.from_vocabulary(["a", f"only {is_large}"], inputCol="words", outputCol="ids")
    model.transform(TOKENIZER.transform(rows)).write.parquet(str(tmp_path / "table"))
    ids = rows.sparkSession.read.parquet(str(tmp_path / "table"))
    manifest = sp.write([SHAPER], ids, tmp_path / "out", ["input_ids"])
    assert manifest.columns["input_ids"].vocabulary == model.vocabulary and not manifest.warnings

    # Another program knows only the table.
    columns._large.clear()
    assets.Asset.from_text.cache_clear()
    manifest = sp.write([SHAPER], ids, tmp_path / "other", ["input_ids"])
    assert manifest.columns["input_ids"].vocabulary == (None if is_large else model.vocabulary)
    assert ["without their vocabulary" in each for each in manifest.warnings] == [True] * is_large


@pytest.mark.parametrize(("given", "pad"), [({}, 1), ({"padId": 0}, 0)])
def test_rows_are_padded_with_their_vocabularys_id_in_spark_on_disk_and_in_serving(
    rows, tmp_path, given, pad
):
    vocabulary = sp.Vocabulary(["<s>", "<PAD>", "<UNK>", "c"])
    indexer = sp.WordIndexerModel(vocabulary=vocabulary, inputCol="words", outputCol="ids")
    ids = indexer.transform(TOKENIZER.transform(rows.where("text = 'c'"))).select("ids")
    shaper = sp.SequenceShaper(inputCol="ids", outputCol="input_ids", length=2, **given)
    sp.write([shaper], ids, tmp_path / "out", ["input_ids"])
    assert shaper.transform(ids).first().input_ids == [3, pad]
    assert sp.load(tmp_path / "out").to_arrow()["input_ids"].to_pylist() == [[3, pad]]
    assert sp.load_pipeline(tmp_path / "out").transform({"ids": [[3]]})["input_ids"].tolist() == [[3, pad]]


def test_a_served_model_does_not_guess_the_padding_of_a_requests_ids():
    shaper = sp.SequenceShaper(inputCol="ids", outputCol="input_ids", length=2)
    with pytest.raises(sp.ParameterError, match="Set the padId that training used"):
        sp.load_pipeline([shaper])
    assert sp.load_pipeline([shaper.setPadId(1)]).transform({"ids": [[3]]})["input_ids"].tolist() == [[3, 1]]


def test_a_vocabulary_that_was_altered_in_the_metadata_is_not_used():
    first, other = (sp.Vocabulary([word]) for word in "ab")
    assert assets.Asset.from_text(first.name, first.as_text) == first
    assert [assets.Asset.from_text(first.name, text) for text in (other.as_text, "?", "AAAA")] == [None] * 3


def test_cached_rows_are_not_made_again(spark, tmp_path):
    (path := tmp_path / "a.txt").write_text("a b\nc\n")
    cached = sp.read(spark, path).cache()
    words = TOKENIZER.transform(cached).cache()
    try:
        assert words.count() == 2
        path.unlink()
        assert sp.audit([TOKENIZER], cached).tokens_read == 3
        clean = sp.TokenNormalizer(inputCol="words", outputCol="clean").transform(words)
        assert "TokenNormalizer(words" in clean._jdf.queryExecution().executedPlan().toString()
    finally:
        spark.catalog.clearCache()


def test_a_kernel_that_drops_rows_without_saying_so_runs_everywhere(rows, tmp_path):
    stage = ShortTextFilter(inputCol="text")
    assert stage.transform(rows).count() == 2
    model = sp.fit([stage, TOKENIZER, sp.WordIndexer(inputCol="words", outputCol="ids")], rows)
    assert model.stages[-1].vocabulary.tokens[2:] == ["a", "b"]
    split = sp.write(model, rows, tmp_path, ["ids"]).splits["train"]
    assert (split.rows, split.ledger.rows_dropped) == (2, {"short": 1})


def test_a_serving_pipeline_pickles():
    pipeline = sp.load_pipeline(ROOT / "tests/fixtures/format-1/classify")
    request = {"body": ["Lost my card"]}
    before = pipeline.transform(request)["input_ids"].tolist()
    assert pickle.loads(pickle.dumps(pipeline)).transform(request)["input_ids"].tolist() == before


@pytest.mark.slow
@pytest.mark.parametrize("system", ["large Arrow types", "no persist"])
def test_other_settings_and_systems_give_the_same_dataset(spark, rows, tmp_path, monkeypatch, system):
    def refuse(*_):
        raise PySparkException("PERSIST TABLE is not supported on serverless compute.")

    (tmp_path / "a.txt").write_text("a b\nc\na b\n")
    options = {"dedupe": True, "pack": "best-fit", "length": 8, "keep_col": "text", "validation": 0.001}
    large = "spark.sql.execution.arrow.useLargeVarTypes"
    spark.conf.set(large, system == "large Arrow types")
    if system == "no persist":
        monkeypatch.setattr(type(rows), "persist", refuse)
    try:
        found = [
            sp.tasks.lm(data, tmp_path / f"out{n}", **options)
            for n, data in enumerate([rows, tmp_path / "a.txt"])
        ]
    finally:
        spark.conf.unset(large)
    for data in found:
        assert data.to_arrow().to_pylist() == [
            {"input_ids": [2, 4, 5, 3, 2, 6, 3], "seq_lengths": [4, 3], "text": ["a b", "c"]}
        ]
        assert data.ledger.rows_dropped == {"duplicate": 1}
