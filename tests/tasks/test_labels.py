"""Labels as people store them are read so. Where two readings are likely, the job asks."""

import json
from pathlib import Path

import pytest

import sparkprep as sp
from sparkprep.analysis.findings import findings
from sparkprep.cli.running import read_config
from sparkprep.tasks.recipes import RECIPES

classify, tag = sp.tasks.classify, sp.tasks.tag


def said(data):
    return " ".join(f"{each.message} {each.remedy}" for each in findings(data.manifest))


def labels(data, column="label"):
    return sorted(next(data.batches(99))[column].tolist())


def records(**columns):
    return [json.dumps(dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]


@pytest.mark.slow
def test_lists_of_flags(file):
    path = file("a.jsonl", *records(text=["a", "b", "c"], labels=[[0, 0, 1, 0], [1, 0, 0, 0], [0, 1, 1, 0]]))
    with pytest.raises(sp.ParameterError, match="Pass --label-type multi, or flags"):
        classify(path, "out", label_type="class")
    data = classify(path, "out")
    assert labels(data) == [[0, 0, 1, 0], [0, 1, 1, 0], [1, 0, 0, 0]]
    assert data.vocabularies["label"].counts.tolist() == [1, 1, 2, 0]
    assert labels(classify(path, "again", pipeline="out")) == labels(data)
    assert labels(classify(path, "names", label_type="multi")) == [[1, 1]] * 3
    assert labels(classify(file("a.csv", "text,labels", "a,[0. 1. 1.]"), "text")) == [[0, 1, 1]]
    ids = file("b.jsonl", *records(text=["a", "b"], labels=[[1], [0, 1]]))
    assert labels(classify(ids, "ids")) == [[0, 1], [1, 1]]


@pytest.mark.slow
def test_a_column_for_each_class(file):
    path = file("a.csv", "text,spam,rude", "a,1,0", "b,0,1", "c,1,1", "c,1.0,1", "d,-1,-1")
    columns = {"label_col": ["spam", "rude"]}
    with pytest.raises(sp.ParameterError, match="takes one --label-col"):
        classify(path, "out", label_type="class", **columns)
    with pytest.raises(sp.InputError, match=r"line 6.*column 'spam' holds '-1'.*--no-label"):
        classify(path, "out", **columns)
    data = classify(path, "out", no_label=-1, dedupe=True, **columns)
    assert data.vocabularies["label"].tokens == ["spam", "rude"]
    assert labels(data) == [[0, 0], [0, 1], [1, 0], [1, 1]]
    served = sp.load_pipeline("out")
    assert served.transform({"text": ["a"], "spam": [0], "rude": [True]})["label"].tolist() == [[0, 1]]
    assert "label" not in served.transform({"text": ["a"]})
    assert labels(classify(file("b.csv", "rude,spam,text", "1,0,a"), "new", pipeline="out")) == [[0, 1]]
    with pytest.raises(sp.ParameterError, match="conflicts"):
        classify(path, "other", pipeline="out", label_col=["rude", "spam"])
    assert read_config("out", RECIPES["classify"], {})["label_col"] == ["spam", "rude"]


def test_lists_as_pandas_writes_them(file):
    path = file("a.csv", "text,labels", "a,\"['soup', 'salt']\"", "b,['salt']", "c,['salt' 'soup']", "d,[]")
    assert len(classify(path, "spellings", label_type="class").vocabularies["label"]) == 4
    data = classify(path, "out", label_col="labels")
    assert data.vocabularies["label"].tokens == ["salt", "soup"]
    assert labels(data) == [[0, 0], [1, 0], [1, 1], [1, 1]]
    assert data.manifest.options["label_col"] == "labels"


def test_minus_one_and_a_new_label(file):
    path = file("a.csv", "text,label", "a,0", "b,1", "c,-1")
    assert labels(classify(path, "signed")) == [0, 1, 2]
    data = classify(path, "out", no_label=-1)
    assert labels(data) == [-100, 0, 1] and "ids differ" not in said(data)
    assert sp.load_pipeline("out").transform({"text": ["a"], "label": [-1]})["label"].tolist() == [-100]
    new = file("b.csv", "text,label", "a,5", "b,-1")
    with pytest.raises(sp.InputError, match=r"vocabulary \(--extend\)"):
        classify(new, "new", pipeline="out")
    data = classify(new, "new", pipeline="out", extend=True)
    assert labels(data) == [-100, 2] and "5 has the id 2" in said(data)


def test_minus_one_is_no_label_if_only_held_out_and_else_a_question(file):
    train = file("a.csv", "text,label", "a,0", "b,1")
    data = classify(train, "out", test=file("b.csv", "text,label", "c,-1"))
    assert data.vocabularies["label"].tokens == ["0", "1"] and labels(sp.load("out", "test")) == [-100]
    path = file("c.csv", "text,label", "a,0", "b,1", "c,2", "d,-1")
    with pytest.raises(sp.ParameterError, match=r"--no-label -1\..*--no-label ''"):
        classify(path, "asked")
    assert labels(classify(path, "none", no_label=-1)) == [-100, 0, 1, 2]
    assert labels(classify(path, "class", no_label="")) == [0, 1, 2, 3]


def test_lists_after_the_first_rows_are_a_question(file):
    path = file("a.csv", "text,labels", *["a,salt"] * 2000, "b,\"['salt', 'soup']\"")
    with pytest.raises(sp.ParameterError, match="looks like a list"):
        classify(path, "out")
    assert classify(path, "out", label_type="multi").vocabularies["label"].tokens == ["salt", "soup"]


@pytest.mark.parametrize("pair", [("Spam", "spam"), ("cafe\u0301", "café"), ("no", "no."), ("1", "１")])
def test_labels_that_are_spelled_alike_are_a_question(file, pair):
    path = file("a.jsonl", *records(text=["a", "b", "c"], label=[*pair, "ham"]))
    with pytest.raises(sp.ParameterError, match=r"differ only in.*--label-type class"):
        classify(path, "out")
    assert not Path("out").exists()
    assert labels(classify(path, "out", label_type="class")) == [0, 1, 2]


def test_the_answers_on_labels_that_are_spelled_alike_work(file):
    def label(label: str) -> str:
        return label.lower()

    path = file("a.csv", "text,label", "a,Spam", "b,spam", "c,ham")
    assert labels(classify(path, "one", before=[label])) == [0, 1, 1]
    path = file("b.jsonl", *records(text=["a", "b"], labels=[["Salt", "soup"], ["salt"]]))
    with pytest.raises(sp.ParameterError, match=r"differ only in.*--label-type multi"):
        classify(path, "two")
    assert classify(path, "two", label_type="multi").vocabularies["label"].tokens == ["Salt", "salt", "soup"]


def test_labels_under_a_new_name_are_not_taken_for_none(file):
    classify(file("a.csv", "text,label,day", "a,x,1"), "out")
    assert labels(classify(file("b.csv", "text,day", "a,1"), "bare", pipeline="out")) == [-100]
    path = file("c.csv", "text,kind", "a,x")
    with pytest.raises(sp.ParameterError, match=r"--label-col.*--keep-col kind"):
        classify(path, "new", pipeline="out")
    assert labels(classify(path, "named", pipeline="out", label_col="kind")) == [0]
    assert labels(classify(path, "kept", pipeline="out", keep_col="kind")) == [-100]


def test_tags_with_gaps_and_without_labels(file):
    path = file("a.jsonl", *records(tokens=[["a", "b", "c"]], tags=[[0, -100, 2]]))
    options = {"length": 3, "no_label": -100}
    assert "2 has the id 1. To keep the values" in said(tag(path, preview=True, **options))
    test = file("b.jsonl", *records(tokens=[["d"]], tags=[[1]]))
    assert tag(path, "late", test=test, **options).vocabularies["labels"].tokens == ["0", "2", "1"]
    with pytest.raises(sp.InputError, match=r"List every tag in the vocabulary \(--tags"):
        tag(path, "out", test=test, tags="0,2", **options)
    assert labels(tag(path, "out", test=test, tags="0,1,2", **options), "labels") == [[0, -100, 2]]


def test_the_way_out_of_a_frozen_option_is_another(file):
    classify(file("a.csv", "text,label", "a,x"), "out", length=1, unknown="error", too_long="error")
    new = file("b.csv", "text,label", "b,x", "a a,x")
    with pytest.raises(sp.InputError, match="--pipeline fixes that, add the word with --extend"):
        classify(new, "new", pipeline="out")
    with pytest.raises(sp.InputError, match="--pipeline fixes both, leave the row out with --where"):
        classify(new, "new", pipeline="out", extend=True)
    assert labels(
        classify(new, "new", pipeline="out", extend=True, where="length(text) < 3"), "input_ids"
    ) == [[3]]


def test_a_released_dataset_with_one_label_column_is_refreshed(file):
    old = Path(__file__).parents[1] / "fixtures/format-1/classify"
    original = sp.load(old)
    (text,), (label,) = (original.manifest.findings["inputs"][part] for part in ("text", "labels"))
    path = file("a.csv", f"{text},{label}", f"a,{original.vocabularies['label'].tokens[1]}")
    assert labels(classify(path, "new", pipeline=old, label_col=label)) == [1]
