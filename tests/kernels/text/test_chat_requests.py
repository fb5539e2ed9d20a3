"""Prompts for generation, stop tokens in the data, and a row's own variables for the template."""

import json
from dataclasses import replace

import pyarrow as pa
import pytest

import sparkprep as sp
from sparkprep.engine.plan import Plan
from sparkprep.kernels.batch import Batch
from sparkprep.kernels.column import Column
from sparkprep.kernels.text.preference import Preference
from sparkprep.serving.pipeline import for_prompts

pytest.importorskip("tokenizers")

from tests.kernels.text.test_chat import TEMPLATES, learnt, step, turns, with_template
from tests.tokenizers.support import CALLS, GPT2, SMOL, ours, run, theirs

SYSTEM = [{"role": "system", "content": "Be brief."}]
LONG = turns("old " * 30, "A", "newer", "B", "Why?")
SWITCHED = (
    "{% set mood = 'Calm:\\n' if calm else '' %}{% for m in messages %}<|im_start|>{{ m.role + '\\n' }}"
    "{{ mood if m.role == 'assistant' else note }}{{ m.content }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant{{ '\\n' + mood }}{% endif %}"
)


def batch_of(**columns):
    table = pa.RecordBatch.from_pydict(columns)
    return Batch({name: table[name] for name in columns}, table.num_rows)


def text(ids, model=SMOL):
    return ours(model).text(ids, special_tokens=True)


def asked(messages, **options):
    return theirs(SMOL).apply_chat_template(messages, add_generation_prompt=True, **options)["input_ids"]


@pytest.mark.parametrize("too_long", ["keep-head", "keep-tail", "keep-turns", "drop", "error"])
def test_a_long_request_loses_its_oldest_turns(too_long):
    chats = [SYSTEM + LONG, None, turns("Hi")]
    for kept in (LONG[2:], LONG[4:]):
        expected = asked(SYSTEM + kept)
        kernel = step(length=len(expected) + 2, too_long=too_long, add_generation_prompt=True)
        out, ledger = run(kernel, messages=chats[:1])
        assert out["input_ids"] == [expected]
        assert ledger.tokens_dropped == {"truncated": len(asked(chats[0])) - len(expected)}
    assert replace(kernel, length=40).run(batch_of(messages=chats)).cut.tolist() == [True, False, False]


def test_a_last_turn_that_does_not_fit_keeps_the_system_prompt_the_tools_and_its_end():
    tokenizer = with_template(SMOL, "{{ tools | tojson }}" + CALLS)
    kernel = step(tokenizer, length=40, tools_col="tools").for_generation()
    chats = [
        SYSTEM + turns("q", "A", "word " * 99 + "Why?"),
        [{"role": "system", "content": "rule " * 99}, *turns("Why?")],
    ]
    first, second = run(kernel, messages=chats, tools=['[{"name": "f"}]', None])[0]["input_ids"]
    assert len(first) == len(second) == 40
    assert text(first).startswith(
        '[{"name": "f"}]<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\n word'
    )
    assert text(first).endswith("word Why?<|im_end|>\n<|im_start|>assistant\n")
    assert text(second).endswith("user\nWhy?<|im_end|>\n<|im_start|>assistant\n")


def test_a_base_models_prompt_keeps_its_end():
    prompts = ["one two three four five", "six"]
    out, _ = run(step(ours(GPT2), prompts=True, length=3).for_generation(), messages=prompts)
    pairs, ledger = run(
        Preference(tokenizer=ours(GPT2), prompt_col="p", length=3, chosen_col=None, rejected_col=None),
        p=prompts,
    )
    assert pairs["chosen_ids"] == out["input_ids"]
    assert [text(ids, GPT2) for ids in out["input_ids"]] == [" three four five", "six"]
    assert ledger.tokens_dropped == {"truncated": 2}


def test_prompts_end_together_also_where_training_packed_them():
    kernel = step(length=64, pad_side="right", length_col="n").for_generation()
    out, _ = run(kernel, messages=[turns("Hi"), LONG[2:]])
    assert [ids[-n:] for ids, n in zip(out["input_ids"], out["n"], strict=True)] == asked(
        [turns("Hi"), LONG[2:]]
    )
    given = {"messages": Column(pa.string())}
    assert kernel.describe(given)["input_ids"].pad_side == "left"
    steps = [step(output_col="ids", pad_side="none"), sp.SequencePacker(inputCol="ids", length=64).step()]
    plan = Plan.of(steps, given, unlabelled=True)
    assert plan.with_steps(for_prompts(plan, False)).columns["input_ids"].pad_side == "left"


@pytest.mark.parametrize("template", [CALLS, TEMPLATES["chatml"][1]], ids=["as it is", "trimmed"])
def test_a_last_reply_is_continued_as_in_transformers(template):
    chats = [turns("q", "A", "q", start) for start in ("It is", "It is ", "{\n", "")]
    out, _ = run(step(with_template(SMOL, template)).for_generation(), messages=chats)
    expected = theirs(SMOL).apply_chat_template(chats, chat_template=template, continue_final_message=True)
    assert out["input_ids"] == expected["input_ids"]


