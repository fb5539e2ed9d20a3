from collections import Counter

import pytest

import sparkprep as sp
from sparkprep.analysis.findings import findings

SIZES = {"a": 403, "b": 57, "c": 20, "d": 9, "e": 2, "f": 1}
ROWS = [(f"text {label} {n}", label) for label, size in SIZES.items() for n in range(size)]
# Copies, a text with two labels, one that outweighs its label's share, and a row with no label.
ROWS += [(f"TEXT a {n}", "a") for n in range(60)] + [("text a 70", "b"), ("none", None)] + [("ok", "c")] * 30


def assert_shares(splits, rows, **shares):
    """`splits` has the (text, label) of each split's rows."""
    assert sorted(map(str, rows)) == sorted(str(row) for own in splits.values() for row in own)
    texts = [{text.lower() for text, _ in own} for own in splits.values()]
    assert sum(map(len, texts)) == len(set().union(*texts))
    for label, size in Counter(label for _, label in rows).items():
        held = {name: sum(each == label for _, each in own) for name, own in splits.items()}
        assert held["train"] and all(abs(held[n] - share * size) <= 1 for n, share in shares.items()), label


@pytest.mark.slow
def test_each_label_gives_its_share_in_any_runner_and_partitioning(spark):
    rows = spark.createDataFrame(ROWS, "text string, y string")
    data = sp.tasks.classify(
        rows.coalesce(1),
        "out",
        label_col="y",
        validation=0.05,
        test=0.3,
        stratify=True,
        keep_col=["text", "y"],
    )
    splits = {
        name: sorted((row["text"], row["y"]) for row in sp.load("out", name).to_arrow().to_pylist())
        for name in data.manifest.splits
    }
    assert_shares(splits, ROWS, validation=0.05, test=0.3)
    assert set(data.vocabularies["input_ids"].words.to_pylist()) == {
        w for t, _ in splits["train"] for w in t.split()
    }
    assert data.manifest.findings["shares"] == {"validation": 0.05, "test": 0.3}

    splitter = sp.StratifiedSplitter(inputCols=["text"], labelCols=["y"], validation=0.05, test=0.3)
    marked = splitter.transform(rows.repartition(3)).collect()
    assert {name: sorted(row[:2] for row in marked if row.split == name) for name in splits} == splits


@pytest.mark.slow
def test_banking77_gives_5_percent_of_each_label_after_duplicates_go(corpora):
    folder = corpora / "banking77"
    data = sp.tasks.classify(
        folder / "train.csv", "out", validation=0.05, test=folder / "test.csv", stratify=True, dedupe=True
    )
    train, held_out = (
        Counter(sp.load("out", n).to_arrow()["label"].to_pylist()) for n in ("train", "validation")
    )
    assert len(train) == 77 and len(sp.load("out", "test")) > 3000
    assert all(abs(held_out[n] - 0.05 * (train[n] + held_out[n])) <= 1 for n in train)
    assert not [found for found in findings(data.manifest) if "asked for" in found.message]
    with pytest.raises(sp.ParameterError, match="was split with --stratify"):
        sp.tasks.classify(folder / "test.csv", "out", append=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "needs a fraction"), ({"test": 0.1, "label_type": "number"}, "needs classes")],
)
def test_stratify_is_refused_where_it_has_no_meaning(options, message):
    with pytest.raises(sp.ParameterError, match=message):
        sp.tasks.classify("a.csv", "out", stratify=True, **options)
