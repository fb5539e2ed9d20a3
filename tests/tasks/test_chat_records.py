import json

import pytest

import sparkprep as sp
from sparkprep.report.findings import findings
from tests.tokenizers.support import SMOL, ours

pytest.importorskip("tokenizers")

TURNS = [
    ("system", "Be brief."),
    ("user", "Chile?"),
    ("assistant", "Santiago."),
    ("user", "Peru?"),
    ("assistant", "Lima."),
]
MESSAGES = [{"role": role, "content": content} for role, content in TURNS]
IN_PARTS = {"role": "user", "content": [{"type": "text", "text": "Pe"}, {"type": "text", "text": "ru?"}]}
ALPACA = {"instruction": "Peru?", "input": "", "output": "Lima.", "system": "Be brief."}


def chat(file, name, *records, **options):
    ours(SMOL)
    return sp.tasks.chat(
        file(f"{name}.jsonl", *map(json.dumps, records)), name, tokenizer=SMOL, length=64, **options
    )


def test_every_shape_gives_the_sample_of_its_messages(file, spark):
    expected = chat(file, "messages", {"messages": MESSAGES}).fingerprint
    history = {"history": [["Chile?", "Santiago."]]}
    data = chat(
        file, "alpaca", ALPACA | history, ALPACA | history, ALPACA | {"history": [["Alone"]]}, dedupe=True
    )
    assert (data.fingerprint, data.ledger.rows_dropped) == (expected, {"duplicate": 1, "broken_history": 1})
    served = sp.load_pipeline("alpaca").transform(
        {name: [value] for name, value in (ALPACA | history).items()}
    )
    assert served["input_ids"].tolist() == data.to_arrow()["input_ids"].to_pylist()
    frame = spark.createDataFrame([ALPACA | history])
    assert sp.tasks.chat(frame, "frame", tokenizer=SMOL, length=64, dedupe=True).fingerprint == expected
    parts = {"prompt": [*MESSAGES[:3], IN_PARTS], "completion": MESSAGES[4:]}
    assert chat(file, "parts", parts).fingerprint == expected
    named = {"prompt": [MESSAGES[0], IN_PARTS], "completion": "Lima.", "earlier": MESSAGES[1:3]}
    assert chat(file, "named", named, history_col="earlier").fingerprint == expected


def test_a_prompt_that_spells_messages_stays_text_with_a_warning(file):
    data = chat(file, "text", {"prompt": json.dumps(MESSAGES[1:2]), "completion": "Lima."})
    assert '"role"' in data.vocabularies["input_ids"].text(data.to_arrow()["input_ids"][0].as_py())
    assert any("spelled a list of messages" in each.fact for each in findings(data.manifest))
