import gzip
import random

import pytest

from sparkprep import InputError, ParameterError, Vocabulary, read_vocabulary, write_vocabulary
from sparkprep.formats.files import text_file

SPECIALS = ["<PAD>", "<UNK>"]


@pytest.fixture
def read(tmp_path):
    def read(content, format, name="vocab.txt", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_vocabulary(tmp_path / name, format, **options)

    return read


def test_the_same_numbers_are_counts_or_ids_as_the_caller_says(read):
    counted, numbered = read("b 5\na 2\n", "counts"), read("b 5\na 2\n", "ids")
    assert (counted.tokens, counted.counts.tolist()) == (["b", "a"], [5, 2])
    assert numbered.tokens == [None, None, "a", None, None, "b"]


def test_odd_words_are_words(read):
    words = [
        "word",
        "null",
        "NaN",
        "#",
        '"',
        '"a"',
        ",",
        ";",
        "1,000",
        "a b",
        "\xa0",
        "a\u2028b",
        "\x85",
        "7",
    ]
    assert read("\n".join(words), "words").tokens == words
    for separator in " \t":
        assert read("".join(f"{word}{separator}3\n" for word in words), "counts").tokens == words


def test_a_space_is_a_word_in_a_list_of_characters(read):
    assert read("<PAD>\na\n \nb\n\nc\nd\n", "words").tokens == ["<PAD>", "a", " ", "b", "c", "d"]


def test_numbered_names_are_words(read):
    assert read("class 1\nclass 2\nclass 3\n", "words").tokens == ["class 1", "class 2", "class 3"]


@pytest.mark.parametrize(
    "content", ["<PAD> 9\n<UNK> 9\nb 2\nc 1\na 3", "b 2\nc 1\na 3", "b 2\n<UNK> 0\nc 1\na 3\n<PAD> 1"]
)
def test_special_tokens_get_the_first_ids_wherever_the_file_has_them(read, content):
    assert read(content, "counts", min_count=2, special_tokens=SPECIALS).tokens == [*SPECIALS, "b", "a"]


def test_special_tokens_keep_the_ids_that_a_file_gives(read):
    assert read("a 1\n<UNK> 3\n", "ids", special_tokens=SPECIALS).tokens == ["<PAD>", "a", None, "<UNK>"]


def test_max_words_keeps_the_highest_counts_or_the_lowest_ids(read):
    options = {"max_words": 2, "special_tokens": ["<PAD>"]}
    assert read("a 1\nb 3\nc 2\nd 4", "counts", **options).tokens == ["<PAD>", "b", "d"]
    assert read("a 1\nb 3\nc 2\nd 4", "ids", **options).tokens == ["<PAD>", "a", "c"]
    assert read("<PAD>\na\nb\nc", "words", **options).tokens == ["<PAD>", "a", "b"]


def test_ids_are_those_of_the_recorded_translation_loader(read, conformance):
    specials, checked = ["<PAD>", "<UNK>", "<STR>", "<EOS>"], 0
    for case in conformance("seq2seq"):
        for side, ids in (("source", "x"), ("target", "y")):
            content = "".join(f"{word}\t{count}\n" for word, count in case["input"][f"{side}Vocab"])
            known = read(content, "counts", min_count=case["params"]["minCount"], special_tokens=specials)
            for line, row in zip(*(case["expected"].get(key, []) for key in (f"{side}s", ids)), strict=True):
                found = [known.to_dict().get(word, 1) for word in [*line.split(), "<EOS>"]]
                assert found + [0] * (len(row) - len(found)) == row, case["name"]
                checked += 1
    assert checked


def test_counts_agree_with_a_plain_loop(read, monkeypatch):
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 32)
    for seed in range(60):
        rng = random.Random(seed)
        entries = [
            (rng.choice([*SPECIALS, *"abé語,;"]), rng.randint(0, 5)) for _ in range(rng.randint(3, 20))
        ]
        expected, seen, next_id = {"<PAD>": 0, "<UNK>": 1}, set(), 2
        for word, count in entries:
            if word not in SPECIALS and count >= 2:
                expected[word] = next_id
            next_id += word in seen if word in SPECIALS else count >= 2
            seen.add(word)
        content = "".join(word + rng.choice(" \t") + f"{count}\n" for word, count in entries)
        assert read(content, "counts", min_count=2, special_tokens=SPECIALS).to_dict() == expected, seed


