"""`--master sail`, with no Java on the PATH, against local Spark. It needs the extra `sail`: see .ci/run."""

import shutil
import signal
import subprocess
import sys

import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import sparkprep as sp
from tests.cluster.cases import arguments, facts
from tests.cluster.processes import PATIENCE, ROOT, Driver, Process, environment

pytest.importorskip("pysail")
pytestmark = pytest.mark.slow

NO_JAVA = environment(
    PYTHONPATH=ROOT,
    PATH="/nonexistent",
    JAVA_HOME="/nonexistent",
    SAIL_EXECUTION__DEFAULT_PARALLELISM=8,  # With cores to spare, Sail adds exchanges of its own to a plan.
)

FROM_PYTHON = """
import sys, psutil, sparkprep as sp

source, folder = sys.argv[1:]
for name in ("first", "second"):
    sp.tasks.lm(source, f"{folder}/{name}", length=64, pack="best-fit", test=0.1, partitions=5, master="sail")
    assert not [each for each in psutil.Process().net_connections() if each.status == "LISTEN"]
for name in ("third", "fourth"):
    sp.tasks.lm(source, f"{folder}/{name}", length=64, partitions=7, master="sail")
"""

OWN_SERVER = """
import sys, sparkprep as sp
from pysail.spark import SparkConnectServer
from pyspark.sql import SparkSession

server = SparkConnectServer("127.0.0.1")
server.start()
spark = SparkSession.builder.remote("sc://127.0.0.1:%d" % server.listening_address[1]).getOrCreate()
rows = spark.createDataFrame(spark.read.parquet(sys.argv[1]).collect())
sp.tasks.classify(rows, sys.argv[2], length=12, dedupe=True, master="sail")
assert rows.count() == 500
"""


@pytest.fixture(scope="module")
def sail(tmp_path_factory):
    with Driver(tmp_path_factory.mktemp("sail"), [sys.executable], NO_JAVA, "sail") as driver:
        yield driver


@pytest.fixture(scope="module")
def more_inputs(inputs, tmp_path_factory):
    folder = shutil.copytree(inputs, tmp_path_factory.mktemp("more") / "inputs")
    pq.write_table(pyarrow.csv.read_csv(inputs / "rows.csv"), folder / "rows.parquet", row_group_size=100)
    (folder / "copies").mkdir()
    for name in "abcd":
        shutil.copy(inputs / "a.txt", folder / f"copies/{name}.txt")
    return folder


