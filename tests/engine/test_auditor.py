"""The ledger of whole chains, against loops that follow each token."""

import json
from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkprep import Ledger, Vocabulary
from sparkprep.accounting.ledger import count
from sparkprep.accounting.profile import Profile
from sparkprep.engine import runner
from sparkprep.engine.auditor import Auditor
from sparkprep.kernels import skip_grams
from sparkprep.kernels.curation.filters import LengthRatio
from sparkprep.kernels.labels import IndexLabels
from sparkprep.kernels.samples import LabeledSentence, OneHot, ToSample
from sparkprep.kernels.shaping import NextWord, Shape
from sparkprep.kernels.skip_grams import SkipGrams
from sparkprep.kernels.text.tokenize import Tokenize
from sparkprep.kernels.text.whole_texts import SplitSentences
from sparkprep.kernels.text.words import Index, Normalize
from sparkprep.kernels.word_sampling import Negatives, Subsample
from tests.kernels.sequences.test_shape import parts
from tests.kernels.skipgram.test_skip_grams import pairs
from tests.kernels.support import lists_of, plan_of, run

KNOWN = ["a", "b", "c"]
VOCABULARY = Vocabulary(KNOWN, counts=[50, 20, 9], special_tokens=["<PAD>", "<UNK>", "<STR>", "<EOS>"])
TOO_LONG = ["keep-head", "keep-tail", "drop", "window"]


class Books:
    """The expected totals, written down token by token."""

    def __init__(self):
        self.ledger = Ledger()

    def read(self, tokens):
        self.ledger.tokens_read += len(tokens)
        return tokens

    def drop(self, tokens, reason):
        count(self.ledger.tokens_dropped, reason, len(tokens))

    def without(self, tokens, unwanted, reason):
        self.drop([token for token in tokens if token in unwanted], reason)
        return [token for token in tokens if token not in unwanted]

    def keep(self, tokens, added=0):
        self.ledger.tokens_kept += len(tokens)
        self.ledger.tokens_unknown += sum(token not in KNOWN for token in tokens)
        self.ledger.tokens_added += added

    def row(self, reason=None):
        self.ledger.rows_read += 1
        self.ledger.rows_kept += reason is None
        count(self.ledger.rows_dropped, reason, reason is not None)

    def shape(self, step, tokens):
        """`None` stands for a token that an earlier step added. Gives the reason, if the row is dropped."""
        specials = (step.bos_id is not None) + (step.eos_id is not None)
        kept = parts(len(tokens), step.length - specials, step.too_long, step.stride)
        held = {place for start, stop in kept for place in range(start, stop)}
        lost = [token for place, token in enumerate(tokens) if token and place not in held]
        real = [token for place, token in enumerate(tokens) if token and place in held]
        widths = [stop - start + specials if step.pad_side == "none" else step.length for start, stop in kept]
        self.drop(lost, "truncated" if kept else "too_long")
        self.keep(real, sum(widths) - len(real))
        return None if kept else "too_long"


def audit(steps, table, size=None):
    plan = plan_of(steps, table)
    auditor = Auditor(plan)
    rows = sum(
        piece.batch.size
        for batch in table.to_batches(size)
        for piece in runner.Runner(plan, auditor).run(batch)
    )
    assert auditor.ledger.steps[-1].rows_out == rows
    return auditor


@pytest.fixture
def check(monkeypatch):
    def compare(books, steps, **columns):
        table = pa.table(columns)
        ledger = audit(steps, table).ledger
        none = {"steps": [], "characters_read": 0, "characters_kept": 0, "characters_dropped": {}}
        assert replace(ledger, **none) == books.ledger
        texts = [text or "" for name in columns.keys() - {"tags", "key"} for text in table[name].to_pylist()]
        assert ledger.characters_read == sum(len("".join(text)) for text in texts)
        assert ledger.characters_read == ledger.characters_kept + sum(ledger.characters_dropped.values())
        assert ledger.rows_read == ledger.rows_kept + sum(ledger.rows_dropped.values())
        assert ledger.tokens_read == ledger.tokens_kept + sum(ledger.tokens_dropped.values())
        for step in ledger.steps:
            assert min(step.rows_added, step.tokens_added, *step.tokens_dropped.values()) >= 0
        assert_steps_tell_what_came_out(ledger, steps, table)
        assert audit(steps, table, 1).ledger == ledger
        assert audit(steps, table[:5]).ledger + audit(steps, table[5:], 3).ledger == ledger
        with monkeypatch.context() as small:
            small.setattr(runner, "BATCH_BYTES", 300)
            small.setattr(skip_grams, "_PAIRS", 9)
            assert audit(steps, table).ledger == ledger
        return ledger

    return compare


