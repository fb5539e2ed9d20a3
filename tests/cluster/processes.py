"""Start and stop the servers and drivers of these tests. Everything listens on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from tests.conftest import QUICK_JVM

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
PATIENCE = 600  # Seconds. It ends a hang, and measures nothing.
JVM = os.environ.get("SPARK_SUBMIT_OPTS", QUICK_JVM)  # .ci/run names its class archive there.


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def environment(python=sys.executable, **more):
    """None of the caller's settings for Python, Spark or AWS, but for the JVM's flags."""
    kept = {name: os.environ[name] for name in ("PATH", "HOME", "JAVA_HOME", "LANG") if name in os.environ}
    ours = {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": python, "AWS_EC2_METADATA_DISABLED": "true"}
    return kept | {name: str(value) for name, value in (ours | {"JAVA_TOOL_OPTIONS": JVM} | more).items()}


class Process:
    """A program that runs in `folder` and logs there. Leaving the `with` block kills it and its children."""

    def __init__(self, folder, command, env):
        self.folder, self._log = folder, folder / "log.txt"
        folder.mkdir(exist_ok=True)
        with self._log.open("wb") as log:
            self.process = psutil.Popen(
                [*map(str, command)], cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def family(self):
        return [self.process, *self.process.children(recursive=True)] if self.process.poll() is None else []

    def kill(self):
        for each in self.family():
            with suppress(psutil.NoSuchProcess):
                each.kill()
        self.process.wait()

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not (value := condition()):
            assert self.process.poll() is None and time.monotonic() < deadline, self.log[-6000:]
            time.sleep(0.05)
        return value

    def hosts(self):
        """The addresses that it listens on."""
        connections = [each for member in self.family() for each in member.net_connections()]
        return {each.laddr.ip.removeprefix("::ffff:") for each in connections if each.status == "LISTEN"}


class Driver(Process):
    """`driver.py`, which keeps one Spark session for many requests."""

    def __init__(self, folder, launcher, env, *master):
        super().__init__(folder, [*launcher, HERE / "driver.py", *master], env)
        self._sent = 0

    def send(self, name, *arguments):
        """Start one of its functions. What is returned waits for the result."""
        self._sent += 1
        (self.folder / "draft").write_text(json.dumps([name, arguments], default=str))
        (self.folder / "draft").rename(self.folder / f"request-{self._sent}")
        reply = self.folder / f"reply-{self._sent}"
        return lambda: self.until(reply.exists) and json.loads(reply.read_text())

    def call(self, name, *arguments):
        return self.send(name, *arguments)()

    def job(self, task, source, output, *options, status=0):
        """Run jobs/TASK.py, and give what it printed."""
        ended, printed = self.call("job", ROOT / "jobs" / f"{task}.py", source, output, *options)
        assert ended == status and "Traceback" not in printed, printed
        return printed

    def pause(self, gate, source, output, pipeline):
        """Start a write, and wait until a task stops in mid-shard. Gives its process and the reply."""
        reply = self.send("paused_write", gate, source, output, pipeline)
        self.until((gate / "paused").exists)
        return psutil.Process(int((gate / "paused").read_text())), reply


def local_driver(folder, *master):
    daemon = "--conf spark.python.daemon.module=tests.spark_daemon pyspark-shell"
    return Driver(folder, [sys.executable], environment(PYTHONPATH=ROOT, PYSPARK_SUBMIT_ARGS=daemon), *master)
