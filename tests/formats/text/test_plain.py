import gzip
import os
from random import Random

import pyarrow as pa
import pytest

from sparkprep.errors import InputError
from sparkprep.formats.reading import FileReading, Pair, plan
from sparkprep.formats.text import Documents, PlainLines
from sparkprep.reading.parallel import LineCounts, Parallel, aligned
from tests.formats.text_support import parse, random_cuts, save, use_blocks_of, values

PIECES = ["a", "word ", "é", "日本", "\n", "\n", "\r\n", "\r", "\u2028", "\x85", "\f", '"']


def random_text(random):
    return "".join(random.choices(PIECES, k=random.randint(0, 40)))


def lines_of(text):
    lines = text.split("\n")
    return [line.removesuffix("\r") for line in (lines if lines[-1] else lines[:-1])]


def test_only_lf_and_crlf_end_a_line_and_offsets_ignore_the_cuts(tmp_path, monkeypatch):
    random = Random(0)
    for _ in range(300):
        use_blocks_of(monkeypatch, random.choice([1, 5, 16, 1000]))
        text = random_text(random)
        file = save(tmp_path / "a.txt", random.choice(["", "\ufeff"]) + text)
        rows = parse(PlainLines(), file)
        assert [row["text"] for row in rows] == lines_of(text)
        stored = (tmp_path / "a.txt").read_bytes()
        assert all(stored.startswith(row["text"].encode(), row["_offset"]) for row in rows)
        assert parse(PlainLines(), file, random_cuts(random, file)) == rows


@pytest.mark.parametrize(
    ("stored", "option"),
    [
        ("utf-8-sig", "utf-8"),
        ("utf-16", "utf-8"),
        ("utf-32", "utf-8"),
        ("cp1252", "cp1252"),
        ("utf-8-sig", "cp1252"),
    ],
)
def test_a_declared_or_given_encoding_gives_the_same_text(tmp_path, monkeypatch, stored, option):
    use_blocks_of(monkeypatch, 5)
    file = save(tmp_path / "a.txt", "£5 café\r\n\r\n“end”".encode(stored), option)
    assert values(parse(PlainLines(), file, [3, 9])) == [("£5 café",), ("",), ("“end”",)]
    assert values(parse(Documents(), file)) == [("£5 café\n\n“end”",)]


@pytest.mark.parametrize("parser", [PlainLines(), Documents()])
def test_invalid_utf8_names_the_line_and_the_option(tmp_path, parser):
    with pytest.raises(InputError, match=r"a\.txt, line 2: not valid UTF-8\. Pass --encoding"):
        parse(parser, save(tmp_path / "a.txt", b"good\ncaf\xe9\ngood\n"))


def test_a_skipped_line_stays_as_a_row_with_its_reason(tmp_path):
    file = save(tmp_path / "a.txt", b"good\ncaf\xe9\nlast")
    assert values(parse(PlainLines(), file, skip=True)) == [("good",), "invalid_utf8", ("last",)]
    file = save(tmp_path / "a.txt", b"\xe9\n\x81\n", "cp1252")
    assert values(parse(PlainLines(), file, skip=True)) == [("é",), "invalid_encoding"]


def test_gzip_is_read_through_all_its_members_and_refused_when_cut_off(tmp_path):
    packed = gzip.compress(b"a\nb\n") + gzip.compress(b"c\n")
    assert values(parse(PlainLines(), save(tmp_path / "a.txt.gz", packed))) == [("a",), ("b",), ("c",)]
    for size in (5, 15, len(packed) - 3):
        with pytest.raises(InputError, match=r"a\.txt\.gz cannot be read.*cut off"):
            parse(PlainLines(), save(tmp_path / "a.txt.gz", packed[:size]), skip=True)


def test_a_line_of_50_megabytes_is_one_row_under_any_cuts(tmp_path):
    file = save(tmp_path / "a.txt", b"first\n" + b"word " * 10_000_000 + b"\nlast")
    rows = parse(PlainLines(), file, [10_000_000, 40_000_000])
    assert [len(row["text"]) for row in rows] == [5, 50_000_000, 4]


