"""The report: one HTML file that runs no script and fetches nothing."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from itertools import accumulate
from typing import Any

import pyarrow as pa
from jinja2 import Environment, PackageLoader, StrictUndefined

from sparkprep.analysis.findings import shown_findings
from sparkprep.analysis.measures import (
    balances,
    block_length,
    funnel,
    items_hit,
    lengths,
    packers,
    packing_fill,
    rows_untokenized,
    total_ledger,
    unknown_tokens,
    unknown_words,
    vocabularies,
)
from sparkprep.analysis.wording import REASONS, chosen, counted, note_text, percent
from sparkprep.dataset.manifest import Manifest
from sparkprep.display import visible
from sparkprep.formats.seals import seal_page
from sparkprep.kernels.base import type_name
from sparkprep.redaction import recorded
from sparkprep.report import charts
from sparkprep.report.samples import SampleLine, decode

SAMPLES = 5  # The most that are shown of each split.
_TOKENS = 400  # No further sample is shown once a split's samples have this many tokens.


def page(manifest: Manifest, samples: Mapping[str, pa.Table]) -> str:
    """The report of a dataset, given a few stored rows of each split."""
    decoded = {
        name: _few(decode(manifest, rows.slice(0, SAMPLES))) for name, rows in samples.items() if len(rows)
    }
    tokens = [token for each in decoded.values() for lines in each for line in lines for token in line.tokens]
    return seal_page(
        _templates()
        .get_template("page.html")
        .render(
            manifest=manifest,
            splits=manifest.splits,
            total=total_ledger(manifest),
            untokenized=rows_untokenized(manifest),
            findings=shown_findings(manifest),
            funnel=funnel(manifest),
            items=items_hit(manifest),
            chosen=chosen(manifest),
            lengths=lengths(manifest),
            block=block_length(manifest),
            packers=packers(manifest),
            fill=packing_fill(manifest),
            vocabularies=vocabularies(manifest),
            unknown=unknown_words(manifest),
            balances=balances(manifest),
            samples=decoded,
            marks={token.kind for token in tokens} | {"loss" for token in tokens if token.loss},
            options={
                name: _listed(value)
                for name, value in recorded(manifest.options).items()  # Older manifests mask less.
                if value not in (None, [], {}, ())
            },
        )
    )


def _few(samples: list[list[SampleLine]]) -> list[list[SampleLine]]:
    sizes = accumulate((sum(len(line.tokens) for line in lines) for lines in samples), initial=0)
    return [lines for lines, before in zip(samples, sizes, strict=False) if before < _TOKENS]


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__ or ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printed,
    )
    templates.globals |= {"charts": charts, "REASONS": REASONS, "unknown_tokens": unknown_tokens}
    templates.filters |= {
        "percent": percent,
        "counted": counted,
        "note_text": note_text,
        "type_name": type_name,
    }
    return templates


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
