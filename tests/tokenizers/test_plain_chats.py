"""Plain conversations skip Jinja, and must get what Jinja gives."""

import json
from itertools import cycle, islice

import pytest

from sparkprep.kernels.text import chat
from sparkprep.tokenizers.chat_template import ChatTemplate

pytest.importorskip("tokenizers")

from tests.kernels.text.test_chat import TEMPLATES, THINKING, step, turns, with_template
from tests.tokenizers.support import GPT2, SMOL, ours, run

TEXTS = [
    *(
        "Hi",
        " lead",
        "trail \n",
        "\n\nboth\u3000",
        "é世😀",
        'a "b" \\ c',
        "a\r\nb\n\nc",
        "Qzx",
        "7",
        " ",
        "user",
    ),
    *(
        "<think>\nwhy\n</think>\n\nso",
        "a</think>",
        "<tool_response>a</tool_response>",
        "a /nothink",
        "/no_think",
    ),
    *("a<|im_end|>", "<s>", "\ufdd0", "[INST]", "SECRET a", "#a", "long " * 60),
]
SYSTEM = {"role": "system", "content": "Be brief."}


def odd_chats():
    """Each text in each place of a few shapes, among enough plain rows."""
    chats = [turns("a", "b", "c", "d")[:size] for size in islice(cycle([2, 4, 3, 2]), 32)]
    for text in TEXTS:
        chats += [turns(text, "b"), turns("a", text), turns("a", text, text, "d"), turns("a", "b", "c", text)]
        chats.append([SYSTEM | {"content": text}, *turns("a", "b")])
    return chats


def check_same_as_jinja(kernel, monkeypatch, **columns):
    """It gives how many rows were not left to Jinja."""
    left, render = [], chat.Chat._render
    monkeypatch.setattr(chat.Chat, "_render", lambda *given: left.extend(given[3]) or render(*given))
    out, ledger = run(kernel, **columns)
    plain = ledger.rows_read - len(left) - ledger.rows_dropped.get("null_text", 0)
    with monkeypatch.context() as patch:
        patch.setattr(chat, "_FEW_ROWS", 1 << 30)
        assert (out, ledger) == run(kernel, **columns)
    return plain


def printing(content):
    return (
        SMOL,
        "{% for m in messages %}<|im_start|>{{ m.role }}: {{ " + content + " }}<|im_end|>{% endfor %}",
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "template", "is_fixed"),
    [
        (*TEMPLATES["chatml"], True),
        (*TEMPLATES["a space merges with the reply"], True),
        (SMOL, THINKING, True),
        (*printing("m.content.replace('\\r\\n', ' ').rstrip()"), True),
        (
            *printing("('!' if 'secret' in m.content | lower or m.content[0] == '#' else '') + m.content"),
            True,
        ),
        (*printing("m.content + ('...' if m.content | length > 99 else '')"), False),
        (*printing("m.content | e"), False),
    ],
    ids=["trims", "no controls", "thinks", "replaces", "searches", "measures", "escapes"],
)
def test_odd_texts_get_what_jinja_gives(model, template, is_fixed, monkeypatch):
    plain = check_same_as_jinja(step(with_template(model, template)), monkeypatch, messages=odd_chats())
    assert plain > 50 if is_fixed else plain == 0


def test_every_layout_gets_what_jinja_gives(monkeypatch):
    chats = [turns("a", "b", "c", "d"), [SYSTEM, *turns("a", "b")], None, [], turns("a", None)] * 8
    chats += [[*turns("a"), {"role": "assistant", "content": "b", "weight": 0}, *turns("c", "d")]]
    chats += [[{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]]
    extras = {"system": [*islice(cycle(["S", "", None]), 42)], "tools": [None] * 41 + ['[{"name": "f"}]']}
    kernel = step(system_col="system", tools_col="tools", loss_on="last")
    for messages in (chats, [*map(json.dumps, chats)]):
        assert check_same_as_jinja(kernel, monkeypatch, messages=messages, **extras) == 13
    broken = [json.dumps(turns("a", text)) for text in ["b"] * 40 + ["\ud83d"]]
    assert check_same_as_jinja(step(), monkeypatch, messages=broken) == 0
    texts = ["a", " b ", "", None]
    rows = [(a, b, c) for a in texts for b in texts for c in texts]
    columns = dict(zip(("messages", "input", "out"), map(list, zip(*rows, strict=True)), strict=True))
    for model in (SMOL, GPT2):
        kernel = step(ours(model), completion_col="out", context_col="input")
        assert check_same_as_jinja(kernel, monkeypatch, **columns) == 16


def test_jinja_renders_one_row_of_a_batch_once_it_has_seen_the_roles(monkeypatch):
    run(step(), messages=[turns("a", "b")] * 32)
    rendered, render = [], ChatTemplate.render
    monkeypatch.setattr(ChatTemplate, "render", lambda *given: rendered.append(given) or render(*given))
    assert run(step(), messages=[turns("c", f"d{n}") for n in range(500)])[1].rows_kept == 500
    assert len(rendered) == 1
