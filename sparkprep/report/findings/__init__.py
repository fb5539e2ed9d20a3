"""What someone about to train should know, each with the option that mends it."""

from __future__ import annotations

import shlex

from sparkprep.columnar.ragged import is_string
from sparkprep.dataset.manifest import Manifest
from sparkprep.display import visible
from sparkprep.report.findings.drops import of_drops
from sparkprep.report.findings.finding import Finding
from sparkprep.report.findings.labels import of_labels
from sparkprep.report.findings.lengths import of_lengths
from sparkprep.report.findings.pipeline import of_pipeline
from sparkprep.report.findings.splits import of_splits
from sparkprep.report.findings.words import of_unknown_words, of_vocabulary
from sparkprep.report.labels import Balance, balances
from sparkprep.report.lengths import Lengths, block_length, lengths, packing_fill, total_ledger
from sparkprep.report.wording import REASONS, counted, percent, quoted, setting, some, were
from sparkprep.report.words import Words, unknown_rate, unknown_tokens, unknown_words, vocabularies

__all__ = [
    "REASONS",
    "Balance",
    "Finding",
    "Lengths",
    "Words",
    "block_length",
    "chosen",
    "counted",
    "findings",
    "is_string",
    "lengths",
    "packing_fill",
    "percent",
    "some",
    "total_ledger",
    "unknown_rate",
    "unknown_tokens",
    "unknown_words",
    "were",
]


def findings(manifest: Manifest) -> list[Finding]:
    """The serious ones first."""
    found = [*of_splits(manifest), *of_lengths(manifest), *of_drops(manifest), *of_unknown_words(manifest)]
    for words in (every := vocabularies(manifest)):
        found += of_vocabulary(manifest, words, f" of {quoted(words.columns[0])}" * (len(every) > 1))
    for balance in balances(manifest):
        found += of_labels(manifest, balance)
    found += [Finding(True, visible(warning).replace("`", "'")) for warning in manifest.warnings]
    return sorted([*found, *of_pipeline(manifest)], key=lambda finding: not finding.serious)


def chosen(manifest: Manifest) -> str:
    """The options that the job picked by itself, each in backticks."""
    return " ".join(
        setting(manifest, name, shlex.quote(visible(value, 60).replace("`", "'")))
        for name, value in manifest.findings.get("chosen", {}).items()
        if name == "length" or not manifest.options.get("target")  # Parallel files have no columns to pick.
    )
