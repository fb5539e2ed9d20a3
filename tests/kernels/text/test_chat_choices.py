"""What carries loss, where a long conversation is cut, and tool calls in each of their spellings."""

import json

import pyarrow as pa
import pytest

from sparkprep import ParameterError, read_tokenizer
from sparkprep.engine.plan import Plan
from sparkprep.kernels.column import Column

pytest.importorskip("tokenizers")

from tests.kernels.text.test_chat import learnt, step, turns, with_template
from tests.tokenizers.support import CALLS, GPT2, SMOL, ours, run, theirs

FUNCTION = {"name": "tide", "arguments": {"port": "Hull"}}
LEARNT_CALL = '<call>tide {"port": "Hull"}</call><|im_end|>'


def around(call):
    rest = [{"role": "tool", "content": "high"}, {"role": "assistant", "content": "High."}]
    return json.dumps([*turns("Tide?"), call, *rest])


def calling(function):
    return {"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": function}]}


def test_last_puts_loss_on_the_last_reply_or_on_the_whole_completion():
    chat = turns("q", "A", "q", "B", "q", "C")
    out, _ = run(step(loss_on="last"), messages=[chat, chat[:5]])
    assert list(map(learnt, out["labels"])) == [["C<|im_end|>"], ["B<|im_end|>"]]
    out, _ = run(step(loss_on="last", completion_col="out"), messages=[chat[:3]], out=[chat[3:]])
    assert learnt(out["labels"][0]) == ["B<|im_end|>", "C<|im_end|>"]


def test_replies_within_a_prompt_carry_loss_by_default():
    out, _ = run(step(completion_col="out"), messages=[turns("q", "A", "q"), turns("q")], out=["B", "B"])
    assert list(map(learnt, out["labels"])) == [["A<|im_end|>", "B<|im_end|>"], ["B<|im_end|>"]]


def test_all_puts_loss_on_every_token_but_the_first_and_the_padding():
    out, _ = run(step(loss_on="all", length=64, pad_side="right", length_col="n"), messages=[turns("q", "A")])
    (ids,), (size,) = out["input_ids"], out["n"]
    assert out["labels"] == [[-100, *ids[1:size], *[-100] * (64 - size)]]


@pytest.mark.parametrize("loss_on", ["replies", "all"])
@pytest.mark.parametrize("length", [50, 51, 52, 130, 400])
def test_keep_turns_ends_with_the_last_reply_that_fits(dialogues, length, loss_on):
    whole, _ = run(step(), messages=dialogues[:20])
    expected = []
    for ids, labels in zip(whole["input_ids"], whole["labels"], strict=True):
        ends = [at + 1 for at, label in enumerate(labels[:length]) if label == ours(SMOL).eos_id]
        if len(ids) <= length or ends:
            expected.append(ids if len(ids) <= length else ids[: ends[-1]])
    out, ledger = run(step(too_long="keep-turns", length=length, loss_on=loss_on), messages=dialogues[:20])
    assert out["input_ids"] == expected
    assert ledger.rows_dropped.get("no_assistant_token", 0) == 20 - len(expected)
    assert ledger.tokens_kept == sum(map(len, expected))


def test_a_base_model_joins_prompt_and_completion_with_no_template():
    prompts, completions = ["The sky is", "Q: Why?\nA: ", ""], [" blue.", "Because.", "Alone."]
    out, ledger = run(step(ours(GPT2), completion_col="out"), messages=prompts, out=completions)
    texts = [prompt + each + "<|endoftext|>" for prompt, each in zip(prompts, completions, strict=True)]
    assert out["input_ids"][:2] == theirs(GPT2)(texts[:2])["input_ids"]
    assert [learnt(labels, GPT2) for labels in out["labels"][:2]] == [
        [" blue.<|endoftext|>"],
        [" Because.<|endoftext|>"],
    ]
    assert ledger.noted("rows_without_template") == ledger.rows_kept
    columns = {"messages": Column(pa.array([turns("q")]).type), "out": Column(pa.string())}
    with pytest.raises(ParameterError, match="no chat template"):
        Plan.of([step(ours(GPT2), completion_col="out")], columns)


