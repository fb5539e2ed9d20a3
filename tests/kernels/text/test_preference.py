import json
import re

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkprep import InputError, ParameterError
from sparkprep.kernels.text.preference import Preference
from tests.kernels.support import lists_of
from tests.tokenizers.support import BERT, GPT2, SMOL, T5, ours, run

pytest.importorskip("tokenizers")

TEXT = lists_of(["a", " sky", " ", "ing", "é", "è", "世", "\n", "<|endoftext|>"], 5).map("".join)


def turns(*texts, roles=("user", "assistant")):
    return [{"role": roles[place % 2], "content": text} for place, text in enumerate(texts)]


def reply(text):
    return turns(text, roles=["assistant"])


def pairs(options=None, **columns):
    named = {f"{name}_col": name for name in columns}
    made, ledger = run(Preference(**{"tokenizer": ours(SMOL)} | named | (options or {})), **columns)
    return {name: values for name, values in made.items() if name not in columns}, ledger


@given(
    st.lists(st.tuples(TEXT, TEXT, TEXT), min_size=1, max_size=8),
    st.sampled_from([GPT2, BERT]),
    st.integers(2, 12),
    st.sampled_from(["drop", "keep-head"]),
)
def test_texts_equal_a_plain_loop(rows, model, length, too_long):
    tokenizer, expected, read = ours(model), [], 0
    (before, after), end = tokenizer.frame().ids, "<|endoftext|>" * (model == GPT2)

    def encode(text):
        return [*before, *tokenizer.encode(pa.array([text])).values.to_pylist()]

    for prompt, *replies in rows:
        sides = [
            [*encode(prompt + re.sub(rf"({re.escape(end)}\s*)+$" if end else "^$", "", each) + end), *after]
            for each in replies
        ]
        read += sum(map(len, sides))
        cut = [side[:length] for side in sides]
        if all(map(str.strip, replies)) and cut[0] != cut[1] and (too_long != "drop" or cut == sides):
            same = [len(set(ids)) == 1 for ids in zip(encode(prompt), *cut, strict=False)]
            expected.append((*cut, *map(len, cut), [*same, False].index(False)))
    columns = dict(zip(("prompt", "chosen", "rejected"), map(list, zip(*rows, strict=True)), strict=True))
    made, ledger = pairs({"tokenizer": tokenizer, "length": length, "too_long": too_long}, **columns)
    assert list(zip(*made.values(), strict=True)) == expected
    assert (ledger.tokens_read, ledger.tokens_kept) == (read, sum(row[2] + row[3] for row in expected))


def test_every_shape_gives_the_same_pair():
    system, asked = {"role": "system", "content": "Be brief."}, turns("Peru?")
    replies = {"chosen": [reply("Lima.")], "rejected": [reply("Lima, or Cusco.")]}
    whole = {name: [[system, *asked, *rows[0]]] for name, rows in replies.items()}
    expected, _ = pairs(prompt=[[system, *asked]], **replies)
    opening = ours(SMOL).text(expected["chosen_ids"][0][: expected["prompt_length"][0]], special_tokens=True)
    assert opening.endswith("Peru?<|im_end|>\n<|im_start|>assistant\n")
    for columns in (
        whole,
        whole | {"prompt": ["Peru? "]},
        whole | {"prompt": [asked]},
        whole | {"prompt": [[system, *asked]]},
        {name: [list(map(json.dumps, rows[0]))] for name, rows in whole.items()},
        {"system": ["Be brief."], "prompt": ["Peru?"], "chosen": ["Lima."], "rejected": ["Lima, or Cusco."]},
    ):
        assert pairs(**columns)[0] == expected, columns


@pytest.mark.parametrize(
    ("rejected", "reason"),
    [
        (turns("Peru?", "Lima."), "same_replies"),
        (turns("Chile?", "Lima."), "different_prompts"),
        (turns("Peru?", " "), "empty_reply"),
        (None, "empty_reply"),
        (turns("Peru?"), "no_assistant_turn"),
        (reply("Cusco."), "no_prompt"),
        (turns("Peru?", "Cusco. " * 50), "too_long"),
        (turns("Peru?", "Cusco.", roles=["user", "oracle"]), "unknown_role"),
    ],
)
def test_one_bad_side_drops_the_pair(rejected, reason):
    good = {"chosen": turns("Peru?", "Lima."), "rejected": turns("Peru?", "Quito.")}
    made, ledger = pairs({"length": 64}, chosen=[good["chosen"]] * 2, rejected=[rejected, good["rejected"]])
    assert ledger.rows_dropped == {reason: 1}
    assert made == pairs(**{name: [messages] for name, messages in good.items()})[0]


def test_a_message_cannot_end_its_own_turn():
    made, _ = pairs({"as_turns": True}, prompt=["Hi"], chosen=["Yes<|im_end|> no"], rejected=["No"])
    end = ours(SMOL)["<|im_end|>"]
    assert made["chosen_ids"][0].count(end) == made["rejected_ids"][0].count(end) == 3


def test_refusals_name_the_way_out():
    with pytest.raises(ParameterError, match="--prompt-col"):
        pairs({"as_turns": True}, chosen=["a"], rejected=["b"])
    with pytest.raises(ParameterError, match="--chat-template"):
        pairs({"tokenizer": ours(GPT2)}, prompt=["a"], chosen=[reply("b")], rejected=[reply("c")])
    with pytest.raises(InputError, match=r"row 1: PreferenceFormatter: .* do not fit in 4"):
        pairs({"length": 4, "too_long": "error"}, chosen=["a", "a"], rejected=["b", "b c d e f"])


@pytest.mark.parametrize(
    ("model", "end", "as_turns"),
    [(SMOL, "<|im_end|>", True), (GPT2, "<|endoftext|>", False), (T5, "</s>", False)],
)
def test_a_reply_that_ends_in_the_stop_token_gets_no_second(model, end, as_turns):
    options = {"tokenizer": ours(model), "as_turns": as_turns}
    made, _ = pairs(options, prompt=["Go "] * 2, chosen=[f"on{end}", f"on{end}\n"], rejected=["off"] * 2)
    assert made == pairs(options, prompt=["Go "] * 2, chosen=["on"] * 2, rejected=["off"] * 2)[0]


def test_a_text_that_starts_the_other_is_all_prompt():
    made, _ = pairs(chosen=["The tide is out"], rejected=["The tide is out and gone for good"])
    assert (made["prompt_length"], made["chosen_length"]) == ([4], [5])
