import json
import re

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkprep.columnar.nested_text import edited, whole_text
from sparkprep.errors import RowError
from sparkprep.kernels.batch import Batch
from sparkprep.kernels.cleaning.language import DetectLanguage
from sparkprep.kernels.cleaning.mask import Mask

NAMES = ("role", "from", "type")
PIECES = ["a", "b", " ", '"', "\\", "\n", ":", "é", "😀", "@", "12", '"role": "a"', "[", "{", "\0"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)
VALUES = st.recursive(
    TEXTS | st.sampled_from([None, 1, True, *NAMES, '["a\\n"]']),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(NAMES) | TEXTS, inner, max_size=3)
    ),
    max_leaves=8,
)
JSON = st.builds(json.dumps, VALUES, ensure_ascii=st.booleans(), indent=st.sampled_from([None, 1]))
MESSAGE = pa.struct([("role", pa.string()), ("content", pa.string()), ("n", pa.int8())])
TYPES = [
    pa.string(),
    pa.large_string(),
    pa.list_(pa.string()),
    pa.large_list(pa.large_string()),
    pa.list_(pa.string(), 2),
    pa.list_(pa.list_(pa.string())),
    pa.list_(MESSAGE),
    pa.list_(pa.struct([pa.field("content", pa.string(), nullable=False)])),
    pa.struct([("from", MESSAGE), ("type", pa.large_string()), ("parts", pa.list_(MESSAGE))]),
]


def values_of(type_, nullable=True):
    if pa.types.is_struct(type_):
        some = st.fixed_dictionaries({field.name: values_of(field.type, field.nullable) for field in type_})
    elif hasattr(type_, "value_type"):
        size = getattr(type_, "list_size", 0)
        some = st.lists(values_of(type_.value_type), min_size=size, max_size=size or 3)
    else:
        some = st.just(1) if type_ == pa.int8() else TEXTS | JSON
    return st.sampled_from([some] * 4 + [st.none()] * nullable).flatmap(lambda each: each)


def parsed(text):
    try:
        value = json.loads(text)
    except ValueError:
        return None
    return value if isinstance(value, list | dict) else None


def read(value, in_json):
    """The value with its JSON parsed, so that spelling does not matter."""
    if isinstance(value, dict):
        return {key: read(each, in_json) for key, each in value.items()}
    if isinstance(value, list):
        return [read(each, in_json) for each in value]
    if isinstance(value, str) and in_json and parsed(value) is not None:
        return ("json", read(parsed(value), True))
    return value


def changed(value, key=None):
    if isinstance(value, dict):  # A key is edited as a name is.
        return {changed(name, "type"): changed(each, name) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [changed(each) for each in value] if isinstance(value, list) else ("json", changed(value[1]))
    is_name = key in NAMES and isinstance(value, str) and not re.search(r"@|\d\D*\d", value)
    return value.replace("a", '"\\é\n') if isinstance(value, str) and not is_name else value


def words(value, in_json):
    if isinstance(value, dict):
        value = [each for key, each in value.items() if key not in NAMES or not isinstance(each, str)]
    if isinstance(value, list):
        return [word for each in value for word in words(each, in_json)]
    if not isinstance(value, str):
        return []
    return words(parsed(value), True) if in_json and parsed(value) is not None else value.split()


def edit(texts):
    return pc.replace_substring(texts.cast(pa.string()), "a", '"\\é\n')


def names_hold_no_json(value):
    if isinstance(value, dict):
        odd = any(isinstance(value.get(key), str) and parsed(value[key]) is not None for key in NAMES)
        return not odd and all(map(names_hold_no_json, value.values()))
    if isinstance(value, str):
        return names_hold_no_json(parsed(value))
    return not isinstance(value, list) or all(map(names_hold_no_json, value))


@pytest.mark.parametrize("type_", TYPES, ids=str)
@given(data=st.data(), in_json=st.booleans(), start=st.integers(0, 2))
def test_reading_and_editing_equal_a_plain_walk(type_, data, in_json, start):
    rows = list(filter(names_hold_no_json, data.draw(st.lists(values_of(type_), min_size=1, max_size=5))))
    column = pa.array(rows[:1] * start + rows + rows[:1], type_).slice(start * bool(rows), len(rows))
    rows, made = column.to_pylist(), edited(column, edit, in_json)
    made.validate(full=True)
    assert made.type == type_
    assert read(made.to_pylist(), in_json) == changed(read(rows, in_json))
    assert edited(column, lambda texts: texts, in_json).to_pylist() == rows
    texts = whole_text([column, pa.array(range(len(rows))), column], in_json).to_pylist()
    assert [text.split() for text in texts] == [words(row, in_json) * 2 for row in rows]


def test_words_are_joined_by_spaces_and_messages_by_line_breaks():
    messages = pa.array([[{"role": "user", "content": "c"}, {"role": "user", "content": "d"}]])
    assert whole_text([pa.array([["a", "b"]]), messages]).to_pylist() == ["a b\nc\nd"]


def test_half_a_surrogate_pair_does_not_turn_json_into_plain_text():
    made = edited(pa.array(['{"a": "\\ud83d", "b": "\\nb"}']), pc.utf8_upper, in_json=True)
    assert made.to_pylist() == ['{"a": "\\ud83d", "b": "\\nB"}']


@pytest.mark.parametrize("kernel", [Mask, DetectLanguage])
def test_invalid_utf8_at_any_depth_names_its_row(kernel):
    texts = pa.array([b"a", b"b", b'["\xff"]']).view(pa.string())
    for column in (texts[1:], pa.ListArray.from_arrays([0, 2, 3], texts)):
        with pytest.raises(RowError, match="not valid UTF-8") as caught:
            kernel(input_col="text", output_col="out", in_json=True).run(Batch({"text": column}, 2))
        assert caught.value.row == 1
