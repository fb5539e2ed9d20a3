"""The local executor's processes, and how its jobs end."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pyarrow as pa
import pytest

import sparkprep
from sparkprep.errors import ExecutorError, InputError
from sparkprep.executors.local import LocalExecutor

ROOT = Path(__file__).resolve().parents[2]
PID = pa.schema({"pid": pa.int64()})
LARGE = 1 << 30  # The stated size of work that goes to the workers.
# With no `__main__` guard. With "wait", its workers stage a shard and never end.
PROGRAM = """
import multiprocessing, resource, sys, time
from sparkprep.cli import main

multiprocessing.set_start_method("spawn")
print("started", flush=True)
if sys.argv[1] == "full":
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
if sys.argv[1] == "wait":
    from sparkprep.corpus.writer import Writing

    def work(staging):
        while True:
            (staging.root / f"{staging.folder}/task/shard").write(b"rows")
            time.sleep(0.05)
        yield

    def stage(self, staging, *options):
        self.segments[0].corpus.executor.each([staging] * 2, work, self.schema, 1 << 30).collect()

    Writing.stage = stage
main(["lm", "in.txt", "out", "--dedupe", "--pack", "concat", "--unit", "line", "--overwrite"])
"""


def run(executor, *work, size=LARGE):
    def each(piece):
        piece()
        yield pa.record_batch([[os.getpid()]], schema=PID)

    return executor.each(work, each, PID, size).collect()["pid"].to_pylist()


def test_small_work_stays_here_and_large_work_uses_every_worker(monkeypatch):
    monkeypatch.setenv("SPARKPREP_WORKERS", "2")
    shown = []
    with LocalExecutor(show=lambda *counts: shown.append(counts)) as executor:
        assert run(executor, int, int, size=0) == [os.getpid()] * 2
        workers = set(run(executor, int, int, int))
        with pytest.raises(InputError, match=r"^a\.csv, line 3$"):
            run(executor, lambda: (_ for _ in ()).throw(InputError("a.csv, line 3")))
    assert len(workers - {os.getpid()}) == 2 and not any(map(psutil.pid_exists, workers))
    assert [(done, 3) for done in range(4)] == [each for each in shown if each[1] == 3]


@pytest.mark.slow
def test_a_killed_worker_is_replaced_once(tmp_path):
    def dies_once():
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    with LocalExecutor() as executor:
        assert len(run(executor, dies_once)) == 1
        with pytest.raises(ExecutorError, match=r"killed \(status -9\).*SPARKPREP_WORKERS=1"):
            run(executor, lambda: os.kill(os.getpid(), signal.SIGKILL))


@pytest.fixture
def start(tmp_path):
    """Starts the program with no Java, on enough text for workers, over an earlier dataset."""
    (tmp_path / "old.txt").write_text("old text\n")
    sparkprep.tasks.lm(tmp_path / "old.txt", tmp_path / "out")
    (tmp_path / "in.txt").write_text(
        "".join(f"line {n % 50_000} of {'words ' * 15}\n" for n in range(60_000))
    )
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "tmp").mkdir()
    return lambda how: subprocess.Popen(
        [sys.executable, "program.py", how],
        cwd=tmp_path,
        env={"PYTHONPATH": str(ROOT), "TMPDIR": str(tmp_path / "tmp"), "PYTHONDONTWRITEBYTECODE": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def messages(process):
    return [line for line in process.communicate()[1].splitlines() if not line.endswith("...")]


def assert_as_before(folder):
    assert len(sparkprep.load(folder / "out")) == 1
    assert not (folder / "out/_staging").exists() and not os.listdir(folder / "tmp")


@pytest.mark.slow
def test_a_script_needs_no_guard_and_no_java(start, tmp_path):
    with start("plain") as process:
        printed, _ = process.communicate()
    assert printed.count("started") == 1 and "without Spark" in printed
    assert sparkprep.load(tmp_path / "out").ledger.rows_dropped == {"duplicate": 10_000}
    assert not os.listdir(tmp_path / "tmp")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_no_worker_outlives_a_stopped_job(start, tmp_path, number, status):
    with start("wait") as process:
        while process.poll() is None and not any(tmp_path.glob("out/_staging/*/task")):
            time.sleep(0.1)
        workers = psutil.Process(process.pid).children()
        os.killpg(process.pid, number)
        said = messages(process)  # The pipe stays open for as long as a worker lives.
    assert workers and process.returncode == status and not os.listdir(tmp_path / "tmp")
    if number != signal.SIGKILL:
        assert said == ["sparkprep: interrupted."]
        assert_as_before(tmp_path)


@pytest.mark.slow
def test_a_disk_that_takes_no_more_ends_the_job_with_one_line(start, tmp_path):
    with start("full") as process:
        (said,) = messages(process)
    assert process.returncode in (1, 2) and "cannot be written (File too large)" in said
    assert_as_before(tmp_path)
