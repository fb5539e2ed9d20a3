"""Every chat template that TRL ships, against transformers' text and masks.

The expected loss never comes from our method. A reply's edges are checked against TRL's `{% generation %}`
variant of the template, against what the template adds to its generation prompt, and against the stop tokens
that each model family is known to have.
"""

import json
import re
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

import pytest

from sparkprep import read_tokenizer
from sparkprep.kernels.text.chat import Chat
from tests.tokenizers.support import run

tokenizers = pytest.importorskip("tokenizers")
transformers = pytest.importorskip("transformers")
if not (TRL := find_spec("trl")):
    pytest.skip("the templates are in the trl package, which is not installed", allow_module_level=True)

from tests.tokenizers.test_plain_chats import check_same_as_jinja, odd_chats  # noqa: E402 (it needs tokenizers)

FOLDER = Path(TRL.origin).parent / "chat_templates"
NAMES = sorted(file.stem for file in FOLDER.glob("*.jinja") if not file.stem.endswith("_training"))
TOKEN = re.compile(r"<[|｜][^<>\s]+?[|｜]>|<\|\w+>|<\w+\|>|</?[a-z_]+>|\[/?[A-Z_]+\]")
# The tokens on which each family's generation ends. The first is its EOS, and the first name that fits counts.
STOPS = {
    "cohere": ["<|END_OF_TURN_TOKEN|>"],
    "deepseek": ["<｜end▁of▁sentence｜>"],
    "gemma4|diffusion_gemma": ["<eos>", "<turn|>", "<|tool_response>"],
    "gemma": ["<eos>", "<end_of_turn>"],
    "glm": ["<|endoftext|>", "<|user|>", "<|observation|>"],
    "gptoss": ["<|return|>", "<|call|>", "<|end|>"],  # A past reply has <|end|> in place of <|return|>.
    "idefics|smolvlm": ["<end_of_utterance>"],
    "inkling": ["<|content_model_end_sampling|>"],
    "laguna": ["</assistant>"],
    "llama3": ["<|eot_id|>", "<|eom_id|>"],
    "llava|mistral": ["</s>"],
    "muse": ["<|eot|>"],
    "olmo3": ["<|endoftext|>", "<|im_end|>"],
    "phi3|phi4_mini": ["<|endoftext|>", "<|end|>"],
    "lfm2|nemotron|phi4|qwen|smollm": ["<|im_end|>"],
}


def said(role, content, **keys):
    return {"role": role, "content": content, **keys}


def calling(*numbers, content="", **keys):
    functions = [{"name": "tide", "arguments": {"port": f"ARG{n}"}} for n in numbers]
    calls = [
        {"id": f"call0000{n}", "type": "function", "function": f}
        for n, f in zip(numbers, functions, strict=True)
    ]
    return said("assistant", content, tool_calls=calls, **keys)


def result(number):
    return said("tool", f"TOOL{number}", name="tide", tool_call_id=f"call0000{number}")


def thinking(number):
    return dict.fromkeys(("reasoning_content", "thinking", "reasoning"), f"WHY{number}")


ASK, AGAIN = said("user", "USER1"), said("user", "USER2")
REPLY, LAST = said("assistant", "REPLY1"), said("assistant", "REPLY2")
PORT = {"type": "object", "properties": {"port": {"type": "string", "description": "A port."}}}
TOOLS = [{"type": "function", "function": {"name": "tide", "description": "Tides.", "parameters": PORT}}]
CASES = {
    "one turn": [ASK, REPLY],
    "plain": [ASK, REPLY, AGAIN, LAST],
    "system": [said("system", "SYSTEM1"), ASK, REPLY, AGAIN, LAST],
    "reasoning": [ASK, REPLY | thinking(1), AGAIN, LAST | thinking(2)],
    "inline reasoning": [ASK, said("assistant", "<think>\nWHY1\n</think>\n\nREPLY1")],
    "call": [ASK, calling(1)],
    "tool reply": [ASK, calling(1), result(1), REPLY, AGAIN, LAST],
    "call with text": [ASK, calling(1, content="REPLY3"), result(1), REPLY],
    "call with reasoning": [ASK, calling(1, **thinking(1)), result(1), REPLY | thinking(2)],
    "parallel calls": [ASK, calling(1, 2), result(1), result(2), REPLY],
}
WORDS = re.compile(r"(?:USER|SYSTEM|TOOL|REPLY|ARG|WHY)\d")


