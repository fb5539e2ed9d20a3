"""A column that changes what a row means is read, or the job asks. Each option that it names is tried."""

import json
import re
import shlex

import pytest
from click.testing import CliRunner

import sparkprep as sp
from sparkprep.cli import main
from tests.tokenizers.support import BERT, SMOL

pytest.importorskip("tokenizers")
ASKED, GOOD, BAD = (
    {"role": role, "content": text}
    for role, text in (("user", "Fruit?"), ("assistant", "Pear."), ("assistant", "Brick."))
)
PAIR = {"query": "a", "positive": "b"}


@pytest.fixture
def rows(file):
    return lambda *records: file("rows.jsonl", *map(json.dumps, records))


def texts(data, column):
    text = data.vocabularies[column].text
    return [text(ids, special_tokens=False) for ids in data.to_arrow()[column].to_pylist()]


@pytest.mark.parametrize("mark", ["label", "kto_tag"])
def test_a_reply_marked_bad_is_counted_unless_its_mark_is_kept(rows, mark):
    path = rows({"messages": [ASKED, GOOD], mark: True}, {"messages": [ASKED, BAD], mark: False})
    data = sp.tasks.chat(path, "out", tokenizer=SMOL, dedupe=True)
    assert texts(data, "labels") == ["Pear."] and data.ledger.rows_dropped == {"marked_bad": 1}
    assert texts(sp.tasks.chat(path, "again", pipeline="out"), "labels") == ["Pear."]
    assert texts(sp.tasks.chat(path, "all", tokenizer=SMOL, keep_col=mark), "labels") == ["Pear.", "Brick."]


@pytest.mark.parametrize("mark", [{"loss": False}, {"train": False}, {"weight": 0.0}, {"loss_scale": 0}])
def test_a_turn_marked_as_carrying_no_loss(rows, mark):
    data = sp.tasks.chat(rows({"messages": [ASKED, BAD | mark, ASKED, GOOD]}), "out", tokenizer=SMOL)
    assert texts(data, "labels") == ["Pear."]


def test_a_pair_labelled_0_is_no_positive(file):
    path = file("a.csv", "s1,s2,Label", "a,b,1.0", "c,d,0.0", "e,f,")
    data = sp.tasks.retrieval(path, "out", tokenizer=BERT, query_col="s1", positive_col="s2")
    assert texts(data, "positive_ids") == ["b", "f"] and data.ledger.rows_dropped == {"marked_bad": 1}


@pytest.mark.slow
def test_marks_and_flags_in_a_dataframe(spark):
    frame = spark.createDataFrame([("a", "b", 1), ("c", "d", 0)], "query string, positive string, label int")
    data = sp.tasks.retrieval(frame, "out", tokenizer=BERT, dedupe=True)
    assert texts(data, "positive_ids") == ["b"] and data.ledger.rows_dropped == {"marked_bad": 1}
    frame = spark.createDataFrame([("a", [0, 0, 1])], "text string, labels array<int>")
    assert next(sp.tasks.classify(frame, "flags").batches(1))["label"].tolist() == [[0, 0, 1]]


@pytest.mark.parametrize(
    ("task", "record", "ways"),
    [
        ("classify", {"question": "Who?", "sentence": "Ann.", "label": 1}, 3),
        ("classify", {"headline": "The ferry has left again", "text": "At nine.", "label": 1}, 3),
        ("chat", {"question": "Who?", "context": "Ann did.", "answer": "Ann."}, 2),
        ("chat", {"prompt": "Who?", "history": [["Hi", "Yes?"]], "response": "Ann."}, 2),
        ("chat", {"system_prompt": "Be brief.", "question": "Who?", "response": "Ann."}, 2),
        ("chat", {"prompt": json.dumps([ASKED]), "completion": "Ann."}, 1),
        ("preference", {"question": "Who?", "passage": "Ann did.", "chosen": "Ann.", "rejected": "Bo."}, 2),
        ("seq2seq", {"instruction": "Shorten.", "input": "Ann did.", "output": "Ann."}, 1),
        pytest.param("chat", {"messages": [ASKED, GOOD], "label": 1}, 2, marks=pytest.mark.slow),
        ("retrieval", PAIR | {"score": 0.2}, 1),
    ],
)
def test_the_job_asks_and_each_answer_works(rows, task, record, ways, request):
    if "label" in record and task == "chat":
        request.getfixturevalue("spark")
    command = [task, rows(record), "out", "--overwrite", "--tokenizer", SMOL]
    asked = CliRunner().invoke(main, command)
    assert asked.exit_code == 2, asked.output
    answers = re.findall(r'(?:--[a-z]+-col \w+ ?)+|--where "\w+ = 1"', asked.output)
    assert len(answers) >= ways
    for answer in answers[-ways:]:
        assert (result := CliRunner().invoke(main, command + shlex.split(answer))).exit_code == 0, (
            result.output
        )


