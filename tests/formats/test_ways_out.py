"""Ordinary files are read, and the way out that a refusal names gives the right rows."""

import gzip
import json
import lzma
import random
import struct
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from sparkprep.errors import InputError
from sparkprep.formats.csv import Delimited
from sparkprep.formats.files.text_file import TextFile, zstd
from sparkprep.formats.jsonl import JsonLines
from sparkprep.formats.tables import TableFile, Tables
from sparkprep.formats.tagged import Conll, ConllU
from sparkprep.formats.text import Documents, FastText, PlainLines
from sparkprep.formats.vectors import read_vectors
from sparkprep.storage import Location
from tests.formats.text_support import parse, random_cuts, save, use_blocks_of, values

TEXT, ROWS = b"one\ntwo three\n", [("one",), ("two three",)]
TABLE = pa.table(
    {"text": pa.array(map(str, range(50)), pa.large_string()), "n": pa.array(range(50), pa.uint8())}
)
LATE_TAB, EARLY_ROWS = b"a\tb\n" + b"f\tg\n" * 20_000 + b'"c\td"\te\n', [("f", "g")] * 20_000
LONG = "x" * 300
PARSERS = {
    "text": lambda files: PlainLines(),
    "file": lambda files: Documents(),
    "csv": Delimited.of,
    "tsv": lambda files: Delimited.of(files, tabs=True),
    "json": JsonLines.of,
    "one": lambda files: FastText(several=False),
    "fasttext": FastText.of,
    "arrow": Tables.of,
    "parquet": lambda files: Tables.of(files, parquet=True),
}


def read(folder, content, name="a", format="text", encoding="utf-8", skip=False, cuts=lambda file: ()):
    file = save(folder / name, content, encoding)
    file = TableFile(**vars(file)) if format in ("arrow", "parquet") else file
    return values(parse(PARSERS[format]([file]), file, cuts(file), skip))


def stored(writer, table=TABLE):
    sink = pa.BufferOutputStream()
    with writer(sink, table.schema) as out:
        out.write_table(table, 7)
    return sink.getvalue().to_pybytes()


def long_window(data):
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    return packer.compress(data) + packer.flush()


