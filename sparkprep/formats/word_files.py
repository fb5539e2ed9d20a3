"""What the readers of vocabularies and of vectors share: a file's lines, each with its place."""

from __future__ import annotations

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.assets.vocabulary import check_special_tokens
from sparkprep.columnar.ragged import Bools, Ints, to_numpy
from sparkprep.errors import InputError, ParameterError, shorten
from sparkprep.formats.files.parsing import blocks, cut, spans, undecodable
from sparkprep.formats.files.selection import format_of
from sparkprep.formats.files.text_file import TextFile
from sparkprep.options import Rule
from sparkprep.storage import Location, PathLike


@dataclass(frozen=True)
class PlacedLines:
    """Text from some lines of a file, and the way back to those lines."""

    file: TextFile
    text: pa.Array
    offsets: Ints

    def filter(self, keep: Bools) -> PlacedLines:
        return PlacedLines(self.file, self.text.filter(pa.array(keep)), self.offsets[keep])

    def match(self, pattern: str) -> Bools:
        return to_numpy(pc.match_substring_regex(self.text, pattern))

    def refuse(self, row: int, problem: str) -> NoReturn:
        """`{}` in the problem stands for the row's text."""
        place = self.file.place(int(self.offsets[row]))
        raise InputError(f"{place}: {problem.replace('{}', shorten(self.text[row].as_py()), 1)}")

    def require(self, good: Bools, problem: str) -> None:
        if not good.all():
            self.refuse(int(good.argmin()), problem)


class VectorFile(TextFile):
    """A task's --encoding does not apply to it."""

    REMEDY = "Save it as UTF-8, or give read_vectors its encoding"


def check_options(caller: str, max_words: int | None, special_tokens: Sequence[str]) -> None:
    Rule(int | None, at_least=1).check(f"{caller}: max_words", max_words)
    check_special_tokens(caller, special_tokens)


def open_text(path: PathLike, encoding: str) -> TextFile:
    try:
        "a".encode(encoding)
    except LookupError:
        raise ParameterError(f"Unknown encoding {shorten(encoding)}. Try utf-8 or cp1252.") from None
    location = Location.of(path)
    if not location.info().is_file:
        problem = "is a folder. Name one file" if location.exists() else "does not exist. Check the path"
        raise InputError(f"{location} {problem}.")
    if format_of(location.path) in ("packed", "parquet", "arrow"):
        raise InputError(f"{location} is an archive or a table. Unpack it, or save it as text.")
    return TextFile.of(location, codecs.lookup(encoding).name.removesuffix("-sig")).in_memory()


def text_blocks(file: TextFile) -> Iterator[tuple[int, bytes]]:
    """Blocks of whole lines of valid UTF-8."""
    for offset, block in blocks(file, newline=file.newline()):
        if faults := undecodable(file, block, np.array([0]), np.array([len(block)]), offset):
            fault = faults[0]
            if isinstance(file, VectorFile) and "--encoding" in fault.remedy:
                fault = fault._replace(remedy=VectorFile.REMEDY)
            raise InputError(fault.message(file.place(fault.at[1] if fault.at else offset), ""))
        yield offset, block


def read_lines(file: TextFile) -> Iterator[PlacedLines]:
    for offset, block in text_blocks(file):
        starts, ends = spans(block)
        yield PlacedLines(file, cut(block, starts, ends), starts + offset)
