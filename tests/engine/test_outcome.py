"""The ledger's totals across a stage that is not sparkprep's."""

from dataclasses import replace

import pandas as pd
import pytest

from sparkprep.accounting.ledger import Ledger
from sparkprep.accounting.outcome import Outcome
from sparkprep.report import page, summary
from tests.report.support import classified


def outcome(rows=1, **totals):
    return Outcome(Ledger(**{"rows_read": rows, "rows_kept": rows} | totals), rows=rows)


WORDS = {"tokens_read": 6, "tokens_kept": 6}
PADDED = WORDS | {"tokens_added": 2}


@pytest.mark.parametrize(
    ("first", "later", "untracked"),
    [
        (WORDS, {}, ["tokens"]),
        (PADDED, {"tokens_read": 8, "tokens_kept": 2, "tokens_dropped": {"truncated": 6}}, ["tokens"]),
        (PADDED, {"tokens_read": 8, "tokens_kept": 8}, []),
        ({}, {"rows": 3, "rows_kept": 0, "rows_dropped": {"too_long": 3}}, ["rows"]),
        ({}, {"rows": 3, **WORDS}, []),
    ],
)
def test_what_cannot_be_followed_is_shown_as_unknown(first, later, untracked):
    ledger = outcome(**first).then(["Foreign"], outcome(**later)).ledger
    assert ledger.untracked == Ledger.from_dict(ledger.to_dict()).untracked == untracked
    kept = ledger.to_pandas().loc["kept"]
    assert [unit for unit in ("rows", "tokens") if pd.isna(kept[unit])] == untracked

    manifest, samples = classified([("a b", "x"), ("b a", "y")], 2)
    manifest = replace(manifest, splits={"train": replace(manifest.splits["train"], ledger=ledger)})
    assert ("not known" in summary(manifest, "out")) == bool(untracked)
    assert ('<td class="n">not known' in str(page(manifest, samples))) == bool(untracked)