def assert_steps_tell_what_came_out(ledger, steps, table):
    """What a step added is the remainder of its balance, so its other counts are held against real output."""
    rows = ledger.rows_read - ledger.rows_dropped.get("null_text", 0)
    table = table.drop_null()
    for number, (step, counts) in enumerate(zip(steps, ledger.steps, strict=True), 1):
        out = run(*steps[:number], **dict(zip(table.column_names, table.columns, strict=True)))
        assert counts.rows_in == rows
        rows = len(next(iter(out.values())))
        assert counts.rows_out == rows
        if not isinstance(step, SplitSentences | SkipGrams) and getattr(step, "too_long", "") != "window":
            assert counts.rows_added == 0
        if isinstance(step, Tokenize | Normalize | Index | Subsample):
            assert counts.tokens_added == 0
        if isinstance(step, Tokenize | Normalize | Index | Subsample | Shape | OneHot):
            ahead = rows * any(isinstance(each, NextWord) for each in steps[:number])  # Nobody's label.
            assert 0 <= counts.tokens_out - sum(map(len, out[step.output_col])) <= ahead


def texts_of(words=(*KNOWN, "z"), least=12, most=12):
    text = st.sampled_from([0, 1, 2, 4, 7, 12]).flatmap(lambda size: lists_of(words, size, size))
    return st.lists(text.map(" ".join), min_size=least, max_size=most)


def indexed(text="text", ids="ids", **options):
    return [
        Tokenize(input_col=text, output_col=f"{text}_words"),
        Index(input_col=f"{text}_words", output_col=ids, vocabulary=VOCABULARY, **options),
    ]


def shapes(too_long, **options):
    drawn = {
        "pad_side": st.sampled_from(["right", "left", "none"]),
        "bos_id": st.sampled_from([None, 2]),
        "eos_id": st.sampled_from([None, 3]),
        "pad_id": st.sampled_from([0, 1]),
        "stride": st.integers(0, 2 if too_long == "window" else 0),
    }
    fixed = {"input_col": "ids", "output_col": "x", "length": 5, "too_long": too_long} | options
    return st.fixed_dictionaries(drawn).map(lambda values: Shape(**values | fixed))


@pytest.mark.parametrize("too_long", TOO_LONG)
@settings(max_examples=12)
@given(
    texts=texts_of([*KNOWN, "z", "the", "42"]),
    unknown=st.sampled_from(["unk", "drop"]),
    last=st.sampled_from([ToSample(input_col="x"), OneHot(input_col="x", output_col="hot")]),
    data=st.data(),
)
def test_tokenize_normalize_index_shape(too_long, check, texts, unknown, last, data):
    books, texts = Books(), [None, *texts]
    steps = [
        Tokenize(input_col="text", output_col="words"),
        Normalize(input_col="words", output_col="clean", keep="a-z", stop_words=["the"]),
        Index(input_col="clean", output_col="ids", vocabulary=VOCABULARY, handle_unknown=unknown),
        shape := data.draw(shapes(too_long)),
        last,
    ]
    books.row("null_text")
    for text in texts[1:]:
        tokens = books.without(books.read(text.split()), ["42"], "empty_token")
        tokens = books.without(tokens, ["the"], "stop_word")
        books.row(books.shape(shape, books.without(tokens, ["z"] * (unknown == "drop"), "unknown_word")))
    ledger = check(books, steps, text=texts)
    assert [step.tokens_in for step in ledger.steps[1:]] == [step.tokens_out for step in ledger.steps[:-1]]
    assert ledger.steps[-1].tokens_out == sum(map(len, run(*steps, text=texts[1:])["x"]))


