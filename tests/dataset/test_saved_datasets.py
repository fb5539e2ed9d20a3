"""Datasets that a release wrote open, whole, in every later one. Never write these fixtures again."""

from pathlib import Path

import pytest

import sparkprep as sp
from sparkprep.dataset.manifest import FORMAT
from sparkprep.loader import verify

FIXTURES = Path(__file__).parents[1] / "fixtures"
SAVED = sorted(FIXTURES.glob("format-*/*"))
CHATS = [
    [("user", "Hi"), ("assistant", "Hello")],
    [("system", "Be brief."), ("user", "Where is my parcel?"), ("assistant", "In the post.")],
    [("user", "Hi"), ("assistant", "Hello"), ("user", "Thanks"), ("assistant", "Bye")],
]


def test_each_format_has_a_fixture():
    assert {path.parent.name for path in SAVED} == {f"format-{number + 1}" for number in range(FORMAT)}


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_it_is_whole_and_its_pipeline_gives_its_samples_again(path):
    if path.name == "chat":
        pytest.importorskip("tokenizers")
    assert verify(path) == []
    data, pipeline = sp.load(path), sp.load_pipeline(path)
    (batch,) = data.batches(100, shuffle=False)
    kept = data.to_pandas().drop_duplicates("id")
    request = {name: kept[name].tolist() for name in data.manifest.inputs.names if name in kept}
    if path.name == "classify":  # It keeps no text.
        request |= {
            "body": ["Lost my card", "my parcel is late again", "my card"],
            "topic": ["card", "post", "card"],
        }
    if path.name == "chat":
        request["messages"] = [[{"role": role, "content": text} for role, text in chat] for chat in CHATS]
    served = pipeline.transform(request, generate=False)
    assert sorted(served) == sorted(batch)
    for name, values in batch.items():
        assert repr(served[name].tolist()) == repr(values.tolist()), name
