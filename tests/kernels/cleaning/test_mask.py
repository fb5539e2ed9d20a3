import json
import re
from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.masking import LABEL, lines_of
from sparkprep.kernels.cleaning.mask import Mask
from tests.kernels.support import layouts, run

BODY = "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0hL3nR6"  # Keys are joined here, so that no scanner takes them for real.
PREFIXES = (
    "ghp_ github_pat_ hf_ npm_ sk- sk-ant-api03- sk-proj- sk_live_ rk_test_ xoxb- glpat- AIza ya29. dapi"
)
FOUND = {
    "secret": [
        *[prefix + BODY for prefix in PREFIXES.split()],
        *["AKIA" + BODY[:16].upper(), f"eyJ{BODY}.eyJ{BODY}.{BODY}", f"SG.{BODY}.{BODY}", "hf_" + "aB" * 17],
    ],
    "email": ["josé@example.fr", "o'neil+tag@mail.example.co.uk", "иван@пример.рф", "5551234567@example.org"],
    "phone": [
        *["+44 20 7946 0958", "+44 (0)20 7946 0958", "+14155550132", "+1.4155550132", "(+34) 912 34 56 78"],
        *["(415) 555-0132", "1-800-555-0132", "415.555.0132", "415 555 0132", "+33 1 23 45 67 89"],
        *["020 7946 0958", "01 23 45 67 89", "030/12345678", "03-1234-5678", "0800\xa0555\xa0111"],
    ],
    "ip": ["192.0.2.1", "8.8.8.8", "2001:db8::1", "fe80::a", "2001:db8:a:b:c:d:e:f"],
    "card": ["4111111111111111", "5555 5555 5555 4444", "3782-822463-10005"],
    "iban": ["GB82WEST12345698765432", "DE89 3704 0044 0532 0130 00", "be68 5390 0754 7034"],
}
KIND = {text: kind for kind, texts in FOUND.items() for text in texts}
OTHERS = [
    *["0.0.0.0", "127.0.0.1", "255.255.255.0", "10.0.0.0/8", "task-oriented-dialogue-systems-2024"],
    *["sk-learn-compatible-estimators", "sk-" + "x" * 40, "hf_hub_download_with_retries_and_backoff"],
    *["version 1.2.3.4", "v1.2.3.4", "lib==1.2.3.4", "999.1.2.3", "1.2.3.4.5", "1.000.000.000", "12:30:45"],
    *["icon@2x.png", "@someone", "react@18.2.0", "git@example.org:a/b", "std::vector", "x[2000::2]"],
    *["4155550132", "123456789012345678", "12-415-555-0132", "415-555-0132-77", "1914-1918", "02134-1234"],
    *["2024-01-02 10:30", "01-02-2024 10:30", "call on 2024-01-02", "+3.14159265358", "978-0-306-40615-7"],
    *["4111111111111112", "0.4111111111111111", "GB82WEST12345698765433", "ab:cd:ef:01:23:45:67:89"],
]
MASK = Mask(input_col="text", output_col="out")


def mask(texts, notes=None, kernel=MASK):
    return kernel.edit(pa.array(texts, pa.string()), Counter() if notes is None else notes).to_pylist()


def masked(text):
    return f"[{KIND[text].upper()}]" if text in KIND else text


@pytest.mark.parametrize("around", ["{}", "See {}.", "<{}>", "请联系{}谢谢", "a\n{}\n\nb", "{0},{0} {0}"])
def test_each_form_is_masked_wherever_it_stands(around):
    assert mask([around.format(text) for text in KIND]) == [around.format(masked(text)) for text in KIND]


def test_what_only_looks_like_personal_data_stays():
    assert mask(OTHERS) == OTHERS


def test_what_stands_around_a_match_decides_and_stays():
    cases = {
        "Phone: 4155550132, call me at 555-0132": "Phone: [PHONE], call me at [PHONE]",
        "2024 4111 1111 1111 1111 123": "2024 [CARD] 123",
        "BE68 5390 0754 7034 BANK": "[IBAN] BANK",
        "http://192.0.2.1:80/ 192.0.2.1-192.0.2.9": "http://[IP]:80/ [IP]-[IP]",
    }
    assert mask(list(cases)) == list(cases.values())


