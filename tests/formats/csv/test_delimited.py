import csv
import io
from random import Random

import pytest

from sparkprep.errors import InputError
from sparkprep.formats.csv import Delimited
from tests.formats.text_support import parse, random_cuts, save, use_blocks_of, values

CLEAN = [("hello, you", "a"), ("null", "NA"), ("café", "b")]


@pytest.fixture
def read(tmp_path):
    def read(content, skip=False, **options):
        file = save(tmp_path / "a.csv", content)
        parser = Delimited.of([file], **options)
        return parser.schema.names, values(parse(parser, file, skip=skip))

    return read


def test_rows_equal_those_of_the_csv_module_under_any_cuts(tmp_path, monkeypatch):
    random, refused = Random(0), 0
    pieces = ["a", "some words", " ", ",", ";", '"', '""', "\n", "\r\n", "\\", "é", "null"]
    for _ in range(120):
        width, separator = random.randint(2, 4), random.choice(",;")
        rows = [
            ("x", *("".join(random.choices(pieces, k=random.randint(0, 4))) for _ in range(width - 1)))
            for _ in range(random.randint(0, 15))
        ]
        text, quoting = io.StringIO(), random.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        writer = csv.writer(
            text, delimiter=separator, quoting=quoting, lineterminator=random.choice(["\n", "\r\n"])
        )
        writer.writerows([list("abcd"[:width]), *rows])
        file = save(tmp_path / "a.csv", text.getvalue())
        parser = Delimited.of([file])
        use_blocks_of(monkeypatch, random.choice([7, 30]))
        whole = parse(parser, file)
        assert values(whole) == rows
        use_blocks_of(monkeypatch, 1000)
        try:
            assert parse(parser, file, random_cuts(random, file)) == whole
        except InputError as error:
            assert "cannot be split" in str(error)
            refused += 1
    assert refused <= 1


@pytest.mark.slow
def test_arbitrary_bytes_give_the_same_rows_in_any_blocks_or_a_refusal(tmp_path, monkeypatch):
    random = Random(1)
    pieces = [b"a", b"bc", b",", b",", b'"', b'"', b"\n", b"\n", b"\r\n", b" ", b"\t", b"\xff", b"\0"]
    for _ in range(250):
        tabs = random.random() < 0.3
        separator = b"\t" if tabs else b","
        body = b"".join(random.choices(pieces, k=random.randint(0, 50)))
        file = save(tmp_path / "a.csv", (b"left" + separator + b"right\n" + b"a" + separator + b"b\n") + body)
        use_blocks_of(monkeypatch, 1000)
        parser = Delimited.of([file], separator=separator, tabs=tabs)
        whole = parse(parser, file, skip=True)
        use_blocks_of(monkeypatch, random.choice([3, 11]))
        assert parse(parser, file, skip=True) == whole
        try:
            assert parse(parser, file, random_cuts(random, file), skip=True) == whole
        except InputError as error:
            assert "cannot be split" in str(error)


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"hello, you",a\nnull,NA\ncafé,b',
        '\ufefftext,label\r\n"hello, you",a\r\nnull,NA\r\ncafé,b\r\n',
        'text,label\r"hello, you",a\rnull,NA\rcafé,b\r',
        "text;label\nhello, you;a\nnull;NA\ncafé;b\n",
        "sep=|\ntext|label\nhello, you|a\nnull|NA\ncafé|b\n",
        "text\tlabel\nhello, you\ta\nnull\tNA\ncafé\tb\n".encode("utf-16"),
        ' text , label \n"hello, you" ,a\nnull, "NA"\ncafé,b\n',
        '\n\ntext,label\n\n"hello, you",a\n,\n  \nnull,NA\ncafé,b\n\n,\n',
        'text, label\n"hello, you", a\nnull, NA\ncafé, b\n',
        'Reviews\ntext,label\n"hello, you",a\nnull,NA\ncafé,b\n',
        'Reviews,\n,\ntext,label\n"hello, you",a\nnull,NA\ncafé,b\n',
        'text,label,,\n"hello, you",a,,\nnull,NA,,\ncafé,b,,\n',
        'text,label\n"hello, you",a,\nnull,NA,\ncafé,b,\n',
        'text,label\n"hello, you",a\ntext,label\nnull,NA\ncafé,b\n',
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_rows(read, content):
    assert read(content) == (["text", "label"], CLEAN)


