import pytest

import sparkprep as sp

classify = sp.tasks.classify


def splits(path, column):
    return {
        name: set(sp.load(path, name).to_arrow()[column].to_pylist())
        for name in sp.load(path).manifest.splits
    }


def tickets(spark, count):
    return spark.range(count).selectExpr(
        "id", "id % 40 as customer", "concat('text ', id) as text", "'x' as label"
    )


@pytest.mark.slow
def test_equal_texts_share_a_split_and_keep_it_as_the_data_grows(spark):
    shouting = tickets(spark, 500).selectExpr("id", "customer", "concat(upper(text), '  ') as text", "label")
    classify(tickets(spark, 500).union(shouting), "small", validation=0.2, test=0.1, keep_col="id")
    classify(tickets(spark, 2000).repartition(3), "large", validation=0.2, test=0.1, keep_col="id")
    small, large = splits("small", "id"), splits("large", "id")
    assert sum(map(len, small.values())) == 500
    assert all(small[name] <= large[name] for name in small)
    assert [round(len(ids) / 2000, 1) for ids in large.values()] == [0.7, 0.2, 0.1]
    assert len(sp.load("large").vocabularies["input_ids"]) == 3 + len(large["train"])


def test_split_by_keeps_a_customer_together(spark):
    classify(tickets(spark, 400), "out", validation=0.3, split_by="customer", keep_col="customer")
    found = splits("out", "customer")
    assert found["validation"] and len(found["train"]) + len(found["validation"]) == 40


def test_split_col_uses_the_datas_own(file):
    lines = ["id,text,label,part", "1,a,x,Train", "2,b,x,dev"]
    classify(file("a.csv", *lines), "out", split_col="part", keep_col="id")
    assert splits("out", "id") == {"train": {"1"}, "validation": {"2"}}
    with pytest.raises(sp.InputError, match=r"b\.csv, line 4: .*--split-col. holds 'later'"):
        classify(file("b.csv", *lines, "3,c,x,later"), "other", split_col="part")


@pytest.mark.slow
@pytest.mark.parametrize("partitions", [1, 3])
def test_dedupe_keeps_the_same_rows_and_reports_conflicts(spark, partitions):
    rows = [(3, "a", "x"), (1, "a", "x"), (2, "a", "y"), (4, "b", "x"), (5, None, "x"), (6, None, "x")]
    frame = spark.createDataFrame(rows, "id int, text string, label string").repartition(partitions)
    data = classify(frame, "out", dedupe=True, keep_col="id")
    assert splits("out", "id") == {"train": {1, 2, 4}}
    assert data.ledger.rows_dropped == {"duplicate": 1, "null_text": 2}
    assert data.manifest.findings["conflicts"] == {"texts": 1, "example": "a"}


def test_a_copy_is_counted_in_its_own_split_and_labels_compare_as_their_ids_do(file):
    lines = [f"text {number},{label}" for number in range(40) for label in ("1", "1.0", " 1")]
    classify(file("a.csv", "text,label", *lines), "out", dedupe=True, validation=0.5)
    for split in sp.load("out").manifest.splits.values():
        assert split.rows and split.ledger.rows_dropped == {"duplicate": 2 * split.rows}


def test_sentences_are_split_but_the_rows_read_are_the_inputs(file):
    book = file("a.txt", *(f"Cat {number} sat. Dog {number} ran." for number in range(30)))
    splits = sp.tasks.lm(book, "out", unit="sentence", validation=0.3, length=6).manifest.splits.values()
    assert [split.ledger.rows_read for split in splits] == [1, 0]
    assert all(split.rows for split in splits) and sum(split.ledger.tokens_read for split in splits) == 240
