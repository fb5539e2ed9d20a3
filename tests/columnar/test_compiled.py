"""The compiled loops give what the numpy kernels give."""

import os
import subprocess
import sys
from collections import Counter as Bag
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparkprep as sp
from sparkprep.columnar import compiled
from sparkprep.columnar.counter import Counter
from sparkprep.columnar.lookup import Lookup
from sparkprep.columnar.ragged import whole
from sparkprep.executors.shipping import EXECUTOR_PACKAGES, write_bundle
from sparkprep.kernels.shaping import Shape
from sparkprep.kernels.text.tokenize import split
from tests.kernels.support import layouts, run

pytest.importorskip("numba")

MODES = ["whitespace", "punctuation", "char", "unspaced"]
TRICKY = "aZ_ \t\0.,\u00a0\u0301\u200dÉİΣ’😀\u3000"
TEXTS = st.lists(st.none() | st.text(st.sampled_from(TRICKY) | st.characters(codec="utf-8")), min_size=1)
WORDS = st.lists(
    st.text("ab\0é", max_size=3)
    | st.builds(str.__add__, st.sampled_from(["x" * n for n in (6, 7, 15, 40)]), st.text("ab", max_size=2))
)
IDS = st.lists(st.none() | st.lists(st.integers(-5, 2**31 - 1), max_size=12), min_size=1)


@contextmanager
def using_numba():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiled, "WORTH_BYTES", 0)
        patch.setattr("sparkprep.columnar.lookup._CHUNK", 3)
        patch.setattr(compiled._task, "allowed", True)
        patch.setattr(compiled._task, "used", False)
        yield


def assert_alike(work):
    expected = work()
    with using_numba():
        assert work() == expected
        return compiled.kernels_used()


@pytest.mark.parametrize("mode", MODES)
@given(texts=TEXTS, lowercase=st.booleans())
def test_split(mode, texts, lowercase):
    for array in map(whole, layouts(texts, pa.string())):
        assert assert_alike(lambda text=array: split(text, mode, lowercase).to_arrow().to_pylist()) == "numba"


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_split_on_every_code_point(mode):
    every = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
    for start in range(0, len(every), 1 << 17):
        texts = pa.array([f"{c}A{c}.{c} {c}" for c in every[start : start + (1 << 17)]])
        for part, lowercase in ((texts, True), (texts[:0x100], True), (texts, False)):
            assert assert_alike(lambda p=part, lower=lowercase: split(p, mode, lower).to_arrow()) == "numba"


def test_invalid_utf8_is_refused_before_it_is_read():
    with using_numba(), pytest.raises(sp.InputError, match="not valid UTF-8"):
        split(pa.array([b"fine", b"cut \xf0"]).view(pa.string()))


@given(WORDS, WORDS)
def test_lookup_and_counts(known, words):
    ids = {word: 7 * place for place, word in enumerate(dict.fromkeys(known))}
    lookup, counter = Lookup(pa.array(ids, pa.string()), np.array([*ids.values()], int)), Counter()
    counter.add(pa.array(known, pa.string()))
    with using_numba():
        sliced = pa.array(["z", *words, "z"]).slice(1, len(words))
        assert lookup(sliced).tolist() == [ids.get(word, -1) for word in words]
        counter.add(sliced)
    counts = Bag()
    for row in counter.drain().to_pylist():
        counts[row["token"]] += row["count"]
    assert counts == Bag(known + words) and not counter.drain().num_rows


@given(
    IDS,
    st.sampled_from(["keep-head", "keep-tail", "window"]),
    st.sampled_from(["left", "right"]),
    st.booleans(),
)
def test_padding(rows, too_long, side, marked):
    marks = {"bos_id": 8, "eos_id": 9, "pad_id": -3} if marked else {}
    step = Shape(input_col="ids", output_col="out", length=5, too_long=too_long, pad_side=side, **marks)
    for array in layouts(rows, pa.list_(pa.int32())):
        assert assert_alike(lambda ids=array: run(step, ids=ids)) == "numba"


PROGRAM = """
import sys, pyarrow as pa
sys.modules.update(dict.fromkeys(sys.argv[1:]))
from sparkprep.columnar import compiled
from sparkprep.kernels.text.tokenize import split
split(pa.array(["a b"] * 1000))
assert sys.modules.get("numba") is None, "only a task may load it"
compiled.allow()
assert split(pa.array(["a b"])).to_arrow().to_pylist() == [["a", "b"]]
hits = sum(compiled.loops().split.stats.cache_hits.values()) if compiled.loops() else None
print(compiled.kernels_used(), hits)
"""


@pytest.mark.slow
def test_machine_code_is_kept_between_zip_files_and_numba_may_be_missing(tmp_path):
    def ran(name, *blocked):
        write_bundle(tmp_path / name, EXECUTOR_PACKAGES)
        own = {
            "PYTHONPATH": str(tmp_path / name),
            "XDG_CACHE_HOME": str(tmp_path),
            "SPARKPREP_KERNELS": "numba",
        }
        command = [sys.executable, "-c", PROGRAM, *blocked]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | own, text=True).strip()

    assert [ran("a.zip"), ran("b.zip"), ran("c.zip", "numba")] == ["numba 0", "numba 1", "numpy None"]


@pytest.mark.slow
def test_a_zip_file_is_compiled_where_no_cache_can_be_written(tmp_path):
    write_bundle(bundle := tmp_path / "a.zip", EXECUTOR_PACKAGES)
    own = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], f"{bundle}/home")  # Below a file, even root cannot write.
    env = os.environ | own | {"PYTHONPATH": str(bundle), "SPARKPREP_KERNELS": "numba"}
    assert (
        subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, env=env).strip() == b"numba 0"
    )
