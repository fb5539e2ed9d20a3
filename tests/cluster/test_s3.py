"""Input, output and loading on a real object store, SeaweedFS. `.ci/services` installs it."""

import json
import sys
from contextlib import suppress

import pytest
from pyarrow import fs

import sparkprep as sp
from sparkprep.dataset.commit import Output
from sparkprep.storage import Location
from tests.cluster.cases import arguments, facts, grown
from tests.cluster.processes import ROOT, Driver, Process, environment, free_ports, is_open
from tests.dataset.test_commit import CopiesToMove, stalled_at_each_step

pytestmark = pytest.mark.slow
KEY, SECRET = "tester", "not-a-real-secret"
PORTS = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]


class Store:
    def __init__(self, folder, weed):
        self.weed = weed
        self.folder, self.ports = folder, free_ports(len(PORTS))
        self.endpoint = f"127.0.0.1:{self.ports[0]}"
        keys = [{"accessKey": KEY, "secretKey": SECRET}]
        user = {"name": KEY, "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [user]}))

    def uri(self, path, secret=SECRET, bucket="data"):
        return f"s3://{KEY}:{secret}@{bucket}/{path}?endpoint_override={self.endpoint}&scheme=http&region=us-east-1"

    def start(self):
        command = [
            *(
                self.weed,
                "server",
                "-s3",
                "-s3.config=s3.json",
                "-dir=.",
                "-ip=127.0.0.1",
                "-ip.bind=127.0.0.1",
            ),
            *(
                "-master.telemetry=false",
                "-s3.port.iceberg=0",
                "-master.volumeSizeLimitMB=64",
                "-volume.max=50",
            ),
            *(f"-{name}={port}" for name, port in zip(PORTS, self.ports, strict=True)),
        ]
        self.server = Process(self.folder, command, environment())
        self.server.until(lambda: is_open(self.ports[0]) and self._takes_a_file())
        assert self.server.hosts() == {"127.0.0.1"}

    def _takes_a_file(self):
        filesystem = fs.S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            endpoint_override=self.endpoint,
            scheme="http",
            region="us-east-1",
            allow_bucket_creation=True,
        )
        with suppress(OSError):
            filesystem.create_dir("data")
            filesystem.create_dir("other")
            Location.of("data/ready", filesystem).write(b"yes")
            return True


