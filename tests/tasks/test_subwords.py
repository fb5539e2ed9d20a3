import csv
import importlib.util
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import sparkprep
from sparkprep import ParameterError, report, tasks
from tests.tokenizers.support import BERT, GPT2, SMOL, T5, ours, theirs

pytest.importorskip("tokenizers")

EXAMPLES = Path(__file__).parents[2] / "examples"


def arrays(data, by=None):
    """Every row as one batch, in the order of a kept column."""
    (batch,) = data.batches(len(data), shuffle=False)
    return (
        batch
        if by is None
        else {name: values[np.argsort(batch[by], kind="stable")] for name, values in batch.items()}
    )


def assert_served_alike(output, request, batch, *names):
    served = sparkprep.load_pipeline(output).transform(request)
    for name in names:
        np.testing.assert_array_equal(served[name], batch[name])


@pytest.mark.slow
def test_classify_pairs_equal_transformers_and_a_refresh_needs_no_tokenizer_files(spark, corpora, tmp_path):
    with open(corpora / "banking77/test.csv", encoding="utf-8", newline="") as file:
        first, labels = map(list, zip(*list(csv.reader(file))[1::5], strict=True))
    rows = spark.createDataFrame(
        zip(range(len(first)), first, first[::-1], labels, strict=True),
        "id long, a string, b string, label string",
    )
    theirs(BERT).save_pretrained(tmp_path / "bert")
    options = {"pair_col": "b", "length": 24, "keep_col": "id", "tokenizer": tmp_path / "bert"}
    data = tasks.classify(rows, tmp_path / "out", **options)
    batch = arrays(data, "id")
    expected = theirs(BERT)(first, first[::-1], truncation=True, padding="max_length", max_length=24)
    for name, values in expected.items():
        np.testing.assert_array_equal(batch[name], values)
    assert data.vocabularies["label"].decode(batch["label"]) == labels

    shutil.rmtree(tmp_path / "bert")
    assert_served_alike(tmp_path / "out", {"a": first, "b": first[::-1]}, batch, *expected)
    again = tasks.classify(rows.repartition(3), tmp_path / "again", pipeline=tmp_path / "out", keep_col="id")
    assert again.fingerprint == data.fingerprint
    assert len(sparkprep.load([tmp_path / "out", tmp_path / "again"])) == 2 * len(first)


def test_lm_predicts_every_piece_and_each_eos_once(spark, corpora, tmp_path):
    book = corpora / "books/alice.txt"
    data = tasks.lm(book, tmp_path / "out", tokenizer=GPT2, length=8)
    lines = [line for line in book.read_text("utf-8-sig").split("\n") if line.strip()]
    expected = [id_ for ids in theirs(GPT2)(lines)["input_ids"] for id_ in [*ids, 50256]]
    batch = arrays(data)
    assert sorted(batch["target_ids"][batch["attention_mask"]]) == sorted(expected)
    assert (batch["target_ids"][~batch["attention_mask"]] == -100).all()
    assert data.ledger.tokens_read == data.ledger.tokens_kept == len(expected) - len(lines)
    pipeline = sparkprep.load_pipeline(tmp_path / "out")
    served = pipeline.transform({"text": ["Who are you?"]})
    assert served["input_ids"][0, 0] == 50256 and pipeline.decode(served["input_ids"]) == ["Who are you?"]


@pytest.mark.slow
def test_seq2seq_equals_transformers_and_starts_the_decoder_as_the_model_does(spark, corpora, tmp_path):
    paths = [corpora / f"ntrex/{name}.txt" for name in ("eng", "deu")]
    options = {"tokenizer": T5, "length": 48, "too_long": "keep-head", "partitions": 1}
    batch = arrays(tasks.seq2seq(paths[0], tmp_path / "out", target=paths[1], **options))
    source, target = (path.read_text("utf-8").removesuffix("\n").split("\n") for path in paths)
    expected = theirs(T5)(source, text_target=target, truncation=True, padding="max_length", max_length=48)
    for name, theirs_name in (
        ("source_ids", "input_ids"),
        ("source_mask", "attention_mask"),
        ("target_ids", "labels"),
    ):
        np.testing.assert_array_equal(batch[name], expected[theirs_name])
    np.testing.assert_array_equal(
        batch["decoder_input_ids"], np.pad(batch["target_ids"], ((0, 0), (1, 0)))[:, :-1]
    )
    assert_served_alike(tmp_path / "out", {"source": source}, batch, "source_ids", "source_mask")


