"""Tell code and markup from prose, so that an edit reaches only the prose.

>>> is_code(pa.array(["Call `f(x)` now.", "x = f(y)", "<p>Hi</p>"])).to_pylist()
[False, True, True]
"""

from __future__ import annotations

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkprep.columnar.nested_text import Edit, joined_with, split_at_matches
from sparkprep.kernels.text_steps import matches, where

FENCE = r"(?s:```.*?(?:```|\z))"
_QUOTED = rf"(?s:````.*?````|(?m:^)~~~[\w+-]*\r?\n.*?\n~~~)|{FENCE}|``[^`\n].*?``|`[^`\n]+`"
# One match shows that the whole text is markup or a program.
_FILE = r"</[A-Za-z][\w:.-]*>|<(?:!DOCTYPE|!doctype|\?xml|\?php)|<[\w:-]+ [\w:-]+=[\x22'][^<>]*/>|^#! ?/"
_LINES = (
    r"(?:\w+ ){0,3}[\w.$\[\]\x22'*-]+[ \t]*[-+:]?=[ \t]*(?:[\x22'\[{$`].*|[\w.$-]+(?:[(\[,;].*)?)|\w+ +<- .*",
    r".*[\w\]]\((?:|[^s\n]|.{2,})\)[;:,]?|.*[\w)\]>=:] ?\{|\{|[)\]}]+[;,]?|.*[=(].*[\x22')\]];|.*\{.*;.*\}",
    r"(?:def|class) \w+(?:\(.*|:)|import [\w.]+;?|from [\w.]+ import .*|#(?:include|define|ifn?def|endif).*",
    r"[\[{]*\x22[^\x22\n]+\x22:.*|(?:- |[ \t])[a-z_][\w-]*:(?: .*)?|[a-z_][\w-]*: +\x22[^\x22\n]*\x22",  # JSON, YAML.
    r"(?:SELECT .* FROM|FROM \w*[a-z]|WHERE .*=|INSERT INTO|(?:CREATE|ALTER) [A-Z]+ .*[a-z]).*",
    r"(?:\$ [a-z]|(?:echo|printf|sed|if) [\x22'$\[-]|\\[a-z]+[{\[]).*",  # The shell, and LaTeX.
)
_LINE = rf"(?m:^[ \t]*(?:{'|'.join(_LINES)})[ \t\r]*$)"
_NOT_COMMENT = r"(?m:^(?:[ \t]*[^\s#/*-]|[*-] ).*)"
# A table's row, and a line that may be about an entity.
_OTHER_LINE = r"(?m:^(?:\|.*\|\r?|.*(?:\b(?:X?HTML|XML)\b| html\b|[Aa]mpersand).*)$)"
SPAN = f"{_QUOTED}|{_LINE}|{_OTHER_LINE}"
# A fast first test: a text without one of these is prose.
SIGN = (
    r"`.*`|[{}](?:\x22|\r?\n|$)|\w ?[-+:]?= +[^ ]|=[\x22'\[$]|~~~|</\w|<[!?]| <- |/>"
    r"|\\[a-z]+[{\[]|#(?:!|inc|def|if)|ML\b| html|mpersand|(?:SELECT|INSERT|CREATE|ALTER) "
    r"|(?m:\w\(.*\)[;:,]?\r?$|^(?:\||[ \t]*[\w.]+=|[ \t-]+[a-z_][\w-]*: |[a-z_]+: \x22"
    r"|(?:from \S+ )?import |\$ |echo |printf ))"
)


def is_code(texts: pa.Array) -> pa.Array:
    """Whether each text is a file of code or markup, to judge by what lies outside its backticks."""
    texts = pc.replace_substring_regex(texts, _QUOTED, "")
    code, lines = (pc.count_substring_regex(texts, pattern).to_numpy() for pattern in (_LINE, _NOT_COMMENT))
    # A source file also has documentation, and lines that only continue a statement.
    return pc.or_(pa.array(5 * code > lines + 2), matches(texts, _FILE))


def without_code(texts: pa.Array) -> pa.Array:
    """The texts with only the line breaks left of their code.

    >>> without_code(pa.array(["Run it so:\\n```\\nls\\n```\\nThat is all."]))[0].as_py()
    'Run it so:\\n\\n\\n\\nThat is all.'
    """
    blanked = partial(pc.replace_substring_regex, pattern=r"[^\n]+", replacement="")

    def mixed(some: pa.Array) -> pa.Array:
        rows, places = split_at_matches(where(some, is_code(some), blanked), SPAN)
        return joined_with(rows, places, blanked(rows.values.take(places)))

    return where(texts, matches(texts, SIGN), mixed)


def outside(pattern: str, edit: Edit, stand_in: str = "") -> Edit:
    """`edit`, for the text between the matches. It sees `stand_in` in place of the match before each part."""

    def between(texts: pa.Array) -> pa.Array:
        rows, places = split_at_matches(texts, pattern)
        follows = pa.array(np.isin(np.arange(len(rows.values)), places + 1))
        parts = edit(where(rows.values, follows, lambda some: pc.binary_replace_slice(some, 0, 0, stand_in)))
        parts = where(parts, follows, lambda some: pc.binary_replace_slice(some, 0, len(stand_in), ""))
        return joined_with(rows.with_values(parts), places, rows.values.take(places))

    return between
