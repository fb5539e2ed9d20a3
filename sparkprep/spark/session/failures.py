"""Bring a worker's error back to the driver as itself, without Spark's tracebacks around it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from sparkprep import errors

_OURS = re.compile(r"^\s*sparkprep\.errors\.(\w+): (.*)$", re.MULTILINE)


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
    """The one line of a failed Spark job that says what went wrong."""
    text = str(error)
    found = re.findall(
        r"^(?:Caused by: |: )?([\w.$]*(?:Error|Exception): .*)$", text.replace("\r", ""), re.MULTILINE
    )
    return (found[-1] if found else text.strip().partition("\n")[0])[:400].rstrip(". ")
