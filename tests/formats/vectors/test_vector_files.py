import gzip
import json
import pickle
import random
import tracemalloc

import numpy as np
import pytest

from sparkprep import InputError, ParameterError, read_vectors
from sparkprep.formats.files import text_file

ENTRIES = [("the", [0.5, -0.25]), ("café", [1e-05, 3.0]), ("1999", [0.1, 2.5])]


def glove(entries, end="\n"):
    return "".join(" ".join([token, *map(str, vector)]) + end for token, vector in entries).encode()


def header(entries, rows=None):
    return f"{rows or len(entries)} {len(entries[0][1])}\n".encode()


def binary(entries, end=b""):
    return b"".join(
        token.encode() + b" " + np.array(vector, "<f4").tobytes() + end for token, vector in entries
    )


WRITERS = {
    "glove": glove,
    "word2vec": lambda entries: header(entries) + glove(entries),
    "fasttext": lambda entries: header(entries) + glove(entries, " \n"),
    "word2vec-binary": lambda entries: header(entries) + binary(entries, b"\n"),
    "word2vec-binary, no line feeds": lambda entries: header(entries) + binary(entries),
    "ndjson": lambda entries: "".join(json.dumps(entry) + "\n" for entry in entries).encode(),
}
every_format = pytest.mark.parametrize("kind", WRITERS)


@pytest.fixture
def read(tmp_path):
    """Gives each id's token and vector."""

    def read(content, name="vectors", **options):
        (tmp_path / name).write_bytes(content)
        vocabulary, vectors = read_vectors(tmp_path / name, **options)
        return list(zip(vocabulary.tokens, vectors.matrix.tolist(), strict=True))

    return read


def rounded(entries):
    return [(token, np.array(vector, np.float32).tolist()) for token, vector in entries]


CLEAN = rounded([("<PAD>", [0, 0]), ("<UNK>", [0, 0]), *ENTRIES])


@every_format
def test_each_format_is_read_named_or_not_and_gzipped(read, kind):
    content = WRITERS[kind](ENTRIES)
    assert read(content) == read(content, format=kind.split(",")[0]) == CLEAN
    assert read(gzip.compress(content), "vectors.gz") == CLEAN


@every_format
def test_entries_agree_with_a_dict_at_any_block_size(read, kind, monkeypatch):
    words = ["<PAD>", "<UNK>", "a", "null", "nan", "7", "語", "\x85", "a\xa0b", '"', "[", "]]", "\\", "#"]
    for seed in range(25):
        rng = random.Random(seed)
        monkeypatch.setattr(text_file, "BLOCK_BYTES", rng.choice([61, 100, 1 << 20]))
        width, max_words = rng.randint(1, 5), rng.choice([None, 1, 4])
        entries = [
            (rng.choice(words), [rng.gauss(0, 1) for _ in range(width)]) for _ in range(rng.randint(1, 30))
        ]
        expected = {"<PAD>": None, "<UNK>": [0] * width} | dict(entries) | {"<PAD>": [1] * width}
        found = read(WRITERS[kind](entries), pad_vector="ones", max_words=max_words)
        assert found == rounded(expected.items())[: max_words and 2 + max_words], seed


def test_vectors_are_those_of_the_recorded_tagger(read, conformance):
    checked = 0
    for case in conformance("tagger"):
        if "rows" in case["expected"]:
            content = WRITERS["ndjson"](case["input"]["embeddings"])
            known = dict(read(content, special_tokens=["__PAD__"], pad_vector="ones"))
            for (words, _), row in zip(case["input"]["sentences"], case["expected"]["rows"], strict=True):
                tokens = [word["token"] for word in words] + ["__PAD__"] * len(row["x"])
                assert [known[token] for token in tokens[: len(row["x"])]] == row["x"], case["name"]
                checked += 1
    assert checked


@pytest.mark.parametrize("kind", ["glove", "word2vec", "ndjson"])
def test_a_token_may_hold_spaces(read, kind):
    entries = [(". . .", [0.5, 1.5]), ("route 66", [2.5, 3.5]), (" ", [4.5, 5.5]), ("at  a@b.c", [6.5, 7.5])]
    assert read(WRITERS[kind](entries), special_tokens=()) == entries


def test_tokens_may_all_be_item_ids(read):
    assert read(b"17 0.5 1.5\n4 2.5 3.5\n") == read(b"2 2\n17 0.5 1.5\n4 2.5 3.5\n")


def test_glove_of_width_one_has_no_header(read):
    assert read(b"7 1\n8 2\n", format="glove", special_tokens=()) == [("7", [1]), ("8", [2])]


@pytest.mark.parametrize("kind", ["glove", "word2vec", "ndjson"])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: ("\n" + text.replace("\n", "  \n\n \n")).encode(),
        lambda text: text.replace(" ", "\t").encode(),
        lambda text: text.replace(" ", "  ").replace("\n", "\n ").encode(),
        lambda text: text.strip().encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(read, kind, save):
    assert read(save(WRITERS[kind](ENTRIES).decode())) == CLEAN


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_is_read_like_its_lines(read, indent, monkeypatch):
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 32)
    assert read(json.dumps(ENTRIES, indent=indent).encode()) == CLEAN


