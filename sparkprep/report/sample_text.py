"""Decoded samples, as plain text that needs no colour."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from sparkprep.dataset.manifest import Manifest
from sparkprep.display import aligned
from sparkprep.report.samples import SampleLine, Token, decode


def samples_text(manifest: Manifest, rows: pa.Table, numbers: Sequence[int] = ()) -> str:
    """Stored rows with their ids as tokens, and a key to the marks that they use."""
    samples = decode(manifest, rows)
    blocks = [
        "\n".join([f"Sample {number}", *aligned([(line.name, _text(line)) for line in sample])])
        for number, sample in zip(numbers or range(1, len(samples) + 1), samples, strict=True)
    ]
    tokens = [token for sample in samples for line in sample for token in line.tokens]
    unknown = next((token.text for token in tokens if token.kind == "unknown"), None)
    marks = {
        f"{unknown} is an unknown word": unknown,
        "token/TAG is a tag": any(token.tag for token in tokens),
        "[[tokens]] carry loss": any(token.loss for token in tokens),
        "|| stands between the documents of a block": any(token.opens for token in tokens),
    }
    key = "; ".join(mark for mark, used in marks.items() if used)
    return "\n\n".join([*blocks, f"Key: {key}."] if key else blocks)


def _text(line: SampleLine) -> str:
    parts, blank = [], Token("")
    for before, token, after in zip(
        [blank, *line.tokens], line.tokens, [*line.tokens[1:], blank], strict=False
    ):
        many = token.kind in ("padding", "gap")
        text = f"[{token.text}]" if many else (token.text.strip() or "␣") if line.spaced else token.text
        text += f"/{token.tag}" if token.tag else ""
        if token.loss:
            text = "[[" * (not before.loss or token.opens) + text + "]]" * (not after.loss or after.opens)
        space = line.spaced or many or before.kind in ("padding", "gap")
        parts.append((" || " if token.opens else " " * space) + text)
    return "".join(parts).removeprefix(" ") or line.value