def test_a_title_is_reported(tmp_path):
    file = save(tmp_path / "a.csv", "Reviews\n\ntext,label\na,b\n")
    assert "line 3 is read as the header" in Delimited.of([file]).title


def test_without_a_header_the_first_row_is_data(read):
    assert read('"hello, you",a\nnull,NA\ncafé,b', header=False) == (["_c0", "_c1"], CLEAN)


def test_unnamed_and_repeated_columns_get_names_of_their_own(read):
    assert read(",text,Text\n0,a,b\n") == (["_c0", "text", "Text_2"], [("0", "a", "b")])


def test_a_quote_inside_a_bare_field_is_text(read):
    assert read('a,b\n5" disk,"x\\"\nsaid "hi",y\n')[1] == [('5" disk', "x\\"), ('said "hi"', "y")]


def test_a_tsv_quote_that_never_closes_swallows_no_row(read):
    rows = read('text\tlabel\n"open\ta\n"Quoted"\tb\nclose"\tc\n"a ""b"""\td\n', tabs=True)[1]
    assert rows == [('"open', "a"), ('"Quoted"', "b"), ('close"', "c"), ('a "b"', "d")]


def test_a_tsv_with_a_quoted_header_follows_the_csv_rules(read):
    assert read('"text"\t"label"\n"a\nb"\t"c"\n', tabs=True) == (["text", "label"], [("a\nb", "c")])


@pytest.mark.parametrize(
    ("row", "reason", "message"),
    [
        (b"a,b,c", "wrong_field_count", "expected 2 fields but found 3"),
        (b"a,b,", "wrong_field_count", "expected 2 fields but found 3"),
        (b"a", "wrong_field_count", "expected 2 fields but found 1"),
        (b'"open,b', "broken_quote", "a quoted field does not end"),
        (b"caf\xe9,b", "invalid_utf8", "not valid UTF-8"),
    ],
)
def test_a_bad_row_is_located_or_skipped_alone(read, row, reason, message):
    content = b'text,label\n"two\nlines",a\n' + row + b'\n"x, y",z\n'
    assert read(content, skip=True)[1] == [("two\nlines", "a"), reason, ("x, y", "z")]
    with pytest.raises(InputError, match=f"a.csv, line 4: {message}"):
        read(content)


def test_a_header_is_not_taken_for_a_title_when_every_row_is_too_wide(read):
    with pytest.raises(InputError, match="line 2: expected 2 fields"):
        read("text,label\na,b,c\nd,e,f\ng,h,i\n")


def test_a_cut_inside_a_field_of_lines_that_look_like_rows_is_refused(tmp_path):
    file = save(tmp_path / "a.csv", 'a,b\nx,"' + "p,q\n" * 500 + '"\n')
    assert len(parse(Delimited.of([file]), file)) == 1
    with pytest.raises(InputError, match=r"line 2: .*--partitions 1"):
        parse(Delimited.of([file]), file, [100])


def test_later_files_are_matched_by_column_name(tmp_path):
    parser = Delimited.of([save(tmp_path / "empty.csv", ""), save(tmp_path / "a.csv", "text,label\na,b\n")])
    assert values(parse(parser, save(tmp_path / "b.csv", "Label;id;TEXT\nb;1;a\n"))) == [("a", "b")]
    with pytest.raises(InputError, match=r"c\.csv has no column 'label'.*'text', 'class'"):
        parse(parser, save(tmp_path / "c.csv", "text,class\na,b\n"))


def test_banking77_equals_the_csv_module_under_many_cuts(corpora, tmp_path):
    file = save(tmp_path / "train.csv", (corpora / "banking77/train.csv").read_bytes())
    with open(tmp_path / "train.csv", newline="", encoding="utf-8") as text:
        expected = list(map(tuple, csv.reader(text)))[1:]
    assert len(expected) == 10_003
    assert values(parse(Delimited.of([file]), file, range(50_000, file.size, 50_000))) == expected
