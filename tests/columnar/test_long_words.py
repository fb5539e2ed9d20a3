import random

import numpy as np
import pyarrow as pa
import pytest

from sparkprep.accounting import token_tracking
from sparkprep.assets.vocabulary import Vocabulary
from sparkprep.columnar import hashing, spans
from sparkprep.columnar.counter import Counter
from sparkprep.kernels import windows
from sparkprep.kernels.batch import Batch
from sparkprep.kernels.shaping import NextWord, Shape
from sparkprep.kernels.text.tokenize import Tokenize, split
from sparkprep.kernels.text.words import Index
from tests.tokenizers.support import run

BITS = [*" \n.,aBé猫。İ\u0301\u3000\u200d😀", "word", "x" * 40, " " * 40]


def text(seed):
    return "".join(random.Random(seed).choices(BITS, k=300))


@pytest.fixture
def shrink(monkeypatch):
    """Makes a short text count as a huge one."""

    def shrink():
        monkeypatch.setattr(spans, "PART_BYTES", 13)
        monkeypatch.setattr(spans, "_SEARCH_BYTES", 5)
        monkeypatch.setattr(hashing, "_BLOCK", 20)
        monkeypatch.setattr(windows, "_BLOCK", 20)
        monkeypatch.setattr(token_tracking, "_BLOCK", 20)

    return shrink


@pytest.mark.parametrize("mode", ["whitespace", "punctuation", "unspaced", "char"])
def test_parts_give_the_words_of_the_whole_text(mode, shrink):
    shrink()
    given = pa.array([text(mode)])
    expected = split(given, mode, True).values.to_arrow().to_pylist()
    step = Tokenize(input_col="text", output_col="words", mode=mode, lowercase=True)
    words = step.run(Batch({"text": given}, 1)).columns["words"].values
    assert isinstance(words, spans.LongWords) and len(words) == len(expected)
    assert words.to_arrow().to_pylist() == expected
    assert words.take(np.arange(0, len(words), 7)).to_arrow().to_pylist() == expected[::7]
    assert words.slice(3, 9).to_arrow().to_pylist() == expected[3:12]
    counter = Counter()
    counter.add(words)
    counts = counter.drain().to_pydict()
    assert dict(zip(*counts.values(), strict=True)) == {word: expected.count(word) for word in expected}


@pytest.mark.parametrize("side", ["left", "right", "none"])
@pytest.mark.parametrize("length", [6, 50])
def test_a_huge_row_gives_the_samples_and_ledger_of_a_short_one(side, length, shrink):
    words = Vocabulary(["a", ".", "word"], special_tokens=["<PAD>", "<UNK>"])
    shape = {"length": length, "too_long": "window", "stride": 2, "pad_side": side, "bos_id": 7}
    steps = [
        Tokenize(input_col="text", output_col="words", mode="punctuation"),
        Index(input_col="words", output_col="ids", vocabulary=words),
        NextWord(input_col="ids", eos_id=9),
        Shape(input_col="data", label_col="label", output_col="x", **shape),
    ]
    expected = run(steps, text=[text(0)])
    shrink()
    assert run(steps, text=[text(0)]) == expected


def test_long_lists_hash_alike_in_blocks(shrink):
    rows = pa.array([[1], list(range(-5, 70)), [], None, list(range(21)), [2, 3]], pa.list_(pa.int32()))
    expected = hashing.hash_rows([rows], 3).tolist()
    shrink()
    assert hashing.hash_rows([rows], 3).tolist() == expected
