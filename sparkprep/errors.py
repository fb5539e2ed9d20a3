"""The errors that a user can mend. Each message is one line: the place, the cause and the way out."""

from importlib import import_module
from typing import Any

from sparkprep.redaction import scrubbed


class SparkPrepError(ValueError):
    """Base class. The command line prints the message alone and exits with its `status`.

    That is 2 for a mistake in the options or the data, and 1 if the same job may succeed later.
    """

    def __init__(self, message: str = "", status: int = 2) -> None:
        super().__init__(scrubbed(message))
        self.status = status


class ParameterError(SparkPrepError):
    """An option, parameter or column is wrong. Raised before the job reads its rows."""


class InputError(SparkPrepError):
    """An input file or row cannot be used."""


class RowError(InputError):
    """A kernel refuses one row. `row` is its index in the batch; the runners turn it into a place."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


class RowTooLarge(RowError):
    """The row is past a limit on size. Where bad rows are skipped, it is counted as `too_large`."""


class DatasetError(SparkPrepError):
    """A dataset folder is missing, damaged or in the way."""


class GateError(SparkPrepError):
    """A gate of `fail_on` failed, so nothing was committed. The command line exits with status 3.

    Attributes:
        findings: The findings that failed a gate.
        manifest: The counts and facts of the rows that were rejected.
        report: The path of their report.
    """

    def __init__(self, message: str, findings: Any = (), manifest: Any = None, report: str = "") -> None:
        super().__init__(message, 3)
        self.findings, self.manifest, self.report = list(findings), manifest, report


class NoJavaError(SparkPrepError):
    """Spark cannot start."""


class ExecutorError(RuntimeError):
    """The machine failed the job, as when a worker was killed. The command line exits with status 1."""


def status_of(error: OSError) -> int:
    """Storage that is full or out of reach may recover. A wrong path or permission will not."""
    lasting = FileNotFoundError | FileExistsError | IsADirectoryError | NotADirectoryError | PermissionError
    return 2 if isinstance(error, lasting) or "ACCESS_DENIED" in str(error) else 1  # S3 gives no errno.


def import_extra(module: str, extra: str, need: str) -> Any:
    """Import a module of one of sparkprep's extras, or with no `extra` one that a cluster may lack."""
    try:
        return import_module(module)
    except ImportError:
        package = f"'sparkprep[{extra}]'" if extra else module
        raise ParameterError(
            f"{need}, on the driver and on every executor. Run: pip install {package}"
        ) from None


def shorten(value: object, limit: int = 60) -> str:
    """Quote a user's value for a message: one line, control characters escaped, not too long.

    >>> shorten("two\\nlines")
    "'two\\\\nlines'"
    """
    value = scrubbed(value) if isinstance(value, str) else value
    return repr(value[:limit] + "…") if isinstance(value, str) and len(value) > limit else repr(value)