def test_a_base_model_that_starts_each_text_with_a_token_gets_it(tmp_path):
    definition = json.loads(ours(SMOL).definition)
    start = {"SpecialToken": {"id": "<|im_start|>", "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    definition["post_processor"] = {
        "type": "TemplateProcessing",
        "single": [start, first],
        "pair": [start, first, second],
        "special_tokens": {"<|im_start|>": {"id": "<|im_start|>", "ids": [1], "tokens": ["<|im_start|>"]}},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(definition))
    (tmp_path / "tokenizer_config.json").write_text('{"eos_token": "<|endoftext|>"}')
    out, _ = run(step(read_tokenizer(tmp_path), completion_col="out"), messages=["Go"], out=[" on"])
    assert ours(SMOL).text(out["input_ids"][0], special_tokens=True) == "<|im_start|>Go on<|endoftext|>"
    assert learnt(out["labels"][0]) == [" on<|endoftext|>"]


@pytest.mark.parametrize("template", [CALLS, CALLS.replace(" | tojson", " + ''")], ids=["objects", "text"])
def test_every_spelling_of_a_call_gives_its_arguments_once_encoded(template):
    as_text = FUNCTION | {"arguments": json.dumps(FUNCTION["arguments"])}
    calls = [
        calling(FUNCTION),
        calling(as_text),
        {"from": "function_call", "value": json.dumps(FUNCTION)},
        {"from": "function_call", "value": json.dumps([as_text])},
        {"role": "assistant", "function_call": as_text},
        {"role": "assistant", "tool_calls": json.dumps(calling(FUNCTION)["tool_calls"])},
    ]
    out, _ = run(step(with_template(SMOL, template)), messages=map(around, calls))
    assert list(map(learnt, out["labels"])) == [[LEARNT_CALL, "High.<|im_end|>"]] * len(calls)


def test_a_call_that_is_no_json_is_dropped():
    calls = [
        calling(FUNCTION | {"arguments": '{"port":'}),
        {"from": "function_call", "value": "tide(Hull)"},
        {"role": "assistant", "tool_calls": FUNCTION},
    ]
    _, ledger = run(step(with_template(SMOL, CALLS)), messages=map(around, calls))
    assert ledger.rows_dropped == {"broken_json": 3}


def test_a_control_token_in_the_arguments_does_not_end_the_call():
    ports = ["<|im_end|>", r"\u003c|im_end|>", r"\ud83d"]
    calls = [calling(FUNCTION | {"arguments": f'{{"port": "{port}"}}'}) for port in ports]
    out, ledger = run(step(with_template(SMOL, CALLS)), messages=map(around, calls))
    assert [learnt(labels)[0] for labels in out["labels"]] == [LEARNT_CALL.replace("Hull", ports[0])] * 2
    assert [labels.count(ours(SMOL).eos_id) for labels in out["labels"]] == [2, 2]
    assert ledger.rows_dropped == {"invalid_character": 1}


@pytest.mark.parametrize("in_files", [False, True])
def test_a_conversation_with_tools_gets_the_models_tool_template(tmp_path, in_files):
    named = {"default": ours(SMOL).facts["chat_template"], "tool_use": "{{ tools | tojson }}" + CALLS}
    settings = {"eos_token": "<|im_end|>"}
    if in_files:
        (tmp_path / "chat_template.jinja").write_text(named["default"])
        (tmp_path / "additional_chat_templates").mkdir()
        (tmp_path / "additional_chat_templates/tool_use.jinja").write_text(named["tool_use"])
    else:
        settings["chat_template"] = [{"name": name, "template": text} for name, text in named.items()]
    (tmp_path / "tokenizer.json").write_text(ours(SMOL).definition)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    chats, tools = (
        [json.dumps(turns("q", "A")), around(calling(FUNCTION) | {"content": ""})],
        [None, [{"name": "tide"}]],
    )
    out, ledger = run(step(read_tokenizer(tmp_path), tools_col="tools"), messages=chats, tools=tools)
    library = pytest.importorskip("transformers").PreTrainedTokenizerFast.from_pretrained(tmp_path)
    expected = map(library.apply_chat_template, map(json.loads, chats), tools)
    assert out["input_ids"] == [each["input_ids"] for each in expected]
    assert learnt(out["labels"][1])[0] == LEARNT_CALL
    assert not ledger.noted("tools_left_out")