def test_columns_that_change_no_sample_raise_no_question(rows):
    extras = {"id": "a-1", "date": "2020-01-01 10:00", "author": "Ann Lee", "label_text": "it is a lost card"}
    assert len(sp.tasks.classify(rows({"text": "a", "label": 1} | extras), "out")) == 1
    record = {"prompt": "Who?", "completion": "Ann.", "label": "people", "context": ""}
    assert len(sp.tasks.chat(rows(record), "chat", tokenizer=SMOL)) == 1
    assert (
        len(sp.tasks.chat(rows({"messages": [ASKED, GOOD], "input": "Fruit?"}), "whole", tokenizer=SMOL)) == 1
    )


def test_preference_reads_the_layouts_of_chat(rows):
    def sample(record):
        return sp.tasks.preference(rows(record), "out", tokenizer=SMOL, overwrite=True).to_arrow().to_pylist()

    earlier = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes?"}]
    prompt = [*earlier, {"role": "user", "content": "Name one.\n\nFruit"}]
    expected = sample({"prompt": prompt, "chosen": [GOOD], "rejected": [BAD]})
    shared = [
        {"from": {"user": "human"}.get(m["role"], "gpt"), "value": m["content"]} for m in [*prompt, GOOD, BAD]
    ]
    assert sample({"conversations": shared[:3], "chosen": shared[3], "rejected": shared[4]}) == expected
    assert sample({"messages": prompt, "chosen": GOOD, "rejected": BAD}) == expected
    whole = {"chosen": [*prompt, GOOD], "rejected": [*prompt, BAD]}
    assert sample(whole | {"messages": whole["chosen"]}) == expected
    alpaca = {"instruction": "Name one.", "input": "Fruit", "history": [["Hi", "Yes?"]]}
    assert sample(alpaca | {"chosen": "Pear.", "rejected": "Brick."}) == expected
    served = sp.load_pipeline("out").transform({name: [value] for name, value in alpaca.items()})
    assert served["chosen_length"].tolist() == [expected[0]["prompt_length"]]


@pytest.mark.parametrize("length", [16, "auto"])
def test_each_positive_of_a_list_gives_a_sample(rows, length):
    lists = [["b", " ", "c"], [], ["b", " ", "c"]]
    path = rows(*({"query": "a", "pos": each, "neg": ["x"], "id": 7} for each in lists))
    data = sp.tasks.retrieval(path, "out", tokenizer=BERT, dedupe=True, keep_col="id", length=length)
    assert texts(data, "positive_ids") == ["b", "c"] and texts(data, "negative_ids") == ["x", "x"]
    assert data.ledger.rows_dropped == {"duplicate": 1, "empty_text": 1}
    served = sp.load_pipeline("out")
    assert served.decode(served.transform({"pos": ["b"]})["positive_ids"]) == ["b"]
    assert served.decode(served.transform({"query": ["a"]})["query_ids"]) == ["a"]


def test_passages_that_are_objects(rows):
    tea, oil = {"docid": "1", "title": "Tea", "text": "hot"}, {"docid": "2", "title": "", "text": "oil"}
    path = rows({"query": "a", "positive_passages": [tea, oil], "negative_passages": [oil]})
    data = sp.tasks.retrieval(path, "out", tokenizer=BERT, document_prefix="d ")
    assert (
        texts(data, "positive_ids") == ["d Tea hot", "d oil"] and texts(data, "negative_ids") == ["d oil"] * 2
    )
    assert texts(
        sp.tasks.retrieval(rows(PAIR | {"positive": tea}), "one", tokenizer=BERT), "positive_ids"
    ) == ["Tea hot"]


@pytest.mark.parametrize(
    "twice",
    [
        "classify a.csv out --length 4 --length=2",
        "classify a.csv out --header --no-header",
        "classify a.csv out --option password=one --option password=two",
        "inspect out --rows 1 --rows 2",
    ],
)
def test_an_option_given_twice_is_refused(file, twice):
    file("a.csv", "text,label", "a,x")
    result = CliRunner().invoke(main, twice.split())
    assert result.exit_code == 2 and "is given more than once" in result.output and "two" not in result.output


def test_a_job_without_samples_fails(file, tmp_path):
    with pytest.raises(sp.InputError, match=r"Every row was dropped \(1 as too_long\)"):
        sp.tasks.classify(file("a.csv", "text,label", "a b,x"), "out", length=1, too_long="drop")
    assert not (tmp_path / "out/manifest.json").exists()


def test_min_count_0_keeps_the_words_that_a_file_counts_0(file):
    options = {"target": file("a.de", "b"), "source_vocab": file("vocab", "a 2", "rare 0"), "min_count": 0}
    assert "rare" in sp.tasks.seq2seq(file("a.en", "a"), "out", **options).vocabularies["source_ids"].tokens
