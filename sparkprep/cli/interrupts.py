"""End a job on Ctrl-C or SIGTERM: stop Spark's tasks, then unwind, so that staged files are removed."""

from __future__ import annotations

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_PATIENCE = 10  # Seconds for Spark to stop.


class Interrupted(SystemExit):
    """Raised instead of KeyboardInterrupt, which Py4J would catch and log with a traceback."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)


@contextmanager
def interruptible() -> Iterator[Callable[[Any], Any]]:
    """Yields a function to pass each new session through, because starting one replaces the Ctrl-C handler."""
    sessions: list[Any] = []
    received: list[int] = []

    def stop(number: int, frame: object) -> None:
        received.append(number)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A second Ctrl-C ends the process at once.
        for spark in sessions:
            # This thread may be in the middle of a call to the JVM. A new thread gets its own connection.
            thread = threading.Thread(target=_halt, args=[spark], daemon=True)
            thread.start()
            thread.join(_PATIENCE)
        raise Interrupted(number)

    def listen(spark: Any) -> Any:
        sessions.append(spark)
        signal.signal(signal.SIGINT, on_ctrl_c)
        return spark

    # A shell starts a background job with Ctrl-C ignored.
    on_ctrl_c: Any = signal.SIG_IGN if signal.getsignal(signal.SIGINT) is signal.SIG_IGN else stop
    before = [signal.signal(signal.SIGINT, on_ctrl_c), signal.signal(signal.SIGTERM, stop)]
    logging.getLogger().addFilter(_not_from_py4j)
    try:
        yield listen
    except BaseException:
        if received:  # On the way out, a call to the stopped session may have raised something else.
            raise Interrupted(received[0]) from None
        raise
    finally:
        logging.getLogger().removeFilter(_not_from_py4j)
        for number, handler in zip(_SIGNALS, before, strict=True):
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _halt(spark: Any) -> None:
    from sparkprep.executors.shipping import is_connect

    with suppress(Exception):
        spark.interruptAll() if is_connect(spark) else spark.stop()


def _not_from_py4j(record: logging.LogRecord) -> bool:
    """Py4J logs a traceback for each broken call, and then raises the error anyway."""
    return "py4j" not in record.pathname
