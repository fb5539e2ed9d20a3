"""A command in a process group of its own, ended as a terminal or the system would end it."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[2]
# The job waits in a task that has staged a shard, or else fills the JVM's heap.
PROGRAM = """
import os, pathlib, sys, time
from sparkprep.cli import main
from sparkprep.executors.session import session
from sparkprep.corpus.writer import Writing

def stage(self, staging, *options):
    spark, shard = session(), staging.root / f"{staging.folder}/task/shard"
    if sys.argv[1] == "heap":
        spark.range(1).selectExpr("length(repeat('a', 2000000000 + cast(id as int)))").collect()
    pathlib.Path("jvm").write_text(str(spark.sparkContext._gateway.proc.pid))

    def work(batches):
        while True:
            shard.write(b"rows")
            time.sleep(0.05)
        yield

    spark.range(0, 1, 1, 1).mapInArrow(work, "id long").collect()

Writing.stage = stage
main(["classify", sys.argv[2], "out", "--master", "local[1]"])
"""


@pytest.mark.parametrize(
    ("end", "status", "message"),
    [
        ("SIGINT", 130, "interrupted."),
        ("SIGTERM", 143, "interrupted."),
        ("jvm", 1, "Spark failed: the JVM was killed"),
        ("heap", 1, "Spark failed: the JVM ran out of memory"),
    ],
)
def test_one_line_says_why_and_nothing_is_left(java, tmp_path, end, status, message):
    plain = {name: value for name, value in os.environ.items() if not name.startswith("PYSPARK")}
    with subprocess.Popen(
        [sys.executable, "-c", PROGRAM, end, ROOT / "examples/data/tickets.csv"],
        cwd=tmp_path,
        env=plain | {"PYTHONPATH": str(ROOT), "SPARK_DRIVER_MEMORY": "600m"},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not any(tmp_path.glob("out/_staging/*/task")):
            time.sleep(0.1)
        if end == "SIGINT":
            os.killpg(process.pid, signal.SIGINT)
        elif end == "SIGTERM":
            process.terminate()
        elif end == "jvm":
            os.kill(int((tmp_path / "jvm").read_text()), signal.SIGKILL)
        lines = [line for line in process.stderr.read().splitlines() if not line.endswith("...")]
    assert len(lines) == 1 and lines[0].startswith(f"sparkprep: {message}"), lines
    assert process.returncode == status
    assert (
        end == "jvm" or not (tmp_path / "out").exists()
    )  # With the JVM killed, nothing stops its workers at once.
