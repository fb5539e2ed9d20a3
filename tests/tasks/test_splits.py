import datetime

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


def test_a_fixed_test_set_sits_beside_a_validation_split_by_customer(file):
    lines = [f"{n},text {n},x,c{n % 20},{'test' if n >= 180 else 'train'}" for n in range(200)]
    rows = file("a.csv", "id,text,label,customer,part", *lines)
    options = {"keep_col": ["id", "customer"], "split_by": "customer", "near_dedupe": True}
    classify(rows, "out", split_col="part", validation=0.3, **options)
    ids, customers = splits("out", "id"), splits("out", "customer")
    assert ids["test"] == {str(n) for n in range(180, 200)} and sum(map(len, ids.values())) == 200
    assert customers["validation"] and not customers["validation"] & customers["train"]
    classify(rows, "again", pipeline="out", keep_col="id")
    assert splits("again", "id") == ids


def days(file, name, numbers, spelled="2024-01-{:02}".format):
    return file(name, "id,text,label,day", *(f"{n},text {n},x,{spelled(n)}" for n in numbers))


def as_numbers(path):
    return {name: sorted(map(int, ids)) for name, ids in splits(path, "id").items()}


LATEST = {"train": [*range(1, 15)], "validation": [15, 16, 17, 18], "test": [19, 20]}


@pytest.mark.parametrize(
    ("spelled", "validation", "test"),
    [
        ("2024-01-{:02}".format, "2024-01-15", datetime.date(2024, 1, 19)),
        ("2024-01-{:02}T23:30:00-01:00".format, 0.2, "2024-01-20"),
        ("2024-01-01 10:00:00.0000{:02}".format, 0.2, 0.1),
        (lambda n: (n - 17) * 7.5, 0.2, 0.1),
    ],
)
def test_split_time_holds_out_the_latest_rows(file, spelled, validation, test):
    rows = days(file, "a.csv", sorted(range(1, 21), key=lambda n: n * 7 % 20), spelled)
    data = classify(
        rows, "out", split_time="day", validation=validation, test=test, keep_col="id", partitions=3
    )
    assert as_numbers("out") == LATEST
    assert "14" in data.vocabularies["input_ids"] and "15" not in data.vocabularies["input_ids"]


@pytest.mark.slow
def test_split_time_on_spark(spark):
    rows = spark.range(1, 21, 1, 3).selectExpr(
        "id", "string(id) text", "'x' label", "timestamp(id * 1e8) day"
    )
    data = classify(rows, "out", split_time="day", validation=0.2, test=0.1, keep_col="id")
    assert as_numbers("out") == LATEST
    assert data.manifest.findings["starts"] == {
        "validation": "2017-07-14T02:40:00",
        "test": "2030-03-17T17:46:40",
    }


@pytest.mark.slow
def test_undated_rows_can_train(spark):
    rows = spark.createDataFrame([(None,), ("2023-12-31",), ("2024-01-01",)], "day string")
    split = sp.TimeSplitter(inputCol="day", test="2024-01", undated="train").transform(rows)
    assert dict(split.collect()) == {None: "train", "2023-12-31": "train", "2024-01-01": "test"}


def test_rows_with_one_time_stay_together(file):
    rows = days(file, "a.csv", range(30), lambda n: f"2024-0{1 + n // 10}")
    data = classify(rows, "out", split_time="day", validation=0.1, test=0.1, keep_col="id")
    assert [ids[0] for ids in as_numbers("out").values()] == [0, 10, 20]
    assert "same time" in next(each.remedy for each in data.findings if each.code == "split_size")


def test_the_dates_of_split_time_hold_for_later_runs_and_its_fractions_do_not(file):
    cuts = {"split_time": "day", "validation": "2024-01-15", "test": "2024-01-19"}
    classify(days(file, "a.csv", range(1, 21, 2)), "out", keep_col="id", **cuts)
    classify(days(file, "b.csv", range(2, 21, 2)), "out", append=True)
    again = classify(days(file, "c.csv", range(1, 21)), "again", pipeline="out", keep_col="id")
    assert as_numbers("out") == as_numbers("again") == LATEST
    assert "splits_changed" not in [each.code for each in again.findings]
    classify("a.csv", "latest", split_time="day", test=0.1)
    with pytest.raises(sp.ParameterError, match="old rows cannot move"):
        classify("b.csv", "latest", append=True)
    with pytest.raises(sp.ParameterError, match="pass --test again"):
        classify("b.csv", "new", pipeline="latest")


@pytest.mark.parametrize(
    ("day", "cuts", "message"),
    [
        ("", {"test": 0.1}, "line 2: .* no time"),
        ("NA", {"test": 0.1}, "line 2: .* no time"),
        ("03/04/2024", {"test": 0.1}, "line 2: .* dates such as .* not '03/04/2024'"),
        ("1700000000", {"test": "2024-01-01"}, "a number cannot be compared with a date"),
        ("2024-01-01", {"test": "2024-13-01"}, "as a date"),
        ("2024-01-01", {"validation": "2024-02", "test": "2024-01"}, "not before test"),
        ("2024-01-01", {}, "needs a fraction"),
    ],
)
def test_split_time_refuses_what_it_cannot_order(file, day, cuts, message):
    with pytest.raises(sp.SparkPrepError, match=message):
        classify(days(file, "a.csv", [1], day.format), "out", split_time="day", **cuts)


@pytest.mark.parametrize("given", [["data/train.csv", {"test": "data/test.csv"}], ["data", {}]])
def test_a_refresh_keeps_out_of_train_what_the_original_held_out_in_files(file, given):
    days(file, "data/train.csv", range(1, 9)), days(file, "data/test.csv", [9, 10])
    classify(given[0], "old", **given[1])
    new = classify(days(file, "all.csv", range(1, 13)), "new", pipeline="old", keep_col="id")
    assert as_numbers("new") == {"train": [*range(1, 9), 11, 12]} and new.ledger.rows_dropped == {
        "held_out": 2
    }
    assert "splits_changed" not in [each.code for each in new.findings]
    assert len(classify("all.csv", "whole", pipeline="old", test=0)) == 12
