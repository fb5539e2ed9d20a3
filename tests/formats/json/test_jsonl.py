import json
import pickle
from random import Random

import pyarrow as pa
import pytest

from sparkprep.errors import InputError
from sparkprep.formats.json_types import JsonShape
from sparkprep.formats.jsonl import JsonLines, JsonSurvey, Tfjs
from tests.formats.text_support import parse, random_cuts, save, use_blocks_of, values


@pytest.fixture
def read_late(tmp_path):
    """Reads `late` with the columns that `head` gives, as for rows far down a file."""

    def read(head, late, declared=None, **options):
        parser = JsonLines.of([save(tmp_path / "head.jsonl", head)], declared)
        return values(parse(parser, save(tmp_path / "a.jsonl", late), **options))

    return read


def random_chat(random):
    def text():
        return "".join(random.choices(['"', "\\", "{", "]", "[", ",", "\n", "é", "😀", "\u2028", "a"], k=5))

    turns = [{"role": text(), "content": text()} for _ in range(random.choice([1, 2, 60]))]
    return {"id": random.randint(0, 9), "messages": turns, "day": "2024-01-01"}


def test_lines_an_array_and_indented_objects_give_the_same_rows_under_any_cuts(tmp_path, monkeypatch):
    random = Random(0)
    for _ in range(100):
        chats = [random_chat(random) for _ in range(random.randint(1, 5))]
        ascii_ = random.random() < 0.5
        text = random.choice([
            "\r\n \r\n".join(json.dumps(chat, ensure_ascii=ascii_) for chat in chats),
            json.dumps(chats, ensure_ascii=ascii_, indent=random.choice([None, 2]), separators=(",", ":")),
            "\n".join(json.dumps(chat, ensure_ascii=ascii_, indent=1) for chat in chats),
        ])  # fmt: skip
        file = save(tmp_path / "a.json", text)
        use_blocks_of(monkeypatch, 1 << 20)
        parser = JsonLines.of([file])
        whole = parse(parser, file)
        assert values(whole) == [tuple(chat.values()) for chat in chats]
        assert {text.encode()[row["_offset"]] for row in whole} == {ord("{")}
        use_blocks_of(monkeypatch, random.choice([50, 300]))
        assert parse(parser, file, random_cuts(random, file)) == whole


def test_a_damaged_line_is_judged_alike_whatever_its_neighbours(tmp_path, monkeypatch):
    random = Random(1)
    parser = JsonLines.of([save(tmp_path / "head.jsonl", '{"a": "x", "b": [1], "c": {"d": 0.5}}')])
    good = b'{"a": "x y", "b": [1, 2], "c": {"d": 1.5}}'
    noise = [
        b"",
        b"{",
        b"}",
        b"[",
        b'"',
        b",",
        b"\\",
        b"\n",
        b"\xff",
        b"\\udc00",
        b"null",
        b"1e999",
        b"\0",
        b"\t",
        good,
    ]
    for _ in range(500):
        at = random.randrange(len(good) + 1)
        damaged = good[:at] + random.choice(noise) + good[at + random.randint(0, 3) :]
        together = values(parse(parser, save(tmp_path / "a.jsonl", good + b"\n" + damaged), skip=True))
        # A broken line beside it forces the parser that takes one line at a time.
        apart = values(parse(parser, save(tmp_path / "a.jsonl", good + b"\n" + damaged + b"\n?"), skip=True))
        assert together == apart[:-1]


def test_a_label_spelled_as_1_and_1_point_0_and_a_string_is_one_label(read_late):
    mixed = '{"label": 1}\n{"label": 1.0}\n{"label": "1"}\n'
    assert read_late(mixed, mixed) == [("1",)] * 3
    assert read_late('{"label": 0}', mixed) == [(1,)] * 3
    assert read_late('{"label": null}', mixed) == [("1",)] * 3


def test_an_integer_past_64_bits_keeps_its_digits(read_late):
    assert read_late(f'{{"id": {2**70}}}', f'{{"id": {2**70 + 1}}}') == [(str(2**70 + 1),)]


@pytest.mark.parametrize(
    ("line", "reason", "message"),
    [
        ('{"n": 1.5}', "wrong_type", "'n' holds 1.5 where the other rows hold int64"),
        ('{"n": "007"}', "wrong_type", "'n' holds"),
        ('{"text": ["a"]}', "wrong_type", "'text' holds"),
        ('{"text": "cut', "broken_json", "not valid JSON"),
        ('{"n": 1} {"n": 2}', "broken_json", "not valid JSON"),
        ("[1]", "broken_json", "not a JSON object"),
        ('{"text": "\\ud83d"}', "invalid_utf8", "'text' holds half of a surrogate pair"),
        pytest.param(
            '{"n":' + "[" * 200_000 + "]" * 200_000 + "}", "json_too_deep", ".* limit of 50", id="deep"
        ),
    ],
)
def test_a_line_that_does_not_fit_is_located_or_skipped(read_late, line, reason, message):
    head, late = '{"text": "a", "n": 1, "turns": [{"role": "b"}]}', f'{{"text": "a"}}\n\n{line}\n{{"n": 2}}'
    assert read_late(head, late, skip=True) == [("a", None, None), reason, (None, 2, None)]
    with pytest.raises(InputError, match=f"a.jsonl, line 3: {message}"):
        read_late(head, late)


