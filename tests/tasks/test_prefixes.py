import pytest

import sparkprep as sp


@pytest.mark.parametrize(
    ("task", "option", "column"),
    [
        ("classify", "prefix", "input_ids"),
        ("lm", "prefix", "input_ids"),
        ("seq2seq", "source_prefix", "source_ids"),
    ],
)
def test_a_prefix_is_in_the_samples_and_serving_adds_it(file, task, option, column):
    text = "source" if task == "seq2seq" else "text"
    file("a.jsonl", f'{{"{text}": "lost card", "target": "x"}}', '{"target": "x"}')
    data = getattr(sp.tasks, task)("a.jsonl", "out", length=6, **{option: "query: "})
    (stored,) = data.to_arrow()[column].to_pylist()
    assert "query:lostcard" in "".join(data.vocabularies[column].decode(stored))
    assert data.ledger.rows_dropped == {"null_text": 1}
    assert sp.load_pipeline("out").transform({text: ["lost card"]}, generate=False)[column].tolist() == [
        stored
    ]


@pytest.mark.parametrize("too_long", ["keep-tail", "window"])
def test_cutting_that_would_lose_the_prefix_is_refused(too_long):
    with pytest.raises(sp.ParameterError, match="which --prefix needs"):
        sp.tasks.classify("missing", "out", prefix="query: ", too_long=too_long)
