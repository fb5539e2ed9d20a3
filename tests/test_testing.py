"""The stage contract refutes a kernel whose account differs from what it did."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest

import sparkprep as sp
from sparkprep.kernels.base import WORDS
from sparkprep.kernels.batch import Flow
from sparkprep.testing import Subject, accounts_for_every_row_and_token


@dataclass(frozen=True, kw_only=True)
class DropArticles(sp.Kernel):
    name = "ArticleDropper"

    input_col: str = "words"
    account: str

    def describe(self, columns):
        self.expect(columns, self.input_col, WORDS)
        return {"out": sp.Column(pa.list_(pa.string()))}

    def run(self, batch):
        rows = batch.ragged(self.input_col)
        words = np.array(rows.values.to_pylist())
        out = rows.filter(words != "the")
        flow = {
            "true": Flow("words", "out", {"article": np.flatnonzero(words == "the")}),
            "too many": Flow("words", "out", {"article": np.flatnonzero(words != "cat")}),
            "none": Flow("words", None),
            "padded": Flow("words", "out", size=rows.lengths + 2),
        }.get(self.account)
        dropped = {"short": rows.lengths < 2} if self.account == "rows" else {}
        return sp.Result({"out": out}, flow and [flow], dropped=dropped)


class ArticleDropper(sp.Stage):
    kernel = DropArticles


@pytest.fixture
def check(spark, tmp_path):
    rows = spark.sql("select * from values (array('the', 'cat', 'sat')), (array('cat')) as t(words)")
    return lambda account: accounts_for_every_row_and_token(
        Subject(ArticleDropper(account=account), rows, str(tmp_path))
    )


@pytest.mark.parametrize("account", ["true", "inferred"])
def test_an_honest_kernel_passes(check, account):
    check(account)


@pytest.mark.parametrize(
    ("account", "message"),
    [
        ("too many", "keeps 2 of 4 tokens, but 3 of 4 came out"),
        ("none", "keeps 4 of 4 tokens, but 3 of 4 came out"),
        ("padded", r"8 tokens out, but \['out'\] hold \[3\]"),
        ("rows", "dropped 1 rows, but 0 gave no sample"),
    ],
)
def test_a_lying_kernel_fails(check, account, message):
    with pytest.raises(AssertionError, match=message):
        check(account)
