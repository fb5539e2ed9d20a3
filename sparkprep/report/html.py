"""The report: one HTML file that runs no script and fetches nothing."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from sparkprep.analysis.findings import shown_findings
from sparkprep.analysis.measures import Figures, Lengths, WordCoverage, unknown_tokens
from sparkprep.analysis.wording import REASONS, chosen, counted, percent
from sparkprep.dataset.manifest import Manifest
from sparkprep.display import visible
from sparkprep.formats.seals import seal_page
from sparkprep.kernels.base import type_name
from sparkprep.redaction import recorded
from sparkprep.report.samples import SampleLine, decode

SAMPLES = 5  # The most that are shown of each split.
_TOKENS = 400  # No further sample is shown once a split's samples have this many tokens.


def page(manifest: Manifest, samples: Mapping[str, pa.Table]) -> str:
    """The report of a dataset, given a few stored rows of each split."""
    decoded = {
        name: _few(decode(manifest, rows.slice(0, SAMPLES))) for name, rows in samples.items() if len(rows)
    }
    tokens = [token for each in decoded.values() for lines in each for line in lines for token in line.tokens]
    options = recorded(manifest.options)  # Older manifests mask less.
    html = _template().render(
        manifest=manifest,
        figures=Figures(manifest),
        findings=shown_findings(manifest),
        chosen=chosen(manifest),
        samples=decoded,
        marks={token.kind for token in tokens} | {"loss" for token in tokens if token.loss},
        options={name: _listed(value) for name, value in options.items() if value not in (None, [], {}, ())},
    )
    return seal_page(html)


def _few(samples: list[list[SampleLine]]) -> list[list[SampleLine]]:
    sizes = accumulate((sum(len(line.tokens) for line in lines) for lines in samples), initial=0)
    return [lines for lines, before in zip(samples, sizes, strict=False) if before < _TOKENS]


@cache
def _template() -> Template:
    templates = Environment(
        loader=PackageLoader(__package__ or ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printed,
    )
    templates.globals |= {
        "histogram": histogram,
        "coverage": coverage,
        "score_bins": score_bins,
        "REASONS": REASONS,
    }
    templates.filters |= {each.__name__: each for each in (percent, counted, type_name, unknown_tokens)}
    return templates.get_template("page.html")


def _printed(value: Any) -> Any:
    """Every value on the page passes here before it is escaped. Only a macro's output is already HTML."""
    if hasattr(value, "__html__"):
        return value
    if isinstance(value, float):
        return f"{value:.2f}"
    return f"{value:,}" if isinstance(value, int) else visible(value)


def _listed(value: Any) -> str:
    """
    >>> _listed(["a.csv", {"test": "b.csv"}])
    'a.csv, test=b.csv'
    """
    if isinstance(value, Mapping):
        value = [f"{name}={item}" for name, item in value.items()]
    return ", ".join(map(_listed, value)) if isinstance(value, list | tuple) else str(value)


# The geometry of the charts. Positions are percentages, so a chart scales but its text does not

_BARS, _POINTS = 72, 120


class Bar(NamedTuple):
    x: float
    width: float
    height: float
    beyond: bool  # Whether its rows are longer than the length limit.
    title: str


class Mark(NamedTuple):
    at: float  # From the left, or from the bottom.
    text: str


@dataclass
class Chart:
    title: str  # A description for screen readers.
    across: str  # The name of the horizontal axis.
    x: list[Mark]
    y: list[Mark]
    bars: list[Bar] = field(default_factory=list)
    curve: str = ""  # The points of a polyline.
    rule: Mark | None = None


def histogram(lengths: Lengths) -> Chart:
    """Rows by length. The length limit falls between two bars, and the last bar includes the long tail."""
    limit = lengths.limit or 0
    top = max(limit, min(lengths.longest, 2 * max(lengths.keeping(99), limit)), 1)
    width = -(-top // _BARS)
    ends = np.arange((limit - 1) % width + 1, top + width, width)  # The longest row of each bar.
    place = np.minimum(np.searchsorted(ends, lengths.values), len(ends) - 1)
    rows = np.bincount(place, lengths.counts, len(ends)).astype(np.int64)
    right, steps = int(ends[-1]) * 1.02, _steps(int(rows.max()), 4)
    high = max(int(rows.max()), steps[-1])
    bars = []
    for start, end, count in zip([0, *ends[:-1].tolist()], ends.tolist(), rows.tolist(), strict=True):
        first, last = start + (start > 0), max(end, lengths.longest) if end == ends[-1] else end
        since = f"{first:,} to " if first < last else ""
        title = f"{counted(count, 'row')} of {since}{counted(last, 'token')}"
        if count:  # Even one row in a million shows.
            height = max(100 * count / high, 1)
            bars.append(Bar(100 * start / right, 100 * (end - start) / right, height, 0 < limit < end, title))
    tail = f"; the last bar goes on to {lengths.longest:,}" if lengths.longest > ends[-1] else ""
    return Chart(
        f"Rows of {lengths.column} by their length before cutting",
        f"tokens in a row{tail}",
        [Mark(100 * step / right, _short(step)) for step in _steps(int(ends[-1]), 6)],
        [Mark(100 * step / high, _short(step)) for step in steps],
        bars,
        rule=Mark(100 * limit / right, f"length {limit:,}") if limit else None,
    )


def coverage(words: WordCoverage) -> Chart | None:
    """The share of tokens that the commonest words cover, against how many are kept."""
    if (size := len(words.counts)) < 2:
        return None
    sizes = np.unique(np.geomspace(1, size, _POINTS).round().astype(np.int64))
    points = zip(100 * np.log(sizes) / math.log(size), 100 - 100 * words.coverage[sizes - 1], strict=True)
    return Chart(
        f"{counted(size, 'word')} cover {percent(words.coverage[-1])} of tokens",
        "words kept, most frequent first",
        [Mark(100 * power / math.log10(size), _short(10**power)) for power in range(len(str(size)))],
        [Mark(share, f"{share}%") for share in range(0, 101, 25)],
        curve=" ".join(f"{x:.2f},{y:.2f}" for x, y in points),
    )


def score_bins(counts: Mapping[str, int]) -> dict[str, int]:
    """
    >>> score_bins({"-inf": 1, "0.5": 2, "3": 4})
    {'0.5 to 1.75': 2, '1.75 to 3': 4, 'no score': 1}
    """
    scored = {float(score): rows for score, rows in counts.items() if math.isfinite(float(score))}
    rows, edges = np.histogram(list(scored), min(12, len(scored) or 1), weights=list(scored.values()))
    bins = {f"{edges[n]:.4g} to {edges[n + 1]:.4g}": int(rows[n]) for n in range(len(rows))}
    others = sum(counts.values()) - sum(scored.values())
    return bins | ({"no score": others} if others else {})


def _steps(top: int, most: int) -> list[int]:
    """Round numbers from 0 up to `top`.

    >>> _steps(130, 5), _steps(1, 4)
    ([0, 25, 50, 75, 100, 125], [0, 1])
    """
    sizes = (int(factor * 10**power) for power in range(19) for factor in (1, 2, 2.5, 5))
    return list(range(0, top + 1, next(size for size in sizes if top < size * (most + 1))))


def _short(number: int) -> str:
    """
    >>> _short(1500), _short(25_000), _short(2_500_000)
    ('1,500', '25k', '2.5M')
    """
    for size, letter, least in ((10**9, "G", 10**9), (10**6, "M", 10**6), (10**3, "k", 10**4)):
        if number >= least:
            return f"{number / size:g}{letter}"
    return f"{number:,}"
