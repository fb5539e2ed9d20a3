"""Keep a task's output out of its inputs: a later run would read it, and an overwrite could remove them."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from sparkprep.errors import ParameterError
from sparkprep.redaction import redacted
from sparkprep.storage import split_query

_TYPICAL = ("manifest.json", "report.html", "train/part-00000-0.parquet", "pipeline/plan-0.json")


def check_apart(inputs: Any, output: Any) -> None:
    """`inputs` are paths, globs, DataFrames, or lists and dicts of those. Only paths can be checked."""
    if isinstance(inputs, dict | list | tuple):
        for each in inputs.values() if isinstance(inputs, dict) else inputs:
            check_apart(each, output)
    elif isinstance(inputs, str | os.PathLike) and (path := os.fspath(inputs)) and path[:6] != "table:":
        source, root = _parts(path), _parts(str(output))
        if source[: len(root)] == root:
            raise ParameterError(f"The input {path} lies inside the output {output}. Name another output.")
        if root[: len(source)] == source or (
            not os.path.exists(path) and any(_reaches(source, root + n.split("/")) for n in _TYPICAL)
        ):
            raise ParameterError(f"The output {output} lies inside the input {path}. Name one outside it.")


def _parts(path: str) -> list[str]:
    """One spelling for each place.

    >>> _parts("s3a://key:secret@bucket/a/?region=x")
    ['s3', 'bucket', 'a']
    """
    scheme, mark, rest = re.sub(r"^file:(//)?", "", split_query(redacted(path))[0]).partition(":/")
    if not mark:
        return ["file", *filter(None, os.path.realpath(os.path.expanduser(scheme)).split(os.sep))]
    return [scheme.replace("s3a", "s3"), *filter(None, rest.split("/"))]


def _reaches(pattern: Sequence[str], file: Sequence[str]) -> bool:
    """Whether a glob matches the file or a folder above it.

    >>> _reaches(["a", "*"], ["a", "out", "x.json"]), _reaches(["a", "**", "*.txt"], ["a", "out", "x.json"])
    (True, False)
    """
    if not pattern or not file:
        return not pattern
    if pattern[0] == "**":
        return _reaches(pattern[1:], file) or _reaches(pattern, file[1:])
    return (file[0] == pattern[0] or fnmatchcase(file[0], pattern[0])) and _reaches(pattern[1:], file[1:])