@settings(max_examples=12)
@given(
    documents=st.lists(texts_of(least=0, most=3), min_size=12, max_size=12),
    shape=shapes("drop") | shapes("window"),
)
def test_a_row_is_kept_when_any_of_its_sentences_is(check, documents, shape):
    books = Books()
    for sentences in documents:
        reasons = [books.shape(shape, books.read(sentence.split())) for sentence in sentences if sentence]
        books.row(None if None in reasons else "too_long" if reasons else "empty_text")
    steps = [SplitSentences(input_col="document", output_col="text"), *indexed(), shape]
    check(books, steps, document=["\n\n".join(sentences) for sentences in documents])


@pytest.mark.parametrize("too_long", TOO_LONG)
@pytest.mark.parametrize("bos", [None, 2])
@pytest.mark.parametrize("eos", [None, 3])
@settings(max_examples=4)
@given(texts=texts_of(), data=st.data())
def test_next_word_then_shape(too_long, bos, eos, check, texts, data):
    books = Books()
    shape = data.draw(shapes(too_long, input_col="data", label_col="label", bos_id=None, eos_id=None))
    for text in texts:
        tokens = books.read(text.split())
        if len(tokens) == 1 and not bos and not eos:
            books.drop(tokens, "no_next_word")
            tokens = []
        labels = ([None] * bool(bos) + tokens + [None] * bool(eos))[1:]
        # With no BOS the first token is nobody's label. It stays as long as the start of the row does.
        first = [] if bos else tokens[:1]
        if len(labels) > 5 and too_long in ("keep-tail", "drop"):
            books.drop(first, "too_long" if too_long == "drop" else "truncated")
        else:
            books.keep(first)
        books.row(books.shape(shape, labels))
    check(books, [*indexed(), NextWord(input_col="ids", bos_id=bos, eos_id=eos), shape], text=texts)


@pytest.mark.parametrize("too_long", TOO_LONG)
@settings(max_examples=4)
@given(texts=texts_of(), data=st.data())
def test_shape_then_next_word_then_one_hot_samples(too_long, check, texts, data):
    books, shape = Books(), data.draw(shapes(too_long, bos_id=2, eos_id=3))
    for text in texts:
        books.row(books.shape(shape, books.read(text.split())))
    steps = [*indexed(), shape, NextWord(input_col="x"), LabeledSentence()]
    books.ledger.tokens_added -= len(run(*steps, text=texts)["x"])  # Each row's first position is no label.
    check(books, steps, text=texts)


@given(
    texts=texts_of(),
    min_skips=st.integers(0, 1),
    start=st.sampled_from([0, 2]),
    limit=st.sampled_from([-1, 4]),
    emit_self_as_target=st.booleans(),
)
def test_skip_grams_after_subsampling(check, texts, **options):
    books = Books()
    steps = [
        *indexed(),
        Subsample(
            input_col="ids",
            output_col="kept",
            vocabulary=VOCABULARY,
            indexed=True,
            threshold=0.1,
            key_col="key",
        ),
        step := SkipGrams(input_col="kept", key_col="key", max_skips=2, **options),
        Negatives(vocabulary=VOCABULARY, indexed=True),
    ]
    for key, ids in enumerate(run(*steps[:3], text=texts, key=range(12))["kept"]):
        books.drop(books.read(texts[key].split())[len(ids) :], "subsampled")
        tokens, places = VOCABULARY.decode(ids), range(len(ids))
        paired = {place for pair in pairs(step, places, key) for place in pair}
        inside = places[step.start :][: None if step.limit < 0 else step.limit] if paired else places
        books.drop(set(places) - set(inside), "outside_range")
        books.drop(set(inside) - paired, "no_pairs")
        books.keep([tokens[place] for place in paired])
        books.row(None if paired else "no_pairs")
    check(books, steps, text=texts, key=range(12))


@settings(max_examples=12)
@given(sources=texts_of(), targets=texts_of(), data=st.data())
def test_a_pair_dropped_for_one_side_drops_the_tokens_of_both(check, sources, targets, data):
    books, sources, targets = Books(), [*sources, None, "a"], [*targets, "a", None]
    both = [data.draw(shapes("drop", input_col=s, output_col=s * 2, bos_id=None, eos_id=3)) for s in "st"]
    for source, target in zip(sources, targets, strict=True):
        if source is None or target is None:
            books.row("null_text")
            continue
        sides = books.read(source.split()), books.read(target.split())
        short, long = sorted(map(len, sides))
        reason = "length_ratio" if long > 4 * short else "too_long" if long > 4 else None
        books.row(reason)
        for shape, tokens in zip(both, sides, strict=True):
            books.drop(tokens, reason) if reason else books.shape(shape, tokens)
    ratio = LengthRatio(input_col="s", other_col="t", max_ratio=4)
    check(
        books,
        [*indexed("source", "s"), *indexed("target", "t"), ratio, *both],
        source=sources,
        target=targets,
    )


