import hashlib
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from sparkprep import InputError, ParameterError, Vocabulary, word_tags
from sparkprep.collate.arrays import to_arrays
from sparkprep.engine.plan import Plan
from sparkprep.kernels.column import Column
from sparkprep.kernels.shaping import NextWord, Shape
from sparkprep.kernels.text.subword import Subword
from sparkprep.tokenizers import pretrained
from tests.tokenizers.support import BERT, GPT2, SMOL, T5, ours, run, theirs

pytest.importorskip("tokenizers")

ODD = ["", " ", "a\n\n", "\x00", "x <|endoftext|> [SEP] </s>y", "👩‍👩‍👧 İΣ", " lead"]
ALIGNED = {"word_ids_col": "word_ids", "word_starts_col": "word_starts", "word_count_col": "word_count"}


def step(model, **options):
    options.setdefault("split_special_tokens", False)  # As in transformers.
    return Subword(input_col="text", output_col="input_ids", tokenizer=ours(model), **options)


def unpadded(out, name="input_ids"):
    return [row[:length] for row, length in zip(out[name], out["length"], strict=True)]


@pytest.mark.slow
@pytest.mark.parametrize("model", [GPT2, BERT, T5, SMOL])
def test_ids_equal_transformers_on_real_text(model, sentences):
    texts = sentences + ODD
    out, ledger = run(step(model, add_special_tokens=False), text=texts)
    # transformers 5's AutoTokenizer leaves out the rule for digits in SmolLM2's tokenizer.json.
    reference = theirs(model, "PreTrainedTokenizerFast" if model == SMOL else "AutoTokenizer")
    expected = reference(texts, add_special_tokens=False)["input_ids"]
    assert out["input_ids"] == expected
    assert (ledger.tokens_kept, ledger.tokens_added) == (sum(map(len, expected)), 0)
    unknown = None if model in (GPT2, SMOL) else theirs(model).unk_token_id  # Theirs is a name for EOS.
    assert ledger.tokens_unknown == sum(row.count(unknown) for row in expected)


@pytest.mark.parametrize(
    ("model", "digest"), [(GPT2, "a867e658"), (BERT, "363e463f"), (T5, "262c8fd8"), (SMOL, "f1bc25b7")]
)
def test_every_version_of_the_library_gives_the_recorded_ids(model, digest, sentences, tweets):
    pairs, _ = run(
        step(model, length=40, pair_col="b", type_ids_col="types"), text=sentences, b=sentences[::-1]
    )
    words, _ = run(step(model, word_ids_col="word_ids"), text=tweets)
    assert hashlib.sha256(repr((pairs, words)).encode()).hexdigest()[:8] == digest


@pytest.mark.slow
@pytest.mark.parametrize("model", [BERT, T5])
@pytest.mark.parametrize(("too_long", "side"), [("keep-head", "right"), ("keep-tail", "left")])
@pytest.mark.parametrize("pair", [False, True])
def test_cutting_and_padding_equal_transformers(model, too_long, side, pair, sentences):
    texts = sentences[::5] + ODD
    options = {"too_long": too_long, "pad_side": side, "pair_col": "b" if pair else None}
    kernel = step(model, length=24, length_col="length", type_ids_col="types", **options)
    out, ledger = run(kernel, text=texts, b=texts[::-1])
    reference = theirs(model, truncation_side=side, padding_side=side)
    expected = reference(
        texts,
        texts[::-1] if pair else None,
        truncation=True,
        padding="max_length",
        max_length=24,
        return_token_type_ids=True,
    )
    assert out["input_ids"] == expected["input_ids"]
    assert out["types"] == expected["token_type_ids"]
    assert out["length"] == list(map(sum, expected["attention_mask"]))
    whole = sum(map(len, reference(texts, add_special_tokens=False)["input_ids"]))
    assert ledger.tokens_read == whole * (1 + pair)
    assert ledger.tokens_kept == sum(out["length"]) - len(texts) * reference.num_special_tokens_to_add(pair)
    assert ledger.tokens_kept + ledger.tokens_added == 24 * len(texts)
    assert ledger.tokens_unknown == sum(row.count(reference.unk_token_id) for row in out["input_ids"])


