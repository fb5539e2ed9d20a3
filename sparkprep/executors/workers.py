"""The local executor's worker processes.

Each is a new Python that gets pickled functions through a pipe. Unlike one of `multiprocessing`, it is never
forked and never imports the user's main module. So it works the same in a notebook, in a script with no
`__main__` guard, in a scheduler's daemon process and on every platform.
"""

from __future__ import annotations

import gc
import os
import pickle
import queue
import shutil
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import suppress
from typing import Any

import pyarrow as pa
from pyspark import cloudpickle

from sparkprep.columnar import compiled
from sparkprep.errors import ExecutorError, SparkPrepError

TRIES = 2  # A task whose worker dies is given to a new one.
_PROGRAM = "import sys; sys.path[:] = sys.argv[2:]; from sparkprep.executors.workers import serve; serve()"
_FEWER = "Use fewer workers, as with SPARKPREP_WORKERS=1, or free some memory."

Call = tuple[Callable[..., Any], tuple[Any, ...]]


class WorkerTraceback(Exception):
    """Where in a worker an error was raised. It is shown as that error's cause."""


class Pool:
    """Up to `size` workers, each started when there is first a task for it. They remove `folder` if orphaned."""

    def __init__(self, size: int, folder: str) -> None:
        self._size, self._folder = size, folder
        self._all: list[_Worker] = []
        self._idle: list[_Worker] = []
        self._lock, self._stopped = threading.Lock(), False

    def run(self, calls: Sequence[Call], on_done: Callable[[int], None]) -> list[Any]:
        """The result of each call. After an error or Ctrl-C, every worker has ended before this raises."""
        functions = {id(function): function for function, _ in calls}
        pickled = {key: cloudpickle.dumps(function) for key, function in functions.items()}
        with ThreadPoolExecutor(self._size) as threads:
            try:
                futures = [threads.submit(self._call, pickled[id(f)], arguments) for f, arguments in calls]
                for done, future in enumerate(as_completed(futures), 1):
                    future.result()
                    on_done(done)
            except BaseException:
                self.stop()
                raise
        return [future.result() for future in futures]

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
        for worker in self._all:
            worker.end()

    def _call(self, function: bytes, arguments: tuple[Any, ...]) -> Any:
        for _ in range(TRIES):
            worker = self._free_worker()
            try:
                reply = worker.ask(function, cloudpickle.dumps(arguments))
            except (EOFError, OSError, pickle.UnpicklingError):
                status = worker.end()
                continue
            self._idle.append(worker)
            return _result(*reply)
        raise ExecutorError(
            f"A worker crashed or was killed (status {status}), most often for lack of memory. {_FEWER}"
        )

    def _free_worker(self) -> _Worker:
        with self._lock:
            if self._stopped:
                raise CancelledError
            if self._idle:
                return self._idle.pop()
            self._all.append(_Worker(self._folder))
            return self._all[-1]


class _Worker:
    def __init__(self, folder: str) -> None:
        self._function: bytes | None = None
        # In a session of its own it gets no Ctrl-C from the terminal. The driver ends it.
        self._process: Any = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, folder, *map(os.path.abspath, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"OMP_NUM_THREADS": "1"} | dict(os.environ),
            start_new_session=True,
        )

    def ask(self, function: bytes, arguments: bytes) -> tuple[bytes, str | None]:
        """A function is sent once for all its tasks, since it may hold a large vocabulary."""
        pickle.dump((None if function is self._function else function, arguments), self._process.stdin)
        self._process.stdin.flush()
        self._function = function
        return tuple(pickle.load(self._process.stdout))

    def end(self) -> int:
        self._process.kill()
        status = int(self._process.wait())
        for pipe in (self._process.stdin, self._process.stdout):
            with suppress(OSError):
                pipe.close()
        return status


def _result(value: bytes, trace: str | None) -> Any:
    if trace is None:
        return pickle.loads(value)
    try:
        error = pickle.loads(value)
    except Exception:  # Not every exception survives pickling.
        error = RuntimeError(trace.strip().splitlines()[-1])
    if isinstance(error, MemoryError):
        raise ExecutorError(f"A worker ran out of memory. {_FEWER}")
    if isinstance(error, SparkPrepError | ExecutorError):
        raise error
    raise error from WorkerTraceback(f"\n{trace}")


def start_task(cores: int) -> None:
    """What a worker of either executor does before a task: fit the libraries' threads to the task's cores."""
    os.environ["RAYON_NUM_THREADS"] = str(cores)
    pa.set_cpu_count(cores)
    compiled.allow()


def serve() -> None:
    """A worker's main function. What a user's stage prints goes to standard error."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    requests: queue.SimpleQueue[tuple[bytes | None, bytes]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, sys.argv[1]), daemon=True).start()
    function: Any = None
    while True:
        pickled, arguments = requests.get()
        reply: tuple[bytes, str | None]
        try:
            if pickled:
                function = pickle.loads(pickled)
            start_task(1)
            reply = cloudpickle.dumps(function(*pickle.loads(arguments))), None
        except Exception as error:
            reply = b"", traceback.format_exc()
            with suppress(Exception):
                reply = cloudpickle.dumps(error), reply[1]
        with suppress(BrokenPipeError):  # The driver is gone, and `_listen` ends this process.
            pickle.dump(reply, replies)
            replies.flush()
        del reply
        gc.collect(1)
        pa.default_memory_pool().release_unused()


def _listen(requests: queue.SimpleQueue[Any], folder: str) -> None:
    """The pipe closes when the driver dies. The worker then ends at once, even in the middle of a task."""
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)
