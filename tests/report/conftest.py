from functools import cache

import pytest

from sparkprep import tasks
from tests.conftest import ROOT
from tests.tokenizers.support import SMOL

DATA = ROOT / "examples/data"
RUNS = {
    "classify": ("classify", "tickets.csv", {"length": 8, "validation": 0.2}),
    "lm": ("lm", "story.txt", {"length": 8}),
    "packed": ("lm", "story.txt", {"length": 48, "pack": "best-fit", "unit": "line"}),
    "skipgram": ("skipgram", "story.txt", {"min_count": 2, "negatives": 2}),
    "seq2seq": ("seq2seq", "pairs.en", {"target": DATA / "pairs.de", "length": 7}),
    "tag": ("tag", "entities.conll", {}),
    "chat": ("chat", "chat.jsonl", {"tokenizer": SMOL, "length": 256, "pack": True}),
}


@pytest.fixture(scope="session")
def dataset(spark, tmp_path_factory):
    """One of RUNS, written once."""

    @cache
    def dataset(name):
        task, file, options = RUNS[name]
        if task == "chat":
            pytest.importorskip("tokenizers")
        return getattr(tasks, task)(DATA / file, tmp_path_factory.mktemp(name) / "out", **options)

    return dataset
