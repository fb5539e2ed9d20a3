from collections import Counter
from random import Random

import pytest

import sparkprep as sp


@pytest.mark.parametrize("limit", [None, "SMALL_INPUT_BYTES", "DRIVER_BYTES"])
def test_the_driver_and_the_executors_add_up_to_the_same_vocabulary(spark, tmp_path, monkeypatch, limit):
    if limit:  # The input is too large for the driver, or its counts turn out to be.
        monkeypatch.setattr(f"sparkprep.corpus.counts.{limit}", 100)
    random = Random(0)
    words = [f"{random.choice('aé中')}{int(400 ** random.random())}" for _ in range(20_000)]
    (tmp_path / "a.txt").write_text("\n".join(words), "utf-8")
    stages = [
        sp.WordTokenizer(inputCol="text", outputCol="words"),
        sp.WordIndexer(
            inputCol="words", outputCol="ids", maxWords=70, minCount=2, specialTokens=["<PAD>", "<UNK>"]
        ),
    ]
    model = sp.fit(stages, sp.read(spark, tmp_path / "a.txt", partitions=3))
    counts = Counter(words)
    expected = sorted(counts, key=lambda word: (-counts[word], word.encode()))[:70]
    assert model.stages[1].vocabulary.decode(range(2, 72)) == expected
