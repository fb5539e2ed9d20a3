"""A costly step runs once for each row, however many passes follow, and the samples are the same."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import sparkprep as sp
from sparkprep import tasks
from sparkprep.corpus.corpus import Corpus
from tests.tasks.stopping import facts

pytestmark = pytest.mark.usefixtures("in_a_folder")
MANY_PASSES = {"dedupe": True, "near_dedupe": True, "save_dropped": True, "length": "auto", "validation": 0.2}


@dataclass(frozen=True, kw_only=True)
class Shout(sp.Kernel):
    """Drops each text with a 7, doubles each with a 3, and logs how many rows it is given."""

    name = "Shouter"
    in_place = True

    input_col: str
    log: str

    def describe(self, columns):
        return {self.input_col: sp.Column(pa.string())}

    def run(self, batch):
        with open(self.log, "a") as log:
            log.write("." * batch.size)
        texts = batch[self.input_col]
        sevens, threes = (pc.match_substring(texts, digit).to_numpy(zero_copy_only=False) for digit in "73")
        repeats = (1 + threes) * ~sevens
        made = pc.utf8_upper(texts).take([row for row, times in enumerate(repeats) for _ in range(times)])
        return sp.Result({self.input_col: made}, None, repeats, {"seven": sevens}, {"loud": batch.size})


class Shouter(sp.Stage):
    kernel = Shout


def test_a_users_stage_runs_once_and_gives_what_it_would_each_time(file, monkeypatch):
    rows = file("rows.txt", *(f"row number {n % 40}" for n in range(50)))
    stage, log = Shouter(inputCol="text", log="log"), Path("log")
    tasks.lm(rows, "once", before=[stage], **MANY_PASSES)
    assert log.stat().st_size == 50
    monkeypatch.setattr(Corpus, "expect", lambda *arguments, again: None)
    tasks.lm(rows, "each", before=[stage], **MANY_PASSES)
    assert log.stat().st_size > 200
    assert facts("once") == facts("each")


@pytest.mark.slow
def test_so_it_does_on_a_data_frame(spark, tmp_path):
    frame = spark.createDataFrame([(f"row number {n % 40}",) for n in range(50)], "text string")
    data = tasks.lm(frame, "out", before=[Shouter(inputCol="text", log=str(tmp_path / "log"))], dedupe=True)
    assert (tmp_path / "log").stat().st_size == 50 and data.ledger.rows_dropped["seven"] == 5