@settings(max_examples=12)
@given(texts=texts_of(), shape=shapes("keep-head", label_col="y"), data=st.data())
def test_tags_bring_no_tokens_and_a_new_tag_counts_only_where_it_is_kept(check, texts, shape, data):
    books, rows = Books(), [text.split() for text in texts]
    tags = [data.draw(lists_of(["O"] * 6 + ["LOC"] * 3 + ["new"], len(row), len(row))) for row in rows]
    steps = [
        Shape(
            input_col="tokens",
            label_col="tags",
            output_col="words",
            label_output_col="cut",
            length=5,
            pad_side="none",
        ),
        Index(input_col="words", output_col="ids", vocabulary=VOCABULARY),
        IndexLabels(
            input_col="cut",
            output_col="y",
            vocabulary=Vocabulary(["O", "LOC"]),
            kind="tags",
            handle_unknown="drop",
        ),
        shape,
    ]
    for tokens, row_tags in zip(rows, tags, strict=True):
        books.drop(books.read(tokens)[5:], "truncated")
        if "new" in row_tags[:5]:
            books.drop(tokens[:5], "new_label")
            books.row("new_label")
        else:
            books.row(books.shape(shape, tokens[:5]))
    words = pa.list_(pa.string())
    check(books, steps, tokens=pa.array(rows, words), tags=pa.array(tags, words))


def test_tokens_that_two_steps_read_are_counted_once(check):
    books, rows = Books(), [["a", "z"], ["b"]] * 4
    for row in rows:
        books.keep(books.read(row))
        books.row()
    check(
        books, [Index(input_col="words", output_col=name, vocabulary=VOCABULARY) for name in "xy"], words=rows
    )


def test_notes_tallies_and_examples_survive_json_and_merging():
    table = pa.table({"text": ["a z z", None, "y", *["a b c a"] * 5], "label": ["1", "1", None, *["2"] * 5]})
    steps = [
        *indexed(),
        IndexLabels(input_col="label", output_col="label", vocabulary=Vocabulary(["1", "2"])),
        Shape(input_col="ids", output_col="short", length=3, too_long="drop"),
        Shape(input_col="short", output_col="x", length=2),
    ]
    auditor = audit(steps, table)
    ledger = Ledger.from_dict(json.loads(json.dumps(auditor.ledger.to_dict())))
    assert Ledger() + ledger == auditor.ledger
    assert (ledger.noted("rows_cut"), ledger.noted("rows_without_label")) == (2, 1)
    profile = Profile.from_dict(json.loads(json.dumps(auditor.profile.to_dict())))
    assert profile.tallies == {
        "unknown": {"ids": {"z": 2, "y": 1}},
        "labels": {"label": {"1": 1, "2": 5}},
        "lengths": {"short": {1: 1, 3: 1, 4: 5}, "x": {3: 2}},
    }
    too_long = [[f"row {row}", "a b c a"] for row in (3, 4, 5)]
    assert profile.examples == {"null_text": [["row 1", ""]], "too_long": too_long}
    profile.merge(auditor.profile)
    assert (profile.tallies["unknown"]["ids"]["z"], profile.examples["too_long"]) == (4, too_long)


def test_long_lengths_are_rounded_up_by_under_a_hundredth():
    for length in (4096, 4097, 8191, 10**7 + 1):
        profile = Profile()
        profile.tally("lengths", "x", pa.array([7, length]))
        short, long = profile.tallies["lengths"]["x"]
        assert short == 7
        assert length <= long < length * 1.01


def test_the_tally_of_unknown_words_stays_small_and_keeps_the_commonest():
    profile = Profile()
    for batch in range(30):
        profile.tally("unknown", "ids", pa.array(["often", *(f"{batch}-{n}" for n in range(500))]))
    assert len(profile.tallies["unknown"]["ids"]) <= 10_000
    assert Counter(dict(profile.to_dict()["tallies"]["unknown"]["ids"])).most_common(1) == [("often", 30)]
