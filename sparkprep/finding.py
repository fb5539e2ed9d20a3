"""One thing to know about a job or a dataset. Every step reports in this form."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

Severity = Literal["serious", "note"]
# Those that a dataset can have, and so --fail-on can name. docs/report.md explains them.
CODES = """
    dropped truncated unknown overlap word_drift label_drift length_drift fewer_rows empty_split split_size
    rows_split no_tokens no_label long_texts padding loose_packing rare_words unspaced_text label_conflicts
    label_not_in_train labels_alike many_labels one_label labels_uneven label_ids_differ ids_added new_labels
    near_duplicates_undecided benchmark_matched benchmark_too_short last_reasoning_left_out tools_left_out
    older_reasoning_left_out replies_without_stop pairs_without_template rows_without_template
    unaudited_stages skipped_files class_folders unsplit_file title_row named_splits splits_changed
    unused_columns cached_input lost_vocabulary repeated_rows stage_warning not_resumable earlier_duplicates
""".split()  # noqa: SIM905


class Finding(NamedTuple):
    """Something that a job found in its input or its samples.

    Attributes:
        code: The kind of finding, such as "truncated". It stays the same from release to release.
        severity: "serious" if it is likely to harm training, and otherwise "note".
        message: What was found.
        remedy: What to do about it, unless the message says so.
        value: The count or the share that the message gives, if it gives one.
    """

    code: str
    severity: Severity
    message: str
    remedy: str = ""
    value: float | None = None

    def plain(self) -> Finding:
        """Return the finding without the backticks that mark options in its texts."""
        return self._replace(message=self.message.replace("`", ""), remedy=self.remedy.replace("`", ""))


def serious(code: str, message: str, remedy: str = "", value: float | None = None) -> Finding:
    return Finding(code, "serious", message, remedy, value)


def note(code: str, message: str, remedy: str = "", value: float | None = None) -> Finding:
    return Finding(code, "note", message, remedy, value)


def serious_if(harmful: bool) -> Severity:
    return "serious" if harmful else "note"


def serious_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: finding.severity != "serious")
