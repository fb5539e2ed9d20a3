"""What FineWeb's own rules count (Penedo et al. 2024, section 3.6). They see the lines that C4 leaves."""

from __future__ import annotations

from sparkprep.columnar.ragged import Ints
from sparkprep.kernels.quality.lines import Lines
from sparkprep.kernels.quality.parts import Counts
from sparkprep.kernels.quality.punctuation import SENTENCE_ENDS, ends_in
from sparkprep.kernels.quality.repeats import duplicates
from sparkprep.quality_rules import Limits


def line_counts(lines: Lines, line_words: Ints, limits: Limits) -> Counts:
    return {
        "left_lines": lines.counts,
        "left_chars": lines.total(lines.chars),
        "left_words": lines.total(line_words),
        "punctuated_lines": lines.total(ends_in(lines.text, SENTENCE_ENDS)),
        "short_lines": lines.total(lines.chars <= limits.get("short_line_length", 0)),
        "repeated_line_chars": lines.total(duplicates(lines.text, lines.bounds) * lines.chars),
        "line_breaks": lines.total(lines.breaks),
    }