@pytest.mark.parametrize("kind", ["glove", "word2vec", "word2vec-binary"])
def test_another_encoding_must_be_named(read, kind):
    content = WRITERS[kind](ENTRIES).replace("é".encode(), b"\xe9")
    assert read(content, encoding="cp1252") == CLEAN
    with pytest.raises(InputError, match=r"(?i)vectors, (line|vector) \d: .*not valid utf-8.*its encoding"):
        read(content)


# Without line feeds, a binary file has no mark at the end of a vector, and stray bytes can pass for a token.
@pytest.mark.parametrize("kind", [kind for kind in WRITERS if "no line feeds" not in kind])
@pytest.mark.parametrize("vector", [[], [0.3], [0.3, 0.7, 0.9], [1, 2, 3]])
def test_a_vector_of_the_wrong_width_is_named_even_if_unused(read, kind, vector):
    with pytest.raises(InputError, match=r"vectors, (line|vector) \d: .*'sun'.* width"):
        read(WRITERS[kind]([*ENTRIES, ("sun", vector), ("moon", [0.1, 0.7]), *ENTRIES]), max_words=1)


def test_a_binary_vector_that_spills_into_the_next_token_is_named(read):
    entries = [*ENTRIES, ("sun", [1, 2, 3]), *ENTRIES]
    with pytest.raises(InputError, match=r"vector 5: .*'sun' before it does not have width 2"):
        read(header(entries) + binary(entries))


@pytest.mark.parametrize("kind", ["glove", "ndjson"])
def test_a_wrong_first_vector_gets_the_blame(read, kind):
    with pytest.raises(InputError, match="vector 1: the vector of 'sun' does not have width 2"):
        read(WRITERS[kind]([("sun", [0.5, 0.5, 0.5]), *ENTRIES]))


@every_format
@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_a_value_that_is_not_finite_is_refused(read, kind, value):
    with pytest.raises(InputError, match=r"'sun' holds .* not a finite number"):
        read(WRITERS[kind]([*ENTRIES, ("sun", [0.5, value])]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (header(ENTRIES, 10**15) + glove(ENTRIES), "3 vectors, but its header says 1,000,"),
        (header(ENTRIES, 4) + binary(ENTRIES), "3 vectors, but its header says 4"),
        (header(ENTRIES) + binary(ENTRIES)[:-2], "vector 3: the file is cut off"),
        (header(ENTRIES, 2) + glove(ENTRIES), "3 vectors, but its header says 2"),
        (b"3 2\n", "0 vectors, but its header says 3"),
        (b"1 999999999999\na 1\n", "outside the limit"),
        (b"", "has no vectors"),
        (b"a 0.5 1\nb 0.5 1\nc 0,5 1\n", "vector 3: the vector of 'c' holds .* not a finite number"),
        (b"0.5\t-1.5\t2.0\n0.25\t1.0\t3.0\n", "has numbers but no tokens"),
        (b"a,0.5,1\n", "vectors of 0 numbers.* spaces between"),
        (b'["a", [1]]\n\n["b", [1]\n["c", [1]]\n', "line 3: cut off, or not like"),
        (b'[["a", [1]],\n["b", [1]]', "line 2: cut off"),
        (b'["a", [1]]\n["b", [null]]', "vector 2: the vector of 'b' holds .* not a finite number"),
        (b'["\\ud800", [1]]', "line 1: cut off, or not like"),
        (pickle.dumps(ENTRIES), "a pickle"),
        (b"\xba\x16\x4f\x2f\x0c\0\0\0", "a fastText model"),
        (gzip.compress(glove(ENTRIES), mtime=0), "End its name in .gz"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(InputError, match=f"vectors.*{message}"):
        read(content)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "npy"}, "format must be one of"),
        ({"pad_vector": "random"}, "pad_vector must be one of"),
        ({"pad_vector": "ones", "special_tokens": ["<UNK>"]}, "needs a special token"),
        ({"max_words": -1}, "max_words"),
    ],
)
def test_a_wrong_option_is_refused(read, options, message):
    with pytest.raises(ParameterError, match=message):
        read(glove(ENTRIES), **options)


@every_format
def test_a_damaged_file_gives_finite_vectors_or_a_one_line_error(read, kind):
    for seed in range(100):
        rng, content = random.Random(seed), bytearray(WRITERS[kind](ENTRIES))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(content) + 1)
            content[at : at + rng.choice([0, 1, 5, 99])] = rng.choices(
                b' \n\r\t\0\xff"[],.e-9', k=rng.randint(0, 2)
            )
        try:
            found = read(bytes(content))
        except InputError as error:
            assert "vectors" in str(error) and "\n" not in str(error), seed
        else:
            assert np.isfinite([vector for _, vector in found]).all(), seed


def test_the_matrix_is_held_once_even_when_rows_move(tmp_path):
    matrix = np.random.default_rng(0).random((8_000, 1_000), np.float32)
    entries = list(zip(["<UNK>", *map(str, range(1, len(matrix)))], matrix, strict=True))
    (tmp_path / "vectors").write_bytes(header(entries) + binary(entries))
    tracemalloc.start()
    try:
        vectors = read_vectors(tmp_path / "vectors")[1]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.array_equal(vectors.matrix[1:], matrix)
    assert peak < 1.6 * matrix.nbytes