def source(name):
    return (FOLDER / f"{name}.jinja").read_text("utf-8")


def stand_in(name, stops, folder):
    """A token for each byte, and for each control token that the template spells."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    library = tokenizers.Tokenizer(
        tokenizers.models.BPE({byte: id_ for id_, byte in enumerate(alphabet)}, [])
    )
    library.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    library.decoder = tokenizers.decoders.ByteLevel()
    tokens = {"<s>", *stops, *TOKEN.findall(source(name))}
    library.add_special_tokens(sorted(tokens - {"<think>", "</think>"}))
    library.add_tokens(["<think>", "</think>"])
    library.save(str(folder / "tokenizer.json"))
    roles = {"bos_token": "<s>", "eos_token": stops[0]}
    (folder / "tokenizer_config.json").write_text(json.dumps(roles))
    return read_tokenizer(folder, source(name)), transformers.PreTrainedTokenizerFast(
        tokenizer_object=library, **roles
    )


def with_text_arguments(messages):
    return re.sub(r'\{"port": "ARG\d"\}', lambda found: json.dumps(found[0]), json.dumps(messages))


def with_one_name(messages, name):
    """With reasoning under one of its names alone."""
    return json.dumps([{k: v for k, v in m.items() if k == name or k not in thinking(0)} for m in messages])


def spellings(messages):
    """The ways in which templates want the same messages."""
    yield messages
    yield json.loads(with_text_arguments(messages))
    yield [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]


def reference(theirs, template, messages, tools):
    """The messages as this template prints them most fully, and its text. None if it refuses them."""
    found = []
    for each in spellings(messages):
        try:
            text = theirs.apply_chat_template(each, tools, chat_template=template, tokenize=False)
        except Exception:
            continue
        if "'type': 'text'" not in text and '\\"port' not in text:
            found.append((each, text))
            if set(WORDS.findall(text)) == set(WORDS.findall(str(messages))):
                break
    return max(found, key=lambda each: len(set(WORDS.findall(each[1]))), default=None)


def spans(theirs, ids, mask):
    runs = groupby(zip(ids, mask, strict=True), lambda pair: bool(pair[1]))
    return [theirs.decode([id_ for id_, _ in pairs]) for on, pairs in runs if on]


def check_ends(name, case, learnt, stops, ledger):
    # GLM stops with the token that opens the next turn, and no turn follows the last reply.
    unstopped = [learnt[-1]] * bool(re.fullmatch("glm(?!.*_training).*", name))
    assert ledger.noted("replies_without_stop") == len(unstopped), case
    if (name, case) == ("diffusion_gemma", "call with text"):  # It moves the text, and writes no end for it.
        unstopped = ["REPLY3"]
    assert [span for span in learnt if not span.endswith(tuple(stops))] == unstopped, case


def check_against_marks(name, case, learnt, marked):
    """TRL's marks also cover line breaks, Phi's end of text, and `<think>` tags that a prompt supplies."""

    def bare(span):
        if re.match("laguna|nemotron|qwen3_5_nothink", name):
            span = span.rpartition("</think>")[2]
        return (
            (span.removesuffix("<|endoftext|>") if name.startswith("phi") else span).replace("\n", "").strip()
        )

    assert "".join(map(bare, learnt)) == "".join(map(bare, marked)), case


def stops_of(name):
    stops = next((stops for family, stops in STOPS.items() if re.match(family, name)), None)
    return stops or pytest.skip(f"the stop tokens of {name} are not listed")


def each_template():
    quick = ("cohere2", "gemma4", "glm4moe", "glm4moe_training", "gptoss", "qwen3_6", "smollm2")
    names = NAMES + sorted(file.stem for file in FOLDER.glob("glm*_training.jinja"))
    return [pytest.param(name, marks=[] if name in quick else pytest.mark.slow) for name in names]


@pytest.mark.parametrize("name", each_template())
def test_the_text_is_transformers_and_the_loss_is_the_assistants_output(name, tmp_path, record_property):
    stops = stops_of(name)
    ours, theirs = stand_in(name, stops, tmp_path)
    kernel = Chat(input_col="messages", tools_col="tools", tokenizer=ours, pad_side="none", length=1 << 16)
    template = source(name)
    for case, given in CASES.items():
        tools = TOOLS if "tool_calls" in given[1] else None
        rows = [with_text_arguments(given), *(with_one_name(given, key) for key in thinking(0))]
        rows = list(dict.fromkeys(rows))
        out, ledger = run(kernel, messages=rows, tools=[json.dumps(tools)] * len(rows))
        expected = reference(theirs, template, given, tools)
        if expected is None:
            assert ledger.rows_dropped == {"template_error": len(rows)}, case
            record_property(case, "refused")
            continue
        messages, text = expected
        lost = set(WORDS.findall(str(messages))) - set(WORDS.findall(text))
        # gpt-oss takes the text beside a call for reasoning.
        if lost - {"WHY1", "WHY2", *["REPLY3"] * (name == "gptoss")}:
            assert list(ledger.rows_dropped) in (["template_mismatch"], ["template_error"]), case
            assert not ledger.rows_kept, case
            record_property(case, "lost")
            continue
        ids, labels = out["input_ids"][0], out["labels"][0]
        assert (out["input_ids"], out["labels"]) == ([ids] * len(rows), [labels] * len(rows)), case
        assert theirs.decode(ids) == text, case

        _, ledger = run(kernel, messages=rows[:1], tools=[json.dumps(tools)])
        assert sum(ledger.noted(f"{age}_reasoning_left_out") for age in ("older", "last")) == len(lost), case
        learnt = spans(theirs, ids, [label >= 0 for label in labels])
        assert WORDS.findall("".join(learnt)) == re.findall(r"(?:REPLY|ARG|WHY)\d", text), case
        check_ends(name, case, learnt, stops, ledger)

        prompt = theirs.apply_chat_template(
            messages[:-1], tools, chat_template=template, tokenize=False, add_generation_prompt=True
        )
        if text.startswith(prompt):
            rest = text[len(prompt) :].lstrip()
            if name == "diffusion_gemma":  # After a tool's reply, it writes a header that its prompt lacks.
                rest = rest.removeprefix("<|turn>model\n")
            assert rest.startswith(learnt[-1].lstrip()), case
        if (FOLDER / f"{name}_training.jinja").exists():
            marked = theirs.apply_chat_template(
                messages, tools, chat_template=source(f"{name}_training"), return_assistant_tokens_mask=True
            )
            if marked["input_ids"] == ids:  # TRL changes the text of some.
                check_against_marks(name, case, learnt, spans(theirs, ids, marked["assistant_masks"]))


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in NAMES if not re.search(r"_v\d+$", name)])
def test_plain_rows_need_no_jinja_and_a_reply_is_continued_as_in_transformers(name, tmp_path, monkeypatch):
    ours, theirs = stand_in(name, stops_of(name), tmp_path)
    kernel = Chat(input_col="messages", tokenizer=ours, pad_side="none")
    assert check_same_as_jinja(kernel, monkeypatch, messages=odd_chats()) > 80

    started = [ASK, REPLY, AGAIN, said("assistant", "REPLY2 ")]
    messages, _ = reference(theirs, source(name), started, None)
    text = theirs.apply_chat_template(
        messages, chat_template=source(name), continue_final_message=True, tokenize=False
    )
    assert theirs.decode(run(kernel.for_generation(), messages=[started])[0]["input_ids"][0]) == text
