"""What a type checker makes of the public names, in the wheel and from outside the checkout."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sparkprep.executors.shipping import EXECUTOR_PACKAGES, write_bundle

ROOT = Path(__file__).resolve().parent.parent

OPENING = """\
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa  # type: ignore
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.tuning import ParamGridBuilder
from pyspark.sql import DataFrame, SparkSession
from typing_extensions import assert_type

import sparkprep
from sparkprep import Dataset, WordIndexer, tasks
from sparkprep.tasks.job import Preview

spark: SparkSession
df: DataFrame
flag: bool
"""
RIGHT = """
assert_type(sparkprep.load("out"), Dataset)
assert_type(sparkprep.read(spark, "rows.csv"), DataFrame)
indexer = WordIndexer(inputCol="words", outputCol="ids", maxWords=None, specialTokens=("<PAD>", "<UNK>"))
assert_type(indexer.fit(df), sparkprep.WordIndexerModel)
assert_type(indexer.fit(df, {indexer.minCount: 2}).vocabulary, sparkprep.Vocabulary)
assert_type(indexer.fit(df).transform(df), DataFrame)
assert_type(indexer.setMinCount(2).setParams(handleUnknown="drop").copy().getMaxWords(), int | None)
assert_type(indexer.getSpecialTokens(), list[str])
assert_type(WordIndexer.load("saved"), WordIndexer)
assert_type(sparkprep.WordIndexerModel.from_vocabulary(["a"]), sparkprep.WordIndexerModel)
ParamGridBuilder().addGrid(indexer.minCount, [1, 2])
assert_type(sparkprep.fit(Pipeline(stages=[sparkprep.WordTokenizer(mode="char"), indexer]), df), PipelineModel)
stages: list[sparkprep.Stage] = [sparkprep.SubwordTokenizer(tokenizer=Path("bert")), sparkprep.TextJoiner()]

assert_type(sparkprep.tasks.classify(df, "out", text_col="text", label_col=0, length="auto"), Dataset)
assert_type(tasks.lm({"train": df, "test": "test.txt"}, Path("out"), pack="concat", length=None), Dataset)
assert_type(tasks.tag(["a.conll", "b.conll"], preview=True, validation=0.1), Preview)
assert_type(tasks.skipgram("text", "out", preview=flag, validation=df), Dataset | Preview)
tasks.seq2seq("train.de", "out", target=Path("train.en"), before=[sparkprep.TextJoiner(), indexer])


@dataclass(frozen=True, kw_only=True)
class MaskDigits(sparkprep.Kernel):
    name = "DigitMasker"

    input_col: str = sparkprep.setting("Column of text.")
    mask: str = "0"

    def describe(self, columns: Any) -> dict[str, sparkprep.Column]:
        return {"masked": sparkprep.Column(pa.string())}


class DigitMasker(sparkprep.Stage):
    kernel = MaskDigits

    mask: sparkprep.Option[str] = sparkprep.option("What stands for a digit.", default="#")


DigitMasker(inputCol="text").setMask("*").getInputCol()
sparkprep.testing.check_stage(DigitMasker(inputCol="text"), df)
"""
WRONG = """
sparkprep.WordIndexer(minCount="x")
sparkprep.WordIndexer(mincount=2)
sparkprep.WordIndexer().setMinCount("x")
sparkprep.WordIndexer().setParams(minCount="x")
sparkprep.WordIndexer().getMinCount().upper()
sparkprep.WordIndexer().getMinCont()
sparkprep.WordIndexer(vocabulary=["a"])
sparkprep.SequenceShaper(tooLong="cut")
sparkprep.WordIndexr
sparkprep.load("out").batchez(8)
sparkprep.tasks.classify(df, "out", lenght=3)
sparkprep.tasks.classify(df, "out", length="long")
sparkprep.tasks.classify(df, "out", before=["stage"])
sparkprep.tasks.classify(df, preview=True).batches(8)
sparkprep.tasks.classify(df)
sparkprep.tasks.clasify
"""


def test_the_stubs_are_up_to_date():
    for path, text in runpy.run_path(str(ROOT / "scripts" / "stubs.py"))["stubs"]().items():
        assert path.read_text("utf-8") == text, "Run python scripts/stubs.py."


def test_names_load_on_first_use():
    program = """
import sys
import sparkprep
assert "numpy" not in sys.modules and "WordIndexer" in dir(sparkprep) and not hasattr(sparkprep, "WordIndexr")
assert sparkprep.load is sparkprep.loader.load and "pyspark" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)


def test_names_load_from_the_bundle(tmp_path):
    write_bundle(bundle := tmp_path / "bundle.zip", EXECUTOR_PACKAGES)
    program = f"""
import sys
sys.path.insert(0, {str(bundle)!r})
import sparkprep
assert sparkprep.setting and sparkprep.tasks.classify
assert "bundle.zip" in sparkprep.__file__
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The source distribution and the wheel that is built from it, both unpacked."""
    folder = tmp_path_factory.mktemp("built")

    def build(kind, source):
        program = f"from setuptools.build_meta import build_{kind} as build; build({str(folder)!r})"
        subprocess.run([sys.executable, "-c", program], check=True, cwd=source, capture_output=True)

    leftovers = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "site")
    build("sdist", shutil.copytree(ROOT, folder / "clone", ignore=leftovers))
    shutil.unpack_archive(next(folder.glob("*.tar.gz")), folder / "unpacked")
    build("wheel", next(folder.glob("unpacked/*")).rename(folder / "sdist"))
    shutil.unpack_archive(next(folder.glob("*.whl")), folder / "wheel", "zip")
    return folder


@pytest.mark.slow
def test_the_source_distribution_holds_the_jobs_and_the_wheel_no_test_code(built):
    assert {job.name for job in built.glob("sdist/jobs/*.py")} == {job.name for job in ROOT.glob("jobs/*.py")}
    assert (built / "wheel/sparkprep/report/templates/page.html").exists()
    assert not [*built.glob("wheel/**/conftest.py")]


@pytest.mark.slow
def test_mypy_passes_right_programs_and_fails_each_wrong_line(built, tmp_path, monkeypatch):
    pytest.importorskip("mypy")
    site = built / "wheel"
    (tmp_path / "right.py").write_text(OPENING + RIGHT)
    (tmp_path / "wrong.py").write_text(OPENING + WRONG)
    monkeypatch.setenv("PYTHONPATH", str(site))

    command = [sys.executable, "-m", "mypy", "right.py", "wrong.py"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    lines = (OPENING + WRONG).splitlines()
    expected = {("wrong.py", str(lines.index(line) + 1)) for line in WRONG.strip().splitlines()}
    assert set(re.findall(r"^(.+?):(\d+): error", said, re.M)) == expected, said
