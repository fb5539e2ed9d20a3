"""A team's month: tickets in a table, a refresh, and predictions joined back by id."""

import numpy as np
import pytest
from pyspark.sql import functions as F
from pyspark.sql.types import IntegerType

import sparkprep as sp

classify = sp.tasks.classify
TICKETS = [
    (1, "Card", "lost card", "card", 1),
    (2, None, "late parcel", "post", 1),
    (3, "Card", "stolen card", "card", 2),
    (4, "Pin", None, "pin", 2),
]


@pytest.fixture(scope="module")
def january(spark, tmp_path_factory):
    frame = spark.createDataFrame(TICKETS, "id long, subject string, body string, topic string, month int")
    frame.write.partitionBy("month").saveAsTable("tickets")
    path = tmp_path_factory.mktemp("january")
    columns = {"text_col": ["subject", "body"], "label_col": "topic", "keep_col": ["id", "month"]}
    classify("table:default.tickets", path, where="month = 1", lowercase=True, length=3, **columns)
    yield path
    spark.sql("drop table tickets")


def february(january, output, **options):
    return classify(
        "table:tickets", output, where="month = 2", pipeline=january, keep_col=["id", "month"], **options
    )


def test_fields_are_joined_and_ids_reach_the_batches(january, words):
    data = sp.load(january)
    assert words(data, "input_ids") == [["card", "lost", "card"], ["late", "parcel", "<PAD>"]]
    (batch,) = data.batches(9)
    assert sorted(zip(batch["id"], batch["label"], batch["month"], strict=True)) == [(1, 0, 1), (2, 1, 1)]


def test_a_frozen_pipeline_keeps_every_id(january, words):
    with pytest.raises(sp.InputError, match="the label 'pin' is not among"):
        february(january, "out")
    with pytest.raises(sp.ParameterError, match=r"--length 9 conflicts with --pipeline .*, which has 3"):
        february(january, "out", length=9)
    data = february(january, "out", new_labels="drop", length=3)
    assert words(data, "input_ids") == [["card", "<UNK>", "card"]]
    assert data.ledger.rows_dropped == {"new_label": 1}
    assert data.manifest.findings["original"]["tokens_unknown"] == 0
    assert len(sp.load([january, "out"])) == 3


def test_extending_adds_ids_after_the_old(january):
    old, new = sp.load(january).vocabularies, february(january, "out", extend=True).vocabularies
    assert new["input_ids"].tokens == [*old["input_ids"].tokens, "pin", "stolen"]
    assert new["label"].tokens == ["card", "post", "pin"]
    with pytest.raises(sp.DatasetError, match="cannot be read as one"):
        sp.load([january, "out"])


def test_rows_without_labels_and_under_other_names_are_prepared(january, file):
    data = classify(
        file("new.csv", "Title,Message", "lost,card"), "out", pipeline=january, text_col=["title", "message"]
    )
    assert data.to_arrow()["label"].to_pylist() == [-100]
    assert data.manifest.plan == sp.load(january).manifest.plan


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("lm", {"length": 2}),
        ("skipgram", {"min_count": 1, "negatives": 1, "subsample": 0.5}),
        ("seq2seq", {"source_col": "text", "target_col": "other", "shared_vocab": True}),
        ("tag", {}),
    ],
)
def test_every_task_carries_ids_and_refreshes(spark, task, options):
    def month(text):
        frame = spark.createDataFrame(
            [(2**62 + 1, text, "x y")], "id long, text string, other string"
        ).coalesce(1)
        return frame.withColumns({"tokens": F.split("text", " "), "tags": F.split("text", " ")})

    run = getattr(sp.tasks, task)
    old = run(month("a b c"), "old", keep_col="id", **options)
    same = run(month("a b c"), "same", keep_col="id", pipeline="old")
    assert (same.fingerprint, len(sp.load(["old", "same"]))) == (old.fingerprint, 2 * len(old))
    assert set(next(old.batches(99))["id"].tolist()) == {2**62 + 1}
    for name, vocabulary in run(month("a d"), "more", pipeline="old", extend=True).vocabularies.items():
        assert vocabulary.tokens == [*old.vocabularies[name].tokens, "d"]


@pytest.mark.slow
def test_a_torch_model_scores_new_rows_by_id(spark, january):
    pytest.importorskip("torch")
    from pyspark.ml.functions import predict_batch_udf

    pipeline = sp.load_spark_pipeline(january)
    vocabularies = sp.load(january).vocabularies
    parcel = vocabularies["input_ids"]["parcel"]

    def load_model():
        import torch

        model = torch.nn.EmbeddingBag.from_pretrained(torch.eye(10)[:, [9, parcel]])
        return lambda ids: model(torch.tensor(ids)).argmax(1).numpy().astype(np.int32)

    predict = predict_batch_udf(
        load_model, return_type=IntegerType(), batch_size=2, input_tensor_shapes=[[3]]
    )
    rows = spark.createDataFrame(
        [(7, None, "my parcel"), (8, "card", None), (9, None, None)], "id long, subject string, body string"
    )
    names = F.array(*map(F.lit, vocabularies["label"].tokens))
    scored = pipeline.transform(rows).select("id", names[predict("input_ids")])
    assert sorted(map(tuple, scored.collect())) == [(7, "post"), (8, "card"), (9, "card")]


@pytest.mark.slow
def test_every_pass_sees_the_same_rows_of_a_dataframe_or_the_job_stops(spark, monkeypatch):
    rows = spark.range(0, 20, 1, 1).select(
        F.expr("java_method('java.util.UUID', 'randomUUID')").alias("text")
    )
    data = sp.tasks.lm(rows, "held", tokenizer="whitespace", length=4)
    assert (len(data), data.ledger.tokens_unknown) == (20, 0)

    monkeypatch.setattr(type(rows), "persist", lambda self, _: self)  # As if the executors had lost them.
    with pytest.raises(sp.InputError, match="other rows in a later pass"):
        sp.tasks.lm(rows, "lost", tokenizer="whitespace", length=4)


def test_a_readers_dataframe_is_not_appended_twice(spark, file):
    sp.tasks.lm(file("a.txt", "a b"), "out", length=2)
    with pytest.raises(sp.ParameterError, match="is a DataFrame"):
        sp.tasks.lm(sp.read(spark, "a.txt"), "out", append=True)
