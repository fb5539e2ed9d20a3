import json
from pathlib import Path

import pyarrow as pa
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import sparkprep as sp
from sparkprep.cli import main
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.text import Passages
from sparkprep.reading.source import RowSource
from sparkprep.tasks.recipes.curate import Training
from sparkprep.tasks.tokenizer_training import _keyed, draw, passages, train

pytest.importorskip("tokenizers.trainers")
STORY = Path(__file__).resolve().parents[2] / "examples" / "data" / "story.txt"
LINES = pa.array(STORY.read_text("utf-8").splitlines())
UNSEEN = "Zwölf  猫\n\tand 🙂"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)


@given(st.lists(st.none() | st.text("ab \né猫🙂", max_size=60)), st.integers(5, 20))
def test_passages_are_short_and_lose_nothing(texts, size):
    cut = passages(pa.array(["skipped", *texts], pa.string())[1:], size).to_pylist()
    assert all(0 < len(each.encode()) < 2 * size for each in cut)
    for text in filter(None, texts):
        while text:
            assert text.startswith(cut[0])
            text = text[len(cut.pop(0)) :]
    assert not cut


def test_invalid_text_from_a_table_is_refused():
    with pytest.raises(sp.InputError, match="'body' is not valid UTF-8"):
        _keyed(pa.record_batch([pa.array([b"caf\xe9"]).view(pa.string())], ["body"]), ["body"], 0)


@pytest.mark.parametrize("algorithm", ["bpe", "wordpiece", "unigram"])
def test_a_tokenizer_has_exactly_the_size_asked_for(algorithm):
    options = Training(vocab_size=300, algorithm=algorithm, special_token=["<extra>"])
    tokenizer = train(LINES, options)
    assert len(tokenizer) == len(set(tokenizer.tokens) - {None}) == 300
    assert "<extra>" in tokenizer.special_tokens and len(tokenizer.special_tokens) <= 6
    if algorithm != "wordpiece":
        assert tokenizer.text(tokenizer.encode(pa.array([UNSEEN])).values) == UNSEEN
    if algorithm != "unigram":
        assert train(LINES, options).definition == tokenizer.definition


@pytest.mark.parametrize(("size", "message"), [(9000, "gives only"), (20, "characters alone take")])
def test_a_size_that_the_sample_cannot_give_is_refused(size, message):
    with pytest.raises(sp.ParameterError, match=message):
        train(LINES, Training(vocab_size=size, algorithm="wordpiece"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["out"], "no --vocab-size"),
        (["out", "--vocab-size", 200], "more than 258"),
        (["out", "--vocab-size", 300, "--algorithm", "lzw"], "one of 'bpe'"),
        (["mine", "--vocab-size", 300, "--overwrite"], "holds 'tokenizer.json', so it is left alone"),
    ],
)
def test_mistakes_show_before_spark_starts(run, arguments, message):
    Path("mine").mkdir()
    Path("mine/tokenizer.json").write_text("{}")
    result = run("tokenizer", STORY, *arguments)
    assert result.exit_code == 2 and message in result.output and "Starting" not in result.output


def test_the_command_counts_bad_rows_and_measures_on_held_out_text(spark, run):
    Path("in.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in LINES.to_pylist()) + "{oh\n")
    sizes = ("--vocab-size", 400)
    result = run("tokenizer", "in.jsonl", "out", *sizes, "--on-bad-row", "skip")
    assert result.exit_code == 0 and "bytes per token" in result.output, result.output
    facts = json.loads(Path("out/sparkprep.json").read_text())
    assert (facts["rows_read"], sum(facts["rows_dropped"].values())) == (len(LINES) + 1, 1)
    distinct = sum(len(line.encode()) for line in set(LINES.to_pylist()))
    assert facts["sample_bytes"] + facts["held_out_bytes"] == facts["corpus_bytes"] == distinct
    assert 1 < facts["bytes_per_token"] < 4
    tokenizer = sp.read_tokenizer("out")
    assert (len(tokenizer), tokenizer.eos_id, tokenizer.pad_id) == (400, 0, 1)


@pytest.mark.slow
def test_the_sample_spans_the_corpus_under_any_partitioning(spark):
    rows = spark.range(0, 30_000, 1, 1).selectExpr("format_string('row %06d', id % 20000) as text")
    one, other, reseeded = (
        draw(RowSource.of(frame), ["text"], 20_000, seed)
        for frame, seed in ((rows, 0), (rows.repartition(3), 0), (rows, 1))
    )
    assert one == other and one.training != reseeded.training
    numbers = [int(text[4:]) for text in one.training.to_pylist()]
    assert len(set(numbers)) == 2000 and len(one.held_out) == 100 and one.corpus_bytes == 200_000
    assert all(400 < sum(n // 5000 == quarter for n in numbers) < 600 for quarter in range(4))
    assert not set(one.training.to_pylist()) & set(one.held_out.to_pylist())


@pytest.mark.slow
def test_a_curated_dataset_trains_tokenizers_that_transformers_loads(spark, run):
    transformers = pytest.importorskip("transformers")
    clean = sp.tasks.curate(STORY, "clean", validation=0.2)
    for algorithm in ("bpe", "wordpiece", "unigram"):
        trained = sp.train_tokenizer("clean", "out", vocab_size=300, algorithm=algorithm, overwrite=True)
        assert trained.rows_read == len(clean) and "not validation" in repr(trained)
        ours, theirs = sp.read_tokenizer("out"), transformers.AutoTokenizer.from_pretrained("out")
        before, after = ours.frame().ids
        text = f"{LINES[0]} {UNSEEN}"
        assert theirs(text).input_ids == [*before, *ours.encode(pa.array([text])).values.to_pylist(), *after]
        assert (len(theirs), theirs.pad_token_id, theirs.eos_token_id) == (300, ours.pad_id, ours.eos_id)


def test_line_breaks_and_indentation_are_learned(run):
    Path("code.txt").write_text("".join(f"def f{n}():\n    return {n}\n\n\n" for n in range(300)))
    assert run("tokenizer", "code.txt", "tok", "--vocab-size", 280).exit_code == 0
    assert {"ĊĠĠĠ", "ĊĊ"} <= set(sp.read_tokenizer("tok").tokens)


@pytest.mark.parametrize("step", [100, 1000, 10_000])
def test_passages_of_a_file_do_not_depend_on_its_ranges(step, tmp_path):
    text = "".join(f"{'é' * (n * 37 % 400)}\n" for n in range(20))
    (tmp_path / "a.txt").write_bytes(text.replace("\n", "\r\n").encode())
    file = TextFile.of(str(tmp_path / "a.txt"))

    def rows(start, stop):
        return [
            row
            for each in Passages().parse(file, start, stop, ())
            for row in each.columns["text"].to_pylist()
        ]

    found = [row for start in range(0, file.size, step) for row in rows(start, start + step)]
    assert found == rows(0, None) and "".join(found) == text and 1 < len(found) < 20