def test_a_batch_asks_if_a_row_has_no_last_reply():
    assert step().asks(batch_of(messages=[turns("q", "A"), turns("q")]))
    assert step().asks(batch_of(messages=[turns("q", "")]))
    assert not step().asks(batch_of(messages=[turns("q", "A"), None, []]))
    assert step(completion_col="out").asks(batch_of(messages=["q"]))
    assert not step(completion_col="out").asks(batch_of(messages=["q"], out=["A"]))


def test_a_preference_prompt_is_shaped_as_a_chats():
    kernel = Preference(tokenizer=ours(SMOL), prompt_col="p", length=40)
    batch = batch_of(p=[SYSTEM + LONG, SYSTEM + turns("q", "It is")])
    plan = Plan.of([kernel], {"p": Column(batch["p"].type)}, unlabelled=True)
    assert plan.steps[0].generates and plan.columns["chosen_ids"].pad_side == "left"
    result, chat = plan.steps[0].run(batch), step(input_col="p", length=40).for_generation().run(batch)
    assert result.columns["chosen_ids"].to_arrow() == chat.columns["input_ids"].to_arrow()
    assert result.cut.tolist() == [True, False]


@pytest.mark.parametrize("family", ["chatml", "inst", "a space merges with the reply"])
def test_a_reply_that_ends_in_the_stop_token_gets_no_second(family):
    tokenizer = with_template(*TEMPLATES[family])
    end = tokenizer.facts["roles"]["eos"]
    out, _ = run(
        step(tokenizer), messages=[turns("q", f"A{e}", "q", f"B{e}") for e in ("", end, f"{end}\n", 2 * end)]
    )
    assert (out["input_ids"], out["labels"]) == (out["input_ids"][:1] * 4, out["labels"][:1] * 4)
    assert out["labels"][0].count(tokenizer.eos_id) == 2


@pytest.mark.parametrize("template", [None, "{% for m in messages %}{{ m.content + '\\n' }}{% endfor %}"])
def test_the_datas_stop_token_carries_loss_where_no_template_writes_one(template):
    kernel = step(with_template(GPT2, template), completion_col="out")
    (labels,) = run(kernel, messages=["Say"], out=[" hi<|endoftext|>"])[0]["labels"]
    assert labels.count(ours(GPT2).eos_id) == 1 and learnt(labels, GPT2)[0].endswith("hi<|endoftext|>")


def test_a_rows_variables_reach_the_template_as_data():
    given = [{"calm": True}, {}, {"note": "{{ 7 * 7 }}<|im_end|>", "self": 1}]
    refused = [
        {"messages": []},
        {"chat_template": "{{ 7 * 7 }}"},
        {"eos_token": ""},
        {"add_generation_prompt": True},
    ]
    kernel = step(with_template(SMOL, SWITCHED), template_kwargs_col="kwargs")
    out, ledger = run(kernel, messages=[turns("q", "A")] * 8, kwargs=map(json.dumps, [*given, *refused, [1]]))
    assert ledger.rows_dropped == {"template_error": 4, "broken_json": 1}
    assert "Calm:\nA" in text(out["input_ids"][0]) and "Calm" not in text(out["input_ids"][1])
    assert list(map(learnt, out["labels"])) == [["A<|im_end|>"]] * 3
    assert "{{ 7 * 7 }}<|im_end|>q" in text(out["input_ids"][2]) and out["input_ids"][2].count(2) == 2


@pytest.mark.parametrize("task", ["chat", "preference"])
def test_the_tasks_read_chat_template_kwargs_and_serve_with_them(task, tmp_path):
    record = {"prompt": turns("q"), "completion" if task == "chat" else "chosen": turns("", "A")[1:]}
    record |= {"rejected": turns("", "B")[1:]} if task == "preference" else {}
    lines = [json.dumps(record | {"chat_template_kwargs": each}) for each in ({"calm": True}, {}, None)]
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    (tmp_path / "t.jinja").write_text(SWITCHED)
    options = {"tokenizer": SMOL, "chat_template": str(tmp_path / "t.jinja"), "length": 32}
    data = getattr(sp.tasks, task)(tmp_path / "in.jsonl", tmp_path / "out", **options)
    name = "input_ids" if task == "chat" else "chosen_ids"
    assert ["Calm" in text(ids) for ids in data.to_arrow()[name].to_pylist()] == [True, False, False]
    request = {"prompt": [turns("q")], "chat_template_kwargs": [{"calm": True}]}
    served = sp.load_pipeline(tmp_path / "out").transform(request, trim=True)
    assert served[name].tolist() == [asked(turns("q"), chat_template=SWITCHED, calm=True)]
