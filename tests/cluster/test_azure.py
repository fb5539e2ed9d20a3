"""Azure Blob Storage without a hierarchical namespace, on Microsoft's emulator, Azurite."""

import base64
import hmac
from urllib.parse import urlencode

import pytest
from pyarrow import fs

import sparkprep as sp
from sparkprep.storage import Location
from tests.cluster.cases import facts, grown
from tests.cluster.processes import Process, environment, free_ports, is_open

pytestmark = pytest.mark.slow
ACCOUNT, KEY = "tester", b"not-a-real-secret"


@pytest.fixture(scope="module")
def store(services, tmp_path_factory):
    """A container, opened with the account's key, and a folder's URL with a shared access signature.

    Azurite cannot delete a folder for a client that has only a signature, so outputs use the key.
    """
    (port,), key = free_ports(1), base64.b64encode(KEY).decode()
    command = [services / "azurite/node_modules/.bin/azurite-blob", "--disableTelemetry", "--silent"]
    command += [
        "--skipApiVersionCheck",
        "--inMemoryPersistence",
        "--blobHost=127.0.0.1",
        f"--blobPort={port}",
    ]
    token = {"sp": "rwdlac", "ss": "b", "srt": "sco", "st": "", "se": "2100-01-01T00:00:00Z", "sip": ""}
    token |= {"spr": "https,http", "sv": "2019-12-12"}
    signature = hmac.digest(KEY, "\n".join([ACCOUNT, *token.values(), ""]).encode(), "sha256")
    query = urlencode(
        {name: value for name, value in token.items() if value} | {"sig": base64.b64encode(signature)}
    )
    env = environment(AZURITE_ACCOUNTS=f"{ACCOUNT}:{key}")
    with Process(tmp_path_factory.mktemp("azurite"), command, env) as server:
        server.until(lambda: is_open(port))
        assert server.hosts() == {"127.0.0.1"}
        address = {f"{kind}_storage_authority": f"127.0.0.1:{port}" for kind in ("blob", "dfs")}
        schemes = {"blob_storage_scheme": "http", "dfs_storage_scheme": "http"}
        container = Location.of("data", fs.AzureFileSystem(ACCOUNT, account_key=key, **address, **schemes))
        container.filesystem.create_dir("data")
        yield container, f"abfs://{ACCOUNT}@127.0.0.1:{port}/data/signed?enable_tls=false&{query}"


def test_a_task_gives_the_samples_of_local_files_and_takes_an_append(store, inputs, tmp_path, monkeypatch):
    (container, url), expected = store, grown(inputs, tmp_path)
    monkeypatch.setattr("sparkprep.executors.local.SMALL_BYTES", 0)  # So that workers reach the store.
    assert grown(inputs, url, root := container / "grown") == expected
    signature = url.partition("sig=")[2].encode()
    assert not [name for name in root.files() if signature in (root / name).read().to_pybytes()]


def test_a_dataset_is_replaced_and_exported(store, inputs):
    root, export = store[0] / "lm", store[0] / "export"
    for name in ("a.txt", "b.txt"):
        data = sp.tasks.lm(inputs / name, root, pack="documents", overwrite=True)
        sp.export(root, export, to="nanogpt", overwrite=True)
    assert facts(root)["train"][1] == data.manifest.splits["train"].fingerprint
    assert sorted(export.files()) == ["meta.pkl", "sparkprep.json", "train.bin"]
