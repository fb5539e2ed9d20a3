import struct
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkprep.columnar.hashing import fingerprint, hash_rows
from tests.kernels.support import WORDS, layouts, lists_of, rows_of

GOLDEN = 0x9E3779B97F4A7C15


def mix(value):
    value %= 2**64
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
    return value ^ value >> 31


def weighted(items):
    return sum((mix(place * GOLDEN) | 1) * digest(item) for place, item in enumerate(items, 1))


def digest(value):
    """The table at the top of the module, line by line."""
    if value is None:
        return 0x6A09E667F3BCC908
    if isinstance(value, int):
        return value
    if isinstance(value, float):
        return mix(int.from_bytes(struct.pack("<d", value), "little"))
    if isinstance(value, str | bytes):
        data = value.encode() if isinstance(value, str) else value
        words = [int.from_bytes(data[at : at + 8], "little") for at in range(0, len(data), 8)]
        return mix(len(data) + sum(mix(word + place * GOLDEN) for place, word in enumerate(words, 1)))
    if isinstance(value, list):
        return mix(len(value) + weighted(value))
    return mix(GOLDEN + weighted(value.values() if isinstance(value, dict) else value))


ITEMS = [
    (pa.int16(), [-5, 0, 7, None]),
    (pa.int64(), [-(2**63), -1, 2**63 - 1]),
    (pa.bool_(), [True, False]),
    (pa.float32(), [0.0, -1.5, None]),
    (pa.string(), [*WORDS, "", "\0", None]),
    (pa.binary(), [b"", b"\xff" * 9]),
    (pa.list_(pa.int32()), [[], [1, 2], None]),
    (pa.struct({"a": pa.int32(), "b": pa.string()}), [{"a": 1, "b": None}, {"a": 2, "b": "x"}, None]),
]


@pytest.mark.parametrize(("type_", "items"), ITEMS, ids=[str(type_) for type_, _ in ITEMS])
@given(data=st.data())
def test_the_hash_follows_its_specification_in_any_layout(type_, items, data):
    lists = data.draw(rows_of(items))
    even = [data.draw(lists_of(items, 3, 3)) for _ in lists]
    single = data.draw(lists_of(items, len(lists), len(lists)))
    sliced = pa.array([*items, *single], type_)[len(items) :]
    expected = [digest(row) for row in zip(lists, even, single, strict=True)]
    for array in layouts(lists, pa.list_(type_)):
        assert hash_rows([array, pa.array(even, pa.list_(type_)), sliced]).tolist() == expected


def test_the_hash_never_changes():
    values = ["", "a", "Größe über acht", 0, -1, 1.5, [1, 2, 3], ["a", "b"], None]
    assert [int(hash_rows([pa.array([value])])[0]) for value in values] == [
        0xE220A8397B1DCDAF,
        0x3F39847AD5101C7F,
        0x4243EDF330D2EFD2,
        0xE220A8397B1DCDAF,
        0x5BFA572A384A1729,
        0x866D72010E8F634E,
        0xBE23A1B971563C9F,
        0x21979DEDA10BEA2D,
        0xD261993808F476D5,
    ]
    assert fingerprint([pa.array([[1, 2], [3, 4]]), pa.array([0, 1])]) == 0xB3C89EF27E59DEB4


@pytest.mark.parametrize(
    ("array", "plain"),
    [
        (pa.array(["a", None, "b"]).dictionary_encode(), ["a", None, "b"]),
        (pa.array([date(1970, 1, 1), date(1970, 1, 3), None]), [0, 2, None]),
        (pa.array([datetime(1970, 1, 1), datetime(1970, 1, 1, 0, 0, 1)]), [0, 10**6]),
        (pa.array([Decimal("2.25"), Decimal("1.50")]), ["2.25", "1.50"]),
        (pa.array([[("z", 0)], [("a", 1)], None], pa.map_(pa.string(), pa.int32())), [0, [("a", 1)], None]),
    ],
)
def test_the_other_types_of_spark_hash_as_their_plain_values(array, plain):
    assert hash_rows([array[1:]]).tolist() == [digest((value,)) for value in plain[1:]]


def test_like_rows_hash_apart():
    rows = [[], [0], [0, 0], [1, 2], [2, 1], [3, 0], [None], None]
    assert len(set(hash_rows([pa.array(rows)]))) == len(rows)
    assert len(set(hash_rows([pa.array(["", "\0", "ab", "a"]), pa.array(["", "", "c", "bc"])]))) == 4


def test_the_fingerprint_ignores_order_and_sharding_but_not_duplicates():
    rows = pa.array(range(40_000))
    assert fingerprint([rows]) == fingerprint([rows[::-1]]) == sum(hash_rows([rows]).tolist()) % 2**64
    assert fingerprint([rows]) == (fingerprint([rows[:7]]) + fingerprint([rows[7:]])) % 2**64
    assert len({fingerprint([pa.array([5] * copies, pa.int64())]) for copies in range(4)}) == 4