@pytest.fixture(scope="module")
def store(services, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        started = Store(tmp_path_factory.mktemp("store"), services / "bin/weed")
        try:
            started.start()
            yield started
        finally:
            started.server.kill()


def test_each_task_replaces_the_dataset_before_it(store, local, case, inputs, reference):
    if case.endswith("-spark"):
        pytest.skip("a test below reads through hadoop-aws")
    local.job(*arguments(case, inputs, store.uri("out")), "--partitions", "3", "--overwrite")
    assert facts(store.uri("out")) == facts(reference(case))


def test_input_batches_and_serving_come_from_the_store_and_no_secret_is_shown(
    store, local, inputs, reference
):
    Location.of(store.uri("in/lines.txt")).write((inputs / "lines.txt").read_bytes())
    task, _, out, *options = arguments("lm", inputs, store.uri("lm"))
    printed = local.job(task, store.uri("in"), out, *options, "--partitions", "12")
    assert facts(out) == facts(reference("lm"))
    assert len(sp.load(out).manifest.splits["train"].shards) == 1

    def rows(path):
        return sorted(row for batch in sp.load(path).batches(500) for row in batch["input_ids"].tolist())

    assert rows(out) == rows(reference("lm"))
    served = [sp.load_pipeline(path).transform({"text": ["w1 w2"]}) for path in (out, reference("lm"))]
    assert served[0]["input_ids"].tolist() == served[1]["input_ids"].tolist()
    root = Location.of(out)
    assert SECRET not in printed
    assert not [name for name in root.files() if SECRET.encode() in (root / name).read().to_pybytes()]


def test_without_spark_one_path_in_two_buckets_is_two_files(store, monkeypatch):
    monkeypatch.setattr("sparkprep.executors.local.SMALL_BYTES", 0)  # So that workers reach the store.
    paths = [store.uri("same/a.txt", bucket=bucket) for bucket in ("data", "other")]
    for path, text in zip(paths, (b"one\ntwo\n", b"two\nsix\n"), strict=True):
        Location.of(path).write(text)
    data = sp.tasks.curate(paths, store.uri("buckets"), dedupe=True)
    assert "spark" not in data.manifest.versions
    assert sorted(data.to_arrow()["text"].to_pylist()) == ["one", "six", "two"]


def test_a_wrong_key_is_refused_in_a_line(store, local, inputs):
    printed = local.job("lm", inputs / "a.txt", store.uri("denied", "wrong-secret"), status=2)
    assert "s3://data/denied" in printed and "cannot be written" in printed and "wrong-secret" not in printed


def test_a_store_that_goes_away_in_mid_write_keeps_the_previous_dataset(
    store, local, inputs, reference, tmp_path
):
    out = store.uri("gone")
    local.job(*arguments("tag", inputs, out))
    _, reply = local.pause(tmp_path, inputs / "lines.txt", out, reference("lm"))
    store.server.kill()
    (tmp_path / "go").touch()
    message = reply()
    store.start()
    assert "s3://data/gone" in message and "cannot be written" in message and SECRET not in message
    assert sp.load(out).to_arrow() == sp.load(reference("tag")).to_arrow()
    local.job(*arguments("lm", inputs, out), "--overwrite")
    assert facts(out) == facts(reference("lm"))


def test_of_two_runs_the_later_wins(store, local, inputs, reference, tmp_path):
    out = store.uri("twice")
    _, reply = local.pause(tmp_path, inputs / "lines.txt", out, reference("lm"))
    with Output(Location.of(out), True):
        (tmp_path / "go").touch()
        assert "A later run has taken over" in reply()
    assert Location.of(out).files() == {}


class HookedS3(CopiesToMove, fs.S3FileSystem):
    pass


def test_a_run_that_is_stopped_at_any_step_of_its_commit_and_then_let_go_does_no_harm(store):
    def connect(hook):
        address = {"endpoint_override": store.endpoint, "scheme": "http", "region": "us-east-1"}
        return HookedS3(hook, access_key=KEY, secret_key=SECRET, **address)

    # The later run writes the very vocabulary that the stopped one is about to delete.
    refusals = stalled_at_each_step("data/stopped", connect, word="w1")
    assert refusals and all("pipeline/" in refusal for refusal in refusals)


def test_marks_in_a_path_are_part_of_its_name_and_a_task_takes_an_append(store, inputs, tmp_path):
    assert grown(inputs, store.uri("a #1/100%25/why?")) == grown(inputs, tmp_path)
    assert "a #1/100%25/why?/out/manifest.json" in Location.of(store.uri("")).files()
    assert sp.tasks.curate(store.uri("a #1/*/*/in/?.csv"), store.uri("globbed")).to_arrow().num_rows == 550


def test_an_export_too_large_for_one_copy_is_streamed(store, reference, tmp_path, monkeypatch):
    class Limited(fs.S3FileSystem):
        def move(self, source, target):
            assert self.get_file_info(source).size <= 10_000
            super().move(source, target)

    monkeypatch.setattr("sparkprep.storage.S3_COPY_BYTES", 10_000)
    address = {"endpoint_override": store.endpoint, "scheme": "http", "region": "us-east-1"}
    root = Location.of("data/export", Limited(access_key=KEY, secret_key=SECRET, **address))
    for out in (tmp_path, root, root):
        sp.export(reference("lm-packed"), out, to="megatron", overwrite=True)
    expected = {file.name: file.read_bytes() for file in tmp_path.glob("*.bin")}
    assert {name: (root / name).read().to_pybytes() for name in root.files() if ".bin" in name} == expected
    assert max(map(len, expected.values())) > 10_000


@pytest.fixture(scope="module")
def with_keys(store, services, tmp_path_factory):
    """A driver whose Spark session alone has the store's address and keys."""
    settings = {
        "endpoint": f"http://{store.endpoint}",
        "endpoint.region": "us-east-1",
        "path.style.access": "true",
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        "access.key": KEY,
        "secret.key": SECRET,
    }
    flags = [f"--conf spark.hadoop.fs.s3a.{name}={value}" for name, value in settings.items()]
    flags += [f"--driver-class-path {services}/jars/s3a/*", "pyspark-shell"]
    env = environment(PYTHONPATH=f"{services}/spark-4.1:{ROOT}", PYSPARK_SUBMIT_ARGS=" ".join(flags))
    env |= {"AWS_ENDPOINT_URL": "http://127.0.0.1:1", "AWS_REGION": "us-east-1"}  # Where pyarrow would fail.
    with Driver(tmp_path_factory.mktemp("s3a"), [sys.executable], env, "local[1]") as driver:
        yield driver


def test_the_sessions_keys_are_enough_for_a_task_and_an_append(store, with_keys, inputs, tmp_path):
    assert with_keys.call("grown", inputs, "s3a://data/hadoop") == grown(inputs, tmp_path)
    root = Location.of(store.uri("hadoop/out"))
    assert not [name for name in root.files() if SECRET.encode() in (root / name).read().to_pybytes()]


def test_spark_reads_through_hadoop_aws_and_a_dataset_is_replaced(store, with_keys, inputs, reference):
    with_keys.call("upload", inputs / "lines.txt", "s3a://data/fetched/lines.txt")
    task, _, out, *options = arguments("lm-spark", inputs, "s3a://data/replaced")
    with_keys.job(*arguments("tag", inputs, out))
    with_keys.job(task, "s3a://data/fetched", out, *options, "--overwrite")
    assert facts(store.uri("replaced")) == facts(reference("lm"))


@pytest.mark.parametrize(("kind", "library"), [("delta", "deltalake"), ("iceberg", "pyiceberg")])
def test_a_table_is_written_and_read_without_java(store, kind, library, tmp_path):
    pytest.importorskip(library)
    (tmp_path / "in.txt").write_text("a b\nc d\n")
    data = sp.tasks.curate(tmp_path / "in.txt", tmp_path / "out")
    for _ in range(2):
        sp.export(tmp_path / "out", store.uri(kind), to=kind, overwrite=True)
    back = sp.tasks.curate(store.uri(kind), tmp_path / "back", keep_col=["text"])
    assert back.fingerprint == data.fingerprint and "spark" not in back.manifest.versions
    assert not any(SECRET.encode() in file.read_bytes() for file in (tmp_path / "back").rglob("*.*"))