@pytest.mark.parametrize("length", [7, 8])
def test_every_small_pair_is_cut_as_transformers_cuts_it(length):
    first, second = zip(*[("a " * m, "b " * n) for m in range(8) for n in range(8)], strict=True)
    out, _ = run(step(BERT, length=length, pair_col="b", pad_side="none"), text=first, b=second)
    assert out["input_ids"] == theirs(BERT)(first, second, truncation=True, max_length=length)["input_ids"]


def test_a_long_row_is_dropped_split_or_refused_and_counted():
    texts = ["a b c d e", "a"]
    out, ledger = run(step(BERT, length=5, too_long="drop"), text=texts)
    assert out["input_ids"] == [[101, 170, 102, 0, 0]]
    assert (ledger.rows_dropped, ledger.tokens_dropped) == ({"too_long": 1}, {"too_long": 5})
    out, ledger = run(step(BERT, length=5, too_long="window", stride=1), text=texts)
    assert out["input_ids"][:2] == [[101, 170, 171, 172, 102], [101, 172, 173, 174, 102]]
    assert (ledger.tokens_kept, ledger.tokens_added) == (6, 9)
    out, ledger = run(
        step(BERT, length=6, too_long="drop", pair_col="b", type_ids_col="t"), text=texts, b=["b"] * 2
    )
    assert (out["input_ids"], out["t"]) == ([[101, 170, 102, 171, 102, 0]], [[0, 0, 0, 1, 1, 0]])
    assert ledger.tokens_dropped == {"too_long": 6}
    with pytest.raises(InputError, match="row 0: SubwordTokenizer: 5 tokens do not fit in 3"):
        run(step(BERT, length=5, too_long="error"), text=texts)


def test_a_null_text_stays_null_and_a_null_second_text_is_empty():
    kernel = step(BERT, length=5, length_col="n", pair_col="b", type_ids_col="t")
    out, _ = run(kernel, drop_nulls=False, text=[None, "a"], b=["b b b", None])
    assert (out["input_ids"], out["n"]) == ([None, [101, 170, 102, 102, 0]], [None, 4])
    assert out["t"] == [None, [0, 0, 0, 1, 0]]
    out, _ = run(
        step(BERT, label_col="y", **ALIGNED), drop_nulls=False, text=[None, ["a"], []], y=[[1], None, []]
    )
    assert out["labels"] == [None, [-100] * 3, [-100] * 2]
    assert out["word_count"] == [None, 1, 0]


def test_a_real_eos_keeps_its_target_and_mask_when_it_is_also_the_padding():
    eos = ours(GPT2).eos_id
    assert ours(GPT2).pad_id == eos == 50256
    steps = [
        Subword(input_col="text", output_col="ids", tokenizer=ours(GPT2), add_special_tokens=False),
        NextWord(input_col="ids", bos_id=eos, eos_id=eos),
        Shape(
            input_col="data", output_col="input_ids", length=4, pad_id=eos, label_col="label", length_col="n"
        ),
    ]
    out, _ = run(steps, text=["a b"])
    arrays = to_arrays(pa.table(out), Plan.of(steps, {"text": Column(pa.string())}).columns)
    assert arrays["labels"].tolist() == [[64, 275, eos, -100]]
    assert arrays["attention_mask"].tolist() == [[True, True, True, False]]


def test_a_spelled_special_token_stays_text_on_request():
    out, _ = run(step(GPT2, split_special_tokens=True), text=["a<|endoftext|>"])
    assert 50256 not in out["input_ids"][0]
    assert ours(GPT2).text(out["input_ids"][0]) == "a<|endoftext|>"


def test_a_text_that_spells_our_row_separator_stays_one_row():
    texts = ["a\x00\x1d\x01b", "c"]
    assert [ours(GPT2).text(row) for row in run(step(GPT2), text=texts)[0]["input_ids"]] == texts


@pytest.mark.parametrize("model", [BERT, GPT2, T5])
def test_words_and_their_ids_equal_transformers(model, tweets):
    rows = [*tweets, ["a", "\u200b", "", "two words", "</s>", "<|endoftext|>"]]
    tags = [list(range(len(row))) for row in rows]
    kernel = step(model, length=48, length_col="length", label_col="tags", **ALIGNED)
    out, _ = run(kernel, text=rows, tags=tags)
    reference = theirs(model, add_prefix_space=True) if model == GPT2 else theirs(model)
    expected = reference(rows, is_split_into_words=True, truncation=True, max_length=48)
    assert unpadded(out) == expected["input_ids"]
    for row, (word_ids, labels) in enumerate(
        zip(unpadded(out, "word_ids"), unpadded(out, "labels"), strict=True)
    ):
        words = expected.word_ids(row)
        assert word_ids == [-1 if word is None else word for word in words]
        assert labels == [
            -100 if w in (None, before) else w for w, before in zip(words, [None, *words], strict=False)
        ]