def test_columns_that_are_not_wanted_cannot_fail(read_late):
    assert read_late('{"text": "a", "n": 1}', '{"text": "b", "n": [], "late": 1}', names=["text"]) == [("b",)]


def test_a_declared_column_takes_a_late_key_and_any_value(read_late):
    rows = read_late('{"n": 1}', '{"n": 1.5, "late": {"a": [1]}}', {"n": pa.float64(), "late": pa.string()})
    assert rows == [(1.5, '{"a": [1]}')]


def test_an_array_that_is_cut_off_is_an_error_even_when_skipping(read_late):
    with pytest.raises(InputError, match="line 3: the JSON is cut off"):
        read_late('{"a": 1}', '[\n{"a": 1},\n{"a": ', skip=True)


def test_a_file_that_is_not_json_says_so(tmp_path):
    with pytest.raises(InputError, match=r"line 1: not valid JSON.*--format"):
        JsonLines.of([save(tmp_path / "a.jsonl", "text,label\na,b\n")])


def test_tfjs_lines_give_tokens_tags_and_the_intent(tmp_path):
    lines = [
        [[{"token": "in", "tag": "TOK"}, {"token": "Oslo", "tag": "LOC"}], "Go"],
        [[{"tag": "A"}], "x"],
        [[], 1],
    ]
    expected = [(["in", "Oslo"], ["TOK", "LOC"], "Go"), "broken_json", ([], [], "1")]
    for text in ("\n".join(map(json.dumps, lines)), json.dumps(lines, indent=2)):
        assert values(parse(Tfjs(), save(tmp_path / "a.ndjson", text), skip=True)) == expected


def test_a_value_in_an_array_that_is_no_object_costs_only_its_own_row(read_late):
    assert read_late('{"a": 1}', '[{"a": 1}, null,{"a": 2}]', skip=True) == [(1,), "broken_json", (2,)]


def test_a_survey_gives_the_types_of_a_plain_loop_under_any_cuts(tmp_path, monkeypatch):
    random = Random(2)
    pool = [
        None,
        1,
        1.5,
        2**60,
        2**70,
        "a",
        "2024-01-01",
        True,
        [],
        [1],
        [0.5],
        {},
        {"x": 1},
        {"y": [{"z": "a"}]},
    ]
    for _ in range(60):
        usual = {key: random.choices(pool, k=2) for key in "abc"}
        rows = [
            {key: random.choices(usual[key], [9, 1])[0] for key in random.sample("abc", 2)} for _ in range(30)
        ]
        file = save(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows)))
        use_blocks_of(monkeypatch, 100)
        shape = JsonShape()
        for row in parse(JsonSurvey(None), file, random_cuts(random, file)):
            shape.merge(pickle.loads(row["shape"]))
        assert shape.type() == JsonShape().add(rows).type()


@pytest.mark.parametrize("size", [5, 40, 1 << 20])
def test_rows_under_a_key_keep_their_offsets(tmp_path, monkeypatch, size):
    rows = [{"text": "a]", "data": [1]}, {"text": "b", "data": []}]
    text = json.dumps(
        {"meta": {"data": [{"text": "no"}]}, "x": [{}], "data": rows, "y": [{"text": "no"}]}, indent=1
    )
    file = save(tmp_path / "a.json", text)
    use_blocks_of(monkeypatch, size)
    found = parse(JsonLines.of([file], under="data"), file, [9])
    assert values(found) == [("a]", [1]), ("b", [])]
    assert {text[row["_offset"]] for row in found} == {"{"}
    for content in (text + text, text[:-9], '{"rows": []}'):
        with pytest.raises(InputError, match="not one whole object"):
            JsonLines.of([save(tmp_path / "b.json", content)], under="data")


def test_more_keys_than_the_limit_are_refused(tmp_path):
    with pytest.raises(InputError, match="limit of 1,000 keys"):
        JsonLines.of([save(tmp_path / "a.json", json.dumps(dict.fromkeys(range(1001), "a")))])


@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_long_records_in_an_array_are_followed_across_blocks_and_escapes(tmp_path, monkeypatch, size):
    texts = ['\\\\\\"]}', '{"[\\', "", "a" * 30 + '\\"\\']
    file = save(tmp_path / "a.json", json.dumps([{"text": text} for text in texts]) + " " * 30)
    parser = JsonLines.of([file])
    use_blocks_of(monkeypatch, size)
    monkeypatch.setattr("sparkprep.formats.jsonl._SCAN_BYTES", size)
    assert values(parse(parser, file)) == [(text,) for text in texts]