def test_no_more_labelled_lines_are_wrong_than_were():
    lines = lines_of("tuning")
    made = mask([LABEL.sub(r"\2", line) for line in lines])
    wanted = [LABEL.sub(lambda label: f"[{label[1].upper()}]", line) for line in lines]
    wrong = [number for number, line in enumerate(made) if line != wanted[number]]
    assert len(wrong) <= 11, [made[number] for number in wrong]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\\n", " ", '\\n" +\n  "'])
@pytest.mark.parametrize("kind", ["PRIVATE KEY", "RSA PRIVATE KEY", "PGP PRIVATE KEY BLOCK"])
def test_a_private_key_is_masked_whole_or_cut_off(kind, line_end):
    lines = [f"-----BEGIN {kind}-----", BODY, f"+/{BODY}", "Zm8=", f"-----END {kind}-----"]
    texts = [f"Use {line_end.join(some)}. Done" for some in (lines, lines[:3])]
    assert mask(texts) == MASK.hidden(pa.array(texts)).to_pylist() == ["Use [SECRET]. Done"] * 2
    named = f"It starts with {lines[0]} and it ends with {lines[-1]}."
    assert mask([named]) == [named]


def test_a_secret_of_aws_is_known_by_its_name():
    assert mask([f"aws_secret_access_key = {BODY}/+aB"]) == ["aws_secret_access_key = [SECRET]"]


@given(
    st.lists(st.none() | st.lists(st.sampled_from([*KIND, *OTHERS]), max_size=5), min_size=1, max_size=8),
    st.sampled_from(["\n", "; ", " and "]),
)
def test_equals_a_plain_loop_and_counts_each_kind(rows, gap):
    texts, notes = [None if row is None else gap.join(row) for row in rows], Counter()
    expected = [None if row is None else gap.join(map(masked, row)) for row in rows]
    assert mask(texts, notes) == expected
    assert notes == Counter(f"masked_{KIND[text]}" for row in rows for text in row or () if text in KIND)
    for column in list(layouts(texts, pa.string()))[1:]:
        assert run(MASK, text=column)["out"] == expected


@settings(max_examples=15)
@given(st.randoms(use_true_random=True))
def test_masking_again_changes_nothing(random):
    pieces = [*KIND, *OTHERS, "tel ", *" .-+(@:/1a" * 5]
    once = mask(["".join(random.choices(pieces, k=8)) for _ in range(200)])
    assert mask(once) == once


@pytest.mark.parametrize("kind", FOUND)
def test_a_kind_can_be_switched_off(kind):
    assert mask(FOUND[kind], kernel=Mask(input_col="text", output_col="out", **{kind: False})) == FOUND[kind]


def test_messages_stay_json_and_a_sender_is_masked():
    chat = json.dumps([{"from": "josé@example.fr", "value": "Hi\n415-555-0132"}])
    made = run(Mask(input_col="text", output_col="text", in_json=True), text=[chat])["text"]
    assert json.loads(made[0]) == [{"from": "[EMAIL]", "value": "Hi\n[PHONE]"}]


def test_hidden_takes_nulls_invalid_bytes_and_broken_json():
    cases = {
        None: None,
        b"\xff jos\xe9@example.fr": "\ufffd [EMAIL]",
        rb'{"a": "jos\u00e9@example.fr", "b": 4111111111111111}': '{"a": "[EMAIL]", "b": "[CARD]"}',
        rb'{"a": "Hi\n415-555-0132\n': r'{"a": "Hi\n[PHONE]\n',
    }
    assert MASK.hidden(pa.array(list(cases), pa.binary()).view(pa.string())).to_pylist() == list(
        cases.values()
    )


def test_a_long_near_miss_ends():
    texts = [unit * 100_000 for unit in ("a-", "a@", "1.", "1 ", "a:")]
    assert not re.search(r"\[", "".join(mask(texts)))
