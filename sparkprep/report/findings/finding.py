"""One thing to know about a dataset."""

from __future__ import annotations

from typing import NamedTuple

MANY_LOST = 0.02  # Of rows. Above what `--length auto` cuts, with room for the other splits.


class Finding(NamedTuple):
    """Options and code stand in backticks."""

    serious: bool
    fact: str
    mend: str = ""
