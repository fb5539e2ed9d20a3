"""What a dataset holds, for people: a summary, decoded samples and an HTML page. No Spark."""

from sparkprep.report.html import SAMPLES, page
from sparkprep.report.samples import samples_text
from sparkprep.report.summary_text import summary

__all__ = ["SAMPLES", "page", "samples_text", "summary"]
