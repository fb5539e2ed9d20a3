"""Why a Spark job failed, in one line and without Spark's tracebacks."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from subprocess import TimeoutExpired

from sparkprep import errors
from sparkprep.jvm.process import gateway

_OURS = re.compile(r"^\s*sparkprep\.errors\.(\w+): (.*)$", re.MULTILINE)
# A line of Java's or Python's that names an exception. Arrow's are named otherwise.
_THROWN = re.compile(
    r"^\s*(?:Caused by: |: )?((?:[\w$]+\.)*(?:[\w$]*(?:Error|Exception)|Arrow[A-Z]\w+))(?:: (.*))?$",
    re.MULTILINE,
)
_WRAPPERS = re.compile(r"^(?:\(?[\w.$]+(?:Exception|Error)[:)] )*(?:\[[A-Z_.]+\] )?")
_JVM_MEMORY = (
    "the JVM ran out of memory. Raise spark.driver.memory (in local mode, set SPARK_DRIVER_MEMORY=8g or more) "
    "or spark.executor.memory, or use more partitions (--partitions)"
)
_WORKER_MEMORY = "Use fewer cores (--master 'local[2]'), or raise spark.executor.memoryOverhead"
# What is known by its text, wherever that stands in the error. The first match wins.
_KNOWN = {
    r"java\.lang\.OutOfMemoryError": _JVM_MEMORY,
    r"(?:ModuleNotFoundError: |python[\d.]*: )No module named '?([\w.]+)": (
        r"an executor's Python has no module '\1'. Install it on every executor, or set PYSPARK_PYTHON to a "
        "Python that has it"
    ),
    r"(?m)^\s*[\w.]*MemoryError\b": f"a Python worker ran out of memory. {_WORKER_MEMORY}",
    r"Python worker exited unexpectedly": (
        f"a Python worker crashed or was killed, most often for lack of memory. {_WORKER_MEMORY}"
    ),
}
_OUT_OF_MEMORY = 52  # The status with which Spark ends such a JVM.


@contextmanager
def plain_errors() -> Iterator[None]:
    """Wrap any Spark action whose tasks may raise a `SparkPrepError`."""
    try:
        yield
    except errors.SparkPrepError:
        raise
    except Exception as error:
        found = _OURS.findall(str(error))
        if not found:
            raise
        kind, message = found[-1]
        raise getattr(errors, kind)(message) from None


def cause(error: Exception) -> str:
    """What went wrong in Spark, in one line, with the way out where one is known.

    >>> cause(Exception("Job aborted.\\nCaused by: java.io.IOException: Disk full\\nCaused by: java.io.EOFException"))
    'Disk full'
    """
    text = ""
    with suppress(Exception):  # Py4J asks the JVM for the text, and it may be gone.
        text = str(error).replace("\r", "")
    for pattern, meaning in _KNOWN.items():
        if found := re.search(pattern, text):
            return found.expand(meaning)
    if ended := _end_of_jvm(error, text):
        return ended
    thrown = _THROWN.findall(text)
    first = next((line for line in map(str.strip, text.splitlines()) if line), type(error).__name__)
    if re.match(r"\[[A-Z_.]+\] ", first) and "Traceback" not in text and "Caused by" not in text:
        thrown = []  # Spark's own refusal. What follows quotes the query.
    name, said = next(
        (each for each in thrown[::-1] if each[1].strip()), thrown[-1] if thrown else ("", first)
    )
    said = re.split(r" SQLSTATE|; line \d|\. (?=[A-Z])", _WRAPPERS.sub("", said.strip()))[0]
    # Python's messages lean on the name, as in KeyError: 'a', and so do Java's bare paths and hosts.
    named = not said or " " not in said or not name.startswith(("java", "org.", "pyspark"))
    return ": ".join(filter(None, [name.rpartition(".")[2] * named, said]))[:400].rstrip(".; ")


def _end_of_jvm(error: Exception, text: str) -> str | None:
    """Why the JVM that this process started is gone, if it is. The error itself tells only of a lost connection."""
    process = getattr(gateway(), "proc", None)
    lost = isinstance(error, ConnectionError) or type(error).__name__ in ("Py4JError", "Py4JNetworkError")
    lost |= "SparkContext was shut down" in text or (not text and type(error).__module__.startswith("py4j"))
    if process is None:
        return "the connection to Spark was lost" if isinstance(error, ConnectionError) else None
    with suppress(TimeoutExpired):
        status = process.wait(5 if lost else 0)
        if status == _OUT_OF_MEMORY:
            return _JVM_MEMORY
        if status in (-9, 137):
            return "the JVM was killed, most often by the system for lack of memory. Free some, or use fewer cores"
        return f"the JVM ended with status {status}"
    return None