def python(*words, **settings):
    done = subprocess.run(
        [sys.executable, *map(str, words)], env=NO_JAVA | settings, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def test_each_task_gives_sparks_dataset(sail, case, inputs, reference, tmp_path):
    words = [*arguments(case, inputs, tmp_path), "--partitions", "3"]
    if "spark" in words:
        assert "which Sail does not have" in sail.job(*words, status=2)
    else:
        sail.job(*words)
        assert facts(tmp_path) == facts(reference(case))


@pytest.mark.parametrize(
    "command",
    [
        "classify rows.parquet --length 12 --dedupe --validation 0.2",
        "classify rows.csv --length auto --where label<>'a' --dedupe",
        "lm lines.txt --length 64 --clean --mask-pii --near-dedupe --similarity 0.5 --save-dropped --partitions 3",
        "curate copies --near-dedupe --dedupe --partitions 3",
        "lm copies --length 64 --pack concat --partitions 4",  # Its tasks give equal reports.
        "lm lines.txt --length 64 --pack concat --dedupe --validation 0.1 --test 0.1 --partitions 5",
    ],
)
def test_other_inputs_and_options_give_sparks_dataset(sail, local, more_inputs, command, tmp_path):
    task, source, *options = command.split()
    for name, driver in {"sail": sail, "spark": local}.items():
        driver.job(task, more_inputs / source, tmp_path / name, *options)
    assert facts(tmp_path / "sail") == facts(tmp_path / "spark")


def test_shuffled_shards_are_sparks(sail, local, inputs, tmp_path):
    options = ["--length", "64", "--pack", "concat", "--test", "0.1", "--shuffle", "--save-dropped"]
    found = []
    for partitions, driver in {"5": sail, "2": local}.items():
        driver.job("lm", inputs / "lines.txt", tmp_path / partitions, *options, "--partitions", partitions)
        found.append([file.read_bytes() for file in sorted((tmp_path / partitions).glob("t*/*.parquet"))])
    assert len(found[0]) == 2
    assert found[0] == found[1]


def test_packing_is_right_when_a_task_fills_several_groups(sail, local, tmp_path):
    """A group holds a million tokens. Sail would hand over their rows mixed."""
    lines = (
        " ".join(f"w{row * place % 997}" for place in range(row % 90 + 20)) + f" r{row}\n"
        for row in range(80_000)
    )
    (tmp_path / "long.txt").write_text("".join(lines))
    options = ["--length", "128", "--pack", "best-fit", "--max-words", "2000", "--partitions", "3"]
    for name, driver in {"sail": sail, "spark": local}.items():
        driver.job("lm", tmp_path / "long.txt", tmp_path / name, *options)
    assert facts(tmp_path / "sail") == facts(tmp_path / "spark")


def test_the_server_is_in_the_process_and_on_loopback(sail):
    sail.call("settings")
    assert sail.hosts() == {"127.0.0.1"}
    assert len(sail.family()) == 1


@pytest.mark.parametrize("options", ["", "--dedupe", "--dedupe --pack concat"])
def test_a_bad_row_is_named_as_it_is_on_spark(sail, options, tmp_path):
    (tmp_path / "bad.txt").write_bytes(b"good\n\xff\n")
    printed = sail.job("lm", tmp_path / "bad.txt", tmp_path / "out", *options.split(), status=2)
    assert "bad.txt, line 2: not valid UTF-8" in printed
    assert not (tmp_path / "out").exists()


def test_the_command_starts_its_own_server_quietly(inputs, reference, tmp_path):
    done = python("-m", "sparkprep", *arguments("classify", inputs, tmp_path), "--master", "sail")
    assert all(line.endswith("...") for line in done.stderr.splitlines())
    assert facts(tmp_path) == facts(reference("classify"))


def test_threads_share_the_compiled_loops(inputs, reference, tmp_path):
    words = [*arguments("lm", inputs, tmp_path), "--partitions", "6", "--master", "sail"]
    python("-m", "sparkprep", *words, SPARKPREP_KERNELS="numba")
    assert "numba" in sp.load(tmp_path).manifest.versions["kernels"]
    assert facts(tmp_path) == facts(reference("lm"))


def test_a_function_stops_its_server_and_keeps_the_order_of_rows(inputs, reference, tmp_path):
    python("-c", FROM_PYTHON, inputs / "lines.txt", tmp_path)
    assert facts(tmp_path / "first") == facts(tmp_path / "second") == facts(reference("lm-packed"))
    assert sp.load(tmp_path / "third").to_arrow() == sp.load(tmp_path / "fourth").to_arrow()


def test_a_dataframe_may_come_from_a_server_of_the_users(more_inputs, tmp_path):
    python("-c", OWN_SERVER, more_inputs / "rows.parquet", tmp_path / "sail")
    rows = pq.read_table(more_inputs / "rows.parquet")
    assert len(sp.load(tmp_path / "sail")) == len(set(zip(*rows.to_pydict().values(), strict=True)))


def test_a_task_that_fails_beside_running_ones_gives_one_line(inputs, tmp_path):
    (tmp_path / "long.txt").write_bytes(
        b"a\n" * 500_000 + b"\xff\n" + (inputs / "lines.txt").read_bytes() * 60
    )
    task = ["lm", tmp_path / "long.txt", tmp_path / "out", "--partitions", "3", "--master", "sail"]
    with Process(tmp_path / "job", [sys.executable, "-m", "sparkprep", *task], NO_JAVA) as job:
        assert job.process.wait(PATIENCE) == 2, job.log
    assert "line 500001: not valid UTF-8" in job.log.splitlines()[-1].replace(",", "")


def test_sigterm_leaves_no_output(inputs, tmp_path):
    (tmp_path / "long.txt").write_text((inputs / "lines.txt").read_text() * 40)
    task = ["skipgram", tmp_path / "long.txt", tmp_path / "out", "--subsample", "0", "--master", "sail"]
    with Process(tmp_path / "job", [sys.executable, "-m", "sparkprep", *task], NO_JAVA) as job:
        job.until(lambda: any((tmp_path / "out").rglob("*.parquet")))
        job.process.send_signal(signal.SIGTERM)
        assert job.process.wait(PATIENCE) == 143, job.log
    assert job.log.endswith("sparkprep: interrupted.\n")
    assert not (tmp_path / "out").exists()
