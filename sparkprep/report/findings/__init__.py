"""What someone about to train should know, each with the option that mends it."""

from __future__ import annotations

import shlex

from sparkprep.dataset.manifest import Manifest
from sparkprep.display import visible
from sparkprep.report.findings.chat import of_chat
from sparkprep.report.findings.curation import of_curation
from sparkprep.report.findings.drops import of_drops
from sparkprep.report.findings.finding import Finding
from sparkprep.report.findings.labels import of_labels
from sparkprep.report.findings.lengths import of_lengths
from sparkprep.report.findings.pipeline import of_pipeline
from sparkprep.report.findings.splits import of_splits
from sparkprep.report.findings.words import of_unknown_words, of_vocabulary
from sparkprep.report.labels import balances
from sparkprep.report.wording import quoted, setting
from sparkprep.report.words import vocabularies

__all__ = ["Finding", "chosen", "findings"]


def findings(manifest: Manifest) -> list[Finding]:
    """The serious ones first, then the job's own notes, then the rest."""
    found = [*of_splits(manifest), *of_lengths(manifest), *of_drops(manifest), *of_unknown_words(manifest)]
    for words in (every := vocabularies(manifest)):
        found += of_vocabulary(manifest, words, f" of {quoted(words.columns[0])}" * (len(every) > 1))
    for balance in balances(manifest):
        found += of_labels(manifest, balance)
    found += [Finding(True, visible(warning).replace("`", "'")) for warning in manifest.warnings]
    notes = [Finding(False, visible(note).replace("`", "'")) for note in manifest.findings.get("notes", ())]
    return sorted(
        [*notes, *found, *of_curation(manifest), *of_chat(manifest), *of_pipeline(manifest)],
        key=lambda finding: not finding.serious,
    )


def chosen(manifest: Manifest) -> str:
    """The options that the job picked by itself, each in backticks."""
    return " ".join(
        setting(manifest, name, shlex.quote(visible(value, 60).replace("`", "'")))
        for name, value in manifest.findings.get("chosen", {}).items()
        if name == "length" or not manifest.options.get("target")  # Parallel files have no columns to pick.
    )
