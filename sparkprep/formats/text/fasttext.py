"""fastText's labelled lines: `__label__soup __label__salt too salty`. A label may stand anywhere in its line."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.ragged import Ragged, to_numpy
from sparkprep.formats.files.rows import Fault, ParsedRows
from sparkprep.formats.files.text_file import TextFile
from sparkprep.formats.json.jsonl import SAMPLE_BYTES, SAMPLE_FILES
from sparkprep.formats.reading import without
from sparkprep.formats.text.plain import PlainLines

MARK = "__label__"
_SPACES = r"\t-\r\x1c-\x1f\x85\pZ"  # Those of `str.split`.
_LABEL = rf"(?:^|[{_SPACES}]){MARK}[^{_SPACES}]+"
_SEVERAL = Fault(
    "several_labels",
    "the line has several labels, but one is expected",
    "Pass --label-type multi (in sparkprep.read, labels='several')",
)


def is_fasttext(file: TextFile) -> bool:
    """Whether most of the first lines have a label."""
    lines = [line.decode(errors="replace") for line in file.head().splitlines() if line.strip()]
    return 2 * sum(bool(re.search(rf"(^|\s){MARK}\S", line)) for line in lines) > len(lines)


@dataclass(frozen=True)
class FastText:
    several: bool  # Whether `label` is a list.

    @classmethod
    def of(cls, files: Sequence[TextFile]) -> FastText:
        """Labels are lists if one of the first lines has several."""
        for file in files[:SAMPLE_FILES]:
            for rows in cls(several=False).parse(file, 0, SAMPLE_BYTES, ()):
                if _SEVERAL in rows.faults.values():
                    return cls(several=True)
        return cls(several=False)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(
            {"text": pa.string(), "label": pa.list_(pa.string()) if self.several else pa.string()}
        )

    def parse(
        self, file: TextFile, start: int, stop: int | None, names: Sequence[str]
    ) -> Iterator[ParsedRows]:
        for rows in PlainLines(file.newline()).parse(file, start, stop, names):
            (lines,) = without([rows.columns["text"]], rows.faults)
            words = Ragged.of(pc.utf8_split_whitespace(lines))
            marked = to_numpy(pc.starts_with(words.values, MARK))
            marks = words.filter(marked & (to_numpy(pc.binary_length(words.values)) > len(MARK)))
            values, labelled = pc.utf8_slice_codeunits(marks.values, len(MARK)), marks.lengths > 0
            if self.several:
                labels = Ragged(values, marks.offsets, labelled).to_arrow()
            else:
                labels = values.take(pa.array(marks.offsets[:-1], mask=~labelled))
                rows.faults |= dict.fromkeys(np.flatnonzero(marks.lengths > 1).tolist(), _SEVERAL)
            text = pc.utf8_trim_whitespace(pc.replace_substring_regex(lines, _LABEL, ""))
            yield ParsedRows({"text": text, "label": labels}, rows.offsets, rows.faults)
