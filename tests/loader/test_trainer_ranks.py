"""Every trainer gets each row once on two ranks. One launch serves all, since the imports cost the most."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pyarrow as pa
import pytest

import sparkprep
from sparkprep.kernels.column import Column

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface"),
    pytest.mark.skipif(not (find_spec("trl") and find_spec("lightning")), reason="needs trl and lightning"),
]
IDS = pa.list_(pa.int32())
SHAPE = {"width": 8, "length_column": "length"}
COLUMNS = {
    "input_ids": Column(IDS, "ids", pad_id=0, **SHAPE),
    "labels": Column(IDS, "targets", pad_id=-100, **SHAPE),
    "length": Column(pa.int32(), "length"),
}
EVEN, ODD = list(range(10, 74)), list(range(10, 75))


def reply(first):
    return [5] * (first * 2 % 5) + [1]


def chats(firsts):
    """A row is known by its first id."""
    replies = [reply(first) for first in firsts]
    ids = [([first, 3, *reply(first)] + [0] * 8)[:8] for first in firsts]
    labels = [([-100, -100, *each] + [-100] * 8)[:8] for each in replies]
    return pa.table([ids, labels, [2 + len(each) for each in replies]], list(COLUMNS))


def rows(*ranks):
    assert len({len(batches) for batches in ranks}) == 1, "The ranks took different numbers of steps."
    return sorted(row for batches in ranks for batch in batches for row in batch)


def halves(ranks):
    return [each[: len(each) // 2] for each in ranks], [each[len(each) // 2 :] for each in ranks]


def test_each_trainer_gets_every_row_once(write, tmp_path):
    write(chats(EVEN), COLUMNS, cuts=[5]).rename(tmp_path / "out")
    write(chats(ODD), COLUMNS, cuts=[5]).rename(tmp_path / "odd")
    environment = os.environ | {
        "PYTHONPATH": str(Path(sparkprep.__file__).parent.parent),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "GLOO_SOCKET_IFNAME": "lo",
        "CUDA_VISIBLE_DEVICES": "",
        "ACCELERATE_USE_CPU": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
    }
    script = Path(__file__).with_name("trainer_ranks.py")
    subprocess.run([sys.executable, script], cwd=tmp_path, env=environment, check=True, timeout=600)
    ranks = [json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(2)]
    found = {name: [rank[name] for rank in ranks] for name in ranks[0]}

    for name in ("The transformers Trainer", "TRL", "Accelerate", "DDP", "Lightning"):
        first, second = halves(found[name])
        assert rows(*first) == rows(*second) == [[id_, reply(id_)] for id_ in EVEN], name
        assert first != second, name

    assert all("Use sparkprep.loader.torch.TorchLoader" in text for text in found["refused"])
    assert rows(*found["not prepared"]) == rows(*found["prepared loader"]) == ODD

    for name in ("lightning, DataLoader", "lightning, whole"):
        assert [rows(*epoch) for epoch in halves(found[name])] == [ODD, ODD], name
    for step in (2, 5, 7):  # Within the first epoch, at its end, and within the second.
        assert found[f"lightning, from {step}"] == [rank[step:] for rank in found["lightning, whole"]], step
