import json

import pytest

import sparkprep as sp
from sparkprep.analysis.findings import findings
from tests.tokenizers.support import CALLS, GPT2, SMOL, ours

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
        file(f"{name}.jsonl", *map(json.dumps, records)), name, **{"tokenizer": SMOL, "length": 64} | options
    )


def learnt(data):
    text = data.vocabularies["input_ids"].text
    return [text(labels, special_tokens=True) for labels in data.to_arrow()["labels"].to_pylist()]


def said(data):
    return "\n".join(f"{each.message} {each.remedy}" for each in findings(data.manifest))


@pytest.mark.slow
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
    assert chat(file, "parts", parts, loss_on="replies").fingerprint == expected
    named = {"prompt": [MESSAGES[0], IN_PARTS], "completion": "Lima.", "earlier": MESSAGES[1:3]}
    assert chat(file, "named", named, history_col="earlier").fingerprint == expected


def test_a_prompt_that_spells_messages_is_text_once_its_column_is_named(file):
    data = chat(
        file, "text", {"prompt": json.dumps(MESSAGES[1:2]), "completion": "Lima."}, prompt_col="prompt"
    )
    assert '"role"' in data.vocabularies["input_ids"].text(data.to_arrow()["input_ids"][0].as_py())


def test_replies_in_a_prompt_carry_no_loss_by_default(file):
    record = {"prompt": MESSAGES[:4], "completion": MESSAGES[4:]}
    data = chat(file, "replies", record, loss_on="replies")
    assert learnt(data) == ["Santiago.<|im_end|>Lima.<|im_end|>"]
    data = chat(file, "last", record)
    assert learnt(data) == ["Lima.<|im_end|>"]
    assert "--loss-on" not in said(data)


def test_tool_calls_are_learnt_or_dropped_with_the_cause(file):
    call = {"name": "tide", "arguments": '{"port": "Hull"}'}
    rest = [{"role": "observation", "content": "high"}, {"role": "gpt", "content": "High."}]
    records = [
        {"messages": [MESSAGES[1], turn, *rest], "tools": '[{"name": "tide"}]'}
        for turn in (
            {"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": call}]},
            {"role": "function_call", "content": json.dumps(call)},
            {"role": "narrator", "content": "Later."},
        )
    ]
    data = chat(file, "printed", *records, chat_template=file("calls.jinja", CALLS))
    assert learnt(data) == ['<call>tide {"port": "Hull"}</call><|im_end|>High.<|im_end|>'] * 2
    assert "the role is 'narrator'" in said(data)
    assert "does not print the tools on offer in 2 conversations" in said(data)

    data = chat(file, "unprinted", *records[:2], preview=True)
    assert data.manifest.splits["train"].ledger.rows_dropped == {"template_mismatch": 2}
    assert "the template leaves out the tool call of message 2 (assistant)" in said(data)


def test_a_refused_conversation_gives_the_templates_own_message(file):
    refusing = "{{ raise_exception('No system role') if messages[0].role == 'system' }}" + CALLS
    data = chat(
        file,
        "refused",
        {"messages": MESSAGES},
        {"messages": MESSAGES[1:]},
        chat_template=file("t.jinja", refusing),
    )
    assert "No system role" in said(data)
    assert (
        data.manifest.splits["train"].profile.examples["template_error"][0][1].startswith("(No system role)")
    )


def test_a_base_model_needs_no_template_to_train_or_serve(file):
    data = chat(file, "base", {"prompt": "The sky is", "completion": " blue."}, tokenizer=GPT2)
    assert learnt(data) == [" blue.<|endoftext|>"]
    served = sp.load_pipeline("base").transform({"prompt": ["The sky is"]}, trim=True)
    assert ours(GPT2).text(served["input_ids"][0].tolist(), special_tokens=True) == "The sky is"