CLEAN = "the 1200\ncafé 5\n, 2\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \n\n \t\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "  the   1200\ncafé\t5\n,  2",
        "the \t1,200\ncafé\t 5.0\t\n,\t2\n",
        'the,"1,200"\ncafé,5\n,,\n",",2\n',
        "the, 1200\ncafé, 5\n,, 2\n",
        "Word counts, 2024\n\n Word ; COUNT \nthe;1200;\ncafé;5;\n,;2;\n",
        '"token" "freq"\n"the" 1200\n"café" 5\n"," 2\n',
        'count,word\n1200,the\n5,café\n2,","\n',
        ',word,count\r\n0,the,1200\r\n1,café,5\r\n2,",",2\r\n',
        "ID\tToken\tFreq\tNote\n7\tthe\t1200\t\n8\tcafé\t5\tFrench\n9\t,\t2\t\n".encode("utf-16"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(read, content):
    assert read(content, "counts") == Vocabulary(["the", "café", ","], counts=[1200, 5, 2])


def test_a_table_with_ids_and_counts_gives_the_ones_that_are_asked_for(read):
    table = "id;word;count\n3;count;9\n1;b;4\n"
    assert read(table, "ids").to_dict() == {"count": 3, "b": 1}
    assert read(table, "counts").counts.tolist() == [9, 4]
    for row, message in (
        ("2;c", "expected 3 fields but found 2"),
        ("2;c;many", "its count as a whole number"),
    ):
        with pytest.raises(InputError, match=f"line 4: .*{message}"):
            read(table + row, "counts")


def test_the_output_of_uniq_is_not_taken_for_words(read):
    with pytest.raises(InputError, match="line 2: every word opens with a number, as '5 cat' does"):
        read("     12 the\n      5 cat\n      1 sat\n", "words")


def test_noise_below_a_header_gives_a_vocabulary_or_a_one_line_error(read):
    pieces = [b"a", b"7", b"7", b",", b",", b"\n", b"\n", b'"', b"\t", b" ", b"\xff", b"\r"]
    for seed in range(200):
        rng = random.Random(seed)
        noise = b"".join(rng.choices(pieces, k=rng.randint(0, 8)))
        try:
            assert read(b"count,word\n5,b\n" + noise, "counts").tokens[0] == "b", seed
        except InputError as error:
            assert "\n" not in str(error), seed


def test_gzip_and_named_encodings_are_read(read):
    clean = read(CLEAN, "counts")
    assert read(gzip.compress(CLEAN.encode()), "counts", "vocab.gz") == clean
    assert read(CLEAN.encode("cp1252"), "counts", encoding="cp1252") == clean
    assert read(CLEAN, "counts", encoding="utf-8-sig") == clean


@pytest.mark.parametrize(
    ("content", "format", "options", "message"),
    [
        (CLEAN.encode("cp1252"), "counts", {}, "line 2: not valid UTF-8. Pass --encoding"),
        ("a\nb 2\nc 3\n", "counts", {}, "line 1: expected a word, then its count .* found 'a'"),
        ("a 1\n\nb 1.200\n", "counts", {}, "line 3: .* found 'b 1.200'"),
        ("a 1\nb -2\n", "ids", {}, "line 2: .* its id"),
        ("a 5\nb 1\nc 1\n", "ids", {}, "line 3: 'c' has the id 1, .* pass format 'counts'"),
        ("a 23135851162\n", "ids", {}, "line 1: the id of 'a' is past the limit"),
        ("word,count\na,5\n", "ids", {}, "line 1: .* announces counts, not ids"),
        ("a 5\nb 3\nc 1\n", "words", {}, "Pass format 'counts' or 'ids'"),
        ("a 0 5\nb 1 3\nc 2 1\n", "counts", {}, "Keep only the word and its count"),
        ("a\t0\t5\nb\t1\t3\n", "counts", {}, "line 1: expected"),
        ("\n \n", "words", {}, "has no words"),
        ("", "ids", {}, "has no words"),
        ('["a"]', "words", {"name": "vocab.json"}, "is JSON"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "counts", {"name": "vocab.gz"}, "cut off"),
        ("1\nx\n", "words", {"integers": True}, "line 2: 'x' is not a 64-bit integer"),
        (f"1\n{2**63}\n", "words", {"integers": True}, "line 2: .* is not a 64-bit integer"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(read, content, format, options, message):
    with pytest.raises(InputError, match=f"vocab.*{message}"):
        read(content, format, **options)


@pytest.mark.parametrize(
    ("format", "options", "message"),
    [
        ("count", {}, "format must be"),
        ("words", {"min_count": 2}, "needs format 'counts'"),
        ("words", {"max_words": 0}, "max_words"),
        ("words", {"special_tokens": "<PAD>"}, "special_tokens"),
        ("words", {"encoding": "klingon"}, "encoding 'klingon'"),
    ],
)
def test_a_wrong_option_is_refused(read, format, options, message):
    with pytest.raises(ParameterError, match=message):
        read("a\n", format, **options)


def test_a_path_that_is_no_file_is_refused(tmp_path):
    for path, message in ((tmp_path, "is a folder"), (tmp_path / "none.txt", "does not exist")):
        with pytest.raises(InputError, match=message):
            read_vocabulary(path, "words")


@pytest.mark.parametrize("name", ["vocab.txt", "vocab.txt.gz", "vocab.bz2"])
@pytest.mark.parametrize("format", ["words", "counts", "ids"])
@pytest.mark.parametrize("words", [["b", "new york", "語"], [2**63 - 1, -(2**63), 0]])
def test_what_is_written_reads_back(tmp_path, name, format, words):
    vocabulary = Vocabulary(words, counts=[9, 5, 1], special_tokens=SPECIALS)
    write_vocabulary(vocabulary, tmp_path / name, format)
    back = read_vocabulary(tmp_path / name, format, special_tokens=SPECIALS, integers=words[0] != "b")
    assert back.tokens == vocabulary.tokens
    assert back.counts.tolist() == ([0, 0, 9, 5, 1] if format == "counts" else [0] * 5)


def test_gaps_are_written_as_ids(tmp_path):
    write_vocabulary(Vocabulary({"b": 7, " ": 1}), tmp_path / "v", "ids")
    assert (tmp_path / "v").read_bytes() == b" \t1\nb\t7\n"


@pytest.mark.parametrize(
    ("vocabulary", "format", "message"),
    [
        (Vocabulary(["a", "b\nc"]), "ids", r"'b\\nc'"),
        (Vocabulary(["aa", ""]), "words", "''"),
        (Vocabulary(["a", "b "]), "ids", "'b ': it would be read back"),
        (Vocabulary({"a": 0, "b": 2}), "words", "'b': .* Use format 'ids'"),
        (Vocabulary(["a"]), "counts", "'a': its count is not known"),
    ],
)
def test_a_token_that_the_format_cannot_hold_is_named(tmp_path, vocabulary, format, message):
    with pytest.raises(ParameterError, match=f"cannot hold the token {message}"):
        write_vocabulary(vocabulary, tmp_path / "v", format)
    assert not list(tmp_path.iterdir())


def test_any_vocabulary_reads_back_or_is_not_written(tmp_path):
    written = 0
    for seed in range(150):
        rng = random.Random(seed)
        words = sorted({"".join(rng.choices('aé1 ,;"\0\ufeff\x0c', k=rng.randint(1, 3))) for _ in range(3)})
        format = rng.choice(["words", "counts", "ids"])
        try:
            write_vocabulary(Vocabulary(words, counts=[1] * len(words)), tmp_path / "v", format)
        except ParameterError:
            continue
        assert read_vocabulary(tmp_path / "v", format).tokens == words, seed
        written += 1
    assert written > 50


def test_noise_gives_a_vocabulary_or_a_one_line_error(read):
    pieces = [b"a", b"1", b"0", b"word count", *(bytes([byte]) for byte in b' \t\n\n\r,;".-\0\xff')]
    for seed in range(300):
        rng = random.Random(seed)
        content = b"".join(rng.choices(pieces, k=rng.randint(0, 12)))
        try:
            vocabulary = read(content, rng.choice(["words", "counts", "ids"]), integers=seed % 5 == 0)
        except InputError as error:
            assert "vocab.txt" in str(error) and "\n" not in str(error), seed
        else:
            assert "" not in vocabulary.to_dict(), seed
