import pyarrow as pa
import pytest

from sparkprep import Vocabulary
from sparkprep.engine.plan import Plan
from sparkprep.errors import ParameterError
from sparkprep.kernels.base import Kernel
from sparkprep.kernels.cleaning.clean import Clean
from sparkprep.kernels.column import Column
from sparkprep.kernels.labels import IndexLabels, ParseNumber
from sparkprep.kernels.samples import ToSample
from sparkprep.kernels.shaping import Shape
from sparkprep.kernels.skip_grams import SkipGrams
from sparkprep.kernels.text.tokenize import Tokenize
from sparkprep.kernels.text.whole_texts import Join
from sparkprep.kernels.text.words import Index

VOCABULARY = Vocabulary(["a"], special_tokens=["<PAD>", "<UNK>"])
TOKENIZE = Tokenize(input_col="text", output_col="words")
INDEX = Index(input_col="words", output_col="ids", vocabulary=VOCABULARY)
SHAPE = Shape(input_col="ids", output_col="x", length=4, length_col="length")
LABELS = IndexLabels(input_col="label", output_col="label", vocabulary=Vocabulary(["spam"]))


def texts(*names):
    return dict.fromkeys(names, Column(pa.string()))


def test_a_plan_knows_its_columns_before_any_row():
    plan = Plan.of([TOKENIZE, INDEX, SHAPE, LABELS], texts("text", "label")).select(["x", "length", "label"])
    assert plan.schema == pa.schema({"x": pa.list_(pa.int32()), "length": pa.int32(), "label": pa.int32()})
    x = plan.columns["x"]
    assert (x.role, x.vocabulary, x.width, x.length_column, x.pad_id) == ("ids", VOCABULARY, 4, "length", 0)


def test_a_column_is_needed_only_until_its_last_reader():
    plan = Plan.of([TOKENIZE, INDEX, SHAPE], texts("id", "text", "unused")).select(["id", "x"])
    assert plan.inputs == ["id", "text"]
    assert [plan.needed(number) - {"id"} for number in range(4)] == [{"text"}, {"words"}, {"ids"}, {"x"}]


def test_pruning_keeps_the_steps_that_make_a_wanted_column_or_change_the_rows():
    def kept(*steps):
        return Plan.of(steps, texts("text", "label")).select(["words"]).pruned().steps

    dropping = Shape(input_col="ids", output_col="x", length=4, too_long="drop", pad_id=0)
    assert kept(TOKENIZE, INDEX, SHAPE, LABELS) == (TOKENIZE,)
    assert kept(TOKENIZE, INDEX, dropping, LABELS) == (TOKENIZE, INDEX, dropping)


def test_a_null_text_makes_no_sample_but_a_null_label_or_field_does():
    assert Plan.of([TOKENIZE, LABELS], texts("text", "label")).essential == ["text"]
    join = Join(input_cols=["title", "body"], output_col="text")
    assert Plan.of([join, TOKENIZE], texts("title", "body")).essential == []


def test_serving_needs_no_labels():
    number = ParseNumber(input_col="stars", output_col="y")
    steps = [TOKENIZE, INDEX, LABELS, number, ToSample(input_col="ids", label_col="y")]
    assert Plan.of(steps, texts("text"), unlabelled=True).steps == (
        TOKENIZE,
        INDEX,
        ToSample(input_col="ids"),
    )
    with pytest.raises(ParameterError, match="NumberParser: there is no column 'stars'"):
        Plan.of(steps, texts("text"))


def test_a_step_whose_optional_input_is_absent_is_left_out():
    target = Tokenize(input_col="target", output_col="target_words", optional_cols=["target"])
    assert Plan.of([TOKENIZE, target], texts("text")).steps == (TOKENIZE,)


def test_pairs_carry_the_columns_that_they_are_told_to():
    def columns(**options):
        return list(Plan.of([TOKENIZE, SkipGrams(input_col="words", **options)], texts("id", "text")).columns)

    assert columns() == ["id", "text", "token", "context"]
    assert columns(keep_cols=["id"]) == ["id", "token", "context"]


@pytest.mark.parametrize(
    ("steps", "given", "message"),
    [
        ([TOKENIZE], ["a", "b"], "WordTokenizer: there is no column 'text'. The columns are: a, b"),
        ([TOKENIZE], ["text", "Words"], "WordTokenizer: there is already a column 'words'"),
        ([SHAPE], ["ids"], "Put a WordTokenizer and a WordIndexer before this stage"),
        (
            [TOKENIZE, SkipGrams(input_col="words", token_col="Context")],
            ["text"],
            "already a column 'context'",
        ),
    ],
)
def test_a_plan_that_cannot_run_is_refused(steps, given, message):
    with pytest.raises(ParameterError, match=message):
        Plan.of(steps, texts(*given))


def test_selecting_a_missing_column_lists_the_others():
    with pytest.raises(ParameterError, match=r"no column 'x'\. The columns are: text, words"):
        Plan.of([TOKENIZE], texts("text")).select(["x"])


def test_a_kernel_is_found_by_its_stages_name():
    assert Kernel.registry["WordTokenizer"] is Tokenize


def test_names_are_found_in_any_case_and_inside_structs():
    given = {"doc": Column(pa.struct({"text": pa.string()})), "Y": Column(pa.string())}
    words = Tokenize(input_col="DOC.text", output_col="words")
    labels = IndexLabels(input_col="y", output_col="y", vocabulary=Vocabulary(["a"]))
    plan = Plan.of([words, labels], given).select(["words", "Y"])
    assert (plan.inputs, plan.fields) == (["Y", "doc.text"], {"doc.text": ("doc", "text")})
    assert list(plan.with_steps(plan.steps).columns) == ["doc", "Y", "words"]
    with pytest.raises(ParameterError, match="a field of 'doc', which an earlier stage makes"):
        Plan.of([Clean(input_col="doc", output_col="doc"), words], given)