def test_a_word_of_three_pieces_or_none_shifts_no_tag():
    out, ledger = run(step(BERT, label_col="y"), text=[["Tokenize", "\u200b", "it"]], y=[[3, 4, 5]])
    assert ours(BERT).decode(out["input_ids"]) == [["[CLS]", "To", "##ken", "##ize", "it", "[SEP]"]]
    assert out["labels"] == [[-100, 3, -100, -100, 5, -100]]
    assert ledger.noted("words_without_pieces") == 1


@pytest.mark.parametrize(("length", "stride", "side"), [(3, 0, "right"), (8, 5, "left"), (16, 4, "right")])
def test_windows_label_each_word_once_and_predictions_come_back_by_id(length, stride, side, tweets):
    rows, draw = [*tweets[:150], ["a", "\u200b"], []], random.Random(0)
    tags = [[draw.randrange(5) for _ in row] for row in rows]
    options = {"length": length, "too_long": "window", "stride": stride, "pad_side": side, **ALIGNED}
    out, _ = run(step(BERT, label_col="tags", **options), text=rows, tags=tags, id=range(len(rows)))
    spelled = [[bool(ours(BERT).encode(pa.array([word])).offsets[1]) for word in row] for row in rows]
    labelled = Counter(
        (id_, word, label)
        for id_, words, labels in zip(out["id"], out["word_ids"], out["labels"], strict=True)
        for word, label in zip(words, labels, strict=True)
        if label != -100
    )
    assert labelled == Counter(
        (r, w, tag) for r, row in enumerate(tags) for w, tag in enumerate(row) if spelled[r][w]
    )

    untagged, _ = run(step(BERT, **options), text=rows, id=range(len(rows)))
    assert untagged["word_starts"] == out["word_starts"]
    scores = np.eye(6)[np.where(np.array(out["labels"]) < 0, 5, out["labels"])]  # Wrong wherever no label is.
    arrays = {name: np.array(untagged[name]) for name in ("id", "word_ids", "word_starts", "word_count")}
    parts = np.array_split(np.random.default_rng(0).permutation(len(scores)), 7)
    predicted = [({name: values[part] for name, values in arrays.items()}, scores[part]) for part in parts]
    assert word_tags(predicted, "id", Vocabulary(list("ABCDEF"))) == {
        r: ["ABCDE"[tag] if spelled[r][w] else None for w, tag in enumerate(row)]
        for r, row in enumerate(tags)
    }
    with pytest.raises(ParameterError, match="two rows share a value of 'id'"):
        word_tags(predicted * 2, "id")
    with pytest.raises(ParameterError, match=r"no 'ticket'.*--keep-col"):
        word_tags(predicted, "ticket")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"length": 2}, "no room"),
        ({"length": 8, "stride": 2}, "needs tooLong='window'"),
        ({"length": 8, "too_long": "window", "stride": 6}, "less than 6"),
        ({"too_long": "drop"}, "need a length"),
        ({"length": 8, "too_long": "window", "pair_col": "text"}, "a pair cannot"),
        ({"word_ids_col": "w"}, "need a list of words"),
        ({"length_col": "input_ids"}, "Rename"),
    ],
)
def test_options_that_cannot_work_are_refused_before_any_row(options, message):
    with pytest.raises(ParameterError, match=message):
        step(BERT, **options).describe({"text": Column(pa.string())})


def test_a_bad_row_is_named(monkeypatch):
    with pytest.raises(InputError, match=r"row 1: .*2 items but 'y' has 1"):
        run(step(BERT, label_col="y"), text=[["a"], ["a", "b"]], y=[[1], [1]])
    with pytest.raises(InputError, match=r"row 1: .*not valid UTF-8"):
        run(step(BERT), text=pa.array([b"a", b"\xff"]).view(pa.string()))
    monkeypatch.setattr(pretrained, "MAX_TEXT_BYTES", 3)
    with pytest.raises(InputError, match=r"row 1: .*Split it"):
        run(step(BERT), text=[["a", "b"], ["long"]])
