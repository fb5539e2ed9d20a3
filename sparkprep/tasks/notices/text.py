"""Warnings on the text that a task reads, judged from the start of a few files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from sparkprep.columnar.ragged import is_list
from sparkprep.dataset.manifest import Manifest
from sparkprep.formats.head import Head
from sparkprep.tasks.notices.lines import records_as_text, shuffled_prose
from sparkprep.tasks.notices.markers import misread_markers
from sparkprep.tasks.recipe import Recipe


def text_warnings(heads: Sequence[tuple[str, Head]], recipe: Recipe, manifest: Manifest) -> Iterator[str]:
    """`heads` are those of the task's columns of text, each with the column's name."""
    texts: list[str] = []
    lines = []
    for name, head in heads:
        sample = list(head.sample())
        texts += (text for _, own in sample for text in own)
        if head.is_plain and name == head.column:  # The sides of parallel files are text by definition.
            lines += [(file, own, head.has_lines) for file, own in sample]
    if not recipe.format:
        yield from records_as_text([(file, own) for file, own, _ in lines])
    if recipe.shuffles_lines:
        yield from shuffled_prose([(file, own) for file, own, by_line in lines if by_line])
    lists = {field.name for field in manifest.inputs if is_list(field.type)}
    ready = all(name in lists for name, _ in heads)
    yield from misread_markers(texts, recipe, manifest, ready)
