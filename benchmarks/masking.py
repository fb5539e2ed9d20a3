"""The masker's precision and recall on the model-labelled lines in `labelled/`: python -m benchmarks.masking

A line marks what should be masked as ⟦kind text⟧. A placeholder is right if it replaces exactly that text.
Do not change the masker to suit `held_out.txt`.
"""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path

import pyarrow as pa

from sparkprep.kernels.cleaning.mask import Mask

LABEL = re.compile("⟦([a-z]+) (.*?)⟧")
PLACEHOLDER = re.compile(r"\[(EMAIL|PHONE|IP|CARD|IBAN|SECRET)\]")
Span = tuple[str, int, int]


def lines_of(part: str) -> list[str]:
    return (Path(__file__).parent / "labelled" / f"{part}.txt").read_text("utf-8").splitlines()


def labelled_spans(line: str) -> set[Span]:
    spans = set()
    for label in LABEL.finditer(line):
        start = len(LABEL.sub(r"\2", line[: label.start()]))
        spans.add((label[1], start, start + len(label[2])))
    return spans


def masked_spans(text: str) -> set[Span]:
    masked = Mask(input_col="text", output_col="text").edit(pa.array([text]), Counter())[0].as_py()
    parts = PLACEHOLDER.split(masked)
    found = re.fullmatch("(.+?)".join(map(re.escape, parts[::2])), text)
    assert found
    return {(kind.lower(), *found.span(group)) for group, kind in enumerate(parts[1::2], 1)}


def main() -> None:
    print("| Part | Kind | Labelled | Masked | Right | Precision | Recall |\n|---|---|--:|--:|--:|--:|--:|")
    for part in ("tuning", "held_out"):
        wanted, found = set(), set()
        for number, line in enumerate(lines_of(part)):
            wanted |= {(*span, number) for span in labelled_spans(line)}
            found |= {(*span, number) for span in masked_spans(LABEL.sub(r"\2", line))}
        for kind in ("phone", "ip", "all"):
            labelled, masked, right = (
                sum(kind in (span[0], "all") for span in spans) for spans in (wanted, found, wanted & found)
            )
            counts = f"{labelled} | {masked} | {right}"
            print(f"| {part} | {kind} | {counts} | {right / masked:.0%} | {right / labelled:.0%} |")


if __name__ == "__main__":
    main()
