"""Users' text on a screen: it stays text, in a terminal and in a notebook."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

_JOINERS = "\u200c\u200d"  # Persian words and emoji are spelled with these, and they control nothing.


def visible(value: object, limit: int | None = None) -> str:
    r"""One line, in which control characters and other unseen ones are spelled out.

    >>> print(visible("red\x1b[31m\n\u202e"), visible("a long text", limit=6))
    red\x1b[31m\n\u202e a long…
    """
    text = str(value)
    if limit is not None and len(text) > limit:
        text = text[:limit] + "…"
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in _JOINERS else ascii(c)[1:-1] for c in text)


def aligned(pairs: Sequence[tuple[str, str]]) -> list[str]:
    width = max((len(visible(name)) for name, _ in pairs), default=0)
    return [f"  {visible(name).ljust(width)}  {text}" for name, text in pairs]


def text_table(rows: Sequence[Sequence[object]]) -> list[str]:
    """Indented lines. The first column stands on the left, and the others on the right.

    >>> text_table([["", "rows"], ["train", 12000]])
    ['           rows', '  train  12,000']
    """
    texts = [[f"{cell:,}" if isinstance(cell, int) else visible(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*texts, strict=True))
    return ["  " + "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in texts]


def html_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Integers stand on the right, with commas. None is an empty cell."""
    body = "".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in rows)
    names = "".join(f"<th>{escape(visible(name))}</th>" for name in header)
    return f"<table><thead><tr>{names}</tr></thead><tbody>{body}</tbody></table>"


def html_block(kind: str, caption: str, *tables: str) -> str:
    # These classes stop a notebook from typesetting text between dollar signs.
    title = f"<p><b>{kind}</b> {escape(visible(caption))}</p>"
    return f'<div class="tex2jax_ignore mathjax_ignore">{title}{"".join(tables)}</div>'


def _cell(value: object) -> str:
    if isinstance(value, int):
        return f'<td style="text-align:right">{value:,}</td>'
    return f'<td style="text-align:left">{"" if value is None else escape(visible(value, 200))}</td>'