@pytest.mark.parametrize(
    ("content", "given", "message", "way_out", "rows"),
    [
        (b"caf\xe9\n", {}, "Pass --encoding", {"encoding": "cp1252"}, [("café",)]),
        (b"\xef\xbb\xbfa\n\xe9", {}, "line 2.*Mend it, or pass", {"skip": True}, [("a",), "invalid_utf8"]),
        (gzip.compress(TEXT), {}, r"gzip\. End its name in \.gz\.$", {"name": "a.gz"}, ROWS),
        (lzma.compress(TEXT), {"name": "a.gz"}, r"End its name in \.xz", {"name": "a.xz"}, ROWS),
        (long_window(TEXT), {"name": "a.xz"}, r"End its name in \.zst", {"name": "a.zstd"}, ROWS),
        (TEXT, {"name": "a.gz"}, r"Take \.gz off", {"name": "a"}, ROWS),
        (LATE_TAB, {"format": "tsv"}, "--format csv", {"format": "csv"}, [*EARLY_ROWS, ("c\td", "e")]),
        (TEXT, {"format": "json"}, "check --format", {"format": "text"}, ROWS),
        (TEXT, {"format": "arrow"}, "its actual format with --format", {"format": "text"}, ROWS),
        (stored(pa.ipc.new_stream, TABLE[:1]), {}, "--format arrow", {"format": "arrow"}, [("0", 0)]),
        (stored(pq.ParquetWriter, TABLE[:1]), {}, "--format parquet", {"format": "parquet"}, [("0", 0)]),
        (
            b"__label__a x __label__b\nplain\n",
            {"format": "one"},
            "several",
            {"format": "fasttext"},
            [("x", ["a", "b"]), ("plain", None)],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_way_out_gives_the_rows(tmp_path, content, given, message, way_out, rows):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, **given)
    assert read(tmp_path, content, **given | way_out) == rows


@pytest.mark.parametrize(("name", "pack"), [("a.xz", lzma.compress), ("a.zst", long_window)])
def test_joined_streams_are_read_and_a_cut_one_is_refused(tmp_path, name, pack):
    packed = pack(TEXT)
    assert read(tmp_path, packed + b"\0" * 4 * (name == "a.xz") + packed, name) == ROWS * 2
    for size in range(1, len(packed)):
        with pytest.raises(InputError, match="cut off"):
            read(tmp_path, packed + packed[:size], name, skip=True)


@pytest.mark.parametrize("writer", [pa.ipc.new_file, pa.ipc.new_stream, pq.ParquetWriter])
def test_a_table_gives_each_row_once_under_any_split(tmp_path, writer):
    format, draw = "parquet" if writer is pq.ParquetWriter else "arrow", random.Random(0)
    for _ in range(10):
        rows = read(tmp_path, stored(writer), format=format, cuts=lambda file: random_cuts(draw, file))
        assert rows == [(str(n), n) for n in range(50)]
    with pytest.raises(InputError, match="cut off"):
        read(tmp_path, stored(writer)[:-30], format=format)


@pytest.mark.parametrize(
    ("format", "content"),
    [
        ("text", f"a\n{LONG}\n{LONG}\nb\n{LONG}"),
        ("csv", f't\na\n"{LONG},"""\n{LONG}\r\nb\n{LONG}'),
        ("tsv", f't\na\n"{LONG}\n{LONG}\nb\n{LONG}\n'),
        ("json", "\n".join(json.dumps({"t": t}) for t in ("a", LONG, LONG, "b", LONG))),
        ("json", json.dumps([{"t": t} for t in ("a", LONG + '"}', LONG, "b", LONG)], indent=1)),
    ],
    ids=["text", "csv", "tsv", "lines", "array"],
)
def test_a_record_past_the_limit_is_a_bad_row_under_any_split(tmp_path, monkeypatch, format, content):
    monkeypatch.setattr("sparkprep.formats.files.text_file.MAX_RECORD_BYTES", 100)
    draw, rows = random.Random(0), [("a",), "too_large", "too_large", ("b",), "too_large"]
    for size in range(5, 60, 3):
        use_blocks_of(monkeypatch, size)
        assert read(tmp_path, content, "a", format, skip=True, cuts=lambda f: random_cuts(draw, f)) == rows
        assert read(tmp_path, gzip.compress(content.encode()), "a.gz", format, skip=True) == rows
    with pytest.raises(InputError, match=r"longer than the limit.*skip"):
        read(tmp_path, content, "a", format)


@pytest.mark.parametrize("line", ["{}\tO\n", "1\t{}" + "\t_" * 8 + "\n"], ids=["conll", "conllu"])
def test_a_sentence_past_the_limit_is_a_bad_row_under_any_split(tmp_path, monkeypatch, line):
    monkeypatch.setattr("sparkprep.formats.files.text_file.MAX_RECORD_BYTES", 100)
    fits = "y" * (100 - len(line.format("")))
    sentences = [["a"], ["w"] * 60, ["w", LONG, "w"], [fits], [fits + "y"], [LONG], ["b", "c"], ["w"] * 60]
    texts = ["".join(map(line.format, words)) + "\n" for words in sentences]
    file, draw = save(tmp_path / "a", "".join(texts)[:-1]), random.Random(0)
    parser, name = (Conll(2, tabs=True), "_c0") if "O" in line else (ConllU(), "form")
    expected = [
        (words,) if len(text) <= 101 else "too_large" for words, text in zip(sentences, texts, strict=True)
    ]
    for size in range(5, 60):
        use_blocks_of(monkeypatch, size)
        rows = parse(parser, file, random_cuts(draw, file), skip=True, names=[name])
        assert values(rows) == expected
        assert [row["_offset"] for row in rows] == [len("".join(texts[:n])) for n in range(len(texts))]
    with pytest.raises(InputError, match=r"line 3: .*longer than the limit.*blank line.*skip"):
        parse(parser, file)


def test_a_stream_cut_between_batches_is_refused(tmp_path):
    cut = stored(pa.ipc.new_stream, TABLE[:14])[:-8]
    assert stored(pa.ipc.new_stream).startswith(cut)
    with pytest.raises(InputError, match=r"no end-of-stream marker.*cut off"):
        read(tmp_path, cut, format="arrow")


def test_a_long_quoted_field_is_skipped_only_if_it_is_closed(tmp_path, monkeypatch):
    monkeypatch.setattr("sparkprep.formats.files.text_file.MAX_RECORD_BYTES", 100)
    use_blocks_of(monkeypatch, 16)
    start = 't\n"' + "line\n" * 60
    assert read(tmp_path, start + '"\nb\n', format="csv", skip=True) == ["too_large", ("b",)]
    assert read(tmp_path, start, format="file", skip=True) == ["too_large"]
    for rest in ("", '"b"\n'):
        with pytest.raises(InputError, match=r"line 2: .*never closed"):
            read(tmp_path, start + rest, format="csv", skip=True)


@pytest.mark.parametrize(("indent", "place"), [(1, "line 104:"), (None, "line 1, byte 510:")])
def test_a_bad_byte_deep_in_a_json_document_is_placed(tmp_path, indent, place):
    content = json.dumps([{"t": ["a"] * 100 + ["?"]}], indent=indent).encode().replace(b"?", b"\xe9")
    with pytest.raises(InputError, match=f"{place} not valid UTF-8"):
        read(tmp_path, content, format="json")


@pytest.mark.parametrize("mark", [b"", struct.pack("<2i", 793712314, 12)])
def test_a_fasttext_model_is_named_as_one(tmp_path, mark):
    save(tmp_path / "a.bin", mark + struct.pack("<9i", 300, 5, 5, 5, 10, 1, 2, 2, 2_000_000))
    with pytest.raises(InputError, match=r"fastText model\. Use the \.vec"):
        read_vectors(tmp_path / "a.bin")


def test_fasttext_takes_any_space_and_lines_that_end_in_cr(tmp_path):
    content = "__label__a\u00a0one\r__label__b\ttwo\r__label__a three\r"
    assert read(tmp_path, content, format="fasttext") == [("one", "a"), ("two", "b"), ("three", "a")]


def test_a_store_may_report_in_seconds_what_it_lists_in_milliseconds(tmp_path):
    class Store(fs.SubTreeFileSystem):
        def get_file_info(self, path):
            return fs.FileInfo(path, fs.FileType.File, size=1, mtime_ns=7 * 10**9)

    file = TextFile(Location(Store(str(tmp_path), fs.LocalFileSystem()), "a", "a"), "a", 1, 7_250_000_000)
    file.check_unchanged()
    local = save(tmp_path / "a", "a")
    for other in (replace(file, modified=5_250_000_000), replace(local, modified=local.modified + 1)):
        with pytest.raises(InputError, match="changed"):
            other.check_unchanged()
