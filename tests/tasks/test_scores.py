"""Scores from models, and the rows that they choose."""

import json
import math
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sparkprep as sp
from sparkprep import tasks
from sparkprep.errors import InputError, ParameterError
from sparkprep.kernels import scores
from tests.tasks.stopping import facts, killed

pytestmark = pytest.mark.usefixtures("in_a_folder")
TEXTS = ["I love it.", "A dull,\nbad film.", "good " * 700, "Fine", "bad bad and not good"]


@pytest.mark.parametrize("seed", range(6))
def test_top_keeps_exactly_its_share_under_any_partitioning(file, seed):
    draw = random.Random(seed)
    pool = [None, 0, -0.0, 1, 1.001, 1e300, -5, *(draw.uniform(-2, 2) for _ in range(seed * 9))]
    rows = [{"text": f"row {n}", "stars": draw.choice(pool)} for n in range(61)]
    path, share = file("rows.jsonl", *map(json.dumps, rows)), draw.choice([0.1, 0.5, 0.77, 1])
    one, many = (tasks.curate(path, f"out{n}", top={"stars": share}, partitions=n) for n in (1, 5))
    best = sorted((-math.inf if row["stars"] is None else row["stars"] for row in rows), reverse=True)
    kept = sorted(one.to_pandas()["stars"].fillna(-math.inf), reverse=True)
    assert kept == best[: math.ceil(61 * share)] and one.fingerprint == many.fingerprint


def test_at_least_reads_text_and_works_on_an_append(file):
    first = file("a.csv", "text,stars", "one,1", "two,2.5", "none,", "four,4")
    data = tasks.lm(first, "out", text_col="text", at_least="stars=2.5")
    assert data.ledger.rows_dropped == {"low_stars": 2} and "stars" not in data.columns
    report = Path("out/report.html").read_text()
    assert all(
        shown in report for shown in ("no score", "kept · 2.5</small><bdi>two", "dropped · 1</small><bdi>one")
    )
    data = tasks.lm(file("b.csv", "text,stars", "five,5", "zero,0"), "out", append=True)
    assert len(data) == 3 and sum(data.manifest.findings["scores of stars"]["counts"].values()) == 6
    with pytest.raises(InputError, match=r"c\.csv, line 2: ScoreFilter: 'many' is not a number"):
        tasks.lm(file("c.csv", "text,stars", "six,many"), "out", append=True)


@pytest.fixture
def small_model(file):
    fasttext = pytest.importorskip("fasttext")
    lines = ["__label__hq good fine love", "__label__cc bad dull not"] * 50
    model = fasttext.train_supervised(str(file("train.txt", *lines)), dim=10, thread=1, lr=1, verbose=0)
    model.save_model("model.bin")
    return model


@pytest.fixture
def rows(file):
    return file("rows.jsonl", *(json.dumps({"text": text}) for text in [*TEXTS, TEXTS[0]]))


def test_fasttext_scores_each_row_that_is_left_once_even_across_a_resume(rows, small_model, monkeypatch):
    seen, run = [], scores.Score.run
    monkeypatch.setattr(scores.Score, "run", lambda step, batch: seen.append(batch.size) or run(step, batch))
    options = {"score": "q=model.bin:hq", "dedupe": True, "top": "q=0.8", "save_dropped": True}
    with killed():
        tasks.curate(rows, "out", **options)
    found = tasks.curate(rows, "out", resume=True, **options).to_pandas()
    assert sum(seen) == 5 and len(found) == 4
    for text, score in found[["text", "q"]].values:
        (labels,), (chances,) = small_model.predict([text.replace("\n", " ")], k=-1)
        assert score == pytest.approx(chances[labels.index("__label__hq")], abs=1e-6)
    with pytest.raises(ParameterError, match=r"labels.*hq"):
        tasks.curate(rows, "other", score="q=model.bin:best")


@pytest.mark.slow
def test_spark_sends_the_model_to_its_tasks_and_agrees(spark, rows, small_model, monkeypatch):
    options = {"score": "q=model.bin:hq", "dedupe": True, "top": "q=0.5"}
    assert "spark" in tasks.curate(rows, "spark", **options).manifest.versions
    monkeypatch.setattr("sparkprep.tasks.choice.is_running", lambda: False)
    tasks.curate(rows, "local", **options)
    assert facts("local") == facts("spark")
    scorer = sp.TextScorer(inputCol="text", model="model.bin", label="hq")
    assert scorer.transform(sp.read(spark, str(rows))).where("score > 0.6").count() >= 1


@pytest.mark.slow
@pytest.mark.parametrize("outputs", [1, 2])
def test_a_classifiers_scores_are_its_librarys(rows, outputs):
    transformers = pytest.importorskip("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained("google-bert/bert-base-cased")
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(
        vocab_size=len(tokenizer), **shape, num_labels=outputs, initializer_range=0.5
    )
    model = transformers.BertForSequenceClassification(config).eval()
    model.save_pretrained("model"), tokenizer.save_pretrained("model")
    tasks.curate(rows, "out", score="q=model" + ":LABEL_1" * (outputs - 1))
    found = pd.read_parquet("out/train")
    logits = [
        model(**tokenizer(text, truncation=True, return_tensors="pt")).logits[0] for text in found["text"]
    ]
    expected = [(each.softmax(0) if outputs > 1 else each)[-1].item() for each in logits]
    assert np.ptp(expected) > 1e-3 and found["q"].tolist() == pytest.approx(expected, abs=1e-4)


def test_a_replaced_model_is_used_and_stops_an_append(rows, small_model, file):
    first = tasks.curate(rows, "out", score="q=model.bin:hq").to_pandas()["q"][0]
    lines = ["__label__cc good fine love", "__label__hq bad dull not"] * 50
    train = pytest.importorskip("fasttext").train_supervised
    train(str(file("other.txt", *lines)), dim=10, thread=1, lr=1, verbose=0).save_model("model.bin")
    assert tasks.curate(rows, "new", score="q=model.bin:hq").to_pandas()["q"][0] < 0.5 < first
    with pytest.raises(ParameterError, match="not the one that scored the earlier rows"):
        tasks.curate(file("more.jsonl", '{"text": "good"}'), "out", append=True)
