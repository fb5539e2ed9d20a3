"""Every reader, on the forms in which people save the same content."""

import gzip
from itertools import product
from random import Random

import pytest

from sparkprep import InputError, read_vectors, read_vocabulary
from sparkprep.formats.csv import Delimited
from sparkprep.formats.jsonl import JsonLines, Tfjs
from sparkprep.formats.tagged import Conll, ConllU
from tests.formats.text_support import parse, save, values

WORDS = ["café", "it’s"]


def rows(parser_of, *names):
    return lambda file: [row[0] for row in values(parse(parser_of([file]), file, names=names))]


def tokens(parser_of, name):
    return lambda file: [word for sentence in rows(parser_of, name)(file) for word in sentence or ()]


def listed(format):
    return lambda file: read_vocabulary(str(file), format, encoding=file.encoding).tokens


def embedded(file):
    return read_vectors(str(file), encoding=file.encoding)[0].tokens[2:]


READERS = {
    "a.csv": ("text,label\n{},1\n{},2\n", rows(Delimited.of, "text")),
    "a.tsv": ("label\ttext\n1\t{}\n2\t{}\n", rows(lambda files: Delimited.of(files, tabs=True), "text")),
    "a.jsonl": ('{{"text": "{}"}}\n{{"text": "{}"}}\n', rows(lambda files: JsonLines.of(files, {}), "text")),
    "a.json": (
        '[{{"text": "{}"}},\n{{"text": "{}"}}]\n',
        rows(lambda files: JsonLines.of(files, {}), "text"),
    ),
    "a.conll": ("{} O\n\n{} O\n", tokens(Conll.of, "_c0")),
    "headed.conll": ("Word\tPOS\tNER_tag\n{}\tN\tO\n\n{}\tV\tO\n", tokens(Conll.of, "_c0")),
    "a.conllu": (("1\t{}" + "\t_" * 8 + "\n\n") * 2, tokens(lambda files: ConllU(), "form")),
    "a.ndjson": ('[[{{"token": "{}", "tag": "O"}}], "x"]\n' * 2, tokens(lambda files: Tfjs(), "tokens")),
    "words.txt": ("{}\n{}\n", listed("words")),
    "counts.txt": ("{} 7\n{} 2\n", listed("counts")),
    "total.csv": ("word;count\n{};7\n{};2\nTotal;9\n", listed("counts")),
    "ids.tsv": ("id\ttoken\n0\t{}\n1\t{}\n", listed("ids")),
    "glove.txt": ("{} 1 2\n{} 3 4\n", embedded),
    "a.vec": ("2 2\n{} 1 2\n{} 3 4\n", embedded),
}
ENCODINGS = [
    lambda text: (text.encode(), "utf-8"),
    lambda text: (text.encode("utf-8-sig"), "utf-8"),
    lambda text: (text.encode("utf-16"), "utf-8"),
    lambda text: (f"\ufeff{text}".encode("utf-16-be"), "utf-8"),
    lambda text: (text.encode("cp1252"), "cp1252"),
]


@pytest.mark.parametrize("name", READERS)
def test_any_encoding_line_end_tail_and_compression_give_the_clean_result(tmp_path, name):
    template, read = READERS[name]
    for encode, end, tail, suffix in product(ENCODINGS, ["\n", "\r\n", "\r"], ["", "\n\n \n"], ["", ".gz"]):
        data, option = encode((template.format(*WORDS).rstrip("\n") + tail).replace("\n", end))
        file = save(tmp_path / (name + suffix), gzip.compress(data) if suffix else data, option)
        assert read(file) == WORDS, data


@pytest.mark.parametrize("name", READERS)
def test_an_encoding_that_is_not_declared_is_refused_with_the_option(tmp_path, name):
    template, read = READERS[name]
    with pytest.raises(InputError, match=r"line \d: not valid UTF-8.*(--|read_vectors its )encoding"):
        read(save(tmp_path / name, template.format(*WORDS).encode("cp1252")))


NOISE = [
    *map(str.encode, '\n\r\t ,;|"\\[]{}:#-.0é\0\ufeff'),
    b"\xff",
    b"\xff\xfe",
    b"1e999",
    b"null",
    b"\\ud800",
    b"9" * 25,
]


@pytest.mark.parametrize("name", READERS)
def test_a_damaged_file_gives_text_or_a_one_line_error(tmp_path, name, rounds=80, seed=0):
    (template, read), random = READERS[name], Random(seed)
    for _ in range(rounds):
        data = bytearray(template.format(*WORDS).encode())
        for _ in range(random.randint(1, 4)):
            start, other = (random.randint(0, len(data)) for _ in range(2))
            new = random.choice([b"", data[other : other + 12], *random.choices(NOISE, k=4)])
            data[start : start + random.choice([0, 0, 1, 3, 20])] = new
        try:
            found = read(save(tmp_path / name, bytes(data)))
        except InputError as error:
            assert name in str(error) and "\n" not in str(error), data
        else:
            assert "\ufffd" not in repr(found), data


def test_words_that_only_resemble_a_header_or_a_total_are_kept(tmp_path):
    assert tokens(Conll.of, "_c0")(save(tmp_path / "a", "Word\tO\nword\ttag\n")) == ["Word", "word"]
    assert listed("counts")(save(tmp_path / "b", "a 7\nb 2\ntotal 1\n")) == ["a", "b", "total"]