@pytest.mark.parametrize("parser", [PlainLines(), Documents()])
def test_a_record_past_the_limit_is_refused_even_when_it_is_packed_small(tmp_path, monkeypatch, parser):
    monkeypatch.setattr("sparkprep.formats.files.text_file.MAX_RECORD_BYTES", 2 << 20)
    with pytest.raises(InputError, match=r"line 1: .* limit of 2 MiB"):
        parse(parser, save(tmp_path / "a.gz", gzip.compress(b"a" * 5_000_000)))


def test_a_file_that_changes_after_it_was_listed_is_an_error(tmp_path):
    file = save(tmp_path / "a.txt", "one\n")
    (tmp_path / "a.txt").write_text("two\n")
    os.utime(tmp_path / "a.txt", (1, 1))
    with pytest.raises(InputError, match=r"a\.txt changed"):
        parse(PlainLines(), file)


def test_small_files_share_a_batch(tmp_path):
    files = [save(tmp_path / f"{number}.txt", "a line\n") for number in range(50)]
    batches = FileReading(PlainLines(), ["text"]).batches((file, 0, None) for file in files)
    assert [batch.num_rows for batch in batches] == [50]


def read_pairs(sources, targets, tasks, skip=False):
    def batches(parser, runs):
        return FileReading(parser, parser.schema.names, skip).batches(part for run in runs for part in run)

    runs = plan([Pair(**vars(one), target=two) for one, two in zip(sources, targets, strict=True)], tasks)
    runs = aligned(runs, pa.Table.from_batches(batches(LineCounts(), runs)))
    return values(row for batch in batches(Parallel(), runs) for row in batch.to_pylist())


def test_parallel_lines_pair_by_number_under_any_split(tmp_path, monkeypatch):
    random = Random(1)
    for _ in range(150):
        use_blocks_of(monkeypatch, random.choice([5, 16, 1000]))
        sides, expected = ([], []), []
        for number in range(random.randint(1, 2)):
            pairs = [
                ["é\u2028\r." * random.choice([0, 0, 1, 9]) for _ in sides]
                for _ in range(random.randint(0, 12))
            ]
            expected += map(tuple, pairs)
            for side, files in enumerate(sides):
                data = "".join(pair[side] + "\n" for pair in pairs).encode(
                    random.choice(["utf-8"] * 5 + ["utf-16"])
                )
                packed = random.random() < 0.15
                name = f"{number}.{side}" + ".gz" * packed
                files.append(save(tmp_path / name, gzip.compress(data) if packed else data))
        assert read_pairs(*sides, random.randint(1, 9)) == expected


def test_parallel_files_of_different_lengths_give_both_counts(tmp_path):
    source, target = save(tmp_path / "a.en", "a\n" * 1997), save(tmp_path / "a.de", "b\n" * 1996)
    with pytest.raises(InputError, match=r"a\.de has 1,996 lines but .*a\.en has 1,997"):
        read_pairs([source], [target], 3)


def test_blank_lines_at_the_end_of_one_parallel_file_are_forgiven_under_any_split(tmp_path, monkeypatch):
    random = Random(2)
    for _ in range(100):
        use_blocks_of(monkeypatch, random.choice([5, 1000]))
        sides = [["a", "", "b"], ["", "x", "y"]]
        for lines in sides:
            lines += random.choices(["", " "], k=random.choice([0, 1, 9]))
        files = [save(tmp_path / f"a.{n}", "\r\n".join([*lines, ""])) for n, lines in enumerate(sides)]
        assert read_pairs(files[:1], files[1:], random.randint(1, 9)) == list(zip(*sides, strict=False))


@pytest.mark.parametrize(("target", "message"), [("x\nz\n\n", "3 lines"), ("x\ry\rz\r", "1 line .*CR alone")])
def test_blank_lines_at_the_end_do_not_hide_a_missing_line(tmp_path, target, message):
    with pytest.raises(InputError, match=message):
        read_pairs([save(tmp_path / "a.en", "a\nb\nc\n\n")], [save(tmp_path / "a.de", target)], 2)


def test_a_bad_target_line_is_blamed_on_the_target_and_shifts_no_pair(tmp_path):
    source, target = save(tmp_path / "a.en", "a\nb\nc\n"), save(tmp_path / "a.de", b"x\n\xff\nz")
    assert read_pairs([source], [target], 2, skip=True) == [("a", "x"), "invalid_utf8", ("c", "z")]
    with pytest.raises(InputError, match=r"a\.de, line 2: not valid UTF-8"):
        read_pairs([source], [target], 2)
