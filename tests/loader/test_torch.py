import json
import os
import socket
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pytest

import sparkprep
from sparkprep.errors import ParameterError
from sparkprep.kernels.column import Column

torch = pytest.importorskip("torch")
from torch.utils.data import DataLoader  # noqa: E402

from sparkprep.loader.torch import TorchBatches, TorchLoader  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*set_vital")

RANK_SCRIPT = """
import json, sys, torch, sparkprep
from sparkprep.loader.torch import TorchBatches

torch.multiprocessing.set_start_method("fork")
torch.distributed.init_process_group("gloo")
seen, batches = [], TorchBatches(sparkprep.load(sys.argv[1]), 32)
for batch in torch.utils.data.DataLoader(batches, batch_size=None, num_workers=2):
    torch.distributed.all_reduce(torch.ones(1))  # A rank with a step too many would fail here.
    seen.append(batch["id"].tolist())
with open(f"{sys.argv[1]}/rank{torch.distributed.get_rank()}.json", "w") as file:
    json.dump(seen, file)
torch.distributed.destroy_process_group()
"""


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


@pytest.fixture
def data(classified):
    return sparkprep.load(classified(1003, cuts=[1, 40, 700], group_bytes=500))


def test_tensors_have_the_dtypes_that_losses_want(data):
    [batch] = DataLoader(TorchBatches(data, 2000), batch_size=None)
    assert batch["input_ids"].dtype == batch["label"].dtype == torch.int64
    assert batch["attention_mask"].dtype == torch.bool
    scores = torch.nn.EmbeddingBag(102, 4)(batch["input_ids"])
    assert torch.nn.functional.cross_entropy(scores, batch["label"]).isfinite()


def test_what_no_tensor_holds_comes_as_lists(write):
    samples = [{"features": [1.0, 2.0], "label": 3}, {"features": [4.0, 5.0], "label": 6}]
    table = pa.table({"text": ["a", None], "id": [2**60 + 1, None], "sample": samples})
    data = sparkprep.load(write(table, {field.name: Column(field.type) for field in table.schema}))
    [batch] = DataLoader(TorchBatches(data, 2, shuffle=False), batch_size=None)
    assert batch["text"] == ["a", None] and batch["id"] == [2**60 + 1, None]
    assert batch["sample"]["features"].equal(torch.tensor([[1.0, 2.0], [4.0, 5.0]]).double())


def test_four_workers_on_each_of_three_ranks_give_each_sample_once(data, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "3")
    seen = []
    for rank in range(3):
        monkeypatch.setenv("RANK", str(rank))
        loader = DataLoader(TorchBatches(data, 32, buffer_bytes=8000), batch_size=None, num_workers=4)
        batches = ids(loader)
        assert len(batches) == len(loader) == 11
        seen += [id_ for batch in batches for id_ in batch]
    assert sorted(seen) == list(range(1003))


@pytest.mark.slow
def test_a_spawned_persistent_worker_learns_its_rank_and_each_epoch(data, monkeypatch):
    batches = TorchBatches(data, 100)
    for name, value in {"is_initialized": True, "get_rank": 1, "get_world_size": 2}.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"}
    loader = DataLoader(batches, batch_size=None, **options)
    for epoch in range(2):
        batches.set_epoch(epoch)
        assert ids(loader) == ids(data.batches(100, epoch=epoch, rank=1, world_size=2))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stateful_data_loader_resumes_twice_and_goes_on_to_the_next_epoch(data, workers):
    stateful = pytest.importorskip("torchdata.stateful_dataloader")

    def loader(epoch, state=None):
        batches = TorchBatches(data, 32, epoch=epoch, buffer_bytes=8000)
        loader = stateful.StatefulDataLoader(batches, batch_size=None, num_workers=workers)
        loader.load_state_dict(state or {})
        return loader

    seen, state = [], None
    for count in (5, 8, None):
        resumed = loader(1, state)
        seen += ids(islice(resumed, count))
        state = resumed.state_dict()
    assert seen == ids(loader(1))
    resumed.dataset.set_epoch(2)
    assert ids(resumed) == ids(loader(2)) != seen


def test_a_torch_loader_resumes_its_epoch_once_and_goes_on_to_the_next(data):
    loader = TorchLoader(data, 32, epoch=1)
    seen = ids(islice(loader, 5))
    resumed = TorchLoader(data, 32)
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    resumed.set_epoch(resumed.epoch)
    assert seen + ids(resumed) == ids(data.batches(32, epoch=1)) == ids(resumed)
    resumed.set_epoch(2)
    assert ids(resumed) == ids(data.batches(32, epoch=2))
    assert next(iter(TorchLoader(data, 32, device="meta")))["input_ids"].is_meta


def test_one_workers_state_cannot_be_shared_among_other_ranks(data):
    state = data.batches(8).for_worker(0, 2).state_dict()
    with pytest.raises(ParameterError, match="same num_workers, batch size and world size"):
        data.batches(8, world_size=2).for_worker(0, 2).load_state_dict(state)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_ranks_under_torchrun_take_equal_steps(classified, tmp_path):
    folder, script = classified(193, cuts=[5]), tmp_path / "train.py"
    script.write_text(RANK_SCRIPT)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    root = str(Path(sparkprep.__file__).parent.parent)
    launch = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    environment = {**os.environ, "PYTHONPATH": root, "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([sys.executable, *launch, script, folder], env=environment, check=True, timeout=180)
    ranks = [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(2)]
    assert [len(batches) for batches in ranks] == [4, 4]
    assert sorted(id_ for batches in ranks for batch in batches for id_ in batch) == list(range(193))