@pytest.mark.slow
def test_tags_of_windows_come_back_for_each_word_and_untagged_rows_line_up(spark, corpora, tmp_path):
    sentences = sparkprep.read_tagged(spark, corpora / "wikigold/wikigold.conll.txt").take(300)
    words, tags = [row.tokens for row in sentences], [row.tags for row in sentences]
    rows = spark.createDataFrame(
        zip(range(300), words, tags, strict=True), "id long, tokens array<string>, tags array<string>"
    )
    options = {"tokenizer": BERT, "length": 16, "too_long": "window", "stride": 4, "keep_col": "id"}
    data = tasks.tag(rows, tmp_path / "out", **options)
    predicted = [(batch, batch["labels"]) for batch in data.batches(32, trim=True)]
    assert sparkprep.word_tags(predicted, "id", data.vocabularies["labels"]) == dict(enumerate(tags))
    assert sum((labels != -100).sum() for _, labels in predicted) == sum(map(len, words))

    batch, names = arrays(data, "id"), ("input_ids", "word_ids", "word_starts", "word_count", "id")
    assert_served_alike(tmp_path / "out", {"tokens": words, "id": range(300)}, batch, *names)
    untagged = arrays(
        tasks.tag(rows.drop("tags"), tmp_path / "new", pipeline=tmp_path / "out", keep_col="id"), "id"
    )
    assert all(np.array_equal(untagged[name], batch[name]) for name in names)
    assert (untagged["labels"] == -100).all()


def test_chat_from_a_file_equals_transformers_a_dataframe_and_serving(spark, corpora, dialogues, tmp_path):
    path, options = corpora / "chat/sgd_dev.jsonl", {"tokenizer": SMOL, "length": 256, "keep_col": "id"}
    data = tasks.chat(path, tmp_path / "out", **options)
    batch = arrays(data, "id")
    expected = theirs(SMOL).apply_chat_template(
        dialogues, truncation=True, padding="max_length", max_length=256
    )
    for name in ("input_ids", "attention_mask"):
        np.testing.assert_array_equal(batch[name], expected[name])
    assert_served_alike(tmp_path / "out", {"messages": dialogues}, batch, "input_ids", "labels")
    frame = sparkprep.read(spark, path).select("id", "messages")
    assert (
        tasks.chat(frame, tmp_path / "df", pipeline=tmp_path / "out", keep_col="id").fingerprint
        == data.fingerprint
    )
    shown = report.samples_text(data.manifest, data.head(1))
    assert f"assistant\\n[[{dialogues[0][1]['content']}<|im_end|>]]" in shown


@pytest.mark.slow
def test_chat_reads_each_record_shape_and_counts_what_is_malformed(spark, tmp_path):
    turns = [{"from": "human", "value": "Add\n\n1 2"}, {"from": "gpt", "value": "3"}]
    shapes = {
        "sharegpt": [
            {"conversations": each}
            for each in (turns, turns[:1], [*turns, "text"], [{"from": "x", "value": []}])
        ],
        "alpaca": [{"instruction": "Add", "input": "1 2", "output": "3"}, {"instruction": "a", "output": ""}],
        "prompt": [{"prompt": "Add\n\n1 2", "completion": "3"}, {"prompt": "a"}],
    }
    made = []
    for name, records in shapes.items():
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, records)))
        made.append(tasks.chat(tmp_path / f"{name}.jsonl", tmp_path / name, tokenizer=SMOL, length=64))
    assert len({data.fingerprint for data in made}) == 1
    assert [data.ledger.rows_dropped for data in made] == [
        {"no_assistant_turn": 1, "no_content": 1, "unknown_role": 1},
        {"empty_reply": 1},
        {"no_assistant_turn": 1},
    ]


@pytest.mark.slow
def test_the_example_fine_tunes_from_our_output_and_answers(spark, tmp_path):
    transformers = pytest.importorskip("transformers")
    spec = importlib.util.spec_from_file_location("chat_example", EXAMPLES / "chat.py")
    spec.loader.exec_module(example := importlib.util.module_from_spec(spec))
    data = tasks.chat(EXAMPLES / "data/chat.jsonl", tmp_path / "out", tokenizer=SMOL, length="auto")
    assert (len(data), data.ledger.tokens_dropped) == (24, {})
    transformers.set_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(ours(SMOL)), **sizes))
    before, after = example.fine_tune(tmp_path / "out", model, steps=6)
    assert after < before
    assert example.answer(tmp_path / "out", model, [{"role": "user", "content": "Hi"}])


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        (tasks.classify, {"tokenizer": BERT, "max_words": 5}, "--max-words has no use with --tokenizer"),
        (tasks.classify, {"pair_col": "b"}, "--pair-col needs --tokenizer MODEL"),
        (tasks.lm, {"tokenizer": "whitespaces"}, "Did you mean whitespace"),
        (tasks.seq2seq, {"tokenizer": "not/a/name"}, "Check the name"),
        (tasks.tag, {"tokenizer": "char"}, "takes the words as they are"),
        (tasks.chat, {}, "needs --tokenizer MODEL"),
        (tasks.chat, {"tokenizer": GPT2, "messages_col": "turns"}, "no chat template.*--chat-template"),
        (tasks.chat, {"tokenizer": GPT2, "chat_template": "missing.jinja"}, "--chat-template cannot be read"),
    ],
)
def test_a_wrong_option_is_refused_before_any_input_is_opened(task, options, message, tmp_path):
    with pytest.raises(ParameterError, match=message):
        task(tmp_path / "missing", tmp_path / "out", **options)
