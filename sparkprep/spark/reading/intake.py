"""Tell a job which files its reader chose, and let the job pass over some.

A file keeps the name and the format that it has among all the input's files.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from sparkprep.dataset.progress.input_files import InputFile, identified
from sparkprep.formats.files.selection import Inputs


class NothingNew(Exception):
    """Every file of an input was passed over."""


@dataclass
class Intake:
    is_new: Callable[[InputFile], bool]
    files: list[InputFile] = field(default_factory=list)  # Those to read. A table has none.


_current: ContextVar[Intake | None] = ContextVar("intake", default=None)


@contextmanager
def taking(is_new: Callable[[InputFile], bool]) -> Iterator[Intake]:
    """For the reader that is opened inside the block."""
    token = _current.set(intake := Intake(is_new))
    try:
        yield intake
    finally:
        _current.reset(token)


def admitted(*sides: Inputs) -> Sequence[Inputs]:
    """The inputs without the files to skip. A pair of aligned files is read if either of them is new."""
    if (intake := _current.get()) is None:
        return sides
    groups = list(zip(*(identified(side.files, side.format) for side in sides), strict=True))
    new = [place for place, group in enumerate(groups) if sum(map(intake.is_new, group))]
    intake.files = [file for place in new for file in groups[place]]
    if not new:
        raise NothingNew
    if len(new) == len(groups):
        return sides
    return [replace(side, files=[side.files[place] for place in new], is_whole=False) for side in sides]
