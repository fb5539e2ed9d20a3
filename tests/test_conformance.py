"""The recorded outputs of the programs that sparkprep replaces, through Spark, as their users would run it."""

import json
from contextlib import nullcontext

import pytest
from pyspark.errors import PythonException
from pyspark.ml import Pipeline
from pyspark.sql import functions as F

import sparkprep as sp

pytestmark = pytest.mark.slow


def outcome(case):
    refusal = pytest.raises((sp.SparkPrepError, PythonException), match=r"^(?!.*\n)|sparkprep\.errors\.")
    return refusal if "error" in case["expected"] else nullcontext()


def frame_of(spark, rows, **types):
    """The rows in one partition. From a list, every job would start Python tasks just to read them."""
    fields = ", ".join(f"{name}: {type_}" for name, type_ in types.items())
    parsed = F.from_json(F.lit(json.dumps(rows)), f"array<struct<{fields}>>", {"mode": "FAILFAST"})
    return spark.range(0, 1, 1, 1).select(F.inline(parsed))


def test_bigdl_text_set(spark, conformance):
    for case in conformance("text_set"):
        p, rows = case["params"], case["input"]["rows"]
        frame = frame_of(spark, rows, text="string", label="int")
        with outcome(case):
            cleaning = {"lowercase": True, "keep": "a-z"} if p["normalize"] else {}
            indexer = sp.WordIndexer(
                inputCol="tokens",
                outputCol="ids",
                minCount=p["minFreq"],
                removeTopN=p["removeTopN"],
                maxWords=None if p["maxWordsNum"] == -1 else p["maxWordsNum"],
                vocabulary=sp.Vocabulary(p["existingMap"]) if p["existingMap"] else None,
                specialTokens=["<PAD>"],
                handleUnknown="drop",
            )
            too_long = {"pre": "keep-tail", "post": "keep-head"}[p["truncMode"]]
            stages = [
                sp.WordTokenizer(inputCol="text", outputCol="words", mode="whitespace"),
                sp.TokenNormalizer(inputCol="words", outputCol="tokens", **cleaning),
                indexer,
                sp.SequenceShaper(
                    inputCol="ids", outputCol="x", length=p["length"], tooLong=too_long, padId=p["padElement"]
                ),
                sp.TextFeatureToSample(inputCol="x", labelCol="label"),
            ]
            model = sp.fit(Pipeline(stages=stages), frame)
            found = model.transform(frame).select("tokens", "sample.*").collect()
        if "error" not in case["expected"]:
            words = model.stages[2].vocabulary.to_dict()
            del words["<PAD>"]
            assert {"wordIndex": words, "rows": [row.asDict() for row in found]} == case["expected"], case[
                "name"
            ]


def test_bigdl_labeled_sentence_to_sample(spark, conformance):
    for case in conformance("labeled_sentence"):
        frame = frame_of(spark, case["input"]["rows"], data="array<int>", label="array<int>")
        with outcome(case):
            found = sp.LabeledSentenceToSample(**case["params"]).transform(frame).select("sample.*").collect()
        if "error" not in case["expected"]:
            assert [row.asDict() for row in found] == case["expected"]["rows"], case["name"]


def test_tensorflow_skip_gram_generate_candidates(spark, conformance):
    types = {"string": "string", "int64": "bigint", "int32": "int", "int16": "smallint"}
    for case in conformance("skip_gram"):
        p, type_ = dict(case["params"]), types[case["input"]["dtype"]]
        row = {"tokens": case["input"]["tokens"], "key": p.pop("seed2") or 0}
        frame = frame_of(spark, [row], tokens=f"array<{type_}>", key="long")
        with outcome(case):
            pairs = sp.SkipGramExploder(
                inputCol="tokens", keyCol="key", **p | {"seed": p["seed"] or 0}
            ).transform(frame)
            found = pairs.collect()
        if "error" not in case["expected"]:
            assert dict(pairs.dtypes) == {"key": "bigint", "token": type_, "context": type_}
            assert {"tokens": [r.token for r in found], "labels": [r.context for r in found]} == case[
                "expected"
            ], case["name"]


def lines(path, rows):
    path.write_text("".join(f"{row}\n" for row in rows), encoding="utf-8")
    return path


def test_transformer_data_loader(spark, conformance, tmp_path):
    for case in conformance("seq2seq"):
        given, expected = case["input"], case["expected"]
        files = {side: lines(tmp_path / side, given[side]) for side in ("source", "target")}
        for side in ("source", "target"):
            entries = (f"{word}\t{count}" for word, count in given[f"{side}Vocab"])
            files[f"{side}_vocab"] = lines(tmp_path / f"{side}.vocab", entries)
        options = {
            "length": case["params"]["maxlen"],
            "min_count": case["params"]["minCount"],
            "keep_col": ["source", "target"],
            "markers": "special",
        }
        if expected.get("x") == []:
            continue  # A task refuses an input that gives no samples.
        with outcome(case):
            found = (
                sp.tasks.seq2seq(files.pop("source"), tmp_path / case["name"], **files, **options)
                .to_arrow()
                .to_pydict()
            )
        if "error" not in expected:
            texts = {f"{side}s": [line.strip() for line in found[side]] for side in ("source", "target")}
            assert {"x": found["source_ids"], "y": found["target_ids"], **texts} == expected, case["name"]


def test_tensorflow_js_tagger(spark, conformance, tmp_path):
    for case in conformance("tagger"):
        given, p = case["input"], case["params"]
        if not given["sentences"]:
            continue  # A task refuses an input with no rows.
        vectors = lines(tmp_path / "vectors.ndjson", map(json.dumps, given["embeddings"]))
        sentences = lines(tmp_path / "sentences.ndjson", map(json.dumps, given["sentences"]))
        options = {"tags": p["tags"], "pad_tag": "__PAD__", "pad_vector": "ones", "unknown": "error"}
        with outcome(case):
            data = sp.tasks.tag(
                sentences, tmp_path / case["name"], vectors=vectors, length=p["sequenceLength"], **options
            )
        if "error" not in case["expected"]:
            (batch,) = data.batches(1000, shuffle=False, embed=["input_ids"], one_hot=["labels"])
            found = [
                {"x": x, "y": y}
                for x, y in zip(batch["input_ids"].tolist(), batch["labels"].tolist(), strict=True)
            ]
            assert found == case["expected"]["rows"], case["name"]
