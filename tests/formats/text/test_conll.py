from random import Random

import pytest

from sparkprep.errors import InputError
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.tagged import Conll, ConllU
from tests.formats.text_support import parse, random_cuts, save, use_blocks_of, values


def test_sentences_survive_any_separator_line_and_any_cuts(tmp_path, monkeypatch):
    random = Random(0)
    for _ in range(200):
        separator, newline = random.choice(["\t", " ", "  "]), random.choice(["\n", "\r\n", "\r"])
        words = ["#", "#tag", "null", "é", "a\u00a0b", '"', "_", *["New York"] * (separator == "\t")]
        sentences = [random.choices(words, k=random.randint(1, 5)) for _ in range(random.randint(1, 8))]
        expected = [(tokens, random.choices(["O", "B-X"], k=len(tokens))) for tokens in sentences]
        text = ""
        for tokens, tags in expected:
            text += random.choice(["", "", "-DOCSTART- O\n\n", "-DOCSTART- -X- O O\n", "# sent_id = 1\n"])
            text += "".join(f"{token}{separator}{tag}\n" for token, tag in zip(tokens, tags, strict=True))
            text += random.choice(["\n", "\t\n", " \n\n"])
        file = save(tmp_path / "a.conll", random.choice([text, text.rstrip()]).replace("\n", newline))
        use_blocks_of(monkeypatch, 1000)
        parser = Conll.of([file])
        whole = parse(parser, file)
        assert values(whole) == expected
        use_blocks_of(monkeypatch, random.choice([5, 40]))
        assert parse(parser, file, random_cuts(random, file)) == whole


def test_arbitrary_bytes_give_the_same_sentences_under_any_cuts(tmp_path, monkeypatch):
    random = Random(1)
    pieces = [
        b"a",
        b"1-2",
        b"\t",
        b"\t" * 9,
        b" ",
        b"\n",
        b"\n",
        b"\r",
        b"#",
        b"# text = ",
        b"\xff",
        b"-DOCSTART-",
    ]
    for _ in range(200):
        file = save(tmp_path / "a.conll", b"".join(random.choices(pieces, k=random.randint(0, 40))))
        parser = random.choice([Conll(2, tabs=True), ConllU()])
        use_blocks_of(monkeypatch, 1000)
        whole = parse(parser, file, skip=True)
        use_blocks_of(monkeypatch, 6)
        assert parse(parser, file, random_cuts(random, file), skip=True) == whole


@pytest.mark.parametrize(("line", "reason"), [(b"lonely", "wrong_field_count"), (b"\xe9 O", "invalid_utf8")])
def test_a_bad_line_is_named_and_costs_only_its_sentence(tmp_path, line, reason):
    file = save(tmp_path / "a.conll", b"a O\n\nb O\n" + line + b"\n\nc O\n")
    assert values(parse(Conll.of([file]), file, skip=True)) == [(["a"], ["O"]), reason, (["c"], ["O"])]
    with pytest.raises(InputError, match=r"a\.conll, line 4: "):
        parse(Conll.of([file]), file)


def test_conllu_ranges_and_empty_nodes_are_not_words(tmp_path):
    def line(number, form, tag):
        return "\t".join([number, form, "_", tag, *"______"]) + "\n"

    text = "# sent_id = s1\n" + line("1-2", "don't", "_") + line("1", "10 000", "NUM") + line("1.1", "x", "X")
    text += line("2", "#", "SYM") + "\n" + line("1", "_", "_")
    rows = parse(ConllU(), save(tmp_path / "a.conllu", text), names=["form", "upos", "sent_id"])
    assert values(rows) == [(["10 000", "#"], ["NUM", "SYM"], "s1"), (["_"], None, None)]


@pytest.mark.parametrize(
    ("name", "sentences", "words", "tags"),
    [
        ("wnut17/train.conll", 3_394, 62_730, 13),
        ("wnut17/dev.conll", 1_009, 15_733, 13),
        ("wikigold/wikigold.conll.txt", 1_696, 39_007, 5),
        ("ud/en_ewt-ud-dev.conllu", 2_001, 25_147, 17),
    ],
)
def test_real_corpora_have_their_published_counts(corpora, name, sentences, words, tags):
    file = TextFile.of(str(corpora / name))
    parser, names = (ConllU(), ["form", "upos"]) if name.endswith("u") else (Conll.of([file]), None)
    rows = values(parse(parser, file, [file.size // 3, file.size // 2], names=names))
    assert len(rows) == sentences
    assert sum(len(tokens) for tokens, _ in rows) == words
    assert len({tag for _, row in rows for tag in row}) == tags
