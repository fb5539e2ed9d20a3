import sparkprep as sp

BOS, EOS, PAD = "<BOS>", "<EOS>", "<PAD>"


def test_long_lines_go_on_in_further_windows(file, words):
    data = sp.tasks.lm(file("a.txt", "a b c d", ""), "out", length=3)
    assert words(data, "input_ids") == [[BOS, "a", "b"], ["c", "d", PAD]]
    assert words(data, "target_ids") == [["a", "b", "c"], ["d", EOS, None]]
    ledger = data.ledger
    assert (ledger.rows_kept, ledger.rows_dropped, ledger.tokens_read, ledger.tokens_kept) == (
        1,
        {"empty_text": 1},
        4,
        4,
    )
    served = sp.load_pipeline("out").transform({"text": ["a b c d"]}, generate=False)
    assert (served["input_ids"].tolist(), served.rows.tolist()) == (
        data.to_arrow()["input_ids"].to_pylist(),
        [0, 0],
    )


def test_a_sample_may_be_a_sentence_or_run_over_a_document(file):
    path = file("a.txt", "Mr. Dick", "ran. It fell.")
    options = {"tokenizer": "whitespace", "length": 4}
    assert sp.tasks.lm(path, "s", unit="sentence", **options).to_arrow()["length"].to_pylist() == [4, 3]
    assert sp.tasks.lm(path, "d", unit="document", **options).to_arrow()["length"].to_pylist() == [4, 2]


def test_books_are_split_by_sentence_and_lose_no_word(corpora):
    books = corpora / "books"
    sp.tasks.lm(
        books, "out", unit="sentence", tokenizer="whitespace", validation=0.1, length=32, max_words=5000
    )
    train, validation = (sp.load("out", split).ledger for split in ("train", "validation"))
    words = sum(len(book.read_text(encoding="utf-8-sig").split()) for book in books.iterdir())
    assert train.tokens_kept + validation.tokens_kept == words
    assert 0.08 < validation.tokens_kept / words < 0.12
