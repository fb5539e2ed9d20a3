"""One thing to know about a job or a dataset. Every step reports in this form."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

Severity = Literal["serious", "note"]


class Finding(NamedTuple):
    """Something that a job found in its input or its samples.

    Attributes:
        code: The kind of finding, such as "truncated". It stays the same from release to release.
        severity: "serious" if it is likely to harm training, and otherwise "note".
        message: What was found.
        remedy: What to do about it, unless the message says so.
        value: The count or the share that the message gives, if it gives one.
    """

    code: str
    severity: Severity
    message: str
    remedy: str = ""
    value: float | None = None


def serious(code: str, message: str, remedy: str = "", value: float | None = None) -> Finding:
    return Finding(code, "serious", message, remedy, value)


def note(code: str, message: str, remedy: str = "", value: float | None = None) -> Finding:
    return Finding(code, "note", message, remedy, value)


def serious_if(harmful: bool) -> Severity:
    return "serious" if harmful else "note"


def serious_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: finding.severity != "serious")
